"""Arrays and tables in memory as the source of a job."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from PIL import Image

import fusion
from fusion.data.images.decoding import read_cutout
from fusion.data.sources.binding import bound_source, open_job
from fusion.data.storage.workdir import Workdir

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 3, 24, 24), np.uint8)
TABLE = pd.DataFrame({"name": [f"g{n}" for n in range(20)], "kind": [1, "disc", None, "disc"] * 5})


def saved(source, workdir, columns=None, **options):
    """Return the source as a later step finds it."""
    with open_job(source, workdir, columns, **options):
        return bound_source(Workdir(workdir))


def test_arrays_train_the_model_that_their_files_do(survey, backbone, finished, tmp_path):
    table = pd.read_csv(survey[0])
    images = [np.asarray(Image.open(survey[0].parent / name).convert("RGB")) for name in table.pop("file")]
    done = fusion.run(images, tmp_path, catalogue=table, photometry=survey[1], backbone=backbone)
    ours, theirs = (pd.read_parquet(folder / "uncertainty.parquet") for folder in (tmp_path, finished))
    assert (list(ours["id"]), done.audit.verdict) == (list(theirs["id"]), "clean")
    np.testing.assert_allclose(ours["confidence"], theirs["confidence"], atol=0.01)
    assert fusion.run(images, tmp_path, catalogue=table, photometry=survey[1]).results == {}


def test_images_of_any_size_and_kind_come_back_with_their_columns(tmp_path):
    images = [*IMAGES[:19], np.random.default_rng(0).normal(size=(30, 40))]
    source = saved(images, tmp_path, {"label": "kind"}, catalogue=TABLE)
    assert (list(source.table.index[:2]), list(source.table["label"][:3])) == (["g0", "g1"], ["1", "disc", ""])
    np.testing.assert_array_equal(read_cutout(source.cutouts[17]).pixels[..., 1], IMAGES[17, 1])
    np.testing.assert_array_equal(read_cutout(source.cutouts[19]).pixels[..., 0], images[19])


def test_the_same_galaxies_are_saved_once_and_may_grow_or_be_relabelled(tmp_path):
    table = TABLE.rename(columns={"kind": "label"})
    fusion.make_split(IMAGES[:16], tmp_path, catalogue=table[:16].assign(label=["a", "b"] * 8), grouping=False)
    file = saved(IMAGES, tmp_path, catalogue=table).path
    written = file.stat().st_ino
    for catalogue in (table, None):
        assert (saved(IMAGES, tmp_path, catalogue=catalogue).classes, file.stat().st_ino) == (("1", "disc"), written)
    with pytest.raises(fusion.FusionError, match="other galaxies"):
        saved(IMAGES[::-1], tmp_path, catalogue=table)
    assert file.stat().st_ino == written


def test_a_table_of_files_is_found_from_any_folder_and_keeps_its_units(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGES[0, 0]).save("a.png")
    table = Table({"file": ["a.png"], "mask": ["a.png"], "ra": [1.0], "dec": [2.0]}, units={"ra": "hourangle"})
    for name, given in {"table": table, "list": [Path("a.png")]}.items():
        saved(given, tmp_path / name)
    monkeypatch.chdir(tmp_path / "table")
    galaxy, listed = (bound_source(Workdir(tmp_path / name)).cutouts[0] for name in ("table", "list"))
    assert (galaxy.id, galaxy.ra, galaxy.mask, listed.id) == ("a", 15, tmp_path / "a.png", "a")
    assert galaxy.path == listed.path == tmp_path / "a.png"


@pytest.mark.parametrize(
    ("source", "catalogue", "cause"),
    [(IMAGES, TABLE[:3], "one row for each"), (["a.png"], TABLE[:1], "column 'file'"), (TABLE, TABLE, "for arrays")],
)
def test_rows_that_may_not_be_the_images_are_refused(source, catalogue, cause, tmp_path):
    with pytest.raises(fusion.FusionError, match=cause):
        saved(source, tmp_path, catalogue=catalogue)


def test_another_job_and_a_users_file_are_left_alone(job, tmp_path):
    with pytest.raises(fusion.FusionError, match="holds work on"):
        saved(IMAGES, job)
    (tmp_path / "source.parquet").write_text("mine")
    with pytest.raises(fusion.FusionError, match="will not be replaced"):
        saved(IMAGES, tmp_path, catalogue=TABLE)
    assert (not (job / "source.parquet").exists(), (tmp_path / "source.parquet").read_text()) == (True, "mine")
