import bz2
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS
from PIL import Image

from fusion import FusionError, open_source
from fusion.data.copies.matching import find_duplicates, load_roster
from fusion.data.errors import GalaxyError
from fusion.data.images.bands import blue_to_red, measured_band
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout, read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb, noise_scaled_rgb
from fusion.data.sources.fields import simulate_field
from fusion.data.storage.migration import migrate
from fusion.features.framing.locate import locate
from fusion.morphometry import MorphometrySettings, measure_galaxies

# Arcseconds east and north of the field's centre, sigma in arcseconds, and flux.
SOURCES = [(0.0, 0.0, 1.5, 3000.0), (21.3, -17.9, 1.0, 1000.0), (-24.6, 20.2, 2.0, 5000.0)]
CENTRE = SkyCoord(359.999, 60, unit="deg")
POSITIONS = CENTRE.spherical_offsets_by(*np.array(SOURCES)[:, :2].T * units.arcsec)


def grid(side=240, scale=0.4, angle=0.0, shift=0.0, frame="icrs"):
    wcs, (cos, sin) = WCS(naxis=2), (np.cos(np.radians(angle)), np.sin(np.radians(angle)))
    centre = CENTRE.transform_to(frame).spherical
    wcs.wcs.ctype = ["GLON-TAN", "GLAT-TAN"] if frame == "galactic" else ["RA---TAN", "DEC--TAN"]
    wcs.wcs.radesys = "" if frame == "galactic" else frame.upper()
    wcs.wcs.crval, wcs.wcs.crpix = [centre.lon.deg, centre.lat.deg], [side / 2 + shift] * 2
    wcs.wcs.cd = np.array([[-cos, sin], [sin, cos]]) * scale / 3600
    return wcs


def tile(path, side=240, scale=0.4, noise=0.0, cards=(), factor=1.0, **placing):
    """Save the sources as a camera with this grid would see them."""
    wcs, (y, x) = grid(side, scale, **placing), np.indices((side, side))
    image = np.random.default_rng(side).normal(0, noise, x.shape)
    for x0, y0, (_, _, sigma, flux) in zip(*wcs.world_to_pixel(POSITIONS), SOURCES, strict=True):
        image += (
            flux
            * np.exp(-0.5 * ((x - x0) ** 2 + (y - y0) ** 2) * (scale / sigma) ** 2)
            / (2 * np.pi)
            * (scale / sigma) ** 2
        )
    fits.writeto(path, (factor * image).astype(np.float32), wcs.to_header() + fits.Header(dict(cards)), overwrite=True)
    return path


def source(folder, at=POSITIONS, **columns):
    table = pd.DataFrame({"id": [f"g{n}" for n in range(len(at))], "ra": at.ra.deg, "dec": at.dec.deg, **columns})
    table.to_csv(folder / "c.csv", index=False)
    return open_source(folder / "c.csv")


def at_pixels(*pixels, side=240):
    return grid(side).pixel_to_world(*np.transpose(pixels))


def centroid(plane):
    return np.array([(axis * plane).sum() for axis in np.indices(plane.shape)[::-1]]) / plane.sum()


@pytest.mark.parametrize("frame", ["icrs", "fk5", "fk4", "galactic"])
@pytest.mark.parametrize("side", [64, 75])
def test_a_cutout_is_that_of_cutout2d(tmp_path, frame, side):
    path = tile(tmp_path / "t.fits", noise=0.1, angle=25, shift=0.3, frame=frame)
    edges = WCS(fits.getheader(path)).pixel_to_world([3.2, 238.4], [100.1, 231.7]).icrs
    at = SkyCoord([*POSITIONS, *SkyCoord(edges.ra, edges.dec)])
    for galaxy, position in zip(
        source(tmp_path, at, file="t.fits", cutout_size=0.4 * side).galaxies(), at, strict=True
    ):
        theirs = Cutout2D(fits.getdata(path), position, side, WCS(fits.getheader(path)), "partial")
        ours = read_cutout(galaxy, companions=True)
        np.testing.assert_array_equal(ours.pixels[..., 0], theirs.data)
        assert ours.position == pytest.approx(theirs.input_position_cutout, abs=0.01)
        assert ours.at_edge == (galaxy.id in ("g3", "g4"))


