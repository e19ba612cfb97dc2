import os
import sys

import cv2
import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.galaxy import Galaxy
from fusion.data.images import read_rgb
from fusion.data.simulate import simulate_galaxy
from fusion.data.sources import open_source
from fusion.data.split_files import read_split, write_split
from fusion.data.stretch import legacy_rgb, noise_scaled_rgb

GALAXY = simulate_galaxy("spiral", np.random.default_rng(0), 64)


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(GALAXY.rgb() if pixels is None else pixels).save(path)
    return Galaxy("g", path)


def test_subfolders_are_classes_and_clashing_names_get_their_path(tmp_path):
    for name in ("spiral/1.png", "spiral/2.JPG", "S0 é/1.png", "S0 é/._1.png", "loose.png"):
        save(tmp_path / name)
    (tmp_path / ".DS_Store").write_text("x")
    labels = open_source(tmp_path).table["label"].to_dict()
    assert labels == {"S0 é/1.png": "S0 é", "loose": "", "spiral/1.png": "spiral", "2": "spiral"}


def test_a_lone_subfolder_is_not_a_class(tmp_path):
    save(tmp_path / "images" / "a.png")
    assert open_source(tmp_path).classes == ()


def test_a_catalogue_finds_windows_paths_and_keeps_unlabelled_rows(tmp_path):
    save(tmp_path / "images" / "a.png")
    (tmp_path / "c.csv").write_text("File,Class,z,sigma\nimages\\a.png,10,0.1,200\nb.png,,0.1,150\nc.png,9,0.1,90\n")
    source = open_source(tmp_path / "c.csv")
    assert source.classes == ("9", "10")
    assert source.table["redshift"].isna().all()
    assert source.galaxies()[0].weight is None
    np.testing.assert_equal(read_rgb(source.galaxies()[0]), GALAXY.rgb())


def test_repeated_ids_are_refused(tmp_path):
    (tmp_path / "c.csv").write_text("id,file\n1,a.png\n1,b.png\n")
    with pytest.raises(FusionError, match=r"c\.csv: ids must be unique, but '1'"):
        open_source(tmp_path / "c.csv")


@pytest.mark.parametrize("layout", [{}, {"chunks": (7, 16, 16, 1), "compression": "gzip"}])
def test_galaxy10_hdf5(layout, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(50, 32, 32, 3), dtype=np.uint8)
    with h5py.File(tmp_path / "g.h5", "w") as file:
        file.create_dataset("images", data=images, **layout)
        file["ans"] = (np.arange(50) % 3).astype(np.uint8)
        for key in ("ra", "dec", "redshift", "pxscale"):
            file[key] = np.linspace(0.1, 5, 50)
    source = open_source(tmp_path / "g.h5")
    assert source.classes == ("Disturbed", "Merging", "Round Smooth")
    assert source.table.loc["49", "dec"] == 5
    for row in (0, 49, 21, 20):
        np.testing.assert_equal(read_rgb(source.galaxies()[row]), images[row])


def test_the_legacy_stretch_follows_the_survey():
    x = np.array([0.2 * 2.2, 0.1 * 3.4, 0.05 * 6.0]) + 0.03
    expected = 255 * x * np.arcsinh(20 * x.mean()) / (20**0.5 * x.mean())
    np.testing.assert_allclose(legacy_rgb(np.array([[[0.2, 0.1, 0.05]]]))[0, 0], expected, atol=0.5)


def test_a_grz_cube_shows_z_as_red_and_north_up(tmp_path):
    fits.writeto(tmp_path / "g.fits.gz", np.moveaxis(GALAXY.flux[::-1, :, ::-1], -1, 0), fits.Header({"BANDS": "grz"}))
    assert np.abs(read_rgb(Galaxy("g", tmp_path / "g.fits.gz")).astype(int) - GALAXY.rgb()).max() <= 1


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_gain_and_offset_do_not_change_one_band(gain, offset):
    band = GALAXY.flux[..., 1].astype(float)
    reference = noise_scaled_rgb(band).astype(int)
    assert np.abs(noise_scaled_rgb(gain * (band + offset)) - reference).max() <= 1
    assert np.median(reference) < 60 < 150 < reference.max()


def test_grey_16_bit_and_transparent_pictures(tmp_path):
    grey = GALAXY.rgb()[..., 1]
    for pixels in (grey, grey.astype(np.uint16) * 257, np.dstack([grey] * 3 + [np.full_like(grey, 255)])):
        np.testing.assert_equal(read_rgb(save(tmp_path / "g.png", pixels)), np.dstack([grey] * 3))


