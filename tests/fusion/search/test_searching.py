import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusion
from fusion.search.artefacts import MEASURES, faults, measure


def spoiled(rgb):
    rng, side = np.random.default_rng(0), len(rgb)
    half, band = rgb.copy(), rgb * np.array([1, 0, 1], np.uint8)
    half[: side // 3] = 0
    return {
        "blank": rng.normal(np.median(rgb), 3, rgb.shape).clip(0, 255).astype(np.uint8),
        "a missing band": band,
        "missing or saturated pixels": half,
        "bright or discoloured sky": cv2.add(rgb, (50, 10, 10, 0)),
        "a trail or a stripe": cv2.add(rgb, cv2.line(np.zeros_like(rgb), (0, 30), (side, side - 50), (90, 90, 90), 2)),
    }


@pytest.fixture(scope="module")
def searched(survey, backbone, tmp_path_factory):
    """A search of 40 galaxies with ids from g0, two copies of g0 and some spoiled images, and the folder of it all."""
    folder = tmp_path_factory.mktemp("searched")
    (folder / "images").mkdir()
    files = pd.read_csv(survey[0])["file"][:40]
    images = {f"g{row}": np.asarray(Image.open(survey[0].parent / file)) for row, file in enumerate(files)}
    images |= {"equal": images["g0"], "turned": np.rot90(images["g0"])[:, ::-1], "black": 0 * images["g0"]}
    images |= {reason: spoiled(images[f"g{row}"])[reason] for row, reason in enumerate(spoiled(images["g1"]), 10)}
    for name, rgb in images.items():
        Image.fromarray(rgb).save(folder / "images" / f"{name}.png")
    table = pd.DataFrame({"id": list(images), "file": [f"images/{name}.png" for name in images], "dec": 0.0})
    table = table.assign(ra=np.where(table["id"] == "g2", 1, table.index), mass=table.index * 10)
    table.to_csv(folder / "catalogue.csv", index=False)
    fusion.extract_features(folder / "catalogue.csv", folder / "run", backbone=backbone)
    return fusion.Search(folder / "run"), folder


def test_neither_an_example_nor_its_copies_are_results(searched):
    table = searched[0].similar("g0", unlike=["g1"])
    assert sorted(table.attrs["copies"]) == ["equal", "g2", "turned"]
    assert not {"g0", "g1", "g2", "equal", "turned"} & set(table["id"])
    assert len(table) == 42 and table["score"].is_monotonic_decreasing
    assert list(table.columns[:2]) == ["id", "score"]
    assert table.set_index("id").loc["g7", "mass"] == 70
    assert list(searched[0].similar("g0", unlike="g1", top=5)["id"]) == list(table["id"][:5])


def test_an_image_file_ranks_as_its_id_does(searched, tmp_path):
    file = shutil.copy(searched[1] / "images" / "g5.png", tmp_path / "mine.png")
    by_file, by_id = searched[0].similar(file, out=tmp_path / "like.csv"), searched[0].similar("g5")
    assert by_file.attrs["copies"] == ["g5"]
    np.testing.assert_allclose(by_file["score"], by_id["score"], atol=1e-4)


def test_every_id_after_unlike_is_a_counter_example(searched, command, tmp_path):
    status, _, _ = command("similar", "g3", "--unlike", "g4", "g5", "-w", searched[1] / "run", "--out", "like.csv")
    assert status == 0
    assert list(pd.read_csv(tmp_path / "like.csv")["id"]) == list(searched[0].similar("g3", unlike=["g4", "g5"])["id"])
    assert (tmp_path / "like.html").read_text().count("Unlike this") == 2


def test_faulty_images_are_set_apart_with_their_reasons(searched, command, tmp_path):
    assert command("outliers", "-w", searched[1] / "run", "--out", "odd.csv")[0] == 0
    table, apart = pd.read_csv(tmp_path / "odd.csv"), pd.read_csv(tmp_path / "odd-artefacts.csv", index_col="id")
    assert apart.pop("artefact").drop("black").to_dict() == {name: name for name in apart.index.drop("black")}
    assert (len(table), len(apart)) == (42, 6) and table["score"].is_monotonic_decreasing
    assert list(searched[0].outliers(top=7)["id"]) == list(table["id"][:7])


def test_faults_are_told_from_real_galaxies(real_data):
    files = sorted((real_data / "galaxy10-1000" / "images").iterdir())[::20]
    images = [np.asarray(Image.open(file)) for file in files]
    usual = pd.DataFrame(map(measure, images), columns=MEASURES)
    assert (faults(usual, usual) != "").sum() <= 2
    for reason, rgb in spoiled(images[0]).items():
        assert faults(pd.DataFrame([measure(rgb)], columns=MEASURES), usual)[0] == reason


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"like": "nobody"}, "neither an image file nor an id"),
        ({"like": "black"}, "has no embedding.*blank"),
        ({"like": []}, "at least one example"),
        ({"like": "g1", "unlike": "g1"}, "both"),
        ({"like": "g1", "top": 0}, "1 or more"),
    ],
)
def test_a_bad_query_is_refused(searched, options, words):
    with pytest.raises(fusion.FusionError, match=words):
        searched[0].similar(**options)


def test_the_page_never_replaces_a_file_of_the_users(searched, tmp_path):
    (tmp_path / "like.html").write_text("mine")
    with pytest.raises(fusion.FusionError, match="will not be replaced"):
        searched[0].similar("g1", out=tmp_path / "like.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["like.html"]


def test_imported_features_are_searched_without_images(tmp_path):
    pd.DataFrame({"id": range(30), "ra": range(30), "dec": 0}).to_csv(tmp_path / "catalogue.csv", index=False)
    embeddings = np.random.default_rng(0).normal(size=(30, 20))
    embeddings[1], embeddings[2] = embeddings[0], embeddings[0] + 0.1
    np.save(tmp_path / "features.npy", embeddings)
    fusion.import_features(tmp_path / "catalogue.csv", tmp_path / "run", features=tmp_path / "features.npy")
    assert list(fusion.similar(0, tmp_path / "run", top=1, out=tmp_path / "like.fits")["id"]) == ["2"]
    assert len(fusion.outliers(tmp_path / "run", out=tmp_path / "odd.fits")) == 30
