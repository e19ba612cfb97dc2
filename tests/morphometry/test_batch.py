import io
import json

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from PIL import Image
from typer.testing import CliRunner

from fusion.cli.app import app
from fusion.data.errors import FusionError
from fusion.data.images.galaxy import Galaxy
from fusion.data.sources.simulate import simulate_survey
from fusion.data.sources.source import open_source
from fusion.data.storage.stores import read_parquet
from fusion.model.modalities.registry import modalities
from fusion.morphometry import STATISTICS, MorphometrySettings, measure, measure_galaxies, measure_morphometry
from fusion.report.planes import plot_planes


@pytest.fixture
def catalogue(tmp_path):
    return simulate_survey(tmp_path / "survey", 6, size=128)[0]


@pytest.fixture
def save(tmp_path):
    def write(name, *units):
        units = [fits.PrimaryHDU(unit) if isinstance(unit, np.ndarray) else unit for unit in units]
        fits.HDUList(units).writeto(tmp_path / name, overwrite=True)
        return tmp_path / name

    return write


def row_of(galaxy, **settings):
    return measure_galaxies([galaxy], MorphometrySettings(**settings)).table.iloc[0]


def test_the_table_records_its_pixels_and_settings(catalogue, tmp_path):
    settings = MorphometrySettings(invert=True, resamples=5)
    measure_morphometry(catalogue, tmp_path / "run", settings=settings, workers=1)
    table, metadata = read_parquet(tmp_path / "run" / "morphometry.parquet")
    assert list(table["id"]) == list(open_source(catalogue).table.index)
    crowded = table["cautions"].str.contains("crowded")
    assert "merger" in list(open_source(catalogue).table["label"][crowded.to_numpy()])
    assert table[[*STATISTICS, "gini_error"]].notna().all(axis=None)
    assert (metadata["pixel_kind"], metadata["simulated"]) == ("inverted", True)
    assert MorphometrySettings(**json.loads(json.dumps(metadata["settings"]))) == settings


def test_only_what_changed_is_measured_again(galaxy, save, tmp_path):
    mask = np.zeros(galaxy.shape, np.uint8)
    galaxies = [Galaxy("a", save("a.fits", galaxy), mask=save("m.fits", mask)), Galaxy("b", save("b.fits", galaxy.T))]

    def run(**settings):
        return measure_galaxies(galaxies, MorphometrySettings(**settings), tmp_path / "cache")

    first, second = run(), run()
    assert (first.computed, second.computed) == (2, 0)
    pd.testing.assert_frame_equal(first.table, second.table)
    mask[50:56, 54:60] = 1
    save("m.fits", mask)
    third = run()
    assert third.computed == 1
    assert third.table["asymmetry"][0] < first.table["asymmetry"][0]
    assert run(gain=2).computed == 2


def test_workers_give_the_same_table(catalogue):
    galaxies, settings = open_source(catalogue).galaxies(), MorphometrySettings(resamples=15)
    alone, together = (measure_galaxies(galaxies, settings, workers=workers).table for workers in (1, 2))
    pd.testing.assert_frame_equal(alone, together)


