"""Train one cell, and store it as a backbone with its head and its predictions for the test galaxies."""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.compute.progress import note
from fusion.data.errors import FusionError
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.stores import read_json, read_parquet, write_parquet
from fusion.data.surveys.schemas import Schema
from fusion.features.backbones.backbone import GALAXIES, RECORD, Backbone, describe_backbone
from fusion.features.backbones.hub import WEIGHTS
from fusion.features.backbones.networks.encoder import save_weights
from fusion.features.backbones.registry import family_of
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.grey import cut_frame
from fusion.features.precision import best_device, hardware
from fusion.features.training import loop
from fusion.features.training.augment import Seeded
from fusion.features.training.pixel_cache import PixelCache
from fusion.study.configurations import transforms
from fusion.study.design import Design
from fusion.study.head import vote_fractions, vote_loss
from fusion.study.network import build_network, grey_settings
from fusion.study.settings import Cell, StudySettings

HEAD, PREDICTIONS = "head.safetensors", "test.parquet"
PASSES = 5
WEIGHT_DECAY = 0.01
SECONDS_BETWEEN_SAVES = 30


def _centred(encoding: EncoderSettings, image: ByteArray, seed: int) -> ByteArray:
    return cut_frame(image, encoding.size, encoding.zoom)


def cell_folder(study: Path, cell: Cell) -> Path:
    """Return where a finished cell is."""
    return study / "cells" / cell.name


def is_finished(study: Path, cell: Cell, max_epochs: int) -> bool:
    """Tell whether a cell has stopped early, or has had all the epochs that it may."""
    if not (path := cell_folder(study, cell) / RECORD).exists():
        return False
    record = read_json(path)
    return not record["capped"] or len(record["history"]) - 1 >= max_epochs


def read_cell(study: Path, cell: Cell) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return a finished cell's record, and its vote fractions for the test galaxies by id."""
    folder = cell_folder(study, cell)
    return read_json(folder / RECORD), read_parquet(folder / PREDICTIONS)[0].set_index("id")


def provenance_file(study: Path, fraction: float) -> Path:
    """Return the record of the galaxies that shape the cells of one fraction."""
    return study / ".work" / f"galaxies-{100 * fraction:g}.parquet"


@dataclass(frozen=True)
class Trainer:
    """All that training a cell needs, to be sent to any worker. ``pixels`` and ``votes`` follow the design's order.

    The file ``token`` exists for as long as the cells are wanted. A worker can outlive the command that sent it work,
    and must not then write into what may be another study.
    """

    study: Path
    settings: StudySettings
    config: dict[str, Any]
    start: Backbone | None
    schema: Schema
    design: Design
    votes: FloatArray
    pixels: PixelCache
    max_epochs: int
    loaders: int | None
    marks: dict[str, Any]
    token: Path

    def encoding(self, cell: Cell) -> EncoderSettings:
        """Return how a cell sees a galaxy once trained: centred, and at its mean zoom in training."""
        return grey_settings(self.settings, cell.configuration.usual_zoom(self.settings.zoom))

    def examples(self, cell: Cell, part: str) -> loop.Examples:
        """Return a part's galaxies. Only the training set is cut to the cell's fraction, and augmented."""
        rows = self.design.rows(part, cell.fraction if part == "train" else 1)
        augmented = Seeded(transforms(cell.configuration, self.settings.image_size, self.settings.zoom))
        frame = augmented if part == "train" else partial(_centred, self.encoding(cell))
        return loop.Examples(self.pixels, rows.tolist(), torch.tensor(self.votes[rows]).float(), frame)

    def prepare(self, cell: Cell) -> tuple[Any, torch.optim.Optimizer, loop.LoopSettings]:
        """Return a cell's untrained network, which is the same for every configuration, and how to train it."""
        device, settings = best_device(), self.settings
        torch.manual_seed(cell.seed)
        model: Any = build_network(self.config, self.encoding(cell), self.votes.shape[1], self.start)
        model[1].start_from_average(self.votes[self.design.rows("train", cell.fraction)], self.schema)
        model.to(device)
        optimiser = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
        how = loop.LoopSettings(
            self.max_epochs,
            settings.batch_size,
            settings.patience,
            cell.seed,
            loop.training_precision(device),
            loop.loader_count(device, settings.image_size) if self.loaders is None else self.loaders,
            cosine=False,
            settle=True,
            seconds_between_saves=SECONDS_BETWEEN_SAVES,
        )
        return model, optimiser, how

    def _require_wanted(self) -> None:
        if not self.token.exists():
            raise FusionError(f"{self.study}: the study was stopped, or this machine cannot see its folder.")

    def _loss(self, concentrations: torch.Tensor, votes: torch.Tensor) -> torch.Tensor:
        self._require_wanted()
        return vote_loss(self.schema, concentrations, votes)

    def __call__(self, cell: Cell) -> Cell:
        """Train a cell from wherever it had got to."""
        if is_finished(self.study, cell, self.max_epochs):
            return cell
        note(f"Training {cell}.")
        model, optimiser, how = self.prepare(cell)
        checkpoint = self.study / ".checkpoints" / cell.name
        train, val = self.examples(cell, "train"), self.examples(cell, "val")
        try:
            history = loop.fit(model, optimiser, self._loss, train, val, how, checkpoint)
        except FusionError as error:
            raise FusionError(f"{cell}: {error}") from error
        capped = len(history) - 1 - loop.best_epoch(history) < how.patience
        with atomic_path(cell_folder(self.study, cell)) as written:
            self._store(cell, model, how, written, history=history, best_epoch=loop.best_epoch(history), capped=capped)
        # A capped cell goes on from here if it is given more epochs.
        if not capped:
            checkpoint.unlink(missing_ok=True)
        return cell

    def _store(self, cell: Cell, model: Any, how: loop.LoopSettings, folder: Path, **training: Any) -> None:
        encoder, head = model
        test = self.examples(cell, "test")
        # In fp32, as `predict_votes` runs it, whatever it was trained in.
        embeddings = loop.outputs(encoder, test, replace(how, precision="fp32"))
        fractions, _ = vote_fractions(head.sample(embeddings, PASSES), self.schema)
        folder.mkdir()
        predicted = pd.DataFrame(fractions, self.design.parts.index[test.rows], self.schema.columns)
        write_parquet(predicted.rename_axis("id").reset_index(), folder / PREDICTIONS, {})
        save_weights(encoder.network, folder / WEIGHTS)
        save_weights(head, folder / HEAD)
        shared = provenance_file(self.study, cell.fraction)
        try:
            # The record holds 9 KB a galaxy, and is the same for every cell of a fraction.
            os.link(shared, folder / GALAXIES)
        except OSError:
            shutil.copyfile(shared, folder / GALAXIES)
        describe_backbone(
            folder,
            family_of(self.config, cell).name,
            self.config,
            self.encoding(cell),
            None,
            cell={"augmentation": cell.configuration.name, "fraction": cell.fraction, "seed": cell.seed},
            schema=asdict(self.schema)["questions"],
            settings=asdict(self.settings),
            started_from=self.start and self.start.name,
            precision=how.precision,
            hardware=hardware(best_device()),
            **self.marks,
            **training,
        )
        self._require_wanted()