@pytest.mark.parametrize("channels", [3, 4])
def test_16_bit_colour_that_is_not_square(channels, tmp_path):
    colours = GALAXY.rgb()[:40]
    stored = np.dstack([colours[..., ::-1], np.full((40, 64), 255)])[..., :channels].astype(np.uint16) * 257
    cv2.imwrite(str(tmp_path / "g.png"), stored)
    np.testing.assert_equal(read_rgb(Galaxy("g", tmp_path / "g.png")), colours)


@pytest.mark.parametrize(
    ("shape", "cause"), [((32, 32), "blank"), ((4, 32), "a side must be"), ((9000, 8), "a side must be")]
)
def test_blank_tiny_and_huge_images_are_refused(shape, cause, tmp_path):
    with pytest.raises(GalaxyError, match=cause):
        read_rgb(save(tmp_path / "g.png", np.zeros(shape, np.uint8)))


def test_real_fits_files_read_or_say_why_not(real_data):
    outcomes = {}
    for galaxy in open_source(real_data / "fits" / "decals-grz").galaxies():
        try:
            outcomes[galaxy.id] = read_rgb(galaxy).shape
        except GalaxyError as error:
            outcomes[galaxy.id] = str(error)
    assert "truncated" in outcomes.pop("example_incomplete")
    assert set(outcomes.values()) == {(424, 424, 3)}


@pytest.mark.parametrize("above", [("train", "test"), ("images", "images"), ("all/Training", "all/val")])
def test_folders_above_the_classes_are_not_classes(above, tmp_path):
    save(tmp_path / above[0] / "spiral" / "a.png")
    save(tmp_path / above[1] / "round" / "b.png")
    assert open_source(tmp_path).table["label"].to_dict() == {"a": "spiral", "b": "round"}


def test_a_fits_file_is_one_image_or_a_catalogue(tmp_path):
    fits.writeto(tmp_path / "one.fits", GALAXY.flux[..., 1])
    Table({"ID": [7, 8, 9, 10], "RA": [0, 0, 0, 5.0], "DEC": [0.0] * 4}).write(tmp_path / "many.fits")
    assert [galaxy.id for galaxy in open_source(tmp_path / "one.fits").galaxies()] == ["one"]
    assert open_source(tmp_path / "many.fits").table["ra"].dropna().to_dict() == {"10": 5}


@pytest.mark.parametrize("above", ["", "gz_decals_dr5_png_part{}"])
def test_the_strips_of_galaxy_zoo_decals_are_not_classes(above, tmp_path):
    names = ["J085828.59+000124.5", "J094551.11+003819.3"]
    for part, name in enumerate(names):
        save(tmp_path / above.format(part + 1) / name[:4] / f"{name}.png")
    assert open_source(tmp_path).table["label"].to_dict() == dict.fromkeys(names, "")


def test_a_work_folder_or_a_looping_link_adds_no_galaxies(tmp_path):
    for name in ("spiral/a.png", "round/b.png", "fusion-run/panels/a.png", "round/@eaDir/b.png/thumbnail.jpg"):
        save(tmp_path / name)
    (tmp_path / "fusion-run" / "source.json").write_text("{}")
    (tmp_path / "spiral" / "up").symlink_to(tmp_path)
    assert open_source(tmp_path).table["label"].to_dict() == {"a": "spiral", "b": "round"}


@pytest.mark.parametrize("drive", ["C:", "\\\\server\\share"])
def test_paths_on_a_windows_drive_are_found_beside_the_catalogue_and_never_confused(drive, tmp_path):
    for name in ("spiral/1.png", "1.png"):
        save(tmp_path / name)
    (tmp_path / "c.csv").write_text(f"id,file\na,{drive}\\me\\spiral\\1.png\nb,{drive}\\me\\round\\1.png\n")
    paths = [galaxy.path for galaxy in open_source(tmp_path / "c.csv").galaxies()]
    assert paths == [tmp_path / "spiral" / "1.png", tmp_path / "round" / "1.png"]


def test_named_columns_come_before_the_usual_ones(tmp_path):
    (tmp_path / "c.csv").write_text("id,name,png,class,ra,dec,A,D,z,bad\n1,disc,a.png,GALAXY,1,2,30,40,0.1,m.fits\n")
    names = {"id": "", "label": "name", "file": "PNG", "ra": "A", "dec": "D", "redshift": "z", "mask": "bad"}
    source = open_source(tmp_path / "c.csv", names)
    assert source.table.drop(columns="pxscale").to_dict("index") == {
        "a": {"label": "disc", "ra": 30, "dec": 40, "redshift": 0.1}
    }
    assert (source.galaxies()[0].mask, source.column_names) == (tmp_path / "m.fits", names)
    assert open_source(tmp_path / "c.csv", {"label": ""}).classes == ()