def test_morphometry_is_that_of_stamps_with_centres_on_the_tile_and_sizes_in_arcseconds(tmp_path):
    path, stamps = tile(tmp_path / "t.fits", noise=0.1), []
    for n, position in enumerate(POSITIONS):
        stamp = Cutout2D(fits.getdata(path), position, 80, grid())
        fits.writeto(tmp_path / f"{n}.fits", stamp.data, stamp.wcs.to_header())
        stamps.append(Galaxy(f"g{n}", tmp_path / f"{n}.fits", position.ra.deg, position.dec.deg))
    cut = measure_galaxies(source(tmp_path, file="t.fits", size=32).galaxies(), workers=1).table
    whole = measure_galaxies(stamps, workers=1).table
    pd.testing.assert_frame_equal(cut.drop(columns=["x", "y"]), whole.drop(columns=["x", "y"]))
    np.testing.assert_allclose(cut[["x", "y"]].T, grid().world_to_pixel(POSITIONS), atol=0.2)
    np.testing.assert_allclose(cut["r50_arcsec"], [1.177 * sigma for _, _, sigma, _ in SOURCES], rtol=0.05)


def test_a_pixel_scale_in_the_catalogue_gives_arcseconds_where_there_is_no_wcs(tmp_path):
    image = fits.getdata(tile(tmp_path / "t.fits", noise=0.1))[90:150, 90:150]
    table = measure_galaxies([Galaxy("a", image, pxscale=0.5), Galaxy("b", image)], workers=1).table
    np.testing.assert_array_equal(table["rpetro_circ_arcsec"], [table["rpetro_circ"][0] / 2, np.nan])


@pytest.mark.parametrize(
    ("other", "ratio"),
    [
        ({"shift": 11.4}, 1),
        ({"angle": 37}, 1),
        ({"side": 120, "scale": 0.9, "angle": 90}, 1),
        ({"side": 700, "scale": 0.13, "angle": -10, "frame": "galactic"}, 1),
        ({"shift": 2, "cards": {"BUNIT": "uJy"}, "factor": 3.631}, 1),
        ({"side": 120, "scale": 0.8, "cards": {"BUNIT": "MJy/sr"}}, 4),
    ],
    ids=str,
)
def test_a_band_on_another_grid_keeps_its_flux_and_its_place(tmp_path, other, ratio):
    tile(tmp_path / "r.fits", cards={"BUNIT": "nanomaggy"})
    tile(tmp_path / "i.fits", **other)
    for galaxy, (*_, flux) in zip(
        source(tmp_path, file_i="i.fits", file_r="r.fits", size=20).galaxies(), SOURCES, strict=True
    ):
        i, r = np.moveaxis(read_cutout(galaxy).pixels, -1, 0)
        assert (i.sum(), r.sum()) == pytest.approx((ratio * flux, flux), rel=0.003)
        assert centroid(i) == pytest.approx(centroid(r), abs=0.03)


def test_the_measured_band_keeps_its_own_pixels_weight_mask_and_segmap(tmp_path):
    tile(tmp_path / "blue.fits", noise=0.1)
    red = fits.getdata(tile(tmp_path / "red.fits", 120, 0.8, noise=0.1))
    coarse, fine = grid(120, 0.8).to_header(), grid().to_header()
    fits.writeto(tmp_path / "w.fits", np.arange(1.0, 120**2 + 1).reshape(120, 120), coarse)
    bad = np.zeros((240, 240), np.uint8)
    bad[:, 130] = 1
    fits.writeto(tmp_path / "m.fits", bad, fine)
    labels = np.zeros((120, 120), np.uint8)
    labels[55:66, 50:70] = 7
    Image.fromarray(labels[::-1]).save(tmp_path / "s.png")
    names = {"file_F444W": "red.fits", "file_F814W": "blue.fits", "weight_F444W": "w.fits", "weight_F814W": "gone.fits"}
    galaxy = source(tmp_path, **names, mask="m.fits", segmap_f444w="s.png", size=32.8).galaxies()[0]
    cutout, window = read_cutout(galaxy, band="f444w", companions=True), np.s_[39:80, 39:80]
    assert (cutout.bands, cutout.origin, cutout.arcsec_per_pixel) == (("F444W",), (39, 39), pytest.approx(0.8))
    np.testing.assert_array_equal(cutout.pixels[..., 0], red[window])
    np.testing.assert_array_equal(cutout.weight, fits.getdata(tmp_path / "w.fits")[window])
    np.testing.assert_array_equal(cutout.segmap, labels[window])
    assert cutout.mask[:, 65 - 39].all() and cutout.mask.any(axis=0).sum() <= 3
    with pytest.raises(GalaxyError, match=r"gone\.fits"):
        read_cutout(galaxy, band="F814W", companions=True)


