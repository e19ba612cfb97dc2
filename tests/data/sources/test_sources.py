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
from fusion.data.images.decoding import read_cutout, read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb, noise_scaled_rgb
from fusion.data.sources.simulate import simulate_galaxy
from fusion.data.sources.source import open_source
from fusion.data.splits.files import read_split, write_split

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
        (["None", "NA", "?", "-", "\\N", "...", "NULL"], ("None",)),
        (["+", "-"], ("+", "-")),
        (["Yes", "yes", "YES", "yes", "no", "No", "No", "Irr", "irr", "Irr"], ("Irr", "No", "yes")),
        (["Sbc", "SBc", "R", "r"], ("R", "SBc", "Sbc", "r")),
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


def folder_of(root, names):
    for name in names.split():
        save(root / name)
    return root


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("train/a/1.png train/b/2.png val/a/3.png unlabelled/4.png", ["a", "b", "a", ""]),
        ("a/1.png b/2.png Unlabeled/c/3.png a/unlabelled/4.png", ["a", "b", "", ""]),
        ("images_train/a/1.png images_test/b/2.png images_training_rev1/a/3.png", ["a", "b", "a"]),
        ("DEV/1.png EXP/2.png", ["DEV", "EXP"]),
        ("a/1.png b/2.tif c/3.webp d/4.TIFF", ["a", "b", "c", "d"]),
    ],
)
def test_only_class_folders_give_labels(names, labels, tmp_path):
    source = open_source(folder_of(tmp_path, names))
    assert source.table["label"].sort_index().tolist() == labels
    assert {read_rgb(galaxy).shape for galaxy in source.galaxies()} == {(64, 64, 3)}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("J085/1.png J086/2.png extra/3.png", "'J085', 'J086'.*'extra'"),
        ("images/a/1.png images/b/2.png masks/1.png", "'images'.*'masks'"),
        ("spiral/1.png round/2.png segmaps/1.png", "'segmaps'.*'round', 'spiral'"),
        ("all/train_images/1.png all/train_masks/1.png", "'train_images'.*'train_masks'"),
    ],
)
def test_places_beside_other_folders_are_refused_by_name(names, cause, tmp_path):
    with pytest.raises(FusionError, match=cause):
        open_source(folder_of(tmp_path, names))


def test_a_picture_in_a_format_that_is_not_read_is_a_failure(tmp_path):
    _, other = open_source(folder_of(tmp_path, "a/1.png b/2.ppm")).galaxies()
    with pytest.raises(GalaxyError, match=r"2\.ppm: not a PNG"):
        read_rgb(other)


def test_the_shared_folders_of_windows_paths_may_differ_in_case(tmp_path):
    folder_of(tmp_path, "images/a.png images/B.png")
    (tmp_path / "c.csv").write_text("file\nC:\\S\\Images\\a.png\nc:\\s\\images\\B.png\n")
    assert [galaxy.path.exists() for galaxy in open_source(tmp_path / "c.csv").galaxies()] == [True, True]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("scale", [1, 16])
def test_16_bit_colour_is_refused_where_its_grey_duplicate_is(scale, suffix, tmp_path):
    cv2.imwrite(str(path := tmp_path / f"g.{suffix}"), GALAXY.rgb().astype(np.uint16) * scale)
    with pytest.raises(GalaxyError, match=rf"g\.{suffix}.*shows as black"):
        read_rgb(Galaxy("g", path))


