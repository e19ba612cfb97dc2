"""Fine-tune a backbone or train one from scratch, and record every galaxy that shaped it."""

import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_choice, require_range
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.sources.labelled import with_labels
from fusion.data.splits.assignment import calibration_share, class_codes, require_parts
from fusion.data.splits.sample import Sample, choose_split
from fusion.data.splits.scores import classification_scores
from fusion.data.storage.atomic import atomic_path, together
from fusion.data.storage.currency import Step
from fusion.data.storage.layout import BACKBONE, DEFAULT_WORKDIR
from fusion.data.storage.stores import digest, read_json
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import RECORD, Backbone, describe_backbone, open_backbone
from fusion.features.backbones.hub import WEIGHTS
from fusion.features.backbones.networks.encoder import save_weights
from fusion.features.backbones.registry import Family, Tuning, families
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.embedding import Embedder
from fusion.features.framing.frames import frame_with_margin
from fusion.features.precision import best_device
from fusion.features.training import loop
from fusion.features.training.augment import Seeded, central_crop, finetuning_transforms
from fusion.features.training.classifier import Classifier, merge_updates
from fusion.features.training.pixel_cache import PixelCache

METHODS = ("last", "lora", "full")
HEAD_LEARNING_RATE = 1e-4
# The probe that starts the head needs no more galaxies than about this.
MOST_PROBED = 3000


def _models(method: str) -> dict[str, tuple[Family, Tuning]]:
    return {tuning.model: (family, tuning) for family in families().values() if (tuning := family.tuning(method))}


