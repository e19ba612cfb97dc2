"""Fine-tuning as a step of `run`: which weights it starts from, and when it is worth asking for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

import fusion
from fusion.data.errors import FusionError
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.stores import read_json
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import RECORD, open_backbone
from fusion.steps.remembered import Embedding

if TYPE_CHECKING:
    from fusion.features.training.finetune import Finetuned

# The number of labels from which fine-tuning is advised.
PAYS_FROM = 10_000


def require_tunable(cv: int | None, classes: bool) -> None:
    """Refuse options that fine-tuning cannot honour."""
    if cv:
        raise FusionError(
            "--finetune cannot go with --cv: the backbone would be scored on galaxies that trained it. "
            "Leave out --cv, and the score is on a test set."
        )
    if not classes:
        raise FusionError("--finetune learns from class labels, not from votes or numbers. Leave it out.")


def tune(
    source: Source, folder: Workdir, embedding: Embedding | None, pooling: str | None, seed: int
) -> tuple[Finetuned | None, Embedding]:
    """Fine-tune the backbone of ``embedding``. Return the result if it is new, and the options that read it.

    If that is the work folder's own backbone, its starting point is taken, so that a second run does not tune twice.
    """
    embedding, own = embedding or Embedding(), folder / layout.BACKBONE
    start, before = embedding.backbone, read_json(own / RECORD) if (own / RECORD).exists() else {}
    if before and open_backbone(start).folder == own.resolve():
        if before.get("started_from") in (None, str(own.resolve())):
            raise FusionError(f"{own} has no published weights to go back to. Name some to tune with --backbone.")
        start = before["started_from"]
    if before.get("started_from") == open_backbone(start).name:
        embedding = replace(embedding, pooling=pooling or before["settings"]["pooling"])
    done = fusion.finetune(source, folder.path, backbone=start, pooling=embedding.pooling, seed=seed)
    return done if done.record != before else None, replace(embedding, backbone=done.folder, pooling=None)


def advice(embedding: Embedding | None, labels: pd.Series, metrics: Mapping[str, Any]) -> str:
    """Suggest fine-tuning, if a model of classes has many labels and a frozen backbone."""
    count = (labels != "").sum()
    if count < PAYS_FROM or "accuracy" not in metrics or not embedding or open_backbone(embedding.backbone).settings:
        return ""
    return f"With {count:,} labels, fine-tuning is likely to be more accurate. Try --backbone fast --finetune."
