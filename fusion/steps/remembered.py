"""The options that a work folder's features and model were made with, which `run` keeps unless it is given others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fusion.data.storage import layout
from fusion.data.storage.stores import read_json
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, find_backbone, open_backbone
from fusion.model.modalities.own_columns import INPUTS, chosen
from fusion.model.saved import MODEL_RECORD
from fusion.model.truths import Wanted


@dataclass(frozen=True)
class Embedding:
    """The options of `extract_features`."""

    backbone: str | Path = DEFAULT_BACKBONE
    pooling: str | None = None
    precision: str = "auto"
    views: int = 1
    greyscale: bool = False


@dataclass(frozen=True)
class Training:
    """The options of `train`."""

    cv: int | None = None
    seed: int = 42
    modalities: list[str] | None = None
    inputs: Sequence[str] = ()


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def embedding(folder: Workdir, **options: Any) -> Embedding | None:
    """Return the options that are not None, and the folder's for the rest. Imported features have none."""
    given, stored = _given(options), folder / layout.FEATURES / ".zattrs"
    if not stored.exists():
        return Embedding(**given)
    about = read_json(stored)
    if (recipe := about["recipe"]) is None:
        return Embedding(**given) if given else None
    kept = Embedding(views=recipe["views"], greyscale=recipe["greyscale"])
    # A pooling and a precision that suited one backbone may not suit another.
    if "backbone" not in given or open_backbone(given["backbone"]).identity == recipe["weights"]:
        backbone = given.get("backbone") or find_backbone(about, folder.path).name
        kept = replace(
            kept, backbone=backbone, pooling=recipe["readout"]["pooling"], precision=about["precision_asked"]
        )
    return replace(kept, **given)


def wanted(folder: Workdir, **options: Any) -> Wanted:
    """Return what the folder's model predicts, changed by the options that are not None."""
    stored = folder / layout.MODEL / MODEL_RECORD
    kept = Wanted.by_model(stored.parent, read_json(stored)) if stored.exists() else Wanted()
    return kept.changed(**options)


def training(folder: Workdir, **options: Any) -> Training:
    """Return the options that are not None, and those of the folder's model for the rest."""
    kept, stored = Training(), folder / layout.MODEL / MODEL_RECORD
    if stored.exists():
        record = read_json(stored)
        kept = Training(record["folds"], record["seed"], record["modalities_asked"], record["columns"].get(INPUTS, ()))
    kept = replace(kept, **_given(options))
    inputs = chosen(kept.inputs)[INPUTS]
    modalities = [name for name in kept.modalities or () if inputs or name != INPUTS]
    return replace(kept, cv=kept.cv or None, modalities=modalities or None, inputs=inputs)
