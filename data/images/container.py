"""The protocol of pixel containers. A kind of container is a subclass, in any module of this package."""

import hashlib
import importlib
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.storage.receipts import file_digest, file_state

MAX_FILE_BYTES = 2**31
_KINDS: list[type[Container]] = []
# The hash of each file that galaxies share, by its path and state.
SHARED_KEYS: dict[tuple[Path, tuple[int, ...]], str] = {}


@dataclass(frozen=True)
class Request:
    """Which FITS extension to read, which ``band`` will be measured, and whether ``companions`` are wanted.

    Companions are the WCS, weight, mask, segmap and PSF. Only morphometry needs them, so a reader may leave them out.
    """

    hdu: int | str | None = None
    band: str | None = None
    companions: bool = False


class Container(ABC):
    """Where one galaxy's pixels are. It is pickled for workers, so it holds no open file.

    Attributes
    ----------
    path
        The file that messages and tables name.
    suffix
        For a kind that is one file a galaxy, a pattern for the end of its name. It is then made as ``Kind(path)``.
    method
        The entry of `REVISIONS` that covers how it is decoded.
    is_cut
        Whether the cutout is cut about the galaxy's position, which then is known to be its centre.
    """

    path: Path | None
    suffix: ClassVar[str] = ""
    method: ClassVar[str] = "pictures"
    is_cut: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        _KINDS.append(cls)

    @abstractmethod
    def read(self, request: Request) -> Cutout:
        """Return the pixels with what the container itself holds beside them, or raise `GalaxyError`."""

    def key(self) -> str:
        """Return a hash of the content, whatever its name or date, or raise `GalaxyError`."""
        return content_key(self.files[0])

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that a worker must be able to read."""
        return (self.path,) if self.path else ()

    @property
    def large_files(self) -> tuple[Path, ...]:
        """Those of the files whose hash is worth keeping from run to run."""
        return ()

    def at(self, ra: float, dec: float, size_arcsec: float) -> Container:
        """Return the container of the galaxy that the catalogue puts at a position, for a kind that is cut by it."""
        return self

    def order(self) -> tuple[Any, ...]:
        """Return what to sort galaxies by, to read them fastest."""
        return (str(self.path), *self.place) if self.place else ("", 0)

    @property
    def place(self) -> tuple[float, ...]:
        """The galaxy's row in a file that holds the cutouts of many, or else ()."""
        return ()

    @property
    def group(self) -> Hashable:
        """A value shared by galaxies that are unpacked together, and so are best read by one worker, or None."""
        return None

    def settled_state(self) -> object:
        """For shared files, return values that any change would alter, under which keys may be cached, or None."""
        return None

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open a file that is a whole SOURCE, with its usual and its ``named`` columns; None if not of this kind."""
        return None


@dataclass(frozen=True)
class Listing:
    """A catalogue, the container of each of its rows, and the order of the classes if the file gives one."""

    table: pd.DataFrame
    containers: Sequence[Container]
    classes: tuple[str, ...] = ()


@cache
def _kinds() -> list[type[Container]]:
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return _KINDS


@cache
def _suffixes() -> re.Pattern[str]:
    own = (f"(?P<kind{n}>{kind.suffix})" for n, kind in enumerate(_kinds()) if vars(kind).get("suffix"))
    return re.compile(f"(?:{'|'.join(own)})$", re.IGNORECASE)


def image_stem(name: str) -> str:
    """Return a file name without its image extension, or "" if it has none."""
    found = _suffixes().search(name)
    return name[: found.start()] if found else ""


def kind_of(path: Path) -> Any:
    """Return the kind of container that a file's extension stands for, or None."""
    found = _suffixes().search(path.name)
    return _kinds()[int(str(found.lastgroup).removeprefix("kind"))] if found else None


def open_listing(path: Path, named: Sequence[str]) -> Listing | None:
    """Open a file that holds both a catalogue and its pixels, or return None if no kind of container knows it."""
    return next(filter(None, (kind.as_source(path, named) for kind in _kinds())), None)


def array_key(array: NDArray[Any]) -> str:
    """Return a hash of pixels that are stored as an array, whatever holds them."""
    return hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).hexdigest()[:32]


def content_key(path: Path, *, shared: bool = False) -> str:
    """Return a hash of one of a galaxy's files, or raise `GalaxyError` saying why it cannot be read.

    A ``shared`` file may have any size, and is hashed once for as long as it is unchanged.
    """
    try:
        if not path.is_file():
            raise GalaxyError(f"{path}: no such file")
        size = path.stat().st_size
        if not 0 < size <= (size if shared else MAX_FILE_BYTES):
            raise GalaxyError(f"{path}: the file is {'over the limit of 2 GiB' if size else 'empty'}")
        if not shared:
            return file_digest(path)
        if (entry := (path, file_state(path))) not in SHARED_KEYS:
            SHARED_KEYS[entry] = file_digest(path)
        return SHARED_KEYS[entry]
    except OSError as error:
        raise GalaxyError(f"{path}: {error.strerror}") from error
