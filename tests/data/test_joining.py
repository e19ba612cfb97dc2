from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fusion.data.errors import FusionError
from fusion.data.sources.joining import open_described
from fusion.data.storage.workdir import Workdir

FILES = ["new/a.png", "new/b.png", "new/c.png"]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*FILES, "classes/x/1.png", "classes/y/1.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save(name)


def described(galaxies, **catalogue):
    return open_described(Workdir(Path("run")), galaxies, pd.DataFrame(catalogue))


@pytest.mark.parametrize("galaxies", ["new", FILES, pd.DataFrame({"file": FILES})], ids=["folder", "list", "table"])
@pytest.mark.parametrize("form", ["new/{}.png", "{}.png", "elsewhere/{}.jpg", None])
def test_a_shuffled_catalogue_is_joined_by_file_name_or_id(galaxies, form):
    names = {"id": list("RSPQ"), "file": map(form.format, "cdab")} if form else {"id": list("cdab")}
    source = described(galaxies, **names, ra=[3, 4, 1, 2], dec=0.5, redshift=[0.3, 0.4, 0.1, 0.2], label=list("zwxy"))
    assert list(source.table.index) == list("PQR" if form else "abc")
    assert source.table[["redshift", "label"]].to_dict("list") == {"redshift": [0.1, 0.2, 0.3], "label": list("xyz")}
    assert [(galaxy.path.stem, galaxy.ra) for galaxy in source.cutouts] == [("a", 1), ("b", 2), ("c", 3)]
    assert [galaxy.id for galaxy in source.cutouts] == list(source.table.index)


def test_a_catalogue_may_be_a_file_and_may_lack_an_image():
    Path("new.csv").write_text("id,file,ra,dec\nR,new/c.png,3,0\nP,new/a.png,1,0\n")
    table = open_described(Workdir(Path("run")), "new", "new.csv").table
    assert table["ra"].fillna(-1).to_dict() == {"P": 1, "b": -1, "R": 3}


def test_namesakes_are_told_apart_by_their_folders_and_keep_their_labels():
    table = described("classes", id=["Y", "X"], file=["y/1.png", "x/1.png"]).table
    assert table["label"].to_dict() == {"X": "x", "Y": "y"}


def test_row_order_serves_a_list_of_which_the_catalogue_names_no_file():
    assert list(described(FILES, id=list("PQR")).table.index) == list("PQR")
    assert list(described(FILES, ra=[1, 2, 3], dec=0).table["ra"]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("galaxies", "catalogue", "words"),
    [
        ("new", {"ra": [1, 2, 3], "dec": 0}, "no 'file' or 'id' column"),
        ("new", {"id": list("PQR")}, "no row of its own"),
        ("classes", {"file": ["1.png"]}, "no row of its own"),
        (FILES, {"id": list("baR")}, "no row of its own for 'c'"),
        (FILES, {"file": ["p.png", "q.png", "r.png"]}, "no row of its own"),
        ("new", {"id": ["b"], "file": ["a.png"]}, "names of others"),
    ],
)
def test_a_doubtful_match_is_refused(galaxies, catalogue, words):
    with pytest.raises(FusionError, match=words):
        described(galaxies, **catalogue)
