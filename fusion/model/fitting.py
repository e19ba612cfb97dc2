"""Train one fusion net."""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.modalities.registry import IMAGE, BranchSettings
from fusion.model.net import DroppedLinear, FusionNet, Scaled, any_known, kept
from fusion.model.posterior import Posterior
from fusion.model.probe import Probe
from fusion.model.rows import BLOCK, Rows, Stored, blocks, drawn
from fusion.model.stacked import StackedNet, landmarks_for

MAX_EPOCHS, PATIENCE = 100, 8
# Training also ends once it has been shown so many galaxies, or each of a larger sample so many times.
MOST_SHOWN, TIMES_SHOWN = 250_000, 8
# The rate is for batches up to 100, and grows as the root of larger ones. It falls to 0 at the last epoch allowed.
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.05
# An epoch has at least so many steps, so that small samples are not stopped before they have moved.
STEPS, MAX_BATCH = 8, 512
# In a large sample an epoch is a fresh draw of so many galaxies, so that it is stopped as finely as a small one.
EPOCH_GALAXIES = 8192
# A modality's scaler is fitted on a draw of about so many values.
SCALER_VALUES = 3_000_000
# With few galaxies the branches' correction is half noise, and is halved. With this many, three quarters is kept.
TRUSTED_AT = 2000


def tensors(inputs: Stored) -> dict[str, Tensor]:
    """Return the inputs as float32 tensors."""
    return {name: torch.from_numpy(np.require(values, np.float32, ("C", "W"))) for name, values in inputs.items()}


def _hide(name: str, branch: BranchSettings, scaled: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    shown, mask = torch.rand(len(known), 1) >= branch.hidden_whole, kept(known.shape, branch.hidden_value)
    if name == IMAGE:
        return (scaled * mask).div_(1 - branch.hidden_value), shown & any_known(known)[:, None]
    return scaled * mask * shown, known & shown & (mask > 0)


def _fit_probe(layer: DroppedLinear, posterior: Posterior, train: Rows, read: Callable[[Rows], Tensor]) -> Tensor:
    """Set a probe's weights and their posterior, and return each galaxy's logits from a fit without it."""

    def values(rows: IntArray) -> FloatArray:
        return read(train[rows]).numpy()

    probe = train.target.probe(values, train.truth, train.groups)
    left_out = _hold(layer, probe)
    if probe.belief is not None:
        posterior.hold(layer.calming(probe.belief))
    return left_out


def _hold(layer: DroppedLinear, probe: Probe) -> Tensor:
    layer.load_state_dict({"weight": torch.tensor(probe.weight), "bias": torch.tensor(probe.bias)})
    layer.requires_grad_(False)
    return torch.tensor(probe.left_out, dtype=torch.float32)


def _fit_refiner(net: StackedNet, train: Rows, alone: Tensor) -> Tensor:
    """Fit the refiner to the probe's left-out logits, and return its own. One that does no better is switched off."""
    tables = train.only(net.joining)

    def inputs(rows: IntArray) -> tuple[Scaled, Tensor]:
        return {name: net.scaler(name)(values) for name, values in tensors(tables[rows].stored).items()}, alone[rows]

    net.settle(*inputs(drawn(len(train), len(net.landmarks))))
    # Every question reads these again.
    values = np.vstack([net.stacked(*inputs(np.arange(len(train))[rows])).numpy() for rows in blocks(len(train))])
    probe, loss = train.target.probe(values.__getitem__, train.truth, train.groups), train.target.loss(train.truth)
    refined = _hold(net.refiner, probe)
    if loss(refined, slice(None)) < loss(alone, slice(None)):
        return refined
    net.switch_off()
    return alone


def _start(train: Rows) -> tuple[FusionNet, Tensor, Tensor | None]:
    """Return a net that is its probes alone, and the left-out logits of the image probe and the joint one."""
    widths = {name: values.shape[1] for name, values in train.stored.items()}
    shape = widths, train.branches, train.target.outputs
    landmarks = landmarks_for(widths, train.branches, len(train)) if train.target.stacked else 0
    net = StackedNet(*shape, landmarks) if landmarks else FusionNet(*shape)
    for name, width in net.widths.items():
        net.scaler(name).fit(tensors(train.only([name]).at_most(SCALER_VALUES // width).stored)[name])

    def scaled(rows: Rows) -> Scaled:
        return net.scale(tensors(rows.stored))

    alone, joint = torch.zeros(len(train), net.outputs), None
    if net.probe is not None:
        alone = _fit_probe(net.probe, net.posterior("probe"), train, lambda rows: scaled(rows)[IMAGE][0])
    if net.joint is not None:
        net.waves.fit(net.beside(scaled(train.at_most(BLOCK))))
        joint = _fit_probe(net.joint, net.posterior("joint"), train, lambda rows: net.joined(scaled(rows)))
    return net, alone, _fit_refiner(net, train, alone) if isinstance(net, StackedNet) else joint


def _epochs(train: Rows) -> Iterator[FusionNet]:
    """Yield the net as its probes alone, and again after each epoch."""
    net, alone, joint = _start(train)
    loss = train.target.loss(train.truth)
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    count = min(len(train), EPOCH_GALAXIES)
    steps = max(min(STEPS, count // 8), math.ceil(count / MAX_BATCH))
    last = min(MAX_EPOCHS, max(MOST_SHOWN, TIMES_SHOWN * len(train)) // count)
    yield net.eval()
    for epoch in range(last):
        net.train()
        rate = LEARNING_RATE * math.sqrt(max(1, count / steps / 100)) * math.cos(math.pi / 2 * epoch / last)
        optimiser.param_groups[0]["lr"] = rate
        for rows in torch.randperm(len(train))[:count].tensor_split(steps):
            scaled = net.scale(tensors(train[rows.numpy()].stored))
            batch = {name: _hide(name, train.branches[name], *values) for name, values in scaled.items()}
            # The branches learn from the probes' left-out errors, which are the ones they will make on new galaxies.
            base = alone[rows] if joint is None else net.either(batch, joint[rows], alone[rows])
            loss(base + net.correction(batch), rows).backward()
            optimiser.step()
            optimiser.zero_grad()
        yield net.eval()


def _shrunk(net: FusionNet, galaxies: int) -> FusionNet:
    return net if net.probe is None else net.trusted(1 - 0.5 * TRUSTED_AT / (TRUSTED_AT + galaxies))


def fit_until_best(train: Rows, val: Rows, seed: int, max_epochs: int = MAX_EPOCHS) -> tuple[FusionNet, int]:
    """Return the net of the epoch with the least loss on ``val``, or on a draw of a large one, and that epoch."""
    val = val.at_most(BLOCK)
    val_loss, least, best_epoch = val.target.loss(val.truth), math.inf, 0
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for epoch, net in enumerate(islice(_epochs(train), max_epochs + 1)):
            with torch.no_grad():
                if epoch == 0:
                    scaled = net.scale(tensors(val.stored))
                    base = net.probed(scaled)
                loss = float(val_loss(base + net.correction(scaled), slice(None)))
            if epoch == 0 or loss < least:
                least, best, best_epoch = loss, copy.deepcopy(net), epoch
            if epoch == best_epoch + PATIENCE:
                break
    return _shrunk(best, len(train)), best_epoch


def fit_for(train: Rows, epochs: int, seed: int) -> FusionNet:
    """Return the net after a number of epochs, or the last allowed; after none it is its probes alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        *_, net = islice(_epochs(train), epochs + 1)
    return _shrunk(net, len(train))
