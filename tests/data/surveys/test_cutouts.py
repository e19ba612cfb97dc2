import io
import itertools
import json
import shlex
import time
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from PIL import Image

import fusion
from fusion.data.images.decoding import read_cutout
from fusion.data.surveys.web import open_session
from fusion.data.tables.reading import read_table

GREY, COLOUR = "CDS/P/DSS2/red", "CDS/P/DSS2/color"
CATALOGUE = """id,ra,dec,label,objid,note
../../secret,10,1,disc,1237649918432116905,"a, b"
/tmp/x,20.5,2,round,1237649918432116907,
blank,30,-50,disc,1237649918432116909,
far,40,-80,disc,1237649918432116911,
nowhere,,,round,1237649918432116913,
"""


def as_fits(pixels, ra, dec, arcsec, **cards):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [ra, dec]
    wcs.wcs.crpix, wcs.wcs.cdelt = [(pixels.shape[-1] + 1) / 2] * 2, [-arcsec / 3600, arcsec / 3600]
    header = wcs.to_header()
    header.update(cards)
    fits.writeto(out := io.BytesIO(), pixels, header)
    return out.getvalue()


def as_jpeg(pixels):
    Image.fromarray(pixels).convert("RGB").save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def sky(ra, side):
    """A simulated galaxy from 0 to 1, with north in the last row, where there is a bright line."""
    y, x = np.indices((side, side)) - (side - 1) / 2
    rng = np.random.default_rng(int(ra * 1000))
    light = 0.8 * np.exp(-np.hypot(x, y * rng.uniform(1, 3)) / (side / 14)) + rng.normal(0, 0.005, x.shape)
    light[-1] = 0.5
    return light.astype(np.float32)


def bytes_of(light):
    return (255 * light.clip(0, 1)).astype(np.uint8)


