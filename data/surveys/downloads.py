"""Fetch Galaxy10 DECaLS and Galaxy Zoo DECaLS from Zenodo. A file gets its name only once it is whole and checked."""

import io
import json
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import pyarrow.parquet as pq

from fusion.data.compute.progress import note, progress_bar
from fusion.data.errors import FusionError, examples, require_choice
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.data.storage.workdir import open_workdir
from fusion.data.surveys.archives import unpack

ZENODO = "https://zenodo.org"
TIMEOUT_SECONDS = 60
ATTEMPTS = 10
MEGABYTE = 10**6
# Among the images: the MD5 of each archive that was unpacked unchecked, in a file of its name, until it is compared.
UNCHECKED = ".unchecked"


@dataclass(frozen=True)
class Dataset:
    """A Zenodo ``record``: one ``file`` to keep, ``archives`` of images, and any ``checksums`` known in advance."""

    record: int
    file: str
    archives: tuple[str, ...] = ()
    checksums: Mapping[str, str] = field(default_factory=dict)


DATASETS = {
    "galaxy10": Dataset(
        10845026,
        "Galaxy10_DECals.h5",
        checksums={"Galaxy10_DECals.h5": "sha256:19aefc477c41bb7f77ff07599a6b82a038dc042f889a111b0d4d98bb755c1571"},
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
    """Put "galaxy10" or "gz-decals" in the folder ``out``, by default the one of that name in the work folder.

    ``local`` names files, or folders of them, to take in place of downloads. They are checked, and never changed.
    An interrupted download resumes.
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
        answer = io.BytesIO()
        try:
            _get(f"{ZENODO}/api/records/{self.dataset.record}", answer, {})
            # Zenodo has served both layouts, and only the first names the algorithm.
            return {
                file.get("key") or file["filename"]: "md5:" + file["checksum"].removeprefix("md5:")
                for file in json.loads(answer.getvalue())["files"]
            }
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            return f"Zenodo did not give the checksums of record {self.dataset.record} ({error})"

    def _checksum(self, name: str) -> str | None:
        if name in self.dataset.checksums:
            return self.dataset.checksums[name]
        return None if isinstance(self._listing, str) else self._listing.get(name)

    def _url(self, name: str) -> str:
        # This address honours ranges, which the one under /api does not.
        return f"{ZENODO}/records/{self.dataset.record}/files/{name}"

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
    import pooch

    note(f"Checking {path.name.removesuffix('.part')}.")
    return pooch.file_hash(str(path), algorithm)


def _mismatch(path: Path, checksum: str) -> str:
    """Say how a file differs from a checksum written as algorithm:digits, or return "" if it does not."""
    algorithm, expected = checksum.split(":")
    found = _hash(path, algorithm)
    return "" if found == expected else f"its {algorithm} is {found}, not {expected}"


class _Receiver:
    """Where pooch writes a response: the end of a partial file, with a progress bar in megabytes."""

    def __init__(self, stream: IO[bytes], name: str, stack: ExitStack) -> None:
        self._stream, self._name, self._stack = stream, name, stack
        self._advance: Callable[[int], None] | None = None
        self.flush = stream.flush

    def begin(self, response: Any, **_: Any) -> None:
        """Start afresh if the server sends the whole file, where only the rest was asked for."""
        if response.status_code == 200:
            self._stream.truncate(0)
            self._stream.seek(0)
        if response.status_code in (200, 206):
            total = self._stream.tell() + int(response.headers.get("content-length", 0))
            self._advance = self._stack.enter_context(progress_bar(f"{self._name}, MB", total // MEGABYTE))
            self._advance(self._stream.tell() // MEGABYTE)
        self._stack.callback(response.close)

    def write(self, block: bytes) -> None:
        before = self._stream.tell() // MEGABYTE
        self._stream.write(block)
        if self._advance:
            self._advance(self._stream.tell() // MEGABYTE - before)


def _get(url: str, out: object, headers: dict[str, str], **options: Any) -> None:
    import pooch

    # Zenodo asks programs to name themselves, and has throttled those that do not.
    headers = {"User-Agent": f"galaxy-fusion/{version('galaxy-fusion')}", **headers}
    pooch.HTTPDownloader(chunk_size=2**16, timeout=TIMEOUT_SECONDS, headers=headers, **options)(url, out, None)


def _receive(url: str, partial: Path, name: str) -> None:
    with partial.open("ab") as stream, ExitStack() as stack:
        receiver = _Receiver(stream, name, stack)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={stream.tell()}-"} if stream.tell() else {})
        try:
            _get(url, receiver, headers, hooks={"response": receiver.begin})
        except OSError as error:
            # 416 says that nothing lies past what is here, and the checksum will tell if that is all of it.
            if getattr(getattr(error, "response", None), "status_code", None) != 416:
                raise
