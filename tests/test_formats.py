"""Work folders that earlier releases wrote. ``fixtures/make.py`` adds one for a new format version."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fusion
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.storage.stores import read_json, read_parquet, write_parquet
from fusion.features.backbones.backbone import open_backbone
from fusion.features.store import Features

ARCHIVES = sorted(Path(__file__).parent.glob("fixtures/format-*.tar.xz"))


def unpack(archive, folder, monkeypatch):
    with tarfile.open(archive) as stream:
        stream.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return Path("run")


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.split(".")[0])
def stored(request, tmp_path, monkeypatch):
    """The work folder ``run``, beside its ``survey``, ``new`` galaxies and what was ``predicted`` for them."""
    return unpack(request.param, tmp_path, monkeypatch)


@pytest.fixture
def latest(tmp_path, monkeypatch):
    return unpack(ARCHIVES[-1], tmp_path, monkeypatch)


def predict(**options):
    return fusion.predict("new/catalogue.csv", "run", photometry="new/photometry.csv", **options)


def study():
    small = {"architecture": "test_efficientnet", "image_size": 32, "batch_size": 16, "max_epochs": 2}
    return fusion.run_study("survey/catalogue.csv", "run", augmentations=["none"], fractions=[1], **small)


def assert_same_answers(now, then, names):
    """Compare what was stored, as closely as another processor's arithmetic allows."""
    now, then = (
        table.assign(prediction_set=table["prediction_set"].map("|".join))[list(names)] for table in (now, then)
    )
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-3, atol=1e-3)


def test_every_format_has_a_fixture():
    assert [f"format-{version + 1}.tar.xz" for version in range(FORMAT_VERSION)] == [path.name for path in ARCHIVES]


def test_every_store_opens(stored):
    records, tables = list(stored.rglob("*.json")), list(stored.rglob("*.parquet"))
    versions = [read_json(path)["format_version"] for path in records]
    versions += [read_parquet(path)[1]["format_version"] for path in tables]
    assert len(versions) > 20 and len(set(versions)) == 1
    features, backbone = Features.read(stored / "features.zarr"), open_backbone(stored / "backbone")
    assert len(features.embeddings) == 60
    assert features.about["recipe"]["weights"] == backbone.identity
    assert set(features.provenance.galaxies.index) == set(backbone.provenance.galaxies.index) != set()
    with xr.open_zarr(stored / "uncertainty.zarr", chunks=None) as passes:
        assert np.allclose(passes["probability"].sum("class"), 1, atol=1e-4)


def test_a_stored_model_predicts_as_it_did(stored):
    then = pd.read_parquet("predicted.parquet")
    assert_same_answers(predict(), then, then.columns)


@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda archive: archive.name.split(".")[0])
def test_a_stored_study_predicts_as_it_did_and_is_not_trained_again(archive, tmp_path, monkeypatch):
    stored = unpack(archive, tmp_path, monkeypatch)
    now, then = fusion.predict_votes("new/catalogue.csv", stored), pd.read_parquet("votes.parquet")
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, rtol=1e-3, atol=1e-3)
    assert study().trained == []


def test_a_stored_model_gives_its_uncertainties_and_verdict_again(stored):
    then, audit = pd.read_parquet(stored / "uncertainty.parquet"), read_json(stored / "audit.json")
    assert_same_answers(fusion.estimate_uncertainty(stored).table, then, then.columns)
    again = fusion.audit_leakage(stored)
    assert (again.verdict, again.test_galaxies) == (audit["verdict"], audit["test_galaxies"])
    # Without receipts there is no telling whether a user edited the page or a figure, so those are kept.
    assert {path.name for path in stored.glob("earlier/*/*") if path.name[0] != "."} <= {"figures", "report.html"}


def test_a_stored_job_can_be_continued(stored):
    split, weights = (stored / "split.csv").read_bytes(), (stored / "model/weights.safetensors").read_bytes()
    before = Features.read(stored / "features.zarr").embeddings
    assert fusion.train(stored, seed=1)["galaxies"] == split.count(b",test")
    assert (stored / "split.csv").read_bytes() == split
    assert (stored / "earlier/model-1/model/weights.safetensors").read_bytes() == weights
    again = fusion.extract_features("survey/catalogue.csv", stored, backbone=stored / "backbone", precision="fp32")
    assert again.computed == 0
    np.testing.assert_array_equal(again.features.embeddings, before)
    assert len(predict()) == 10


def test_a_stored_backbone_embeds_as_it_did_without_the_cache(stored):
    again = fusion.extract_features("survey/catalogue.csv", "fresh", backbone=stored / "backbone", precision="fp32")
    np.testing.assert_allclose(again.features.embeddings, Features.read(stored / "features.zarr").embeddings, atol=1e-3)


def test_a_stored_job_finds_its_moved_source_and_takes_no_other(stored):
    Path("survey").rename("moved")
    with pytest.raises(fusion.FusionError, match="does not have the same galaxies"):
        fusion.make_split("new/catalogue.csv", stored)
    assert len(fusion.make_split("moved/catalogue.csv", stored)) == 60


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("source.json", lambda: fusion.make_split("survey/catalogue.csv", "run")),
        ("split.json", lambda: fusion.train("run")),
        ("features.zarr", lambda: fusion.train("run")),
        ("morphometry.parquet", lambda: fusion.train("run")),
        ("colours.parquet", lambda: fusion.train("run")),
        ("model/model.json", lambda: fusion.train("run")),
        ("model/model.json", predict),
        ("model/held-out.parquet", lambda: fusion.estimate_uncertainty("run")),
        ("backbone/backbone.json", lambda: open_backbone("run/backbone")),
        ("study/study.json", study),
        ("run.json", lambda: fusion.run("survey/catalogue.csv", "run", backbone="run/backbone")),
    ],
)
def test_a_newer_store_is_refused_by_name(name, step, latest):
    path, newer = latest / name, {"format_version": FORMAT_VERSION + 1}
    if path.suffix == ".parquet":
        table, metadata = read_parquet(path)
        path.unlink()
        write_parquet(table, path, metadata | newer)
    elif path.suffix == ".zarr":
        with xr.open_zarr(path, chunks=None) as dataset:
            loaded = dataset.load().drop_encoding()
        shutil.rmtree(path)
        loaded.assign_attrs(newer).to_zarr(path, zarr_format=2)
    else:
        path.write_text(json.dumps(read_json(path) | newer))
    with pytest.raises(fusion.FusionError, match=re.escape(f"{name}: format version {FORMAT_VERSION + 1} is newer")):
        step()


@pytest.mark.parametrize("other", ["backbone", "read-out"])
def test_a_model_refuses_features_of_another_backbone_or_read_out(other, latest, backbone):
    options = {"backbone": backbone} if other == "backbone" else {"backbone": latest / "backbone", "views": 2}
    fusion.extract_features("survey/catalogue.csv", latest, precision="fp32", **options)
    for step in (fusion.estimate_uncertainty, fusion.audit_leakage):
        with pytest.raises(fusion.FusionError, match=r"features.* not those that run.model was trained on"):
            step(latest)


def test_a_model_refuses_to_predict_with_another_backbone(latest, backbone):
    with pytest.raises(fusion.FusionError, match=re.escape(f"{backbone} is not the one")):
        predict(backbone=backbone)
