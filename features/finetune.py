"""Fine-tune DINOv2 or train a CNN baseline, and record every galaxy that shaped it."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from fusion.data.atomic import atomic_path, together
from fusion.data.currency import Step
from fusion.data.errors import FusionError, require_choice, require_range
from fusion.data.layout import BACKBONE, DEFAULT_WORKDIR
from fusion.data.provenance import Provenance
from fusion.data.sample import Sample, choose_split
from fusion.data.scores import classification_scores
from fusion.data.sources import Source
from fusion.data.splits import calibration_share, class_codes, require_parts
from fusion.data.stores import digest, read_json
from fusion.data.workdir import Workdir, open_workdir
from fusion.features import loop, tuning
from fusion.features.augment import Seeded, central_crop, finetuning_transforms
from fusion.features.backbone import DEFAULT_BACKBONE, RECORD, Backbone, describe_backbone, open_backbone
from fusion.features.embedding import Embedder
from fusion.features.encoders import build_encoder, load_encoder, save_encoder
from fusion.features.pixel_cache import PixelCache
from fusion.features.precision import best_device
from fusion.features.readout import ReadOut

CNN_READOUT = ReadOut("cls", size=256, field=1.0)
STARTS = {"dinov2": DEFAULT_BACKBONE, "efficientnet-b0": "timm/efficientnet_b0.ra_in1k", "simple-cnn": None}
FAMILIES = {"dinov2": "dinov2", "efficientnet-b0": "timm", "simple-cnn": "simple-cnn"}
# The most epochs and the learning rate, by model or by DINOv2's method.
SCHEDULES = {
    "last": (8, 6e-6),
    "lora": (8, 2e-4),
    "full": (6, 3e-6),
    "efficientnet-b0": (12, 1e-3),
    "simple-cnn": (60, 2e-3),
}
HEAD_LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class FinetuneSettings:
    """``method`` and ``blocks`` say which part of DINOv2 trains. None takes the model's own default."""

    model: str = "dinov2"
    method: str = "last"
    blocks: int = 4
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int = 16
    pooling: str | None = None
    seed: int = 42

    def __post_init__(self) -> None:
        require_choice("model", self.model, STARTS)
        require_choice("method", self.method, tuning.METHODS)
        require_range("blocks", self.blocks, 1, 64)
        require_range("batch size", self.batch_size, 4, 4096)
        require_range("epochs", self.schedule[0], 1, 10_000)
        require_range("learning rate", self.schedule[1], 1e-9, 1)

    @property
    def schedule(self) -> tuple[int, float]:
        """The most epochs, and the peak learning rate."""
        epochs, rate = SCHEDULES[self.method if self.model == "dinov2" else self.model]
        return (
            epochs if self.epochs is None else self.epochs,
            rate if self.learning_rate is None else self.learning_rate,
        )


@dataclass(frozen=True)
class Finetuned:
    """The backbone's ``folder``, and its ``record``: settings, history, failures and scores on unseen test galaxies."""

    folder: Path
    record: dict[str, Any]


def _starting_point(settings: FinetuneSettings, name: str | Path | None) -> tuple[Backbone | None, ReadOut]:
    name = name or STARTS[settings.model]
    if name is None:
        return None, CNN_READOUT
    start = open_backbone(name)
    if start.readout and start.readout.grey:
        raise FusionError(f"backbone {start.name} is a study's cell. Train it further with `fusion study --backbone`.")
    if start.family != FAMILIES[settings.model]:
        fitting = next(model for model, family in FAMILIES.items() if family == start.family)
        raise FusionError(f"backbone {start.name} does not fit --model {settings.model}. Use --model {fitting}.")
    if start.family == "dinov2" or start.readout or settings.pooling:
        return start, start.read_with(settings.pooling)
    return start, replace(CNN_READOUT, size=start.read_with("cls").size) if _fixed_size(start) else CNN_READOUT


def _fixed_size(backbone: Backbone) -> bool:
    return bool(backbone.config.get("pretrained_cfg", {}).get("fixed_input_size"))


def finetune(
    source: str | Path | Source,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    backbone: str | Path | None = None,
    split: str | Path | None = None,
    workers: int | None = None,
    **options: Any,
) -> Finetuned:
    """Train an image model on the train part of the job's split, and write it to ``backbone/``.

    ``options`` are the fields of `FinetuneSettings`. ``backbone`` is where training starts; if that was itself
    fine-tuned, its galaxies stay on record. Half of the val part stops the training, and the other half is left
    unseen for calibration. An interrupted call resumes, and a repeated one returns at once.
    """
    settings = FinetuneSettings(**options)
    with open_workdir(workdir) as folder:
        opened = folder.bind(source)
        opened.galaxies()
        start, readout = _starting_point(settings, backbone)
        sample = Sample.of(opened, folder.cache)
        chosen = choose_split(folder, sample, split, None)
        roles = _roles(sample, chosen.parts, split or opened.path)
        key = digest(asdict(settings), start and start.identity, sample.digest(), roles.to_dict())
        target = folder / BACKBONE
        step = Step(folder.path, "backbone", key, [BACKBONE])
        with together():
            if not step.is_current():
                scratch = folder / f".finetune-{digest(key, readout.record)}"
                scratch.mkdir(exist_ok=True)
                with atomic_path(target) as written:
                    _Job(folder, sample, roles, settings, start, readout, workers).run(scratch, written, key)
                    folder.set_aside("backbone", BACKBONE)
                step.finish()
            chosen.store(folder, sample)
        for left in list(folder.path.glob(".finetune-*")):
            shutil.rmtree(left)
        return Finetuned(target, read_json(target / RECORD))


