import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from fusion.data.errors import FusionError, NewerFormatError
from fusion.data.sources.binding import bind, open_job
from fusion.data.sources.label_store import LabelStore
from fusion.data.sources.source import open_source
from fusion.data.storage.workdir import open_workdir


def pixels(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 16, 16, 3), np.uint8)


def pictures(folder, names, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, pixels(len(names), seed), strict=True):
        Image.fromarray(image).save(folder / name)
    return folder


@pytest.fixture
def store(tmp_path):
    images = pictures(tmp_path / "images", [f"{name}.png" for name in ("a", "b", "c", "007")])
    with open_job(images, tmp_path / "run") as (folder, source):
        return LabelStore(folder.path, source)


def labels(store):
    return store.current()["label"].to_dict()


def test_reading_makes_no_file(store):
    assert (labels(store), store.classes(), store.revision()) == ({}, (), 0)
    assert list(store.current()) == ["label", "chosen", "labelled_at"]
    assert not store.path.exists()


def test_undo_takes_back_its_own_labels_and_uncovers_the_earlier_ones(store):
    store.add({"a": "ring", "007": "ring"})
    mine = store.add({"a": "lens"})
    store.add({"b": "lens", "007": ""})
    assert labels(store) == {"a": "lens", "b": "lens"}
    before = store.revision()
    assert (store.undo(mine), store.undo(mine)) == (["a"], [])
    assert labels(store) == {"a": "ring", "b": "lens"}
    assert store.revision() > before
    assert sorted(store.undo()) == ["007", "b"]
    assert labels(store) == {"a": "ring", "007": "ring"}


def test_a_correction_does_not_change_how_a_galaxy_was_chosen(store):
    store.add({"a": "ring", "b": "ring", "c": "ring"}, {"a": "random", "b": "model", "c": "model"})
    store.add({"a": "lens", "b": "lens"}, "hand")
    store.add({"c": "ring"}, "random")
    assert store.current()["chosen"].to_dict() == {"a": "random", "b": "model", "c": "random"}


def test_being_drawn_at_random_neither_changes_a_label_nor_outlives_its_undoing(store):
    first = store.add({"a": "ring"})
    store.add({"b": "lens"}, "random", drawn=["a"])
    assert store.current().loc["a", ["label", "chosen"]].tolist() == ["ring", "random"]
    store.undo(first)
    assert labels(store) == {"b": "lens"}
    assert (store.undo(), labels(store)) == (["b"], {})


def test_classes_keep_their_order_and_first_spelling(store):
    assert [store.add_class(name) for name in ("Ring", "'); DROP TABLE labels; --", " ring ")][2] == "Ring"
    store.add({"a": "RING", "b": "lens"})
    assert store.classes() == ("Ring", "'); DROP TABLE labels; --", "lens")
    with pytest.raises(FusionError, match="another label first"):
        store.remove_class("lens")
    store.remove_class("'); DROP TABLE labels; --")
    assert store.classes() == ("Ring", "lens")


@pytest.mark.parametrize("bad", [{"nobody": "ring"}, {"b": "?"}, {"b": "two\nlines"}, {"b": "x" * 61}])
def test_one_bad_label_stores_none(store, bad):
    with pytest.raises(FusionError):
        store.add({"a": "ring", **bad})
    assert labels(store) == {}


def test_writers_at_once_lose_nothing(store):
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda name: store.add({name: "ring"}), list(store.source.table.index) * 5))
    assert sorted(actions) == list(range(1, 21))
    assert len(labels(store)) == 4


def test_a_write_that_is_killed_half_way_leaves_the_earlier_labels(store):
    store.add({"a": "ring"})
    writer = (
        "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('PRAGMA cache_size = 1');"
        "c.execute('UPDATE labels SET label = zeroblob(1000000)'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", writer, store.path], check=False).returncode == -signal.SIGKILL
    assert store.path.stat().st_size > 100_000
    assert labels(store) == {"a": "ring"}


def test_a_label_follows_its_image_when_a_growing_source_changes_the_ids(store, tmp_path):
    store.add({"a": "ring", "b": "lens", "c": "lens"})
    pictures(store.source.path, ["a.jpg", "b.png"], seed=1)
    (store.source.path / "c.png").rename(tmp_path / "c.png")
    assert labels(LabelStore(store.folder, open_source(store.source.path))) == {"a.png": "ring", "b": "lens"}
    (tmp_path / "c.png").rename(store.source.path / "c.png")
    assert labels(LabelStore(store.folder, open_source(store.source.path)))["c"] == "lens"


def test_a_row_number_that_passes_to_another_galaxy_does_not_take_the_label(tmp_path):
    np.save(path := tmp_path / "stack.npy", images := pixels(5))
    LabelStore(tmp_path, open_source(path)).add({"0": "gone", "2": "ring"})
    np.save(path := tmp_path / "fewer.npy", images[1:])
    assert labels(LabelStore(tmp_path, open_source(path))) == {"1": "ring"}


def test_a_folder_that_holds_only_labels_refuses_another_source(store, tmp_path):
    store.add({"a": "ring"})
    with pytest.raises(FusionError, match="holds work on"), open_workdir(store.folder) as folder:
        bind(folder, pictures(tmp_path / "others", ["a.png"], seed=2))


def test_labels_of_the_demo_are_kept_but_not_given_to_the_next_source(store, tmp_path):
    demo = pictures(tmp_path / "demo" / "simulated", ["a.png"], seed=3)
    (demo / "catalogue.csv").write_text("id,file\na,a.png\n")
    with open_job(demo / "catalogue.csv", demo.parent) as (folder, simulated):
        LabelStore(folder.path, simulated).add({"a": "ring"})
    with open_job(store.source.path, demo.parent) as (folder, source):
        assert labels(LabelStore(folder.path, source)) == {}
    assert labels(LabelStore(folder / "earlier/demo-labels-1", simulated)) == {"a": "ring"}


@pytest.mark.parametrize(
    ("change", "error"), [("application_id = 1", FusionError), ("user_version = 99", NewerFormatError)]
)
def test_a_database_of_another_program_or_release_is_left_alone(store, change, error):
    store.add({"a": "ring"})
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute(f"PRAGMA {change}")
    before = store.path.read_bytes()
    with pytest.raises(error, match=r"labels\.sqlite"):
        store.add({"b": "ring"})
    assert store.path.read_bytes() == before