class Services:
    """The three services. South of −40° they have blank pixels, and south of −70° nothing at all.

    ``faults`` change the next answers, and ``broken`` every answer at some right ascension.
    """

    def __init__(self):
        self.asked, self.faults, self.broken = [], [], {}

    def __call__(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        self.asked.append(query | {"time": time.monotonic(), "all": f"{request.path} {request.headers}"})
        answer = {"/viewer/cutout.fits": self.legacy, "/dr17/SkyServerWS/ImgCutout/getjpeg": self.sdss}
        reply = (answer | {"/hips2fits": self.hips})[url.path](float(query["ra"]), float(query["dec"]), query)
        fault = self.faults.pop(0) if self.faults else self.broken.get(float(query["ra"]))
        request.reply(**reply | (fault(reply["body"]) if fault else {}))

    def legacy(self, ra, dec, query):
        assert query["layer"] == "ls-dr10"
        if dec < -70:
            return {"status": 500, "body": b"<h1>Server Error (500)</h1>"}
        bands, side = query.get("bands", "griz"), min(int(query["size"]), 3000)
        cube = np.stack([sky(ra, side) * (dec > -40)] * len(bands))
        cards = {"BANDS": bands} | {f"BAND{number}": band for number, band in enumerate(bands)}
        return {"status": 200, "body": as_fits(cube, ra, dec, float(query["pixscale"]), **cards)}

    def sdss(self, ra, dec, query):
        side = int(query["width"])
        if not (64 <= side <= 2048 and 0.015 <= float(query["scale"]) <= 60):
            return {"status": 400, "body": b"Out of range"}
        if dec < -70:
            reason = "NOT FOUND. Requested (ra, dec) is outside the SDSS footprint."
            return {"status": 404, "body": as_jpeg(bytes_of(sky(0, side))), "reason": reason}
        return {"status": 200, "body": as_jpeg(bytes_of(sky(ra, side)[::-1] * (dec > -40)))}

    def hips(self, ra, dec, query):
        if query["hips"] not in (GREY, COLOUR):
            return {"status": 400, "body": json.dumps({"title": "Unknown HiPS", "description": "None found"}).encode()}
        assert (query["format"], query["projection"], query["coordsys"]) == ("fits", "TAN", "icrs")
        light = sky(ra, side := int(query["width"]))
        # Just outside the footprint, only the edge of the image has data.
        light[: 0 if dec > -40 else side * 3 // 4 if dec > -70 else side] = np.nan
        if query["hips"] == COLOUR:
            light = bytes_of(np.stack([*[np.nan_to_num(light, nan=1)] * 3, np.isfinite(light)]))
        return {"status": 200, "body": as_fits(light, ra, dec, 3600 * float(query["fov"]) / side)}


@pytest.fixture(autouse=True)
def services(serve, monkeypatch, tmp_path):
    address = serve(server := Services())
    for name, path in {"LEGACY": "/viewer", "SKYSERVER": "/", "HIPS2FITS": "/hips2fits"}.items():
        monkeypatch.setenv(f"FUSION_{name}_URL", address + path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.csv").write_text(CATALOGUE)
    (tmp_path / "two.csv").write_text("id,ra,dec\na,10,1\nb,20,2\n")
    return server


def download(catalogue="c.csv", survey="legacy", **options):
    return fusion.download_cutouts(catalogue, survey=survey, **{"size": 16} | options)


def images(folder):
    return sorted(path for path in folder.rglob("J*") if path.is_file())


@pytest.mark.parametrize(
    ("survey", "linear", "planes"), [("legacy", True, 3), ("sdss", False, 3), (GREY, True, 1), (COLOUR, False, 3)]
)
def test_each_survey_leaves_a_source_and_lists_the_rest(survey, linear, planes, services, tmp_path):
    done = download(survey=survey)
    assert (done.images, done.outside, list(done.failures)) == (2, ("blank", "far"), ["nowhere"])
    assert list(pd.read_csv(done.missing)["id"]) == ["blank", "far", "nowhere"]
    theirs, ours = pd.read_csv("c.csv", dtype={"objid": str})[:2], pd.read_csv(done.source, dtype={"objid": str})
    pd.testing.assert_frame_equal(ours.drop(columns=["file", "pxscale"]), theirs)
    source = fusion.open_source(done.source)
    assert source.classes == ("disc", "round")
    np.testing.assert_allclose(source.table["pxscale"] * done.side, 16, rtol=0.01)
    cutout = read_cutout(source.cutouts[0])
    assert (cutout.linear, cutout.pixels.shape) == (linear, (done.side, done.side, planes))
    assert cutout.rgb()[0].mean() > cutout.rgb()[-1].mean() + 50, "north is up"
    assert all(path.parent.parent == tmp_path / done.source.parent / "images" for path in images(tmp_path))
    assert not any(word in query["all"] for query in services.asked for word in ("secret", "disc", "1237649"))


def test_the_command_prints_a_next_command_that_needs_no_columns(command):
    table = pd.DataFrame({"RA_HOST": np.arange(1, 5), "DEC_HOST": 5, "kind": ["disc", "round"] * 2})
    table.to_csv("hosts.csv", index=False)
    named = ("--column", "ra=RA_HOST", "--column", "dec=DEC_HOST", "--column", "label=kind")
    status, out, _ = command("download", "cutouts", "hosts.csv", "--survey", "legacy", "--size", 16, *named)
    assert (status, "4 galaxies" in out) == (0, True)
    verb, source, *_ = shlex.split(out.split("Next: fusion ")[1])
    assert (verb, fusion.open_source(source).classes) == ("run", ("disc", "round"))
    assert list(fusion.open_source(source).table["ra"]) == list(table["RA_HOST"])
    assert command("download", "cutouts", "hosts.csv")[0] == command("download", "galaxy10", "--size", 9)[0] == 2


def test_a_second_call_asks_only_for_what_is_missing(services, tmp_path):
    first = download(survey="sdss")
    images(tmp_path)[0].write_bytes(b"damaged since")
    (tmp_path / "c.csv").write_text(CATALOGUE + "new,50,5,disc,1237649918432116915,\n")
    services.asked.clear()
    second = download(survey="sdss")
    assert ([query["ra"] for query in services.asked], second.outside) == (["10.0", "50.0"], first.outside)
    assert download(survey="sdss", size=40).fetched == 3


FAULTS = {
    "connection failed": lambda body: {"cut_at": len(body) // 2},
    "truncated": lambda body: {"body": body[: 2880 if len(body) % 2880 == 0 else -100]},
    "Down for maintenance": lambda _: {"body": b"<html><p>Down for maintenance</p></html>"},
    "status 404": lambda _: {"status": 404, "body": b"<html>Not Found</html>"},
    "status 502": lambda _: {"status": 502},
    "8×8 pixels": lambda _: {"body": as_jpeg(bytes_of(sky(0, 8)))},
}


@pytest.mark.parametrize(("survey", "cause"), list(itertools.product(["legacy", "sdss"], FAULTS)))
def test_a_bad_answer_is_listed_not_kept_and_asked_for_again(survey, cause, services, tmp_path):
    services.broken = {10: FAULTS[cause]}
    done = download("two.csv", survey)
    assert (done.outside, cause in done.failures["a"], len(images(tmp_path))) == ((), True, 1)
    services.broken = {}
    assert download("two.csv", survey).images == 2


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_service_out_of_order_stops_the_batch_and_is_not_taken_for_empty_sky(status, services, tmp_path):
    services.faults = [None, *[lambda _: {"status": status, "body": b""}] * 9]
    with pytest.raises(fusion.FusionError, match=f"(?s){status}.*what has arrived is kept"):
        download()
    assert (len(services.asked) <= 3, list(tmp_path.rglob("catalogue.csv"))) == (True, [])
    services.faults = []
    assert (download().fetched, download().images) == (1, 2)


def test_a_passing_fault_of_the_viewer_is_not_taken_for_empty_sky(services):
    services.faults = [lambda _: {"status": 500}]
    assert download("two.csv").images == 2


@pytest.mark.parametrize(("status", "headers", "seconds"), [(429, [("Retry-After", 2)], 2), (503, [], 1)])
def test_a_busy_service_is_given_time(status, headers, seconds, services, monkeypatch):
    monkeypatch.delenv("FUSION_RETRIES")
    services.faults = [lambda _: {"status": status, "headers": headers}]
    assert download("two.csv").images == 2
    first, second, _ = services.asked
    assert (second["ra"], second["time"] - first["time"] >= seconds) == ("10.0", True)


def test_a_session_keeps_to_its_rate(serve):
    times = []
    address = serve(lambda request: (times.append(time.monotonic()), request.reply(200)))
    with open_session(most=2, seconds=0.1) as session:
        for _ in range(5):
            session.get(address)
    assert min(np.subtract(times[2:], times[:-2])) >= 0.1


@pytest.mark.parametrize(
    ("survey", "size", "frame"),
    [("legacy", None, (256, 0.262)), ("legacy", 1024, (512, 2)), ("sdss", 8, (64, 0.125)), ("sdss", 40, (101, 0.396))],
)
def test_pixels_are_the_surveys_own_unless_the_size_forbids_it(survey, size, frame):
    done = download(pd.DataFrame({"ra": [10], "dec": [1]}), survey, size=size)
    assert (done.side, done.pxscale) == frame


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"survey": "DSS"}, "whole id"),
        ({"size": float("nan")}, "--size"),
        ({"survey": "sdss", "size": 900, "pxscale": 0.396}, "between 64 and 2048"),
        ({"catalogue": pd.DataFrame({"id": ["a"]})}, "need positions"),
        ({"catalogue": pd.DataFrame({"id": ["a", "a"], "ra": [1, 2], "dec": 0})}, "unique"),
    ],
)
def test_bad_input_is_refused_before_any_request(options, cause, services):
    with pytest.raises(fusion.FusionError, match=cause):
        download(**options)
    assert services.asked == []


