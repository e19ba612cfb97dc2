import hashlib
import io
import json
import shutil
import stat
import struct
import time
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusion
from fusion.data.surveys import downloads
from fusion.data.surveys.archives import unpack

H5, VOTES = "Galaxy10_DECals.h5", "gz_decals_volunteers_5.parquet"
ZIPS = downloads.DATASETS["gz-decals"].archives
CONTENT = np.random.default_rng(0).bytes(600_000)
NAMES = ["J000001.00+000001.0", "J101001.00+000001.0", "J121001.00-000001.0", "J151001.00+000001.0"]


def zipped(entries, compression=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return out.getvalue()


@dataclass
class Zenodo:
    """Serves ``files`` as Zenodo's record API and file links do. ``cuts`` break the next transfers after some bytes."""

    files: dict
    cuts: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    busy: list = field(default_factory=list)
    ranges: bool = True
    down: bool = False
    layout: str = "key"

    def __post_init__(self):
        self.md5 = {name: hashlib.md5(content).hexdigest() for name, content in self.files.items()}

    def __call__(self, request):
        name, wanted = request.path.split("/")[-1], request.headers.get("Range")
        self.asked.append((name, wanted))
        if not request.headers["User-Agent"].startswith("galaxy-fusion/"):
            return request.reply(429)
        if self.busy:
            return request.reply(*self.busy.pop(0))
        if self.down:
            return request.reply(503, b"<html>Unavailable</html>")
        if request.path == "/api/records/4573248":
            prefix = "md5:" if self.layout == "key" else ""
            files = [{self.layout: name, "checksum": prefix + md5} for name, md5 in self.md5.items()]
            return request.reply(200, json.dumps({"files": files}).encode())
        if request.path != f"/records/{10845026 if name == H5 else 4573248}/files/{name}" or name not in self.files:
            return request.reply(404)
        start = int(wanted[6:-1]) if wanted and self.ranges else 0
        if start >= len(self.files[name]):
            return request.reply(416)
        request.reply(206 if start else 200, self.files[name][start:], cut_at=self.cuts.pop(0) if self.cuts else None)


@pytest.fixture(autouse=True)
def zenodo(serve, monkeypatch):
    picture = io.BytesIO()
    Image.effect_noise((16, 16), 30).save(picture, "PNG")
    files = {H5: CONTENT, VOTES: pd.DataFrame({"iauname": NAMES}).to_parquet()}
    files |= {part: zipped({f"{n[:4]}/{n}.png": picture.getvalue()}) for part, n in zip(ZIPS, NAMES, strict=True)}
    server = Zenodo(files)
    monkeypatch.setenv("FUSION_ZENODO_URL", serve(server))
    monkeypatch.setenv("FUSION_GALAXY10_SHA256", hashlib.sha256(CONTENT).hexdigest())
    return server


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_galaxy10_is_fetched_once(command, zenodo, tmp_path):
    status, out, err = command("download", "galaxy10")
    assert (status, f"fusion run fusion-run/galaxy10/{H5}" in out, "Checking" in err) == (0, True, True)
    assert (tmp_path / "fusion-run" / "galaxy10" / H5).read_bytes() == CONTENT
    assert (command("download", "galaxy10")[0], zenodo.asked) == (0, [(H5, None)])


def test_a_busy_zenodo_is_given_the_time_that_it_asks_for(zenodo, monkeypatch, tmp_path):
    monkeypatch.delenv("FUSION_RETRIES")
    zenodo.busy, start = [(429, b"Slow down", [("Retry-After", 2)])], time.monotonic()
    assert fusion.download("galaxy10", out=tmp_path).source.read_bytes() == CONTENT
    assert (len(zenodo.asked), time.monotonic() - start >= 2) == (2, True)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_looks_unfinished_and_resumes(ranges, zenodo, tmp_path):
    zenodo.ranges, zenodo.cuts = ranges, [2**17, 2**17, 0] if ranges else [2**17, 2**17]
    with pytest.raises(fusion.FusionError, match=r"(?s)could not be downloaded.*--from FILE"):
        fusion.download("galaxy10", out=tmp_path)
    assert visible(tmp_path) == []
    assert fusion.download("galaxy10", out=tmp_path).source.read_bytes() == CONTENT
    assert zenodo.asked[-1] == (H5, f"bytes={2**18 if ranges else 2**17}-")
    assert not list(tmp_path.glob(".downloading*"))


def test_a_download_stopped_while_being_checked_is_not_fetched_again(zenodo, tmp_path):
    (tmp_path / ".downloading-galaxy10").mkdir()
    (tmp_path / ".downloading-galaxy10" / f"{H5}.part").write_bytes(CONTENT)
    assert fusion.download("galaxy10", out=tmp_path).source.read_bytes() == CONTENT
    assert zenodo.asked == [(H5, f"bytes={len(CONTENT)}-")]


@pytest.mark.parametrize(("name", "spoiled", "algorithm"), [("galaxy10", H5, "sha256"), ("gz-decals", VOTES, "md5")])
def test_a_wrong_checksum_leaves_nothing_to_resume_from(name, spoiled, algorithm, zenodo, tmp_path):
    right = zenodo.files[spoiled]
    zenodo.files[spoiled] = right[::-1]
    with pytest.raises(fusion.FusionError, match=f"its {algorithm} is .* so it was deleted"):
        fusion.download(name, out=tmp_path)
    assert visible(tmp_path) == []
    zenodo.files[spoiled] = right
    fusion.download(name, out=tmp_path)
    assert (tmp_path / spoiled).read_bytes() == right


def test_a_local_file_is_checked_and_needs_no_network(command, zenodo, tmp_path):
    (tmp_path / "mine.h5").write_bytes(CONTENT[:-1])
    status, _, err = command("download", "galaxy10", "--from", "mine.h5", "--out", "data")
    assert (status, "mine.h5: this is not the published" in err, visible(tmp_path / "data")) == (1, True, [])
    (tmp_path / "mine.h5").write_bytes(CONTENT)
    assert command("download", "galaxy10", "--from", "mine.h5", "--out", "data")[0] == 0
    assert (tmp_path / "data" / H5).read_bytes() == (tmp_path / "mine.h5").read_bytes()
    assert zenodo.asked == []


def test_one_data_set_leaves_the_unfinished_download_of_another(zenodo, tmp_path):
    zenodo.cuts = [2**17, 0]
    with pytest.raises(fusion.FusionError):
        fusion.download("galaxy10", out=tmp_path)
    fusion.download("gz-decals", out=tmp_path)
    fusion.download("galaxy10", out=tmp_path)
    assert zenodo.asked[-1] == (H5, f"bytes={2**17}-")


def test_another_file_of_that_name_is_never_replaced(tmp_path):
    (tmp_path / H5).write_bytes(b"another edition")
    with pytest.raises(fusion.FusionError, match="Move it aside"):
        fusion.download("galaxy10", out=tmp_path)
    assert (tmp_path / H5).read_bytes() == b"another edition"


@pytest.mark.parametrize("layout", ["key", "filename"])
def test_gz_decals_appears_when_whole_as_an_unlabelled_source_with_votes(layout, zenodo, tmp_path):
    zenodo.layout, withheld = layout, zenodo.files.pop(ZIPS[2])
    with pytest.raises(fusion.FusionError, match="404"):
        fusion.download("gz-decals", out=tmp_path)
    assert visible(tmp_path) == [VOTES]
    zenodo.files[ZIPS[2]], zenodo.asked = withheld, []
    done = fusion.download("gz-decals", out=tmp_path)
    assert [name for name, _ in zenodo.asked] == ["4573248", *ZIPS[2:]]
    source = fusion.open_source(done.source)
    assert (list(source.table.index), source.classes) == (list(pd.read_parquet(done.votes)["iauname"]), ())
    assert (done.unchecked, list(tmp_path.rglob("*.zip"))) == ((), [])


def test_gz_decals_from_local_files_offline_says_what_was_not_checked(command, zenodo, tmp_path):
    zenodo.down = True
    assert "503" in command("download", "gz-decals")[2]
    for name in (VOTES, *ZIPS):
        (tmp_path / name).write_bytes(zenodo.files[name][:-30])
    for name, cause in ((VOTES, "incomplete"), (ZIPS[0], "cannot be unpacked")):
        status, _, err = command("download", "gz-decals", "--from", ".")
        assert (status, name in err, cause in err) == (1, True, True)
        (tmp_path / name).write_bytes(zenodo.files[name])
    for name in ZIPS:
        (tmp_path / name).write_bytes(zenodo.files[name])
    status, out, _ = command("download", "gz-decals", "--from", ".")
    assert (status, "not compared" in out, "fusion study fusion-run/gz-decals/images --votes" in out) == (0, True, True)
    assert len(list(tmp_path.glob("*.zip"))) == len(list(tmp_path.rglob("*.png"))) == 4


@pytest.mark.parametrize("entry", ["../out.png", "a/../../out.png", "..\\out.png", "C:/out.png", "{}/out.png"])
def test_an_archive_unpacks_only_inside_its_folder(entry, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"good.png": b"x", entry.format(tmp_path): b"x"}))
    with pytest.raises(fusion.FusionError, match="outside the folder"):
        unpack(tmp_path / "a.zip", tmp_path / "inside")
    assert visible(tmp_path) == ["a.zip"]


