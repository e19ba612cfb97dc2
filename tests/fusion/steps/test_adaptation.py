import json
import shutil

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

import fusion
from fusion.data.sources.simulate import simulate_galaxy, simulate_survey

NEW, LABELLED, COPIED = 48, 36, 3


@pytest.fixture(scope="module")
def other(survey, finished, tmp_path_factory):
    """A deeper survey with labels in capitals, which also holds some of the old model's training galaxies."""
    catalogue = simulate_survey(tmp_path_factory.mktemp("other"), NEW, size=64, seed=7, depth=2)[0]
    trained = pd.read_parquet(finished / "model/held-out.parquet").query("trained")["id"][:COPIED]
    old = pd.read_csv(survey[0], dtype={"id": str}).set_index("id").loc[trained].reset_index()
    old = old.assign(id="old-" + old["id"], file=[survey[0].parent / file for file in old["file"]])
    table = pd.read_csv(catalogue, dtype={"id": str})
    table.loc[LABELLED:, "label"] = ""
    pd.concat([table, old]).assign(label=lambda rows: rows["label"].str.upper()).to_csv(catalogue, index=False)
    return catalogue


def test_an_adapted_model_is_scored_audited_and_used_by_predict(other, finished, command, tmp_path):
    status, said, notes = command("adapt", other, "--model", finished, "-w", "new")
    assert status == 0, notes
    assert f"{COPIED} of the {LABELLED + COPIED} labelled galaxies shaped the old model" in notes
    assert "does not read colours, as no photometry was given" in said
    assert "Before adapting, on the same galaxies" in said
    assert "Audit: clean" in said
    metrics = fusion.Metrics.read(tmp_path / "new/metrics.json")
    assert (metrics.galaxies, metrics.modalities) == (LABELLED, ["image", "morphometry"])
    assert metrics.accuracy > metrics.accuracy_chance + 0.2
    assert [name[:4] for name in metrics.left_out] == ["old-"] * COPIED
    assert "This model was adapted from" in (tmp_path / "new/report.html").read_text()
    table = fusion.predict(other, tmp_path / "new")
    assert table["calibrated"].all()
    assert set(table["predicted"]) <= set(table["label"])
    assert table["in_training"].tolist() == (table["label"] != "").tolist()
    assert table["prediction_set"].map(len).mean() < len(metrics.classes)


def test_without_labels_nothing_is_promised_and_other_pixels_cost_only_the_morphometry(finished, command, tmp_path):
    (folder := tmp_path / "flux").mkdir()
    rng = np.random.default_rng(0)
    for number in range(6):
        fits.writeto(folder / f"{number}.fits", simulate_galaxy("spiral", rng, 64).flux[..., 1])
    with pytest.raises(fusion.FusionError, match="fusion adapt"):
        fusion.predict(folder, tmp_path / "new", model=finished)
    status, said, notes = command("adapt", folder, "--model", finished, "-w", "new")
    assert status == 0, notes
    assert "does not read morphometry, as these pixels are linear" in said
    assert "claims no coverage" in said
    table = fusion.predict(folder, tmp_path / "new")
    assert not table["calibrated"].any()
    assert table.attrs["coverage"] is None
    assert (table["prediction_set"].map(len) == len(table.attrs["classes"])).all()
    assert not (tmp_path / "new/metrics.json").exists()
    assert "nothing to score" in command("uncertainty", "-w", "new")[2]
    assert fusion.adapt(folder, tmp_path / "new", model=finished).labels == 0
    assert not (tmp_path / "new/earlier").exists()
    assert json.loads((tmp_path / "new/model/model.json").read_text())["modalities"] == ["image"]


def test_what_cannot_be_adapted_is_refused_before_any_work(other, finished, tmp_path):
    shutil.copytree(finished / "model", tmp_path / "own/model")
    with pytest.raises(fusion.FusionError, match="another --workdir"):
        fusion.adapt(other, tmp_path / "own", model=tmp_path / "own")
    with pytest.raises(fusion.FusionError, match="predicts classes, so it cannot be adapted to a number"):
        fusion.adapt(other, tmp_path / "new", model=finished, target="redshift")
    assert not (tmp_path / "new/features.zarr").exists()
