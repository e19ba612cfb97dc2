"""A backbone on disk: what it is, how it is read out, and which galaxies it has seen. No weights are loaded here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from fusion.data.errors import FusionError
from fusion.data.provenance import Provenance
from fusion.data.receipts import file_digest
from fusion.data.stores import digest, read_json, reading, write_json
from fusion.features import hub
from fusion.features.readout import ReadOut, default_readout

DEFAULT_BACKBONE = "facebook/dinov2-base"
RECORD, GALAXIES = "backbone.json", "galaxies.parquet"
# Publishers whose models were pretrained on everyday photographs, without Galaxy Zoo's labels.
GENERAL_PURPOSE = ("facebook/dinov2-", "timm/")
# A copy of these weights is recognised in any folder.
RELEASED_WEIGHTS = {
    "d73036b56966966d07975d696bde3317": "facebook/dinov2-base",
    "ae1e99fcefd534ed978cdeb8326f0803": "facebook/dinov2-small",
    "d569899762ea9b1384ee07f4af64805c": "timm/efficientnet_b0.ra_in1k",
}


@dataclass(frozen=True)
class Backbone:
    """The ``family`` ("dinov2", "timm" or "simple-cnn") and ``config`` build the network for ``folder``'s weights.

    ``readout`` is set for a backbone trained here, which must be read the way it was trained.
    """

    name: str
    folder: Path
    family: str
    config: Mapping[str, Any]
    weights_digest: str
    provenance: Provenance
    readout: ReadOut | None = None

    def read_with(self, pooling: str | None) -> ReadOut:
        """Return the read-out for a pooling, or for None the one this backbone is meant for."""
        if self.readout is None:
            return default_readout(self.family, self.config, pooling or "centre", self.weights_digest)
        if pooling not in (None, self.readout.pooling):
            raise FusionError(f"{self.folder} was trained through --pooling {self.readout.pooling}, and is read so.")
        return self.readout

    @property
    def identity(self) -> str:
        """A hash of the weights and of the network they belong to."""
        return digest(self.weights_digest, self.family, self.config)


@lru_cache
def _digest(weights: Path, changed_ns: int, inode: int) -> str:
    """Hash weights once for as long as they are untouched: a job opens its backbone several times."""
    return file_digest(weights)


def open_backbone(name: str | Path) -> Backbone:
    """Open a folder that `finetune` wrote, a folder of pretrained weights, or a DINOv2 or timm model by name."""
    local = Path(name).is_dir()
    label = str(Path(name).resolve()) if local else hub.repository(str(name))
    folder = Path(label) if local else hub.fetch(label)
    weights = folder / hub.WEIGHTS
    if not weights.is_file():
        raise FusionError(f"{folder}: no {hub.WEIGHTS} here. Weights in pickle files are never loaded.")
    weights_digest = _digest(weights, weights.stat().st_ctime_ns, weights.stat().st_ino)
    if (folder / RECORD).exists():
        record = read_json(folder / RECORD)
        if record["weights_digest"] != weights_digest:
            raise FusionError(f"{weights}: these are not the weights that {RECORD} describes.")
        provenance, readout = Provenance.read(folder / GALAXIES), ReadOut(**record["readout"])
        return Backbone(label, folder, record["family"], record["config"], weights_digest, provenance, readout)
    with reading(folder / hub.CONFIG):
        config = json.loads((folder / hub.CONFIG).read_text(encoding="utf-8"))
    if not str(config.get("model_type")).startswith("dinov2") and "architecture" not in config:
        raise FusionError(f"backbone {label!r} is neither a DINOv2 nor a timm model.")
    family = "timm" if "architecture" in config else "dinov2"
    return Backbone(label, folder, family, config, weights_digest, Provenance(doubt=_doubt(label, weights_digest)))


def find_backbone(about: Mapping[str, Any], workdir: Path, first: Path | None = None) -> Backbone:
    """Return the backbone that made some features: in ``first``, in a work folder, or where it was at the time."""
    if about["recipe"] is None:
        raise FusionError("the features were imported, so their backbone is unknown.")
    inside = [workdir / "backbone", workdir / "model" / "backbone", *sorted(workdir.glob("earlier/*/backbone"))]
    recorded, given = Path(about["backbone"]), [first] if first else []
    folders = [folder for folder in (*given, recorded, *inside) if (folder / hub.WEIGHTS).exists()]
    for name in folders if recorded.is_absolute() else [*(set(given) & set(folders)), about["backbone"]]:
        if (backbone := open_backbone(name)).identity == about["recipe"]["weights"]:
            return backbone
    raise FusionError(f"{about['backbone']} no longer holds the backbone that made the features.")


def _doubt(name: str, weights_digest: str) -> str:
    if weights_digest in RELEASED_WEIGHTS or name.startswith(GENERAL_PURPOSE):
        return ""
    if "zoobot" in name.lower():
        return f"{name} was pretrained on Galaxy Zoo votes, which are behind most morphology labels"
    return f"there is no record of which galaxies {name} was trained on"


def describe_backbone(
    folder: Path,
    family: str,
    config: Mapping[str, Any],
    readout: ReadOut,
    provenance: Provenance | None,
    **training: Any,
) -> None:
    """Make a folder that holds weights into a backbone that `open_backbone` reads.

    Without ``provenance``, the folder must hold that already.
    """
    if provenance is not None:
        provenance.write(folder / GALAXIES)
    record = {"family": family, "config": config, "readout": readout.record}
    write_json({**record, "weights_digest": file_digest(folder / hub.WEIGHTS), **training}, folder / RECORD)
