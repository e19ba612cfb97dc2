"""Distil the fast backbone from the default one's embeddings, without labels, on a CPU.

Usage: fast_train.py LESSONS.npz OUT, after fast_lessons.py. OUT gets model.safetensors and config.json. It resumes.
"""

import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from fast_lessons import WIDE
from safetensors.torch import load_file
from torch import nn

from fusion.features.backbones import hub
from fusion.features.backbones.networks.encoder import Encoder, save_weights
from fusion.features.backbones.networks.fast import FastNet
from fusion.features.framing.frames import dihedral
from fusion.features.training import loop

START = "timm/resnet18.a1_in1k"
SHAPE = {"widths": [64, 64, 128, 128, 256, 256], "hidden": 1024, "outputs": 768}
# The teacher reads no patch beyond this span.
FRAME = replace(WIDE, size=80, span=2.8)
# An epoch is a draw of so many images. The first are shown smaller, which costs a third less.
EPOCHS, DRAWN, BATCH, SMALL_EPOCHS, SMALL_SIZE = 64, 4800, 80, 40, 64
# How often an image is drawn. The large set has only clear cases.
ODDS = {"large": 1, "gz2-fractions-5000": 1.3, "gz2-tree-1000": 1.3, "gz-rings-470": 1.6}
# One galaxy in so many is kept back, to show how training goes.
WATCHED = 50
# The rate rises for so many steps, and falls to 0 over this share of the epochs.
LEARNING_RATE, RISING_STEPS, FALLING = 5e-3, 30, 0.6
WEIGHT_DECAY, MOMENTUM = 0.1, 0.9


def view(size, wide, seed):
    """Flip and turn a frame. Half are turned by any angle, zoomed and tinted too, which the teacher did not see."""
    rng, margin = np.random.default_rng(seed), (WIDE.size - FRAME.size) // 2
    if seed and rng.random() < 0.5:
        turn = cv2.getRotationMatrix2D(((WIDE.size - 1) / 2,) * 2, rng.uniform(0, 90), rng.uniform(0.93, 1.08))
        turn[:, 2] += rng.normal(0, 0.5, 2)
        wide = cv2.warpAffine(wide, turn, wide.shape[:2], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)
        wide = cv2.transform(wide, np.diag(np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.03, 3))))
    frame = cv2.resize(wide[margin:-margin, margin:-margin], (size, size), interpolation=cv2.INTER_AREA)
    return dihedral(frame, seed)


