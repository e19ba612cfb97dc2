import email
import re
import sys

import numpy as np
import pandas as pd
import pytest
from astropy.config import set_temp_cache
from astropy.coordinates import angular_separation

import fusion
from fusion.data import sdss

# Invented detections. The first lies on its galaxy but is secondary, so the second must be taken.
DETECTIONS = pd.DataFrame(
    [
        ("1237649918432116904", 10.0, -1.0, 2, 20.0, 19.0, 17.5),
        ("1237649918432116905", 10.0002, -1.0, 1, 19.5, 17.8, 17.0),
        ("1237649918432116907", 359.9999, 5.0, 1, -9999, 17.5, 17.0),
        ("1237649918432116909", 30.0, 20.001, 1, 19.0, 17.6, 17.0),
    ],
    columns=["objID", "ra", "dec", "mode", "dered_u", "dered_g", "dered_r"],
)
CATALOGUE = """id,ra,dec,z
secret'); DROP TABLE x--,10,-1,0.05
wraps,0.00004,5,0.05
3.6 arcsec off,30,20,0.05
outside,200,-70,0.05
nowhere,,,0.05
"""


class SkyServer:
    """Answers the form that astroquery posts to the cross-identification tool. ``faults`` replace the next answers."""

    def __init__(self):
        self.uploads, self.faults, self.detections = [], [], DETECTIONS

    def __call__(self, request):
        if request.command == "GET":
            return request.reply(200, b'[{"Rows": [{"name": "objID"}]}]')
        body = request.rfile.read(int(request.headers["Content-Length"]))
        message = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + body)
        form = {part.get_param("name", header="content-disposition"): part.get_payload() for part in message.walk()}
        if request.path != "/dr17/en/tools/search/X_Results.aspx" or form["searchtool"] != "CrossID":
            return request.reply(404)
        if self.faults and (fault := self.faults.pop(0)):
            return request.reply(*fault)
        self.uploads.append(form["upload"])
        pool = self.detections.query("mode == 1") if form["photoScope"] == "nearPrim" else self.detections
        theirs = np.radians(pool[["ra", "dec"]].to_numpy().T)
        fields = re.findall(r"p\.(\w+),", form["uquery"])
        lines = ["#Table1", ",".join(["name", "objID", *fields, "type"])]
        for name, ra, dec in map(str.split, form["upload"].splitlines()[1:]):
            arcmin = 60 * np.degrees(angular_separation(*np.radians([float(ra), float(dec)]), *theirs))
            if arcmin.min() <= float(form["radius"]):
                lines.append(",".join([name, *map(str, pool.iloc[arcmin.argmin()][["objID", *fields]]), "GALAXY"]))
        request.reply(200, "\n".join(lines).encode())


@pytest.fixture(autouse=True)
def skyserver(serve, monkeypatch, tmp_path):
    (tmp_path / "c.csv").write_text(CATALOGUE)
    server = SkyServer()
    monkeypatch.setenv("FUSION_SKYSERVER_URL", serve(server))
    with set_temp_cache(tmp_path):
        yield server


def test_colours_come_from_primary_detections(command, skyserver, tmp_path):
    status, out, _ = command("colours", "c.csv", "--sdss", "--column", "redshift=z")
    assert (status, "matched 2 of 5" in out, "dereddened" in out) == (0, True, True)
    table = pd.read_parquet(tmp_path / "fusion-run" / "colours.parquet")
    assert list(table["objid"]) == ["1237649918432116905", "1237649918432116907", "", "", ""]
    np.testing.assert_allclose(table[["g_r", "u_r"]][:2], [[0.8, 2.5], [0.5, np.nan]])
    assert table["abs_mag_r"].count() == 2
    assert [len(upload.splitlines()) - 1 for upload in skyserver.uploads] == [4]
    assert "secret" not in "".join(skyserver.uploads)
    assert not list(tmp_path.rglob("*.pickle"))


def test_only_new_positions_are_asked_for_whatever_the_radius(skyserver, tmp_path):
    fusion.add_colours(tmp_path / "c.csv", workdir=tmp_path / "w", sdss=True)
    (tmp_path / "c.csv").write_text(CATALOGUE + "new,100,40,0.1\n")
    wider = fusion.add_colours(tmp_path / "c.csv", workdir=tmp_path / "w", sdss=True, radius_arcsec=4)
    assert (wider.matched, [upload.split()[4:] for upload in skyserver.uploads[1:]]) == (3, [["100.0", "40.0"]])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((503, b""), "503"),
        ((200, b"<html>Down for maintenance</html>"), "Down for maintenance"),
        ((200, b"#Table1\nerror_message\nMaximum 60 queries allowed per minute"), "60 queries"),
        ((200, b""), "not the table"),
    ],
)
def test_a_failure_is_not_cached_as_no_match_and_earlier_batches_are_kept(fault, cause, command, skyserver, tmp_path):
    skyserver.faults = [None, fault]
    (tmp_path / "c.csv").write_text(CATALOGUE + "".join(f"far-{n},{n / 2},-80,0.1\n" for n in range(sdss.BATCH)))
    status, _, err = command("colours", "c.csv", "--sdss", "--radius", 4)
    assert (status, cause in err, (tmp_path / "fusion-run" / "colours.parquet").exists()) == (1, True, False)
    assert "matched 3 of 505" in command("colours", "c.csv", "--sdss", "--radius", 4)[1]
    assert [len(upload.splitlines()) - 1 for upload in skyserver.uploads] == [500, 4]


@pytest.mark.parametrize(
    ("catalogue", "cause"), [("id\na\n", "needs positions"), ("id,ra,dec\na,9,-80\n", "nothing at")]
)
def test_galaxies_that_sdss_cannot_have_are_explained(catalogue, cause, command, tmp_path):
    (tmp_path / "c.csv").write_text(catalogue)
    status, _, err = command("colours", "c.csv", "--sdss")
    assert (status, cause in err) == (1, True)


def test_a_busy_skyserver_is_asked_again(skyserver, monkeypatch, tmp_path):
    monkeypatch.delenv("FUSION_RETRIES")
    skyserver.faults = [(503, b"")]
    assert fusion.add_colours(tmp_path / "c.csv", workdir=tmp_path / "w", sdss=True).matched == 2


def test_without_astroquery_the_error_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "astroquery", None)
    status, _, err = command("colours", "c.csv", "--sdss")
    assert (status, "pip install astroquery" in err) == (1, True)


def test_run_and_predict_share_the_answers(command, skyserver, job, survey, backbone):
    theirs = pd.read_csv(survey[1]).rename(
        columns=lambda name: re.sub(r"^(?:\w+_)?([ugr])(?:mag)?$", r"dered_\1", name)
    )
    skyserver.detections = theirs.assign(objID=[f"n{row}" for row in theirs.index], mode=1)
    before = pd.read_parquet(job / "colours.parquet")["g_r"]
    assert command("run", survey[0], "--sdss", "--backbone", backbone, "-w", job)[0] == 0
    assert command("predict", survey[0], "--sdss", "--out", "p.parquet", "-w", job)[0] == 0
    assert (len(skyserver.uploads), before.count() > 100) == (1, True)
    for path in (job / "colours.parquet", "p.parquet"):
        np.testing.assert_allclose(pd.read_parquet(path)["g_r"], before)
