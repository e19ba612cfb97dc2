"""Fetch Galaxy10 DECaLS and Galaxy Zoo DECaLS from Zenodo. A file gets its name only once it is whole and checked."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow.parquet as pq

from fusion.data.compute.progress import note, progress_bar
from fusion.data.errors import FusionError, examples, require_choice
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.data.storage.workdir import open_workdir
from fusion.data.surveys import web
from fusion.data.surveys.archives import unpack

ZENODO = "https://zenodo.org"
ATTEMPTS = 10
MEGABYTE = 10**6
# Among the images: the MD5 of each archive that was unpacked unchecked, in a file of its name, until it is compared.
UNCHECKED = ".unchecked"


@dataclass(frozen=True)
class Dataset:
    """A Zenodo ``record``: one ``file`` to keep, ``archives`` of images, and the file's ``sha256`` if known."""

    record: int
    file: str
    archives: tuple[str, ...] = ()
    sha256: str = ""


DATASETS = {
    "galaxy10": Dataset(
        10845026, "Galaxy10_DECals.h5", sha256="19aefc477c41bb7f77ff07599a6b82a038dc042f889a111b0d4d98bb755c1571"
    ),
    "gz-decals": Dataset(
        4573248, "gz_decals_volunteers_5.parquet", tuple(f"gz_decals_dr5_png_part{part}.zip" for part in range(1, 5))
    ),
}


@dataclass(frozen=True)
class Download:
    """The ``source`` to give other commands, its table of ``votes`` if it has one, and any local files left
    ``unchecked`` because Zenodo's checksums were out of reach."""

    source: Path
    votes: Path | None
    unchecked: tuple[str, ...]


def download(
    name: str,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    out: str | Path | None = None,
    local: str | Path | Iterable[str | Path] = (),
) -> Download:
    """Download a published data set, and check it. An interrupted download resumes.

    Parameters
    ----------
    name
        "galaxy10" or "gz-decals". For images at a catalogue's positions, see `download_cutouts`.
    workdir
        The work folder.
    out
        Where to put it. By default, the folder of that name in the work folder.
    local
        Files, or folders of them, to take in place of downloads. They are checked, and never changed.

    Returns
    -------
    The source to give to other commands, and its votes if it has any.
    """
    require_choice("the data set", name, DATASETS)
    dataset = DATASETS[name]
    given = _local_files([local] if isinstance(local, str | Path) else local, dataset)
    with open_workdir(Path(workdir) / name if out is None else out) as folder:
        file, images, staging = folder / dataset.file, folder / "images", folder / f".downloading-{name}"
        given = {each: folder / each for each in (dataset.file, *dataset.archives) if (folder / each).exists()} | given
        record = _Record(dataset, staging)
        if file.exists():
            record.check(file, dataset.file)
        elif dataset.file in given:
            record.check(given[dataset.file], dataset.file)
            staging.mkdir(exist_ok=True)
            shutil.copyfile(given[dataset.file], staging / "copy").replace(file)
        else:
            record.fetch(dataset.file).replace(file)
        if dataset.archives:
            _gather_images(record, given, images)
        if staging.exists():
            shutil.rmtree(staging)
    unchecked = tuple(sorted(record.unchecked))
    return Download(images, file, unchecked) if dataset.archives else Download(file, None, unchecked)


def _local_files(paths: Iterable[str | Path], dataset: Dataset) -> dict[str, Path]:
    """Return the user's files by the names that the record gives them."""
    names = (dataset.file, *dataset.archives)
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise FusionError(f"{path}: no such file or folder.")
        if path.is_dir():
            here = {name: path / name for name in names if (path / name).is_file()}
        else:
            # A browser may have added to the name. A data set of one file is known by its checksum alone.
            here = {name: path for name in names if len(names) == 1 or path.match(name.replace(".", "*."))}
        if not here:
            raise FusionError(f"{path}: this is not, and does not hold, any of {examples(names)}.")
        found |= here
    return found


def _gather_images(record: _Record, given: Mapping[str, Path], images: Path) -> None:
    """Unpack the archives out of sight, one at a time, and show the folder once it has them all."""
    if (images / ".complete").exists():
        record.check_unpacked(images, images)
        return
    if images.exists():
        raise FusionError(f"{images} exists, and is not a finished download. Move it, or choose another --out.")
    partial = record.staging / "images"
    partial.mkdir(parents=True, exist_ok=True)
    record.check_unpacked(partial, record.staging)
    for name in record.dataset.archives:
        done = record.staging / f"{name}.unpacked"
        if not done.exists():
            if name in given:
                record.check(given[name], name)
            unpack(given.get(name) or record.fetch(name), partial)
            if name in record.unchecked:
                (partial / UNCHECKED).mkdir(exist_ok=True)
                (record.staging / "md5").write_text(_hash(given[name], "md5"))
                (record.staging / "md5").replace(partial / UNCHECKED / name)
            done.touch()
        (record.staging / name).unlink(missing_ok=True)
    (partial / ".complete").touch()
    partial.replace(images)


