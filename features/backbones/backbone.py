"""A backbone on disk: what it is, how it is read, and which galaxies it has seen. Opening one loads no weights."""

import json
import pickle
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_choice
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import digest, read_json, write_json
from fusion.features.backbones import hub
from fusion.features.backbones.registry import Config, Family, State, families, family_of
from fusion.features.backbones.settings import POOLINGS, EncoderSettings

if TYPE_CHECKING:
    from fusion.features.backbones.networks.encoder import Encoder

DEFAULT_BACKBONE = "facebook/dinov2-base"
RECORD, GALAXIES = "backbone.json", "galaxies.parquet"


@dataclass(frozen=True)
class Backbone:
    """The ``family`` builds the network that ``config`` describes, for the weights in ``folder``.

    A backbone trained here has ``settings``, and must be read the way it was trained.
    """

    name: str
    folder: Path
    family: Family
    config: Config
    weights_digest: str
    provenance: Provenance
    settings: EncoderSettings | None = None

    def settings_for(self, pooling: str | None) -> EncoderSettings:
        """Return the settings for a pooling, or for None those that this backbone is meant for."""
        if self.settings is None:
            require_choice("pooling", pooling or "centre", POOLINGS)
            return self.family.settings(self, pooling or "centre")
        if pooling not in (None, self.settings.pooling):
            raise FusionError(f"{self.folder} was trained through --pooling {self.settings.pooling}, and is read so.")
        return self.settings

    @property
    def identity(self) -> str:
        """A hash of the weights and of the network they belong to."""
        return digest(self.weights_digest, self.family.name, self.config)

    @property
    def weights(self) -> Path:
        """The file of weights."""
        return hub.weights_in(self.folder) or self.folder / hub.WEIGHTS

    def read_weights(self) -> State:
        """Return the stored tensors by name. A pickle is read by torch's loader that takes nothing but tensors."""
        import torch
        from safetensors.torch import load_file

        if (path := self.weights).name == hub.WEIGHTS:
            return load_file(path)
        refusal = f"{path}: damaged, or it holds more than tensors, and code that comes with weights is never run."
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        # A file that is no pickle fails in whichever way its bytes lead the reader.
        except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, ValueError, OSError) as error:
            raise FusionError(refusal) from error
        if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
            raise FusionError(refusal)
        return state

    def load(self, settings: EncoderSettings) -> Encoder:
        """Load the network, as far as the settings need it."""
        weights = self.weights
        try:
            if self.settings is None:
                return self.family.build_published(self, settings)
            state = self.read_weights()
            # A cluster's worker may load them hours after the command began.
            if file_digest(weights) != self.weights_digest:
                raise FusionError(f"{self.folder} was replaced while this command ran. Run it again.")
            return self.family.build(self.config, settings, state)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise FusionError(f"{weights}: damaged, or not a model that can be run as configured: {error}") from error

    def copy_to(self, folder: Path) -> None:
        """Make a new folder that opens as the same backbone."""
        folder.mkdir()
        for name in (self.weights.name, hub.CONFIG, *self.family.extra_files, RECORD, GALAXIES):
            if (self.folder / name).exists():
                shutil.copyfile(self.folder / name, folder / name)


@lru_cache
def _digest(weights: Path, changed_ns: int, inode: int) -> str:
    """Hash weights once for as long as they are untouched: a job opens its backbone several times."""
    return file_digest(weights)


def read_published_json(path: Path) -> dict[str, Any]:
    """Read a JSON file that came with pretrained weights."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise FusionError(f"{path}: missing or unreadable ({error}). Copy it from the model's page.") from error


def _download(repo: str) -> Path:
    """Fetch the configuration first, so that no weights are downloaded for a model that cannot be used."""
    family = family_of(read_published_json(hub.fetch(repo, hub.CONFIG) / hub.CONFIG), repo)
    return hub.fetch(repo, hub.CONFIG, *family.extra_files, weights=True)


def open_backbone(name: str | Path) -> Backbone:
    """Open a folder that `finetune` wrote, a folder of pretrained weights, or a shipped or published model by name.

    A shipped model's name wins over a folder of that name, which is given as ``./fast`` or as a `Path`.
    """
    if isinstance(name, str) and name in families() and (shipped := families()[name].shipped):
        return replace(open_backbone(shipped), name=name)
    local = Path(name).is_dir()
    label = str(Path(name).resolve()) if local else hub.repository(str(name))
    folder = Path(label) if local else _download(label)
    if (weights := hub.weights_in(folder)) is None:
        raise FusionError(f"{folder}: no {hub.WEIGHTS} or {hub.PICKLED_WEIGHTS} here.")
    named = None if local else hub.named_digest(weights)
    weights_digest = named or _digest(weights, weights.stat().st_ctime_ns, weights.stat().st_ino)
    if (folder / RECORD).exists():
        record = read_json(folder / RECORD)
        if record["weights_digest"] != weights_digest:
            raise FusionError(f"{weights}: these are not the weights that {RECORD} describes.")
        require_choice(f"{folder / RECORD}: the family", record["family"], families())
        family, settings = families()[record["family"]], EncoderSettings.from_record(record["readout"])
        provenance = Provenance.read(folder / GALAXIES)
        return Backbone(label, folder, family, record["config"], weights_digest, provenance, settings)
    config = read_published_json(folder / hub.CONFIG)
    family = family_of(config, label)
    provenance = Provenance(doubt=_doubt(family, label, weights_digest))
    return Backbone(label, folder, family, family.read_config(config, folder), weights_digest, provenance)


def find_backbone(about: Mapping[str, Any], workdir: Path, first: Path | None = None) -> Backbone:
    """Return the backbone that made some features: in ``first``, in a work folder, or where it was at the time."""
    if about["recipe"] is None:
        raise FusionError("the features were imported, so their backbone is unknown.")
    inside = [workdir / "backbone", workdir / "model" / "backbone", *sorted(workdir.glob("earlier/*/backbone"))]
    recorded, given = Path(about["backbone"]), [first] if first else []
    folders = [folder for folder in (*given, recorded, *inside) if hub.weights_in(folder)]
    for name in folders if recorded.is_absolute() else [*(set(given) & set(folders)), about["backbone"]]:
        if (backbone := open_backbone(name)).identity == about["recipe"]["weights"]:
            return backbone
    raise FusionError(f"{about['backbone']} no longer holds the backbone that made the features.")


def _doubt(family: Family, name: str, weights_digest: str) -> str:
    if weights_digest in family.everyday_digests or name.startswith(family.everyday_names):
        return ""
    if "zoobot" in name.lower():
        return f"{name} was pretrained on Galaxy Zoo votes, which are behind most morphology labels"
    return f"there is no record of which galaxies {name} was trained on"


def describe_backbone(
    folder: Path,
    family: str,
    config: Mapping[str, Any],
    encoding: EncoderSettings,
    provenance: Provenance | None,
    **training: Any,
) -> None:
    """Make a folder that holds weights into a backbone that `open_backbone` reads.

    Without ``provenance``, the folder must hold that already.
    """
    if provenance is not None:
        provenance.write(folder / GALAXIES)
    record = {"family": family, "config": config, "readout": encoding.record}
    write_json({**record, "weights_digest": file_digest(folder / hub.WEIGHTS), **training}, folder / RECORD)