def test_edges_are_flagged_and_rows_that_cannot_be_cut_are_listed(tmp_path):
    tile(tmp_path / "t.fits", noise=0.1, shift=-50)
    fits.writeto(tmp_path / "plain.fits", np.eye(40))
    at = SkyCoord([*POSITIONS, SkyCoord(179.999, -60, unit="deg"), SkyCoord(1, 60, unit="deg"), *POSITIONS[:2]])
    table = measure_galaxies(source(tmp_path, at, file=["t.fits"] * 5 + ["plain.fits"] * 2).galaxies(), workers=1).table
    assert ["image_edge" in cautions for cautions in table["cautions"][:3]] == [False, True, False]
    assert table["gini"].notna().tolist() == [True] * 3 + [False] * 4
    assert table["failure"][3:5].str.contains("is off the image").all()
    assert table["failure"][5:].str.contains("share this image, and it has no WCS").all()


def test_a_size_that_is_no_side_is_refused_and_one_in_words_is_passed_over(tmp_path):
    tile(tmp_path / "t.fits", noise=0.1)
    with pytest.raises(GalaxyError, match=r"2″ is 5 pixels.*--column size="):
        read_cutout(source(tmp_path, file="t.fits", size=2).galaxies()[0])
    assert read_cutout(source(tmp_path, file="t.fits", size="large").galaxies()[0]).pixels.shape == (96, 96, 1)


def test_the_size_follows_the_galaxy_and_not_its_neighbour(tmp_path):
    y, x = np.indices((1100, 1100))
    image = np.random.default_rng(0).normal(500, 1, x.shape)
    for x0, y0, radius in ((400, 500, 25), (950, 200, 2), (950, 900, 2), (950, 950, 6)):
        image += 100 * np.exp(-np.hypot(x - x0, y - y0) / radius)
    fits.writeto(tmp_path / "t.fits", image, grid(1100).to_header())
    at = at_pixels((400, 500), (950, 200), (950, 900), side=1100)
    large, small, beside = source(tmp_path, at, file="t.fits").galaxies()
    assert 20 * 25 < len(read_cutout(large).pixels) < 35 * 25
    assert len(read_cutout(small).pixels) == len(read_cutout(beside).pixels) == 96
    (alone,) = source(tmp_path, at[:1], file="t.fits").galaxies()
    assert alone.image_key == large.image_key != small.image_key
    np.testing.assert_array_equal(read_rgb(alone), read_rgb(large))


def test_the_frame_stays_on_a_faint_galaxy_beside_a_bright_one():
    y, x = np.indices((96, 96))
    image = np.random.default_rng(0).normal(0, 1, x.shape) + 5 * np.exp(-np.hypot(x - 48, y - 48) / 2)
    rgb = noise_scaled_rgb(image + 900 * np.exp(-np.hypot(x - 70, y - 48) / 2))
    assert (locate(rgb).x, locate(rgb, centred=True).x) == pytest.approx((70.5, 48.5), abs=1.1)


