import io
import re
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import fusion
from fusion.data.storage.stores import write_parquet


def exported(workdir):
    return fusion.export_labels(workdir).set_index("id")


def label_truly(client, truth, galaxies):
    for galaxy in galaxies:
        client.label(truth[galaxy["id"]], galaxy)


def test_examples_lead_to_their_like_and_labels_to_the_rest_of_their_class(client, truth):
    examples = client.view("find", text=f"007, images/{truth.index[8]}.png")
    assert [each["id"] for each in examples] == ["007", truth.index[8]]
    alike = client.view("like", like=[each["row"] for each in examples], count=8)
    assert {truth[each["id"]] for each in alike} == {"ring"}
    label_truly(client, truth, examples)
    queue = client.view("next", target="ring", count=12)
    assert {each["chosen"] for each in queue} == {"random", "model"}
    assert {truth[each["id"]] for each in queue if each["chosen"] == "model"} == {"ring"}
    label_truly(client, truth, queue[:6])
    best = [each["id"] for each in client.view("best", target="ring", count=5)]
    assert set(truth[best]) == {"ring"}
    assert not {each["id"] for each in [*examples, *queue[:6]]} & set(best)


def test_the_random_galaxies_are_the_same_whatever_was_labelled_by_hand(client, truth, workdir):
    draw = client.view("next", count=8)
    by_hand = [{**each, "chosen": "hand"} for each in (draw[1], draw[7])]
    label_truly(client, truth, by_hand)
    offered = [each for each in client.view("next", count=30) if each["chosen"] == "random"][:2]
    assert offered == [draw[0], draw[2]]
    action = client.label("other", draw[2])
    assert client.ask("state", {})["progress"]["passed_over"] == 1
    assert exported(workdir)["chosen"].to_dict() == {
        draw[1]["id"]: "random",
        draw[7]["id"]: "hand",
        draw[2]["id"]: "random",
    }
    client.ask("undo", {"action": action})
    assert list(exported(workdir)["chosen"]) == ["hand", "hand"]


def test_exports_agree_and_are_safe_in_a_spreadsheet(client, workdir, command, tmp_path):
    catalogue = (workdir.parent / "catalogue.csv").read_bytes()
    assert command("export-labels", "-w", workdir, "--out", "labels.csv")[0] == 1
    client.label("@SUM(A1)", *client.view("find", text="=1+1"))
    assert command("export-labels", "-w", workdir, "--out", "labels.csv")[0] == 0
    assert (tmp_path / "labels.csv").read_bytes() == (download := client.send("/api/labels.csv").content)
    assert pd.read_csv(io.BytesIO(download)).iloc[0, :3].tolist() == ["'=1+1", "'@SUM(A1)", "hand"]
    assert exported(workdir)["label"].to_dict() == {"=1+1": "@SUM(A1)"}
    with pytest.raises(fusion.FusionError, match="one of the inputs"):
        fusion.export_labels(workdir, out=workdir.parent / "catalogue.csv")
    assert (workdir.parent / "catalogue.csv").read_bytes() == catalogue


def test_a_galaxy_has_exact_values_and_a_place_on_the_sky(client):
    details = client.ask("galaxies/3")
    assert ["objid", "1237648720693755918"] in details["tables"][0]["values"]
    assert "ra=1.046625&dec=2.156667" in details["sky_viewer"]


def test_the_map_keeps_a_class_together(client, truth):
    while (response := client.send("/api/map")).status_code == 202:
        time.sleep(0.05)
    places = np.frombuffer(response.content, "<f4").reshape(-1, 2)
    near = client.view("near", place=places[0].tolist(), count=6)
    assert (near[0]["row"], {truth[each["id"]] for each in near}) == (0, {"ring"})


def test_labels_of_the_catalogue_are_shown_and_can_be_overruled(workdir, connect):
    table = pd.read_csv(path := workdir.parent / "catalogue.csv", dtype=str)
    table.assign(label=["spiral"] * 5 + [""] * 55).to_csv(path, index=False)
    write_parquet(table[["id"]].assign(gini=0.512345), workdir / "morphometry.parquet", {})
    client = connect(workdir)
    (galaxy,) = client.view("labelled", count=1)
    (before,) = client.ask("state", {"rows": [galaxy["row"]]})["labels"]
    assert before["chosen"] == "catalogue"
    action = client.label("lens", galaxy)
    assert client.view("labelled", target="lens") == [galaxy]
    assert client.ask("undo", {"action": action})["labels"] == [before]
    tables = client.ask(f"galaxies/{galaxy['row']}")["tables"]
    assert tables[-1] == {"title": "Morphometry", "values": [["gini", "0.5123"]]}


def test_outliers_are_those_of_the_command_and_go_on_where_they_stopped(client, workdir):
    first = client.view("outliers", count=3)
    more = client.view("outliers", count=3, skip=[each["row"] for each in first])
    assert [each["id"] for each in first + more] == list(fusion.outliers(workdir, top=6)["id"])


def test_a_confirmed_label_outlives_a_kill_and_other_commands_run_beside_the_page(workdir, connect):
    explore = [
        sys.executable,
        "-c",
        "from fusion.cli.app import main; main()",
        "explore",
        "--no-browser",
        "-w",
        workdir,
    ]
    with subprocess.Popen(explore, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = connect(re.search(r"http://\S+", server.stdout.readline())[0])
            assert not client.ask("state", {})["outdated"]
            np.save(features := workdir.parent / "new.npy", np.eye(60))
            fusion.import_features(workdir.parent / "catalogue.csv", workdir, features=features)
            assert client.ask("state", {})["outdated"]
            client.label("ring", *client.view("find", text="007"))
        finally:
            server.kill()
    assert exported(workdir)["label"].to_dict() == {"007": "ring"}
