"""How long a grid will take, from timing a few steps of its network on this machine."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fusion.features.training import loop
from fusion.study.cells import Trainer
from fusion.study.head import vote_loss
from fusion.study.settings import Cell

TIMED_BATCHES = 2
# Early stopping decides the epochs, so these are only the usual ones: with no step but the crop, with some, and
# with rotation among them.
PLAIN_EPOCHS, AUGMENTED_EPOCHS, ROTATED_EPOCHS = 30, 40, 65
# The cost of a pass without gradients, as a share of a training step.
FORWARD_SHARE = 0.3


def usual_epochs(cell: Cell) -> int:
    """Return how many epochs such a cell tends to take."""
    steps = cell.configuration.steps
    return ROTATED_EPOCHS if "rotation" in steps else AUGMENTED_EPOCHS if steps else PLAIN_EPOCHS


def estimate_cost(trainer: Trainer, cells: Sequence[Cell], decoded: int) -> pd.DataFrame:
    """Return the training ``galaxies``, likely ``epochs`` and ``seconds`` of each cell, by name.

    Only the first ``decoded`` images of the trainer's cache need exist.
    """
    rows = []
    if cells:
        model, optimiser, how = trainer.prepare(cells[-1])
        train = trainer.examples(cells[-1], "train")
        loss, how = partial(vote_loss, trainer.schema), replace(how, loaders=0)
        for batches in (1, TIMED_BATCHES):
            places = np.arange(min(how.batch_size, len(train.rows)) * batches)
            some = replace(train, rows=(places % decoded).tolist(), targets=train.targets[places % len(train.rows)])
            started = time.monotonic()
            loop.run_epoch(model, optimiser, loss, some, how, 1)
        each = (time.monotonic() - started) / len(places)
    for cell in cells:
        galaxies, epochs = len(trainer.design.rows("train", cell.fraction)), min(usual_epochs(cell), trainer.max_epochs)
        forward = len(trainer.design.rows("val")) + min(galaxies, loop.SETTLING_BATCHES * how.batch_size)
        rows.append((cell.name, galaxies, epochs, epochs * each * (galaxies + FORWARD_SHARE * forward)))
    return pd.DataFrame(rows, columns=["cell", "galaxies", "epochs", "seconds"]).set_index("cell")