class Optimiser(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the convolutions, and AdamW for the rest.

    torch's Muon takes only matrices and computes in bf16, which most CPUs lack.
    """

    def __init__(self, network):
        trained = [weight for weight in network.parameters() if weight.requires_grad]
        groups = [{"params": [each for each in trained if (each.ndim == 4) == wanted]} for wanted in (False, True)]
        super().__init__(groups, LEARNING_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY / 2, fused=True)
        self.param_groups[0]["steps"] = 0

    @torch.no_grad()
    def step(self):
        rest, convolutions = self.param_groups
        left = 1 - rest["steps"] * BATCH / (DRAWN * EPOCHS)
        rest["steps"] += 1
        rate = LEARNING_RATE * min(1, rest["steps"] / RISING_STEPS, left / FALLING)
        rest["lr"] = rate / 3
        for weight in convolutions["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            update = update.movedim(1, -1).reshape(len(weight), -1)
            tall = len(update) > update.shape[1]
            wide = nn.functional.normalize(update.T if tall else update, dim=(0, 1))
            squares, axes = torch.linalg.eigh(wide @ wide.T)
            wide = (axes * (squares + 1e-5).rsqrt() * (0.2 * wide.shape[1] ** 0.5)) @ axes.T @ wide
            weight.mul_(1 - rate * WEIGHT_DECAY)
            weight.movedim(1, -1).view(len(weight), -1).sub_(wide.T if tall else wide, alpha=rate)
            weight.grad = None
        super().step()


def replace_layers(network, wanted, change):
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if wanted(layer):
                setattr(parent, name, change(layer))


def pretrained():
    """Return the student with BatchNorm after each hidden layer, and the first three stages of ResNet-18 in place."""

    def normalised(layer):
        layer.bias = None
        kind = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
        return nn.Sequential(layer, kind(len(layer.weight), momentum=0.03))

    network, stored = FastNet(**SHAPE), load_file(hub.fetch(START, hub.CONFIG, weights=True) / hub.WEIGHTS)
    last = network.head[-1]
    replace_layers(network, lambda layer: isinstance(layer, nn.Conv2d | nn.Linear) and layer is not last, normalised)
    theirs = {"stem.0.0": "conv1", "stem.0.1": "bn1"}
    for index in range(len(network.blocks)):
        parts = {"first.0": "conv1", "first.1": "bn1", "second.0": "conv2", "second.1": "bn2"}
        parts |= {"shortcut.0": "downsample.0", "shortcut.1": "downsample.1"}
        theirs |= {f"blocks.{index}.{new}": f"layer{index // 2 + 1}.{index % 2}.{old}" for new, old in parts.items()}
    split = (name.rpartition(".") for name in network.state_dict())
    state = {f"{layer}.{kind}": stored[f"{theirs[layer]}.{kind}"] for layer, _, kind in split if layer in theirs}
    network.load_state_dict(state, strict=False)
    nn.init.zeros_(last.weight)
    # The first filters suit galaxies as they are, and training them would take a fifth of the time.
    folded(network.stem).requires_grad_(False)
    return network


def folded(network):
    def is_pair(layer):
        return isinstance(layer, nn.Sequential) and isinstance(layer[-1], nn.BatchNorm1d | nn.BatchNorm2d)

    def fused(pair):
        return (nn.utils.fuse_conv_bn_eval if pair[0].weight.ndim == 4 else nn.utils.fuse_linear_bn_eval)(*pair)

    replace_layers(network.eval(), is_pair, fused)
    return network


def half_whitening(embeddings):
    """Return the mean, and a map that takes the square root of the variances along the principal axes.

    A probe reads the weak directions too, which plain squared error would leave for last.
    """
    scale, mean = torch.std_mean(embeddings, dim=0)
    variances, axes = torch.linalg.eigh(((embeddings - mean) / scale).T.cov())
    mixing = (axes * (variances + 0.3) ** -0.25) @ axes.T / scale[:, None]
    return mean, mixing / ((embeddings - mean) @ mixing).std()


def main(lessons, out):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    out.mkdir(exist_ok=True)
    lessons = dict(np.load(lessons))
    frames, embeddings = lessons["frames"], torch.from_numpy(lessons["embeddings"])
    odds = pd.Series(lessons["set"]).map(ODDS).to_numpy()
    watched = np.unique(lessons["galaxy"], return_inverse=True)[1] % WATCHED == 0
    mean, mixing = half_whitening(embeddings[~watched])
    student = Encoder(pretrained(), FRAME).holding(None)
    optimiser, done = Optimiser(student.network), 0
    if (checkpoint := out / "checkpoint.pt").exists():
        weights, done = torch.load(checkpoint)
        student.load_state_dict(weights)
        optimiser.param_groups[0]["steps"] = done * DRAWN // BATCH
    settings, shown = loop.LoopSettings(EPOCHS, BATCH, 0, 0, "fp32", cosine=False), np.zeros(len(frames))

    def examples(rows, size):
        return loop.Examples(frames, rows, (embeddings[rows] - mean) @ mixing, partial(view, size))

    for epoch in range(1, EPOCHS + 1):
        # The images that were shown least come first.
        turn = (shown + np.random.default_rng(epoch).random(len(frames))) / odds
        rows = np.argsort(np.where(watched, np.inf, turn))[:DRAWN]
        shown[rows] += 1
        if epoch > done:
            size, started = SMALL_SIZE if epoch <= SMALL_EPOCHS else FRAME.size, time.monotonic()
            loss = loop.run_epoch(student, optimiser, nn.functional.mse_loss, examples(rows, size), settings, epoch)
            unseen = examples(np.flatnonzero(watched), size)
            error = nn.functional.mse_loss(loop.outputs(student, unseen, settings), unseen.targets)
            print(f"Epoch {epoch}: loss {loss:.4f}, unseen {error:.4f}, {time.monotonic() - started:.0f} s", flush=True)
            torch.save((student.state_dict(), epoch), checkpoint)

    network, back = folded(student.network), torch.linalg.inv(mixing.double()).float()
    last = network.head[-1]
    last.load_state_dict({"weight": back.T @ last.weight, "bias": last.bias @ back + mean})
    save_weights(network.half(), out / hub.WEIGHTS)
    config = {"model_type": "galaxy-fusion-fast", "shape": SHAPE, "readout": FRAME.record}
    (out / hub.CONFIG).write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