@dataclass(frozen=True)
class FinetuneSettings:
    """The arguments of `finetune` that shape its result."""

    model: str
    method: str
    blocks: int
    epochs: int | None
    learning_rate: float | None
    batch_size: int | None
    pooling: str | None
    seed: int

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        require_choice("model", self.model, _models(self.method))
        require_range("blocks", self.blocks, 1, 64)
        require_range("batch size", self.tuning.batch_size, 4, 4096)
        require_range("epochs", self.tuning.epochs, 1, 10_000)
        require_range("learning rate", self.tuning.learning_rate, 1e-9, 1)

    @property
    def family(self) -> Family:
        """The family of the model."""
        return _models(self.method)[self.model][0]

    @property
    def tuning(self) -> Tuning:
        """How the family trains, with any numbers that were given in place of its own."""
        given = {name: getattr(self, name) for name in ("epochs", "learning_rate", "batch_size")}
        usual = _models(self.method)[self.model][1]
        usual = usual if self.epochs is None else replace(usual, most_shown=None)
        return replace(usual, **{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class Finetuned:
    """What `finetune` returns.

    Attributes
    ----------
    folder
        The new backbone, to give to `extract_features`.
    record
        Its ``backbone.json``: ``settings``, ``history``, ``failures``, and in ``test`` the scores on unseen galaxies.
    """

    folder: Path
    record: dict[str, Any]


def _model_for(backbone: str | Path | None, method: str) -> str:
    """Return the model that trains a backbone's family."""
    require_choice("method", method, METHODS)
    start = open_backbone(backbone) if backbone else None
    if not (tuning := (start.family if start else families()["dinov2"]).tuning(method)):
        raise FusionError(f"backbone {backbone} is of a family that cannot be fine-tuned.")
    return tuning.model


def _starting_point(settings: FinetuneSettings, name: str | Path | None) -> tuple[Backbone | None, EncoderSettings]:
    name = name or settings.tuning.start
    start = open_backbone(name) if name else None
    if start and start.settings and start.settings.grey:
        raise FusionError(f"backbone {start.name} is a study's cell. Train it further with `fusion study --backbone`.")
    if start and start.family is not settings.family:
        fitting = start.family.tuning(settings.method)
        advice = f"Use --model {fitting.model}." if fitting else "Its family cannot be fine-tuned."
        raise FusionError(f"backbone {start.name} does not fit --model {settings.model}. {advice}")
    if start and (start.settings or settings.pooling):
        return start, start.settings_for(settings.pooling)
    return start, settings.family.tuning_settings(start)


def finetune(
    source: AnySource,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    model: str | None = None,
    split: str | Path | None = None,
    backbone: str | Path | None = None,
    method: str = "last",
    blocks: int = 4,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    pooling: str | None = None,
    seed: int = 42,
    workers: int | None = None,
    catalogue: Catalogue = None,
    columns: Columns = None,
) -> Finetuned:
    """Train an image model on the training set, and write it to ``backbone/`` in the work folder.

    Half of the validation set stops the training, and the other half is left unseen for calibration. An interrupted
    call resumes, and a repeated one returns at once.

    Parameters
    ----------
    source
        Labelled galaxies: a catalogue, a folder of cutouts or an HDF5 file, or what `open_source` returned.
    workdir
        The work folder.
    model
        "dinov2", "fast", "efficientnet-b0" (or any timm ``backbone``), "simple-cnn" or "transformers". None is the
        one that fits ``backbone``, or else "dinov2".
    split
        A file that puts each galaxy in the training, validation or test set. None keeps the work folder's split, or
        makes one.
    backbone
        The weights to start from, in place of the model's own. If they were fine-tuned, their galaxies stay on record.
    method, blocks
        What trains of DINOv2: its "last" ``blocks``, "lora" updates of low rank, or the "full" network.
    epochs, learning_rate, batch_size
        The most epochs, the peak learning rate and the images in a step. None takes the model's own.
    pooling
        "centre" or "cls", as in `extract_features`. None takes the model's own.
    seed
        Fixes new weights, the order of the images and their augmentation.
    workers
        How many processes prepare images. It does not change the result.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.

    Returns
    -------
    The backbone's folder and its record.
    """
    model = model or _model_for(backbone, method)
    settings = FinetuneSettings(model, method, blocks, epochs, learning_rate, batch_size, pooling, seed)
    with open_job(source, workdir, columns, catalogue=catalogue) as (folder, opened):
        opened.galaxies()
        start, encoding = _starting_point(settings, backbone)
        sample = Sample.of(with_labels(folder.path, opened), folder.cache)
        chosen = choose_split(folder, sample, split, None)
        roles = _roles(sample, chosen.parts, split or opened.path)
        recipe = asdict(replace(settings, pooling=None)), asdict(settings.tuning), encoding.record
        key = digest(recipe, start and start.identity, sample.digest(), roles.to_dict())
        target = folder / BACKBONE
        step = Step(folder.path, "backbone", key, [BACKBONE])
        with together():
            if not step.is_current():
                scratch = folder / f".finetune-{key}"
                scratch.mkdir(exist_ok=True)
                with atomic_path(target) as written:
                    _Job(folder, sample, roles, settings, start, encoding, workers).run(scratch, written, key)
                    folder.set_aside("backbone", BACKBONE)
                step.finish()
            chosen.store(folder, sample)
        for left in list(folder.path.glob(".finetune-*")):
            shutil.rmtree(left)
        return Finetuned(target, read_json(target / RECORD))


def _roles(sample: Sample, parts: pd.Series, where: object) -> pd.Series:
    """Return each usable galaxy's set, in the source's order, without the validation galaxies kept for calibration."""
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
    encoding: EncoderSettings
    workers: int | None

    def galaxies(self, name: str) -> pd.DataFrame:
        return self.sample.roster.loc[self.roles.index[self.roles == name]]

    @property
    def classes(self) -> tuple[str, ...]:
        trained = set(self.galaxies("train")["label"])
        return tuple(name for name in self.sample.source.classes if name in trained)

    def classifier(self, device: torch.device) -> tuple[Classifier, torch.optim.Optimizer]:
        torch.manual_seed(self.settings.seed)
        family, tuning = self.settings.family, self.settings.tuning
        encoder = self.start.load(self.encoding) if self.start else family.build({}, self.encoding, None)
        model, head_rate = Classifier(encoder, len(self.classes)), tuning.learning_rate
        if self.start and tuning.from_probe:
            train, source = self.galaxies("train"), self.sample.source
            some = train.sample(frac=1, random_state=0).groupby("label").head(max(2, MOST_PROBED // len(self.classes)))
            embedder = Embedder(self.start, self.encoding, "auto", 1, False, self.folder.cache)
            frozen = embedder([galaxy for galaxy in source.galaxies() if galaxy.id in some.index], source.path)
            model.start_from_probe(frozen.embeddings, class_codes(train.loc[frozen.ids, "label"], self.classes))
            model.expect(class_codes(train["label"], self.classes))
            head_rate = HEAD_LEARNING_RATE
        family.unfreeze(encoder.network, self.settings.method, self.settings.blocks)
        model.to(device)
        trainable = [weight for weight in encoder.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [{"params": trainable}, {"params": model.head.parameters(), "lr": head_rate}]
        return model, torch.optim.AdamW(groups, lr=tuning.learning_rate, weight_decay=0.01, fused=True)

    def run(self, scratch: Path, written: Path, key: str) -> None:
        source, device = self.sample.source, best_device()
        model, optimiser = self.classifier(device)
        used = [galaxy for galaxy in source.galaxies() if galaxy.id in self.roles.index]
        centred = all(galaxy.container.is_cut for galaxy in used)
        pixels = PixelCache(used, scratch / "pixels", partial(frame_with_margin, self.encoding, centred=centred))

        def examples(rows: pd.DataFrame, augmented: bool = False) -> loop.Examples:
            targets = torch.tensor(class_codes(rows["label"], self.classes))
            frame = Seeded(finetuning_transforms(self.encoding) if augmented else [central_crop(self.encoding)])
            return loop.Examples(pixels, self.roles.index.get_indexer(rows.index).tolist(), targets, frame)

        train, tuning = examples(self.galaxies("train"), augmented=True), self.settings.tuning
        epochs = tuning.epochs_for(len(train.rows))
        # Rare classes get no more weight here, where it only makes the gradients noisy.
        loss = nn.functional.cross_entropy
        precision = loop.training_precision(device)
        loaders = loop.loader_count(device, self.encoding.size) if self.workers is None else self.workers
        settings = loop.LoopSettings(
            epochs, tuning.batch_size, max(4, epochs // 2), self.settings.seed, precision, loaders
        )
        history = loop.fit(
            model, optimiser, loss, train, examples(self.galaxies("val")), settings, scratch / "checkpoint"
        )

        provenance = self.start.provenance if self.start else Provenance()
        provenance = provenance.adding(self.galaxies("train"), "trained", source.path)
        provenance = provenance.adding(self.galaxies("val"), "selected", source.path)
        test = self.galaxies("test")
        seen = provenance.recognise(test, source.path, self.folder.cache).index
        unseen, scores = test.drop(seen), None
        if len(unseen):
            held_out = examples(unseen)
            predicted = loop.outputs(model, held_out, settings).argmax(dim=1)
            scores = classification_scores(held_out.targets.numpy(), predicted.numpy(), self.classes)

        merge_updates(model.encoder.network)
        written.mkdir()
        save_weights(model.encoder.network, written / WEIGHTS)
        unreadable = self.sample.roster.index[self.sample.roster["failure"] != ""]
        describe_backbone(
            written,
            self.settings.family.name,
            self.start.config if self.start else {},
            self.encoding,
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
