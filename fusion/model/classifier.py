"""A net with its calibration: how the two are fitted without sharing galaxies, and what they predict."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load_file, save

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.splits.assignment import assign_folds, calibration_share
from fusion.data.storage.migration import migrate
from fusion.data.storage.stores import reading
from fusion.model.calibration import cautious
from fusion.model.fitting import MAX_EPOCHS, fit_for, fit_until_best
from fusion.model.looks import MEASURES, usual_limits
from fusion.model.modalities.registry import IMAGE, branches
from fusion.model.net import PROBES, FusionNet
from fusion.model.novelty import Novelty
from fusion.model.rows import BLOCK, Picked, Rows, Stored, drawn
from fusion.model.sampling import PASSES, sample_logits
from fusion.model.saved import SavedModel
from fusion.model.stacked import StackedNet
from fusion.model.target import Coverage, Target
from fusion.model.targets import target_of

CROSS_FIT_FOLDS = 5
# Half of a validation set this large calibrates well enough, and spares the cross-fit.
LARGE_VAL = 1000
# Where there is no validation set, one galaxy in so many stands in for it.
INNER_VAL_FOLDS = 7
# More calibration galaxies than this would add only to the size of the model.
MOST_CALIBRATED = 8192


def _embeddings(inputs: Stored) -> FloatArray | Picked:
    """Return the image inputs, which have no columns in a model without that branch."""
    return inputs[IMAGE] if IMAGE in inputs else np.empty((len(next(iter(inputs.values()))), 0))


@dataclass(frozen=True)
class Classifier:
    """A ``net`` that was trained for a ``target``, its ``calibration`` and a measure of ``novelty``.

    If it was moved to another survey, ``adapted_on`` counts the galaxies of that survey that calibrated it.
    """

    net: FusionNet
    target: Target[Any]
    calibration: Any
    novelty: Novelty
    adapted_on: int | None = None

    def assess(
        self,
        inputs: Stored,
        looks: FloatArray,
        coverage: Coverage,
        passes: int,
        seed: int,
        further: Sequence[Classifier] = (),
    ) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        """Return a row for each galaxy, and the arrays behind them. Scores and predictions both come from this.

        The ``further`` nets add those of their columns that this one lacks.
        """
        novelty, reasons = self.novelty(_embeddings(inputs), looks)
        unpromised = (novelty > 1) | (self.adapted_on == 0)
        coverage = replace(coverage, share=cautious(coverage.share, self.adapted_on)) if self.adapted_on else coverage
        logits = sample_logits(self.net, inputs, passes, seed)
        table, arrays = self.target.describe(self.calibration, logits, unpromised, coverage)
        for other in further:
            logits = sample_logits(other.net, inputs, passes, seed)
            more = other.target.describe(other.calibration, logits, unpromised, coverage)[0]
            table = table.join(more.drop(columns=table.columns, errors="ignore"))
        return table.assign(novelty=novelty, unlike_training=novelty > 1, unlike_reason=reasons), arrays

    def unlike_batch(self, inputs: Stored, flagged: int) -> str:
        """Say how a batch of distinct inputs, with so many flagged, is unlike the training set, if it is."""
        return self.novelty.of_batch(_embeddings(inputs), flagged)

    def write(self, path: Path) -> None:
        """Store every array in one safetensors file."""
        groups = {
            "net": {name: value.numpy() for name, value in self.net.state_dict().items()},
            "calibration": asdict(self.calibration),
            "novelty": asdict(self.novelty),
            "adapted": {} if self.adapted_on is None else {"on": self.adapted_on},
        }
        arrays = {f"{key}.{name}": np.array(value, order="C") for key in groups for name, value in groups[key].items()}
        # `save_file` would make a file that only its owner can read.
        path.write_bytes(save(arrays))

    @classmethod
    def of(cls, model: SavedModel, fold: int | None = None) -> Classifier:
        """Read a saved model, or after cross-validation the one that held out a fold."""
        return cls.read(model.weights(fold), model.record["widths"], target_of(model.record))

    @classmethod
    def further(cls, model: SavedModel) -> list[Classifier]:
        """Read the nets that answer other questions from the same inputs, if the model has any."""
        return [
            cls.read(model.further_weights(name), model.record["widths"], target_of(record))
            for name, record in model.record.get("further", {}).items()
        ]

    @classmethod
    def read(cls, path: Path, widths: dict[str, int], target: Target[Any]) -> Classifier:
        """Read what `write` stored, for a net with these input widths."""
        with reading(path):
            arrays = migrate(path, load_file(path))
            with torch.random.fork_rng(devices=[]):
                parts = (
                    "net.joint.weight" in arrays,
                    [name for name in PROBES if f"net.posteriors.{name}.axes" in arrays],
                )
                shape, landmarks = (widths, branches(), target.outputs), len(arrays.get("net.landmarks", ()))
                net = (StackedNet(*shape, landmarks) if landmarks else FusionNet(*shape, *parts)).eval()
            net.load_state_dict({name: torch.tensor(arrays[f"net.{name}"]) for name in net.state_dict()})
            calibration, novelty = (
                kind(
                    **{each.name: arrays[name][()] for each in fields(kind) if (name := f"{key}.{each.name}") in arrays}
                )
                for key, kind in (("calibration", target.calibration_type), ("novelty", Novelty))
            )
        return cls(net, target, calibration, novelty, int(arrays["adapted.on"]) if "adapted.on" in arrays else None)


@dataclass(frozen=True)
class FittedNet:
    """A ``net``, its best epoch, and which of the rows given ``trained`` and ``selected`` it, or may calibrate it.

    If ``cross_fitted``, those ``calibrated`` trained it too, and must be scored by nets trained without them.
    """

    net: FusionNet
    epochs: int
    cross_fitted: bool
    trained: BoolArray
    selected: BoolArray
    calibrated: BoolArray


@dataclass(frozen=True)
class Fit(FittedNet):
    """A fitted net, and the ``classifier`` made of it."""

    classifier: Classifier


def fit_net(
    rows: Rows, seed: int, val: BoolArray | None = None, seen: BoolArray | None = None, max_epochs: int = MAX_EPOCHS
) -> FittedNet:
    """Fit the net alone. ``val`` marks the rows that must not train, and ``seen`` those that shaped the backbone.

    Without ``val``, a share of the rows finds the number of epochs; a small sample then trains again with them in.
    """
    stop = assign_folds(rows.strata, rows.groups, INNER_VAL_FOLDS, seed) == 0 if val is None else val
    seen = np.zeros(len(rows), bool) if seen is None else seen
    cross_fit = bool(not seen.any() and stop.sum() < LARGE_VAL)
    reserved = stop & ~seen & rows.sampled & (not cross_fit)
    if reserved.sum() > 0.6 * stop.sum():
        reserved[reserved] = calibration_share(rows.strata[reserved], rows.groups[reserved])
    trained, selected = ~stop, stop & ~reserved
    net, epochs = fit_until_best(rows[trained], rows[selected], seed, max_epochs)
    if cross_fit and val is None:
        net, trained = fit_for(rows, epochs, seed), np.ones(len(rows), bool)
    return FittedNet(net, epochs, cross_fit, trained, selected, ~stop & rows.sampled if cross_fit else reserved)


def fit_classifier(
    rows: Rows, seed: int, val: BoolArray | None = None, seen: BoolArray | None = None, max_epochs: int = MAX_EPOCHS
) -> Fit:
    """Fit a net as `fit_net` does, calibrate it, and learn what its training galaxies are like."""
    fit = fit_net(rows, seed, val, seen, max_epochs)
    trained, calibrated = rows[fit.trained], rows[fit.calibrated]
    if fit.cross_fitted:
        logits = _cross_fitted_logits(rows, fit.trained, fit.calibrated, fit.epochs, seed)
    else:
        logits = sample_logits(fit.net, calibrated.stored)
    kept = drawn(len(calibrated), MOST_CALIBRATED)
    calibration = rows.target.calibrate_among(logits[:, kept], calibrated.truth[kept], rows.truth, rows.sampled)
    novelty = fit_novelty(trained, rows[fit.calibrated & ~fit.trained])
    return Fit(**vars(fit), classifier=Classifier(fit.net, rows.target, calibration, novelty))


def fit_novelty(trained: Rows, unseen: Rows) -> Novelty:
    """Learn what some training galaxies are like, and how far from them any ``unseen`` ones lie."""
    distinct = trained[np.unique(trained.groups, return_index=True)[1]]
    some = distinct.at_most(BLOCK)
    looks = np.full((len(distinct), len(MEASURES)), np.nan) if distinct.looks is None else distinct.looks
    limits = usual_limits(looks, distinct.strata)
    return Novelty.fit(np.asarray(_embeddings(some.stored)), some.strata, limits, _embeddings(unseen.stored))


def _cross_fitted_logits(rows: Rows, trained: BoolArray, scored: BoolArray, epochs: int, seed: int) -> FloatArray:
    """Return the logits of the ``scored`` rows, each from a net trained on the other folds."""
    folds = np.full(len(rows), -1)
    folds[scored] = assign_folds(rows.strata[scored], rows.groups[scored], CROSS_FIT_FOLDS, seed)
    logits = np.empty((PASSES, len(rows), rows.target.outputs), np.float32)
    for fold in range(folds.max() + 1):
        net = fit_for(rows[trained & (folds != fold)], epochs, seed)
        logits[:, folds == fold] = sample_logits(net, rows[folds == fold].stored)
    return logits[:, scored]
