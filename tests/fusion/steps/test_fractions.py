import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import fusion
from fusion.data.sources.simulate import simulate_survey
from fusion.data.tables.reading import read_table
from fusion.data.tables.writing import write_table

SHARES = ["fraction", "low", "high", "counted"]


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """A catalogue of 40 new galaxies, of which the last has no image."""
    catalogue, _ = simulate_survey(tmp_path_factory.mktemp("new"), 40, size=128, seed=5)
    table = pd.read_csv(catalogue).assign(field=["north", "=south", "", "north"] * 10)
    (catalogue.parent / table["file"].iloc[-1]).unlink()
    table.to_csv(catalogue, index=False)
    return catalogue


@pytest.fixture(scope="module")
def predict(new, finished):
    return lambda **options: fusion.predict(new, new.parent, model=finished / "model", **options)


@pytest.fixture(scope="module")
def predicted(predict):
    return predict()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ecsv", "fits", "vot"])
def test_every_format_gives_the_same_fractions(suffix, predicted, finished, tmp_path):
    marked = predicted.assign(in_training=predicted.index < 3, unlike_training=predicted.index == 5)
    write_table(marked, path := tmp_path / f"p.{suffix}", marked.attrs)
    found, expected = (fusion.fractions(each, finished, by="field") for each in (path, marked))
    pd.testing.assert_frame_equal(found, expected)
    assert found.groupby("bin")["galaxies"].first().to_dict() == {
        "all": 39,
        "north": 19,
        "=south": 10,
        "(no value)": 10,
    }
    assert [found.attrs[name] for name in ("failed", "flagged", "counted_by_label")] == [1, 1, 3]


def test_the_command_writes_a_table_and_a_plot_but_replaces_no_file_of_the_users(command, predicted, finished):
    write_table(predicted, "p.csv")
    options = "fractions", "p.csv", "-w", finished
    status, said, _ = command(*options, "--out", "f.fits", "--by", "redshift", "--bins", "2")
    table = read_table("f.fits")
    assert (status, "simulated" in said, Path("f.png").read_bytes()[1:4]) == (0, True, b"PNG")
    assert table.groupby("bin")["fraction"].sum().tolist()[:3] == pytest.approx([1] * 3)
    counted = predicted.loc[predicted["failure"] == "", "predicted"].value_counts(normalize=True)
    assert table.query("bin == 'all' and counted > 0").set_index("class")["counted"].to_dict() == pytest.approx(
        counted.to_dict()
    )
    Path("mine.png").write_text("mine")
    for more, expected, cause in (
        (["--out", "mine.csv"], 1, "--plot FILE"),
        (["--out", "p.csv"], 1, "one of the inputs"),
        (["--out", "g.csv", "--by", "mass"], 1, "no column 'mass'"),
        (["--out", "g.csv", "--bins", "3"], 2, "--by"),
    ):
        status, _, errors = command(*options, *more)
        assert (status, cause in errors) == (expected, True)
    assert Path("mine.png").read_text() == "mine" and not Path("mine.csv").exists()


def test_assumed_frequencies_are_allowed_for(predict, predicted, finished, tmp_path):
    other = predict(
        frequencies=dict.fromkeys(predicted.attrs["classes"], 1) | {"elliptical": 100}, out=tmp_path / "p.csv"
    )
    found, expected = (fusion.fractions(each, finished) for each in (tmp_path / "p.csv", predicted))
    assert (other["p_elliptical"] - predicted["p_elliptical"]).max() > 0.1
    assert found["fraction"].between(expected["low"], expected["high"]).all()
    unaware = fusion.fractions(other.drop(columns="assumed_frequencies"), finished)
    assert (unaware["fraction"] - found["fraction"])[found["class"] == "elliptical"].item() > 0.03


def test_predictions_are_refused_by_another_model_and_find_their_own(predicted, job):
    expected = fusion.fractions(predicted, job)
    (job / "earlier/model-1").mkdir(parents=True)
    shutil.move(job / "model", job / "earlier/model-1")
    pd.testing.assert_frame_equal(fusion.fractions(predicted, job), expected)
    for model in (None, job / "earlier/model-1/model"):
        with pytest.raises(fusion.FusionError, match="from another model"):
            fusion.fractions(predicted.assign(model_id="model-0"), job, model=model)
    with pytest.raises(fusion.FusionError, match="different models"):
        fusion.fractions(pd.concat([predicted, predicted.assign(model_id="model-0")]), job)


def test_what_limits_the_fractions_stands_in_every_row(predicted, finished):
    doubtful = predicted.drop(columns="model_id").assign(unlike_batch=True)
    assert set(fusion.fractions(doubtful, finished)["caution"]) == {"unlike batch; unverified model; simulated"}
    assert "classes differ by bin" in fusion.fractions(predicted, finished, by="concentration")["caution"].iloc[-1]
    for table, cause in (
        (predicted.assign(unlike_training=True, in_training=False), "every galaxy failed or is unlike"),
        (predicted.drop(columns="p_spiral"), "no column 'p_spiral'"),
        (predicted.assign(p_spiral=2.0), "do not sum to 1"),
    ):
        with pytest.raises(fusion.FusionError, match=cause):
            fusion.fractions(table, finished)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_an_earlier_format_gives_fractions(version, predicted, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / f"fixtures/format-{version}.tar.xz") as stream:
        stream.extractall(tmp_path, filter="data")
    found = fusion.fractions(tmp_path / "predicted.parquet", tmp_path / "run")
    assert found["fraction"].sum() == pytest.approx(1) and found[SHARES].notna().all(axis=None)
    assert "unverified model" in found["caution"][0]
    with pytest.raises(fusion.FusionError, match="from another model"):
        fusion.fractions(predicted, model=tmp_path / "run/model")