def test_a_dark_8_bit_picture_is_read_as_it_is(tmp_path):
    np.testing.assert_equal(read_rgb(save(tmp_path / "g.png", GALAXY.rgb() // 32)), GALAXY.rgb() // 32)


def test_floats_on_neither_scale_are_refused_and_not_shown_as_black():
    for top in (1, 255):
        np.testing.assert_equal(read_rgb(Galaxy("g", GALAXY.rgb() / 255 * top)), GALAXY.rgb())
    for top in (0.01, 1.02):
        with pytest.raises(GalaxyError, match=f"at most {top} of .* shows as black"):
            read_rgb(Galaxy("g", GALAXY.rgb() / GALAXY.rgb().max() * top))


def cube(path, order="grz", scale=1.0, **cards):
    """Save the galaxy's bands in some order. Any other band is all NaN."""
    planes = dict(zip("zrg", np.moveaxis(GALAXY.flux.astype(float), -1, 0), strict=True))
    stack = np.stack([planes.get(band, np.full((64, 64), np.nan)) for band in order])
    fits.writeto(path, scale * stack, fits.Header(cards))
    return Galaxy("g", path)


@pytest.mark.parametrize(
    "saved",
    [
        {"BANDS": "GRZ"},
        {"order": "zrg", "BAND1": "z", "BAND2": "r", "BAND3": "g"},
        {"order": "griz", "BANDS": "griz"},
        {"scale": 3.631e-6, "BUNIT": "Jy"},
        {"scale": 3.631e-3, "BUNIT": "mJy"},
        {"scale": 3.631, "BUNIT": "uJy/pixel"},
        {"scale": 1e-9, "BUNIT": "maggies"},
        {"BUNIT": "nanomaggy"},
        {"BUNIT": "nMgy"},
    ],
    ids=str,
)
def test_a_cube_gives_the_same_colours_however_it_is_saved(saved, tmp_path):
    np.testing.assert_equal(read_rgb(cube(tmp_path / "g.fits", **saved)), read_rgb(cube(tmp_path / "clean.fits")))


def test_a_card_without_quotes_is_read(tmp_path):
    galaxy = cube(tmp_path / "g.fits", "zrg", BANDS="zrg")
    galaxy.path.write_bytes(galaxy.path.read_bytes().replace(b"'zrg     '", b"zrg       "))
    assert read_cutout(galaxy).bands == ("z", "r", "g")


@pytest.mark.parametrize("unit", ["ADU", "MJy", "Jy/beam"])
def test_a_cube_in_other_units_is_shown_by_the_rule_for_any_bands(unit, tmp_path):
    assert read_cutout(cube(tmp_path / "g.fits", BUNIT=unit)).shown()[0] == "bands"


def test_a_blank_plane_that_is_shown_is_named(tmp_path):
    with pytest.raises(GalaxyError, match=r"g\.fits: plane z is blank"):
        read_rgb(cube(tmp_path / "g.fits", "gr-"))


def test_damaged_tile_compression_is_named(tmp_path):
    fits.CompImageHDU(GALAXY.flux[..., 1]).writeto(path := tmp_path / "g.fits.fz")
    with fits.open(path, disable_image_compression=True) as file:
        heap = file[1].fileinfo()["datLoc"] + file[1].header["NAXIS1"] * file[1].header["NAXIS2"]
    path.write_bytes(path.read_bytes()[:heap].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(GalaxyError, match=r"g\.fits\.fz: truncated, damaged"):
        read_rgb(Galaxy("g", path))


def test_ids_guarded_from_a_spreadsheet_and_pixel_scales_in_degrees(tmp_path):
    rows = ['="1237649918432116905",a.png,7.2e-5', "'1237649918432116906,b.png,1e-4", "'tis,c.png,"]
    (tmp_path / "c.csv").write_text("\n".join(["id,file,pixscale (deg/pix)", *rows, ""]))
    table = open_source(tmp_path / "c.csv").table
    assert list(table.index) == ["1237649918432116905", "1237649918432116906", "'tis"]
    np.testing.assert_allclose(table["pxscale"], [0.2592, 0.36, np.nan])


def test_a_label_column_may_list_its_classes_and_a_short_row_among_marked_ids_is_not_lost(tmp_path):
    (tmp_path / "c.csv").write_text("id,file,Morphology (E/S/Irr)\n#1,a.png,E\n#2,b.png,S\n")
    assert open_source(tmp_path / "c.csv").classes == ("E", "S")
    (tmp_path / "c.csv").write_text("id,file,label\n#1,a.png,E\n#2,b.png\n#3,c.png,S\n")
    with pytest.raises(FusionError, match="line 3 starts with '#', and may be a row"):
        open_source(tmp_path / "c.csv")


def catalogue(folder, text, names=None):
    (folder / "c.csv").write_text(text)
    return open_source(folder / "c.csv", names)


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ("a.png a_seg.png a.weight.png mask_a.png b.png b-PSF.png", "a b"),
        ("G1fitim.png G1segim.png G1mskim.png G1psfim.png G1sigma.png", "G1fitim"),
        ("31_z.png 31_psf.png img_2.png seg_2.png psf.png", "31_z img_2"),
        ("x_f160w_sci.png x_f160w_wht.png x_segmap.png", "x_f160w_sci"),
        ("sb/1.png sb/masks/1.png e/2.png", "1 2"),
        ("Segue1.png 1.png NGC5_mask.png 10.png 100_seg.png", "1 10 100_seg NGC5_mask Segue1"),
        ("1.png psf/1.png segmaps/1.png", "1"),
        ("sigma.png", "sigma"),
    ],
)
def test_maps_and_masks_beside_their_cutouts_are_not_galaxies(names, kept, tmp_path):
    assert sorted(open_source(folder_of(tmp_path, names)).table.index) == kept.split()


def test_real_folders_hold_only_their_galaxies(real_data):
    assert [name[-5:] for name in open_source(real_data / "fits/profit/KiDS").table.index] == ["fitim"] * 10
    assert list(open_source(real_data / "fits/multi-extension").table.index) == ["3243159079706715608_z"]


def test_galaxies_at_different_positions_cannot_share_a_picture(tmp_path):
    rows = "id,file,ra,dec\na,field.png,,\nb,field.png,10,5\nc,./field.png,10.0002,5\n"
    assert len(catalogue(tmp_path, rows).galaxies()) == 3
    with pytest.raises(FusionError, match=r"are at different positions but share the image .*field\.png"):
        catalogue(tmp_path, rows + "d,field.png,10.01,5\n").galaxies()


@pytest.mark.parametrize("text", ["id,file,label\n1,a.png,E\nTotal,,1\n", "file,label\na.png,E\nGrand Total,1\n"])
def test_a_row_of_totals_is_no_galaxy(text, tmp_path):
    with pytest.raises(FusionError, match=r"row 2: '.*Total' sums up the table"):
        catalogue(tmp_path, text)
    assert len(catalogue(tmp_path, "id,file\ntotal,total.png\n").table) == 1


@pytest.mark.parametrize("header", ["class,morphology", "label_x,label_y"])
def test_two_columns_of_labels_must_agree_or_be_told_apart(header, tmp_path):
    text = f"id,{header}\n1,GALAXY,spiral\n2,GALAXY,round\n"
    with pytest.raises(FusionError, match=r"could each be the label.*--column label=NAME"):
        catalogue(tmp_path, text)
    assert catalogue(tmp_path, text, {"label": header.split(",")[1]}).classes == ("round", "spiral")
    assert catalogue(tmp_path, f"id,{header}\n1,E,0\n2,S,1\n3,E,0\n").classes == ("E", "S")


def test_the_columns_of_a_join_are_used_if_they_agree_or_are_named(tmp_path):
    text = "id,ra_1,dec_1,ra_2,dec_2,redshift_x,redshift_y\na,10,5,20,6,,0.1\n"
    table = catalogue(tmp_path, text, {"ra": "ra_2", "dec": "dec_2"}).table
    assert table.loc["a", ["ra", "dec", "redshift"]].tolist() == [20, 6, 0.1]
    assert catalogue(tmp_path, text, {"ra": "", "dec": ""}).table["ra"].isna().all()
