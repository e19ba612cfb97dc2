"""What a modality must say about itself, and the search for modalities in this folder. Nothing here needs torch."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.photometry import Photometry
from fusion.data.sources.source import Source
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import read_parquet
from fusion.data.storage.workdir import Workdir

# How a modality's values were made. It is kept with their store, and with every model that was trained on them.
type About = Mapping[str, Any]
# Takes a step's name, what it depends on, the files that it writes and its work, which is skipped if they are current.
type RunStep = Callable[[str, object, Sequence[str], Callable[[], Any]], None]


@dataclass(frozen=True)
class BranchSettings:
    """A modality's branch of the net.

    Attributes
    ----------
    layers
        The widths of its two layers.
    hidden_whole, hidden_value
        How often training hides all of a galaxy's values, and each single one.
    joins_probe
        Whether the linear probe reads the values too, beside the embedding.
    ranked
        Whether values are read by their rank among the training values, which suits any distribution.
    """

    layers: tuple[int, int] = (32, 16)
    hidden_whole: float = 0.2
    hidden_value: float = 0.05
    joins_probe: bool = False
    ranked: bool = False


@dataclass(frozen=True)
class Options:
    """The options of `run` and `predict` that say where a modality's values come from."""

    photometry: Photometry | None = None
    photometry_columns: Mapping[str, str] | None = None
    sdss: bool = False
    inputs: Sequence[str] = ()


@dataclass(frozen=True)
class Plane:
    """Two columns to plot by class, each a name and a title, or one against the classes themselves.

    ``lines`` has by name the x and y of any dividers.
    """

    x: tuple[str, str]
    y: tuple[str, str] | None = None
    reverse_x: bool = False
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Plot:
    """A figure of the report, which is saved under its ``name``."""

    name: str
    caption: str
    planes: Sequence[Plane]


class Modality(ABC):
    """A table with a row a galaxy, which the net reads through a branch of its own. Any value may be NaN.

    Attributes
    ----------
    name, place
        Its name in options and results, and where it stands among the others, lowest first.
    columns, branch
        What the net reads of the table, and how.
    store, command
        Its file in a work folder, and the command that writes that. Without a store, its values are the user's own, in
        the source's catalogue, and the audit checks that they do not give the label away.
    usual
        Whether it is made and read without being named in ``modalities``. If not, it needs no store.
    slow
        Whether it is made after the others, so that a mistake in those costs no time.
    optional
        Whether new galaxies may come without it. The ablation then scores the net with it withheld.
    colour_free
        Whether it says nothing of colour, so that a colour-blind model may read it.
    apparent
        Whether it tells how a galaxy looks in this survey, which shapes votes and measurements but should not shape a
        class. A net of votes or numbers reads it without being told to, though it is not ``usual``.
    from_redshift
        The columns that are computed from the redshift, and so are not read by a net that must predict it.
    shown, covariates
        The entries of its description that the report lists, and by title the columns that scores are plotted against.
    """

    name: str
    place = 100
    columns: Sequence[str]
    branch = BranchSettings()
    store = command = ""
    usual = True
    slow = False
    optional = False
    colour_free = False
    apparent = False
    from_redshift: Sequence[str] = ()
    shown: Sequence[str] = ()
    covariates: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> object:
        """Bring the store up to date through ``step``, for `run`. Without a store, return a hash of the values."""

    @abstractmethod
    def is_stale(self, about: About, source: Source) -> bool:
        """Tell whether the source has changed since the store was made."""

    @abstractmethod
    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        """Return by id the columns that `predict` reads and exports, made as the model's were if it was ``trained``."""

    def renew(self, step: RunStep, folder: Workdir, source: Source, options: Options, trained: About) -> str:
        """Make the store for `adapt` as a model's was ``trained``, or say why the two cannot be compared."""
        self.update(step, folder, source, options)
        return ""

    def read(self, folder: Workdir, source: Source, names: Sequence[str]) -> tuple[pd.DataFrame, About] | None:
        """Return by id a table with the named columns, if there is one, and its description with a ``digest``."""
        if not (path := folder / self.store).exists():
            return None
        table, about = read_parquet(path)
        if self.is_stale(about, source):
            raise stale(source, path, self.command)
        return table.set_index("id"), {**about, "digest": file_digest(path)}

    def plots(self, table: pd.DataFrame, about: About) -> Iterator[Plot]:
        """Yield the report's figures of the table."""
        return iter(())

    def method(self, about: About, values: pd.DataFrame) -> str:
        """Say for a paper how the ``values`` that the net reads were made. ``[@key]`` cites ``references.bib``."""
        return f"The inputs include these values for each galaxy: {', '.join(f'“{name}”' for name in values)}."

    def failures(self, table: pd.DataFrame) -> Mapping[str, str]:
        """Return by id why galaxies could not be measured."""
        return {}


def stale(source: Source, path: Path, command: str) -> FusionError:
    """Return the error for a store that was made from other galaxies than the source has."""
    return FusionError(f"{source.path} has changed since {path} was made. Run `fusion {command}` again.")


IMAGE = "image"
# The image branch can memorise a small sample before the tables have been learned, so it is hidden most.
IMAGE_BRANCH = BranchSettings((128, 64), hidden_whole=0.5, hidden_value=0.3)
REGISTERED: dict[str, Modality] = {}


def register[Kind: type[Modality]](kind: Kind) -> Kind:
    """Make a modality known, as a decorator of its class."""
    REGISTERED[kind.name] = kind()
    return kind


def modalities() -> dict[str, Modality]:
    """Return every modality but the image by name, in order of their places."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return dict(sorted(REGISTERED.items(), key=lambda item: (item[1].place, item[0])))


def branches() -> dict[str, BranchSettings]:
    """Return by name the branch of the image and of every other modality."""
    return {IMAGE: IMAGE_BRANCH} | {name: modality.branch for name, modality in modalities().items()}