@pytest.mark.parametrize("ending", ["gz", "bz2", "fz"])
def test_a_packed_tile_gives_the_same_cutouts_and_leaves_no_files(tmp_path, ending):
    path, packed = tile(tmp_path / "t.fits", noise=0.1), tmp_path / f"t.fits.{ending}"
    if ending == "fz":
        fits.CompImageHDU(*fits.getdata(path, header=True), compression_type="GZIP_1", quantize_level=0).writeto(packed)
    else:
        packed.write_bytes({"gz": gzip, "bz2": bz2}[ending].compress(path.read_bytes()))
    plain, theirs = (
        [read_cutout(each) for each in source(tmp_path, file=file.name).galaxies()] for file in (path, packed)
    )
    np.testing.assert_equal([each.pixels for each in theirs], [each.pixels for each in plain])
    assert theirs[0].box.tile is theirs[2].box.tile
    assert {file.name for file in tmp_path.iterdir()} == {"t.fits", packed.name, "c.csv"}


def test_a_tile_that_changes_is_read_anew_also_after_a_journey_to_a_worker(tmp_path):
    tile(tmp_path / "t.fits", noise=0.1)
    before = pickle.loads(pickle.dumps(source(tmp_path, file="t.fits", size=20).galaxies()[0]))
    key, pixels = before.image_key, read_cutout(before).pixels
    tile(tmp_path / "t.fits", noise=0.1, factor=2)
    after = source(tmp_path, file="t.fits", size=20).galaxies()[0]
    assert after.image_key != key
    np.testing.assert_array_equal(read_cutout(after).pixels, 2 * pixels)


def test_each_galaxy_is_cut_from_the_detector_that_holds_it(tmp_path):
    image = fits.getdata(tile(tmp_path / "t.fits", noise=0.1))
    chips = [fits.ImageHDU(image[rows], grid()[rows, :].to_header(), "SCI") for rows in np.s_[:145, 145:]]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(tmp_path / "chips.fits")
    cut = [
        [read_cutout(each).pixels for each in source(tmp_path, file=name, size=12).galaxies()]
        for name in ("t.fits", "chips.fits")
    ]
    np.testing.assert_equal(*cut)


def test_columns_that_name_one_cube_each_take_their_own_plane(tmp_path):
    image = fits.getdata(tile(tmp_path / "t.fits"))
    fits.writeto(
        tmp_path / "cube.fits", np.stack([image, 2 * image]), grid().to_header() + fits.Header({"BANDS": "gi"})
    )
    cutout = read_cutout(source(tmp_path, file_i="cube.fits", file_g="cube.fits").galaxies()[0])
    assert cutout.bands == ("i", "g")
    np.testing.assert_array_equal(cutout.pixels[..., 0], 2 * cutout.pixels[..., 1])


def test_neighbours_in_one_tile_are_not_one_galaxy(tmp_path):
    table = pd.read_csv(simulate_field(tmp_path, 4)).assign(file="tile-r.fits", size=90)
    beside = table.assign(id=table["id"] + "b", dec=table["dec"] + 3.5 / 3600)
    pd.concat([table, beside, table[:1].assign(id="again")]).to_csv(tmp_path / "c.csv", index=False)
    roster = load_roster(open_source(tmp_path / "c.csv"), None)
    assert set(find_duplicates(roster)[["first", "second"]].itertuples(False)) == {("sim-000000", "again")}
    assert len(find_duplicates(roster.assign(format=b"FITS -32"))) > 2


def test_columns_of_bands_are_told_from_other_columns(tmp_path):
    others = {"file_size": 9, "file_type": "fits", "file_mask": "m.fits", "sigma_r": 0.3}
    galaxy = source(tmp_path, FILE_G="g.fits", FILE_R="r.fits", **others).galaxies()[0]
    assert ([path.name for path in galaxy.container.files], galaxy.companions) == (["g.fits", "r.fits"], [])
    for name in ("file_loc", "file_path", "file_name"):
        assert source(tmp_path, POSITIONS[:1], **{name: "a.png"}, file_g="g.fits").galaxies()[0].path.name == "a.png"
    with pytest.raises(FusionError, match=r"'file_g' names 'g\.png', but the file of a band must be FITS"):
        source(tmp_path, file_g="g.png")
    (tmp_path / "c.csv").write_text("file,ra,dec\nt.fits,10,-5\nt.fits,10.5,5\n")
    assert list(open_source(tmp_path / "c.csv").table.index) == ["10.000000-5.000000", "10.500000+5.000000"]