def test_an_unknown_hips_and_a_survey_that_has_none_of_the_galaxies_are_explained():
    with pytest.raises(fusion.FusionError, match="Unknown HiPS"):
        download(survey="CDS/P/nothing")
    with pytest.raises(fusion.FusionError, match=r"gave no image.*outside the footprint"):
        download(pd.DataFrame({"ra": [10], "dec": [-80]}))


@pytest.mark.parametrize(
    "name", ["catalogue.csv", "missing.csv", "images/legacy-61px-0.262arcsec/J010.000000+01.000000.fits"]
)
def test_a_users_file_is_never_replaced(name, tmp_path):
    (mine := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(fusion.FusionError, match="will not be replaced"):
        download(out=".")
    assert mine.read_text() == "mine"


def test_columns_keep_their_meaning(tmp_path):
    (tmp_path / "c.csv").write_text("RA;DEC;redshift;file;mask;pixscale\n01:00:00;+1:30:00;0,05;a.png;m.fits;9\n")
    source = fusion.open_source((done := download()).source)
    assert list(source.table.iloc[0, 1:5]) == pytest.approx([15, 1.5, 0.05, 0.262])
    assert read_cutout(source.cutouts[0]).linear
    kept = read_table(done.source).filter(like="original_").iloc[0]
    assert list(kept) == ["01:00:00", "+1:30:00", "a.png", "m.fits", "9"]
    Table({"ra": [1.0, 1.0], "dec": [0.5, 0.5]}, units={"ra": "hourangle", "dec": "deg"}).write("hours.ecsv")
    table = fusion.open_source(download("hours.ecsv").source).table
    assert (list(table.index), list(table["ra"])) == (["J015.000000+00.500000", "J015.000000+00.500000-2"], [15, 15])