def _roles(sample: Sample, parts: pd.Series, where: object) -> pd.Series:
    """Return the part of each usable galaxy, in the source's order, without the val galaxies kept for calibration."""
    roster = sample.roster
    parts = parts.reindex(roster.index[(roster["label"] != "") & (roster["fingerprint"] != b"")]).dropna()
    require_parts(parts, roster["label"], where)
    val = parts.index[parts == "val"]
    codes = class_codes(roster.loc[val, "label"], sample.source.classes)
    return parts.drop(val[calibration_share(codes, sample.groups[val].to_numpy())])


@dataclass(frozen=True)
class _Job:
    folder: Workdir
    sample: Sample
    roles: pd.Series
    settings: FinetuneSettings
    start: Backbone | None
    readout: ReadOut
    workers: int | None

    def part(self, name: str) -> pd.DataFrame:
        return self.sample.roster.loc[self.roles.index[self.roles == name]]

    @property
    def classes(self) -> tuple[str, ...]:
        trained = set(self.part("train")["label"])
        return tuple(name for name in self.sample.source.classes if name in trained)

    def classifier(self, device: torch.device) -> tuple[tuning.Classifier, torch.optim.Optimizer]:
        torch.manual_seed(self.settings.seed)
        encoder = (
            load_encoder(self.start, self.readout) if self.start else build_encoder("simple-cnn", {}, self.readout)
        )
        with torch.no_grad():
            width = encoder.eval()(torch.zeros(1, self.readout.size, self.readout.size, 3)).shape[1]
        model = tuning.Classifier(encoder, width, len(self.classes))
        rate = head_rate = self.settings.schedule[1]
        if self.start and self.start.family == "dinov2":
            train, source = self.part("train"), self.sample.source
            embedder = Embedder(self.start, self.readout, "auto", 1, False, self.folder.cache)
            frozen = embedder([galaxy for galaxy in source.galaxies() if galaxy.id in train.index], source.path)
            model.start_from_probe(frozen.embeddings, class_codes(train.loc[frozen.ids, "label"], self.classes))
            tuning.unfreeze(encoder.network, self.settings.method, self.settings.blocks)
            head_rate = HEAD_LEARNING_RATE
        model.to(device)
        trainable = [weight for weight in encoder.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [{"params": trainable}, {"params": model.head.parameters(), "lr": head_rate}]
        return model, torch.optim.AdamW(groups, lr=rate, weight_decay=0.01)

    def run(self, scratch: Path, written: Path, key: str) -> None:
        source, device = self.sample.source, best_device()
        model, optimiser = self.classifier(device)
        used = [galaxy for galaxy in source.galaxies() if galaxy.id in self.roles.index]
        pixels = PixelCache(used, scratch / "plates", self.readout.plate)

        def examples(rows: pd.DataFrame, augmented: bool = False) -> loop.Examples:
            targets = torch.tensor(class_codes(rows["label"], self.classes))
            frame = Seeded(finetuning_transforms(self.readout) if augmented else [central_crop(self.readout)])
            return loop.Examples(pixels, self.roles.index.get_indexer(rows.index).tolist(), targets, frame)

        train, epochs = examples(self.part("train"), augmented=True), self.settings.schedule[0]
        balance = (len(train.rows) / len(self.classes) / torch.bincount(train.targets)).float()

        def loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return nn.functional.cross_entropy(logits, targets, balance.to(logits.device))

        precision = loop.training_precision(device)
        loaders = loop.loader_count(device, self.readout.size) if self.workers is None else self.workers
        settings = loop.LoopSettings(
            epochs, self.settings.batch_size, max(4, epochs // 2), self.settings.seed, precision, loaders
        )
        history = loop.fit(model, optimiser, loss, train, examples(self.part("val")), settings, scratch / "checkpoint")

        provenance = self.start.provenance if self.start else Provenance()
        provenance = provenance.adding(self.part("train"), "trained", source.path)
        provenance = provenance.adding(self.part("val"), "selected", source.path)
        test = self.part("test")
        seen = provenance.recognise(test, source.path, self.folder.cache).index
        unseen, scores = test.drop(seen), None
        if len(unseen):
            held_out = examples(unseen)
            predicted = loop.outputs(model, held_out, settings).argmax(dim=1)
            scores = classification_scores(held_out.targets.numpy(), predicted.numpy(), self.classes)

        tuning.merge_updates(model.encoder.network)
        written.mkdir()
        save_encoder(model.encoder, written)
        unreadable = self.sample.roster.index[self.sample.roster["failure"] != ""]
        describe_backbone(
            written,
            FAMILIES[self.settings.model],
            self.start.config if self.start else {},
            self.readout,
            provenance,
            key=key,
            started_from=self.start and self.start.name,
            settings=asdict(self.settings),
            precision=precision,
            history=history,
            best_epoch=loop.best_epoch(history),
            test=scores,
            test_left_out_as_seen=len(seen),
            doubt=provenance.doubt_about(self.sample.roster, source.path, test.index),
            simulated=source.simulated,
            failures=self.sample.roster.loc[unreadable, "failure"].to_dict(),
        )