def bands(*fluxes, noise=1.0):
    y, x = np.indices((64, 64))
    light = np.exp(-np.hypot(x - 32, y - 32) / 3)[..., None] * fluxes
    return light + np.random.default_rng(0).normal(0, noise, light.shape)


def test_a_file_for_each_band_of_a_cutout_is_the_cube(tmp_path):
    cube = bands(1, 2, 3, noise=0.003)
    for plane, band in enumerate("grz"):
        fits.writeto(tmp_path / f"{band}.fits", cube[..., plane])
    (tmp_path / "c.csv").write_text("id,file_z,file_g,file_r\na,z.fits,g.fits,r.fits\nb,z.fits,g.fits,\n")
    whole, lacking = open_source(tmp_path / "c.csv").galaxies()
    np.testing.assert_array_equal(read_rgb(whole), legacy_rgb(cube[::-1, :, ::-1]))
    failures = measure_galaxies([whole, lacking], MorphometrySettings(band="r"), workers=1).failures
    assert list(failures) == ["b"] and "no file for band r" in failures["b"]


@pytest.mark.parametrize(
    "names", ["g i", "g r i", "u g r i z", "F606W F814W F125W F160W", "F090W F200W F444W", "g r z"]
)
def test_any_bands_show_a_red_galaxy_red_whatever_their_order_gain_and_sky(names):
    names, rng = tuple(names.split()), np.random.default_rng(1)
    pixels, order = bands(*np.geomspace(10, 60, len(names))), rng.permutation(len(names))
    rule, rgb = Cutout(pixels, True, names).shown()
    red, green, blue = rgb[29:35, 29:35].mean(axis=(0, 1))
    assert rule == "bands" and red > green > blue > rgb[:8].mean() and 20 < rgb[:8].mean() < 45
    other = (pixels * rng.uniform(1, 900, len(names)) + rng.uniform(0, 1000, len(names)))[..., order]
    assert np.abs(Cutout(other, True, tuple(np.take(names, order))).rgb() - rgb.astype(int)).max() <= 1


def test_resampling_does_not_tint_a_band(tmp_path):
    tile(tmp_path / "r.fits", noise=1)
    colours = []
    for other in ({"noise": 1}, {"noise": 1, "shift": 0.5}, {"noise": 2, "side": 120, "scale": 0.8}):
        tile(tmp_path / "i.fits", **other)
        colours.append(
            read_rgb(source(tmp_path, file_r="r.fits", file_i="i.fits").galaxies()[0])[44:52, 44:52].mean((0, 1))
        )
    np.testing.assert_allclose(colours[1:], [colours[0]] * 2, rtol=0.05)


def test_a_missing_band_is_flagged_and_does_not_darken_its_channel():
    pixels = bands(40, 40, 40)
    whole = Cutout(pixels.copy(), True, ("g", "r", "i"))
    pixels[..., 2] = np.nan
    lacking = Cutout(pixels, True, ("g", "r", "i"))
    assert (whole.at_edge, lacking.at_edge) == (False, True)
    np.testing.assert_allclose(*(each.rgb()[29:35, 29:35].mean(axis=(0, 1)) for each in (whole, lacking)), rtol=0.05)


def test_a_model_of_an_earlier_format_still_sees_the_mean_of_the_bands(tmp_path):
    record = migrate(tmp_path / "model.json", {"format_version": 2, "inputs": {"image": {"recipe": {"views": 1}}}})
    assert record["inputs"]["image"]["recipe"] == {"bands": "mean", "views": 1}
    pixels = bands(10, 20, 40)
    grey = Cutout(pixels, True, ("g", "r", "i")).rgb(colour=False)
    np.testing.assert_array_equal(grey, noise_scaled_rgb(pixels[::-1].mean(axis=-1)))


def test_bands_are_ordered_by_wavelength_and_the_middle_one_is_measured():
    names = ("F444W", "F435W", "F160W", "F090W", "F814W", "F850LP", "Ks")
    assert [names[n] for n in blue_to_red(names)] == ["F435W", "F814W", "F850LP", "F090W", "F160W", "Ks", "F444W"]
    assert (measured_band(names, None), measured_band(("z", "i", "y", "R"), None)) == (3, 3)
    assert blue_to_red(("z", "halpha", "g")) == [0, 1, 2]