def test_each_bad_file_is_one_listed_failure(galaxy, noise, save, tmp_path):
    whole = save("good.fits", galaxy).read_bytes()
    (tmp_path / "empty.fits").touch()
    (tmp_path / "cut.fits").write_bytes(whole[: len(whole) // 2])
    save("blank.fits", galaxy * 0)
    save("sky.fits", noise())
    save("also-good.fits", galaxy.T)
    Image.fromarray(np.clip(galaxy + 20, 0, 255).astype(np.uint8)).save(tmp_path / "picture.png")
    measured = measure_morphometry(tmp_path, tmp_path / "run")
    reasons = {"empty": "empty", "cut": "truncated", "blank": "blank", "sky": "no source", "picture": "most are linear"}
    assert measured.failures.keys() == reasons.keys()
    for name, reason in reasons.items():
        where, why = measured.failures[name].split(": ", 1)
        assert name in where and reason in why
    table = measured.table
    assert measured.complete == 2
    for name in STATISTICS:
        assert (table[name].notna() == (table[f"{name}_flag"] == "ok")).all()


def test_a_source_with_nothing_measurable_is_an_error(noise, save, tmp_path):
    save("sky.fits", noise())
    with pytest.raises(FusionError, match=r"no galaxy could be measured.*sky\.fits"):
        measure_morphometry(tmp_path, tmp_path / "run")
    assert not (tmp_path / "run" / "morphometry.parquet").exists()


def test_every_fits_layout_gives_the_same_values(galaxy, save, five):
    counts = np.rint(4 * galaxy + 1000).astype(np.uint16)
    empty, other = fits.PrimaryHDU(), fits.ImageHDU(counts.T, name="OTHER")
    paths = [
        save("plain.fits", counts),
        save("zipped.fits.gz", counts),
        save("tiled.fits.fz", empty, fits.CompImageHDU(counts)),
        save("cube.fits", np.stack([counts.T, counts, counts.T])),
        save("extensions.fits", empty, other, fits.ImageHDU(counts, name="SCI")),
    ]
    for path in paths:
        assert five(row_of(Galaxy("g", path))) == pytest.approx(five(measure(counts)), abs=1e-4)
    assert row_of(Galaxy("g", paths[-1]), hdu="other").x == pytest.approx(measure(counts.T).x, abs=1e-3)
    assert "no extension 7, only 0 PRIMARY, 1 OTHER, 2 SCI" in row_of(Galaxy("g", paths[-1]), hdu=7).failure


def test_a_variance_extension_or_a_weight_file_sets_the_noise(galaxy, save):
    fours = np.full(galaxy.shape, 4.0)
    expected = measure(galaxy, sigma=fours / 2).sn_per_pixel
    path = save("both.fits", galaxy, fits.ImageHDU(fours, name="VARIANCE"))
    assert row_of(Galaxy("g", path)).sn_per_pixel == pytest.approx(expected)
    weighted = Galaxy("g", save("image.fits", galaxy), weight=save("weight.fits", 1 / fours))
    assert row_of(weighted, weight_kind="inverse-variance").sn_per_pixel == pytest.approx(expected)


def test_a_png_mask_lines_up_with_a_fits_image(galaxy, save, five, tmp_path):
    mask = np.zeros(galaxy.shape, np.uint8)
    mask[54:60, 54:60] = 255
    Image.fromarray(mask[::-1]).save(tmp_path / "mask.png")
    row = row_of(Galaxy("g", save("image.fits", galaxy), mask=tmp_path / "mask.png"))
    assert five(row) == pytest.approx(five(measure(galaxy, mask=mask)))


def test_a_companion_of_another_shape_is_named(galaxy, save):
    row = row_of(Galaxy("g", save("image.fits", galaxy), segmap=save("segmap.fits", np.ones((20, 20)))))
    assert "segmap.fits has shape (20, 20)" in row.failure


def test_the_target_is_picked_by_its_sky_position(sersic, noise, save):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [150, 2], [51, 51]
    wcs.wcs.cdelt = [-1e-4, 1e-4]
    image = sersic(radius=3) + sersic(radius=3, x=20, y=78) + noise()
    path = save("field.fits", fits.PrimaryHDU(image, wcs.to_header()))
    row = row_of(Galaxy("g", path, ra=150.0030, dec=2.0028))
    assert (row.x, row.y) == pytest.approx((20, 78), abs=0.2)
    assert "outside the 101×101 image" in row_of(Galaxy("g", path, ra=151, dec=2)).failure


def test_real_galaxies_are_covered(real_data):
    galaxies = open_source(real_data / "galaxy10-1000" / "catalogue.csv").galaxies()[::20]
    measured = measure_galaxies(galaxies, workers=1)
    blended = (measured.table["gini_flag"] == "blended").sum()
    assert measured.complete + blended == len(galaxies)
    assert blended <= 0.06 * len(galaxies)
    cubes = measure_galaxies(open_source(real_data / "fits" / "decals-grz").galaxies())
    assert set(cubes.failures) == {"example_bad_pix", "example_incomplete"}


def test_the_command_reports_and_draws_a_panel(catalogue, tmp_path):
    (catalogue.parent / "images" / "sim-000002.jpg").write_bytes(b"not a picture")
    command = ["morphometry", str(catalogue), "-w", str(tmp_path / "run")]
    output = CliRunner().invoke(app, command).stdout
    assert "5 of 6 galaxies" in output and "crowded" in output
    assert "sim-000002" in output and "display stretch" in output
    CliRunner().invoke(app, [*command, "--panel", "sim-000001"], catch_exceptions=False)
    with Image.open(tmp_path / "run" / "panels" / "sim-000001.png") as panel:
        assert np.asarray(panel).std() > 20
    assert "no galaxy has id 'x'" in str(CliRunner().invoke(app, [*command, "--panel", "x"]).exception)


@pytest.mark.parametrize("names", [[], ["$\\bad{$", "_hidden"], [f"class {k}" for k in range(45)]])
def test_planes_take_any_class_names_and_missing_values(names):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((90, 5)), columns=STATISTICS).assign(id=[f"g{k}" for k in range(90)])
    table.loc[:9, "gini"] = np.nan
    (plot,) = modalities()["morphometry"].plots(table, {"pixel_kind": "linear"})
    figure = plot_planes(table.set_index("id"), pd.Series(names, table["id"][::-1][: len(names)], object), plot.planes)
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    assert [axes.get_title() for axes in figure.axes] == ["80 galaxies", "90 galaxies"]
    assert [text.get_text() for legend in figure.legends for text in legend.get_texts()] == sorted(names)[:40]
