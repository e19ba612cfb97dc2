import os
import shutil

import pandas as pd
import pytest

from fusion.data.compute.mapping import Task
from fusion.data.errors import FusionError
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.binding import bind, bound_source
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.currency import REVISIONS
from fusion.data.storage.stores import read_json, read_parquet, write_parquet
from fusion.data.storage.workdir import open_workdir

UPPER = Task("Reading", "upper", lambda galaxy: galaxy.path.read_bytes().decode().upper().encode(), batch_size=2)


def galaxies_in(folder):
    return [Galaxy(path.stem, path) for path in sorted(folder.glob("*.png"))]


@pytest.fixture
def folder(tmp_path):
    for name in "abcdef":
        (tmp_path / f"{name}.png").write_text(name)
    return tmp_path


def test_the_cache_follows_content_and_not_names_or_dates(folder):
    assert map_galaxies(galaxies_in(folder), UPPER, folder / "cache").computed == 6
    (folder / "a.png").rename(folder / "z.png")
    before = (folder / "b.png").stat()
    (folder / "b.png").write_text("x")
    os.utime(folder / "b.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    again = map_galaxies(galaxies_in(folder), UPPER, folder / "cache")
    assert (again.computed, again.results["b"], again.results["z"]) == (1, b"X", b"A")
    other = Task("Reading", "lower", lambda galaxy: galaxy.path.read_bytes())
    assert map_galaxies(galaxies_in(folder), other, folder / "cache").results["b"] == b"x"


def test_a_new_way_to_decode_fits_renews_those_results_alone(folder, monkeypatch):
    (folder / "g.fits").write_text("g")
    galaxies = [*galaxies_in(folder), Galaxy("g", folder / "g.fits")]
    assert map_galaxies(galaxies, UPPER, folder / "cache").computed == 7
    monkeypatch.setitem(REVISIONS, "fits", 99)
    assert map_galaxies(galaxies, UPPER, folder / "cache").computed == 1


def test_bad_galaxies_are_listed_and_the_rest_are_done(folder):
    (folder / "a.png").write_bytes(b"")
    (folder / "c.png").write_bytes(b"\xff")
    mapped = map_galaxies([*galaxies_in(folder), Galaxy("gone", folder / "gone.png")], UPPER, None)
    assert list(mapped.results) == list("bdef")
    assert [reason.split(": ")[1] for reason in mapped.failures.values()] == [
        "the file is empty",
        "UnicodeDecodeError",
        "no such file",
    ]


def test_an_interrupted_map_keeps_what_it_finished(folder):
    def stop_at_e(galaxy):
        if galaxy.id == "e":
            raise KeyboardInterrupt
        return UPPER.each(galaxy)

    with pytest.raises(KeyboardInterrupt):
        map_galaxies(galaxies_in(folder), Task("Reading", "upper", stop_at_e, batch_size=2), folder / "cache", 1)
    assert map_galaxies(galaxies_in(folder), UPPER, folder / "cache").computed == 2


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    with atomic_path(tmp_path / "t") as partial:
        partial.write_text("old")
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    with pytest.raises(OSError, match="full"), atomic_path(tmp_path / "t") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_newer_and_damaged_stores_are_refused_by_name(tmp_path):
    write_parquet(pd.DataFrame({"id": ["a"]}), tmp_path / "new.parquet", {"format_version": 99})
    with pytest.raises(FusionError, match=r"new\.parquet: format version 99 is newer"):
        read_parquet(tmp_path / "new.parquet")
    (tmp_path / "cut.json").write_text('{"format_ver')
    with pytest.raises(FusionError, match=r"cut\.json: damaged"):
        read_json(tmp_path / "cut.json")


def test_a_work_folder_refuses_a_second_source(job, own_survey):
    with open_workdir(job) as workdir, pytest.raises(FusionError, match="holds work on"):
        bind(workdir, own_survey)


def test_a_copied_project_uses_its_own_catalogue(own_survey, tmp_path):
    with open_workdir(own_survey.parent / "run") as workdir:
        bind(workdir, own_survey)
    copy = shutil.copytree(own_survey.parent, tmp_path / "copy")
    with open_workdir(copy / "run") as workdir:
        assert bound_source(workdir).path.samefile(copy / "catalogue.csv")
