import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import fusion
from fusion.data.copies.matching import load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.sources.simulate import simulate_survey
from fusion.data.sources.source import open_source


@pytest.fixture(scope="module")
def rosters(survey, tmp_path_factory):
    """The survey's roster, and that of other galaxies from a telescope with worse seeing and a brighter sky."""
    catalogue = simulate_survey(tmp_path_factory.mktemp("other"), 80, size=128, seed=5)[0]
    for name in pd.read_csv(catalogue)["file"]:
        with Image.open(catalogue.parent / name) as picture:
            blurred = picture.filter(ImageFilter.GaussianBlur(1.5)).point(lambda level: 20 + 0.8 * level)
        blurred.save(catalogue.parent / name)
    return [load_roster(open_source(path), None) for path in (survey[0], catalogue)]


def unplaced(roster, rows=slice(None)):
    roster = roster.copy()
    roster.loc[roster.index[rows], ["ra", "dec"]] = np.nan
    return roster


def record(roster, source="first"):
    return Provenance().adding(roster, "trained", source)


def test_another_survey_needs_a_position_for_every_galaxy_on_both_sides(rosters):
    first, second = rosters
    assert record(first).doubt_about(second, "second") == ""
    assert "150 of its 150" in record(unplaced(first)).doubt_about(second, "second")
    assert "1 of its 150" in record(unplaced(first, [7])).doubt_about(second, "second")
    patchy = unplaced(second, [0, 1])
    assert "2 of these 80" in record(first).doubt_about(patchy, "second")
    assert record(first).doubt_about(patchy, "second", scored=second.index[2:]) == ""


def test_one_source_is_known_after_it_is_moved_renamed_cut_or_extended(rosters):
    first, second = map(unplaced, rosters)
    renamed = first.rename(index="new-{}".format)
    assert record(first[:10]).doubt_about(renamed, "moved") == ""
    assert record(first).doubt_about(renamed[:3], "moved") == ""
    assert record(first).doubt_about(first.assign(fingerprint=b""), "first") == ""
    assert record(first).doubt_about(second.rename(index="new-{}".format), "first")
    assert record(first).doubt_about(pd.concat([second, renamed[:2]]), "second")


def test_other_galaxies_of_one_survey_are_comparable_unless_they_are_few_or_mixed(rosters):
    first, second = map(unplaced, rosters)
    trained = record(first[:75])
    assert trained.doubt_about(first[75:], "new") == ""
    assert trained.doubt_about(first[75:80], "new")
    assert trained.doubt_about(pd.concat([first[75:], second[:50]]), "new")


def test_every_source_of_a_record_counts_and_so_does_its_own_doubt(rosters):
    first, second = map(unplaced, rosters)
    assert "used first" in record(first).adding(second, "trained", "second").doubt_about(second, "second")
    assert Provenance().doubt_about(second, "second") == ""
    assert Provenance(doubt="unknown weights").doubt_about(second, "second") == "unknown weights"


def test_a_backbone_of_another_survey_is_unverifiable_in_every_command(rosters, backbone, survey, command, tmp_path):
    tuned = shutil.copytree(backbone, tmp_path / "tuned")
    record(unplaced(rosters[1]), "other").write(tuned / "galaxies.parquet")
    fusion.extract_features(survey[0], backbone=tuned)
    for arguments in (
        ["train"],
        ["ablate", "--seeds", 1, "--cv", 2, "--no-colour-blind"],
        ["finetune", survey[0], "--backbone", tuned, "--epochs", 1],
    ):
        assert "Unverifiable: training used other" in command(*arguments)[1]
    assert json.loads((tmp_path / "fusion-run" / "metrics.json").read_text())["leakage"] == "unverifiable"
    assert command("audit-leakage")[0] == 4


def test_real_sdss_and_decals_cutouts_cannot_be_compared(real_data, command, tmp_path):
    for name, folder in {"sdss": "gz2-tree-1000", "decals": "galaxy10-1000"}.items():
        files = sorted((real_data / folder / "images").iterdir())[::10]
        table = pd.DataFrame({"id": [f"{name}-{file.stem}" for file in files], "file": files})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    assert command("audit-leakage", "--finetune-split", "sdss.csv", "--fusion-split", "decals.csv")[0] == 4
    assert command("audit-leakage", "--finetune-source", "sdss.csv", "--source", "decals.csv")[0] == 4