def test_a_link_in_an_archive_is_not_made(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    (tmp_path / "a.zip").write_bytes(zipped({link: b".."}))
    unpack(tmp_path / "a.zip", tmp_path / "inside")
    assert (tmp_path / "inside" / "link").read_bytes() == b".."


def test_an_archive_that_swells_or_fails_its_crc_is_refused(tmp_path):
    # The directory at an archive's end declares each entry's size, 24 bytes into its record.
    swelling = bytearray(zipped({"a.png": bytes(2**10)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", swelling, swelling.index(b"PK\1\2") + 24, 2**30)
    cases = {
        "holds more than": swelling,
        "CRC": zipped({"a.png": b"galaxy"}).replace(b"galaxy", b"Galaxy"),
    }
    for cause, content in cases.items():
        (tmp_path / "a.zip").write_bytes(content)
        with pytest.raises(fusion.FusionError, match=cause):
            unpack(tmp_path / "a.zip", tmp_path / "inside")


def local_copies(zenodo, folder):
    folder.mkdir()
    for name in (VOTES, *ZIPS):
        (folder / name).write_bytes(zenodo.files[name])
    return folder


def test_archives_stay_unchecked_until_they_are_compared(zenodo, tmp_path):
    zenodo.down, out = True, tmp_path / "out"
    first = fusion.download("gz-decals", out=out, local=local_copies(zenodo, tmp_path / "mine"))
    assert set(first.unchecked) == set(fusion.download("gz-decals", out=out).unchecked) == {VOTES, *ZIPS}
    zenodo.down = False
    assert fusion.download("gz-decals", out=out).unchecked == ()
    zenodo.down = True
    assert fusion.download("gz-decals", out=out).unchecked == (VOTES,)
    assert list(fusion.open_source(first.source).table.index) == NAMES


@pytest.mark.parametrize(("finished", "spoiled"), [(True, "images"), (False, ".downloading-gz-decals")])
def test_a_wrong_archive_unpacked_offline_is_found_out_online(finished, spoiled, zenodo, tmp_path):
    zenodo.down, out, mine = True, tmp_path / "out", local_copies(zenodo, tmp_path / "mine")
    (mine / ZIPS[1]).write_bytes(zenodo.files[ZIPS[0]])
    if finished:
        fusion.download("gz-decals", out=out, local=mine)
    else:
        with pytest.raises(fusion.FusionError, match="503"):
            fusion.download("gz-decals", out=out, local=[mine / name for name in (VOTES, *ZIPS[:2])])
    zenodo.down = False
    (mine / ZIPS[1]).write_bytes(zenodo.files[ZIPS[1]])
    with pytest.raises(fusion.FusionError, match=f"not the published {ZIPS[1]}. Delete .*{spoiled},"):
        fusion.download("gz-decals", out=out, local=mine)
    shutil.rmtree(out / spoiled)
    assert list(fusion.open_source(fusion.download("gz-decals", out=out).source).table.index) == NAMES


def test_another_edition_is_sent_straight_to_run(command, tmp_path):
    (tmp_path / "other.h5").write_bytes(b"another edition")
    status, _, err = command("download", "galaxy10", "--from", "other.h5")
    assert (status, "`fusion run other.h5`" in err, "Move it aside" in err) == (1, True, False)