@dataclass
class _Record:
    """The files of a data set on Zenodo. Downloads grow in the folder ``staging``."""

    dataset: Dataset
    staging: Path
    unchecked: set[str] = field(default_factory=set)

    @cached_property
    def _listing(self) -> Mapping[str, str] | str:
        """The record's checksums by file name, or why they could not be had."""
        try:
            with web.open_session() as session:
                url = f"{web.address('ZENODO', ZENODO)}/api/records/{self.dataset.record}"
                (answer := session.get(url, timeout=web.TIMEOUT_SECONDS)).raise_for_status()
            # Zenodo has served both layouts, and only the first names the algorithm.
            return {
                file.get("key") or file["filename"]: "md5:" + file["checksum"].removeprefix("md5:")
                for file in answer.json()["files"]
            }
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            return f"Zenodo did not give the checksums of record {self.dataset.record} ({error})"

    def _checksum(self, name: str) -> str | None:
        if self.dataset.sha256:
            # A mirror may hold another edition.
            return f"sha256:{os.environ.get('FUSION_GALAXY10_SHA256', '').lower() or self.dataset.sha256}"
        return None if isinstance(self._listing, str) else self._listing.get(name)

    def _url(self, name: str) -> str:
        # This address honours ranges, which the one under /api does not.
        return f"{web.address('ZENODO', ZENODO)}/records/{self.dataset.record}/files/{name}"

    def _failure(self, name: str, cause: object) -> FusionError:
        return FusionError(
            f"{name} could not be downloaded: {cause}.\n"
            f"Run the command again to resume. Or get {self._url(name)} another way, and give it with --from FILE."
        )

    def check(self, path: Path, name: str) -> None:
        """Refuse a local file that is not the published one. Offline, settle for its being whole."""
        if checksum := self._checksum(name):
            if mismatch := _mismatch(path, checksum):
                in_the_way = path.resolve() == (self.staging.parent / name).resolve()
                advice = "Move it aside" if in_the_way else "Leave it out of --from"
                advice += " to download the file."
                if not self.dataset.archives:
                    advice += f" Another edition needs no download: `fusion run {shlex.quote(str(path))}` reads it."
                raise FusionError(
                    f"{path}: this is not the published {name}: {mismatch}. "
                    f"It is incomplete or another edition.\n{advice}"
                )
            return
        if name.endswith(".parquet"):
            try:
                pq.read_metadata(path)
            except (OSError, ValueError) as error:
                raise FusionError(f"{path}: this is incomplete, or not Parquet ({error}).") from error
        self.unchecked.add(name)

    def check_unpacked(self, images: Path, spoiled: Path) -> None:
        """Compare the archives that went into ``images`` unchecked. If one differs, the folder ``spoiled`` must go."""
        for kept in sorted(images.glob(f"{UNCHECKED}/*.zip")):
            if (checksum := self._checksum(kept.name)) is None:
                self.unchecked.add(kept.name)
            elif checksum == f"md5:{kept.read_text()}":
                kept.unlink()
            else:
                raise FusionError(
                    f"{images} was unpacked from a file that is not the published {kept.name}. "
                    f"Delete {spoiled}, and run the command again without that file."
                )

    def fetch(self, name: str) -> Path:
        """Download what is missing of a file, and return its place in ``staging`` once its checksum holds."""
        checksum, whole, partial = self._checksum(name), self.staging / name, self.staging / f"{name}.part"
        if whole.exists():
            return whole
        if checksum is None:
            raise self._failure(name, self._listing if isinstance(self._listing, str) else "the record lacks it")
        self.staging.mkdir(exist_ok=True)
        partial.touch()
        for attempt in range(1, ATTEMPTS + 1):
            had = partial.stat().st_size
            try:
                _receive(self._url(name), partial, name)
                break
            except OSError as error:
                # The errors of requests have no number, and those of the disk do.
                if error.errno is not None:
                    raise
                if attempt == ATTEMPTS or partial.stat().st_size <= had:
                    raise self._failure(name, error) from error
                note("The connection broke. Resuming.")
        if mismatch := _mismatch(partial, checksum):
            partial.unlink()
            raise self._failure(name, f"{mismatch}, so it was deleted")
        return partial.replace(whole)


def _hash(path: Path, algorithm: str) -> str:
    note(f"Checking {path.name.removesuffix('.part')}.")
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _mismatch(path: Path, checksum: str) -> str:
    """Say how a file differs from a checksum written as algorithm:digits, or return "" if it does not."""
    algorithm, expected = checksum.split(":")
    found = _hash(path, algorithm)
    return "" if found == expected else f"its {algorithm} is {found}, not {expected}"


def _receive(url: str, partial: Path, name: str) -> None:
    """Add to a partial file what it lacks, with a progress bar in megabytes."""
    with partial.open("ab") as stream, web.open_session() as session:
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={stream.tell()}-"} if stream.tell() else {})
        with session.get(url, headers=headers, stream=True, timeout=web.TIMEOUT_SECONDS) as response:
            # 416 says that nothing lies past what is here, and the checksum will tell if that is all of it.
            if response.status_code == 416:
                return
            response.raise_for_status()
            # A server may send the whole file, where only the rest was asked for.
            if response.status_code != 206:
                stream.seek(stream.truncate(0))
            total = stream.tell() + int(response.headers.get("content-length", 0))
            with progress_bar(f"{name}, MB", total // MEGABYTE) as advance:
                advance(stream.tell() // MEGABYTE)
                for block in response.iter_content(2**16):
                    before = stream.tell() // MEGABYTE
                    stream.write(block)
                    advance(stream.tell() // MEGABYTE - before)