def test_a_column_named_as_the_label_is_not_also_the_id(tmp_path):
    (tmp_path / "c.csv").write_text("file,name\na.png,disc\nb.png,disc\n")
    assert open_source(tmp_path / "c.csv", {"label": "name"}).table["label"].to_dict() == {"a": "disc", "b": "disc"}
    assert open_source(tmp_path / "c.csv", {"id": "file"}).galaxies()[1].path == tmp_path / "b.png"


@pytest.mark.parametrize(
    ("names", "cause"), [({"z": "z"}, "cannot name 'z'"), ({"ra": "x"}, "no column 'x'.*'id', 'z'")]
)
def test_an_unknown_role_or_column_is_refused(names, cause, tmp_path):
    (tmp_path / "c.csv").write_text("id,z\n1,0.1\n")
    with pytest.raises(FusionError, match=cause):
        open_source(tmp_path / "c.csv", names)


def test_the_datasets_of_an_hdf5_file_can_be_named(tmp_path):
    with h5py.File(tmp_path / "g.h5", "w") as file:
        file.update(images=np.zeros((2, 8, 8, 3), np.uint8), kind=["S0", "Sb"], z=np.array([0.1, 0.2], ">f8"))
    table = open_source(tmp_path / "g.h5", {"label": "kind", "redshift": "z"}).table
    assert table[["label", "redshift"]].to_numpy().tolist() == [["S0", 0.1], ["Sb", 0.2]]


def test_a_picture_of_floats_is_refused_and_not_clipped(tmp_path):
    with pytest.raises(GalaxyError, match="Store linear flux as FITS"):
        read_rgb(save(tmp_path / "g.tif", GALAXY.flux[..., 1]))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Sérsic", "Se\u0301rsic", "Sérsic\0"], ("Sérsic",)),
        (["Edge-on", "edge on", "EDGE_ON", "Edge-on.", "Edge-on"], ("Edge-on",)),
        (["Sb", "SB", "SABc", "Sabc", "cD", "cd", "S0-", "S0"], ("S0", "S0-", "SABc", "SB", "Sabc", "Sb", "cD", "cd")),
        (["spiral Sb", "spiral SB", "Spiral Sb", "spiral Sb"], ("spiral SB", "spiral Sb")),
        (["type -1", "type 1"], ("type -1", "type 1")),
        (["-9999", "-99.0", "", "NaN", "--", "-1", "3"], ("-1", "3")),
        (["None", "NA"], ("NA", "None")),
    ],
)
def test_spellings_of_a_word_are_one_class_but_codes_keep_their_case(labels, classes, tmp_path):
    (tmp_path / "c.csv").write_text("id,label\n" + "".join(f"{n},{x}\n" for n, x in enumerate(labels)), "utf-8")
    assert open_source(tmp_path / "c.csv").classes == classes


def test_a_survey_id_serves_only_where_there_are_no_file_names(tmp_path):
    (tmp_path / "c.csv").write_text("specObjID,file\n0,a.png\n0,b.png\n")
    assert list(open_source(tmp_path / "c.csv").table.index) == ["a", "b"]
    (tmp_path / "c.csv").write_text("dr8objid,specObjID\n0,7\n0,8\n")
    assert list(open_source(tmp_path / "c.csv").table.index) == ["7", "8"]


def test_file_names_that_look_like_floats_come_back_from_a_split(tmp_path):
    for name in ("150.0", "150", "1.2e5", "copy "):
        save(tmp_path / f"{name}.png")
    ids = open_source(tmp_path).table.index
    write_split(pd.Series("train", ids), tmp_path / "split.csv")
    assert list(read_split(tmp_path / "split.csv", ids).index) == list(ids)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_is_named(tmp_path):
    save(tmp_path / os.fsdecode(b"S\xe9rsic.png"))
    with pytest.raises(FusionError, match=r"xe9rsic.* is not UTF-8"):
        open_source(tmp_path)


@pytest.mark.parametrize("scale", [1, 16])
def test_16_bits_that_hold_8_or_12_are_refused_and_not_shown_as_black(scale, tmp_path):
    with pytest.raises(GalaxyError, match="shows as black"):
        read_rgb(save(tmp_path / "g.png", GALAXY.rgb()[..., 1].astype(np.uint16) * scale))
