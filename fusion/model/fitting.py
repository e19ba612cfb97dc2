"""Train one fusion net."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from fusion.model.net import FusionNet
from fusion.model.probe import class_weights, fit_probe
from fusion.model.rows import Inputs, Rows

MAX_EPOCHS, PATIENCE = 100, 8
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.05
# An epoch has at least this many steps, so that small samples are not stopped before they have moved.
STEPS = 8
MAX_BATCH = 256
# How often training hides a galaxy's whole branch, and one of a branch's values. The image branch can memorise
# a small sample before the tables have been learned, so it is hidden most.
HIDDEN = {"image": (0.5, 0.3), "morphometry": (0.2, 0.05), "colours": (0.2, 0.05)}


def tensors(inputs: Inputs) -> dict[str, Tensor]:
    """Return the inputs as float32 tensors."""
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in inputs.items()}


def _hide(name: str, scaled: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    branch_rate, value_rate = HIDDEN[name]
    shown, kept = torch.rand(len(known), 1) >= branch_rate, torch.rand(known.shape) >= value_rate
    if name == "image":
        return scaled * kept / (1 - value_rate), known & shown
    return scaled * (shown & kept), known & shown & kept


def _epochs(train: Rows, classes: int) -> Iterator[FusionNet]:
    """Yield the net as its probe alone, and again after each epoch, with classes weighted equally."""
    inputs, codes = tensors(train.inputs), torch.tensor(train.codes)
    net = FusionNet({name: values.shape[1] for name, values in inputs.items()}, classes)
    for name, values in inputs.items():
        net.scaler(name).fit(values)
    scaled, base = net.scale(inputs), torch.zeros(len(train), classes)
    if net.probe is not None:
        probe = fit_probe(scaled["image"][0].double().numpy(), train.codes, train.groups, classes)
        net.probe.load_state_dict({"weight": torch.tensor(probe.weight), "bias": torch.tensor(probe.bias)})
        net.probe.requires_grad_(False)
        # The branches learn from the probe's held-out errors, which are the ones it will make on new galaxies.
        base = torch.tensor(probe.left_out, dtype=torch.float32)
    balance = torch.tensor(class_weights(train.codes, classes), dtype=torch.float32)
    trainable = [weight for weight in net.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(trainable, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    steps = max(min(STEPS, len(train) // 8), math.ceil(len(train) / MAX_BATCH))
    while True:
        yield net.eval()
        net.train()
        for rows in torch.randperm(len(train)).tensor_split(steps):
            batch = {name: _hide(name, values[rows], known[rows]) for name, (values, known) in scaled.items()}
            optimiser.zero_grad()
            functional.cross_entropy(base[rows] + net.correction(batch), codes[rows], balance).backward()
            optimiser.step()


def fit_until_best(train: Rows, val: Rows, classes: int, seed: int) -> tuple[FusionNet, int]:
    """Return the net of the epoch with the least loss on ``val``, and that epoch."""
    inputs, codes = tensors(val.inputs), torch.tensor(val.codes)
    balance = torch.tensor(class_weights(val.codes, classes), dtype=torch.float32)
    least, best_epoch = math.inf, 0
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for epoch, net in enumerate(_epochs(train, classes)):
            with torch.no_grad():
                loss = float(functional.cross_entropy(net(inputs), codes, balance))
            if epoch == 0 or loss < least:
                least, best, best_epoch = loss, copy.deepcopy(net), epoch
            if epoch in (best_epoch + PATIENCE, MAX_EPOCHS):
                break
    return best, best_epoch


def fit_for(train: Rows, epochs: int, classes: int, seed: int) -> FusionNet:
    """Return the net after a number of epochs; after none it is the linear probe."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return next(net for epoch, net in enumerate(_epochs(train, classes)) if epoch == epochs)
