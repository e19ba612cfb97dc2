"""Train the U-Net that tells whose light is whose. It needs only torch, numpy and safetensors.

python benchmarks/shipped/unet_train.py bank.npz unet.safetensors --seconds 1050
"""

import argparse
import multiprocessing
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from unet_scenes import SIDE, Scenes, Sky, grid

WIDTHS = (12, 24, 32, 48, 64)
INPUTS, OUTPUTS = 8, 8
JOB: dict[str, Any] = {}


class Layer(nn.Module):
    """A convolution whose weights are a matrix, by (row, column, channel) of the input, as inference reads them."""

    def __init__(self, inputs: int, outputs: int, size: int, *, plain: bool = False) -> None:
        super().__init__()
        self.size, self.stride = size, 2 if size == 2 else 1
        self.norm = None if plain else nn.BatchNorm2d(outputs, momentum=0.02)
        self.weight = nn.Parameter(torch.randn(outputs, size * size * inputs) * (1 / (size * size * inputs)) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs)) if plain else None

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)
        x = functional.conv2d(x, kernel, self.bias, self.stride, self.size // 3)
        return x if self.norm is None else self.norm(x).relu_()

    def folded(self) -> Tensor:
        """Return the matrix that multiplies a row of inputs, with the bias as its last row."""
        if self.norm is None:
            return torch.cat([self.weight.T, self.bias[None]])
        scale = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        return torch.cat([self.weight.T * scale, (self.norm.bias - self.norm.running_mean * scale)[None]])


class UNet(nn.Module):
    """Each step down also sees its input turned by 180°, as most of a galaxy is symmetric and a neighbour is not."""

    def __init__(self) -> None:
        super().__init__()
        self.first = Layer(INPUTS, WIDTHS[0], 3)
        steps = list(pairwise(WIDTHS))
        self.down = nn.ModuleList(Layer(2 * fine, coarse, 2) for fine, coarse in steps)
        self.encode = nn.ModuleList(Layer(coarse, coarse, 3) for _, coarse in steps)
        self.mix = nn.ModuleList(Layer(2 * coarse, coarse, 1) for _, coarse in steps)
        self.up = nn.ModuleList(Layer(coarse, 4 * fine, 1, plain=True) for fine, coarse in steps)
        self.decode = nn.ModuleList(Layer(fine, fine, 3) for fine, _ in steps)
        self.refine = nn.ModuleList(Layer(fine, fine, 3 if fine > 32 else 1) for fine, _ in steps)
        self.last = Layer(WIDTHS[0], OUTPUTS, 1, plain=True)
        self.last.weight.data *= 0.1

    def forward(self, x: Tensor) -> Tensor:
        def both_ways(x: Tensor) -> Tensor:
            return torch.cat([x, x.flip(2, 3)], 1)

        x, skips = self.first(x), []
        for down, encode, mix in zip(self.down, self.encode, self.mix, strict=True):
            skips.append(x)
            x = down(both_ways(x))
            x = x + mix(both_ways(encode(x)))
        for up, decode, refine in reversed(list(zip(self.up, self.decode, self.refine, strict=True))):
            n, _, side, _ = x.shape
            x = up(x).permute(0, 2, 3, 1).reshape(n, side, side, 2, 2, -1).transpose(2, 3)
            x = decode(skips.pop() + x.reshape(n, 2 * side, 2 * side, -1).permute(0, 3, 1, 2))
            x = x + refine(x)
        return self.last(x)


def pooled(image: Tensor, side: int) -> Tensor:
    """Sum blocks of cells."""
    return functional.avg_pool2d(image, side, divisor_override=1)


def softened(image: Tensor) -> Tensor:
    """Smooth by (1, 2, 1) along each axis."""
    return functional.avg_pool2d(functional.avg_pool2d(functional.pad(image, (1, 1, 1, 1)), 2, 1), 2, 1)


def inputs(scenes: Scenes) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `fusion.features.crowding` gives the network, the symmetric light, and the excess over it."""
    seen, missing = scenes.seen, 1 - scenes.covered
    whole = seen + missing * seen.flip(1, 2)
    soft = softened(whole)
    # Bright cells are not smoothed, so that a nucleus stays sharp.
    soft = torch.lerp(soft, whole, (soft / 20).clamp(0, 1))
    symmetric = torch.minimum(soft, soft.flip(1, 2))
    excess, light = soft - symmetric, whole.asinh() / 3
    distance = torch.hypot(*grid(SIDE)).expand_as(seen) / (SIDE / 2)
    planes = light, light.flip(1, 2), excess.asinh() / 3, excess / (soft.abs() + 1), missing, missing.flip(1, 2)
    return torch.stack([*planes, distance, scenes.picture.expand_as(seen)], -1).permute(0, 3, 1, 2), symmetric, excess


def losses(net: UNet, scenes: Scenes) -> Tensor:
    """Return the errors of the restored galaxy, of the two lights, of the classes and of the foreseen error."""
    seen, alone, covered = scenes.seen, scenes.alone, scenes.covered
    planes, symmetric, excess = inputs(scenes)
    out = net(planes).contiguous()
    own, gate = (symmetric.asinh() + out[:, 5] / 2).clamp(-3, 12).sinh(), 1.2 * (out[:, 6] - 1).sigmoid() - 0.1
    spare = (symmetric + excess - own).relu()
    others = (2 * out[:, 4]).sigmoid() * spare
    # A little gradient passes the clamp, or a gate that had shut would never open again.
    gate = gate.clamp(0, 1) + 0.1 * (gate - gate.detach())
    restored = torch.lerp(seen - others, own, torch.where(covered > 0, gate, 1))

    def total(image: Tensor) -> Tensor:
        return image.sum((1, 2))

    weight = (0.3 + 0.7 * covered) * (0.15 + 0.85 * torch.sigmoid(6 * (1.7 - torch.hypot(*grid(SIDE)) / scenes.radius)))
    flux = total(alone.abs() * weight)
    # Beyond a few times the galaxy's own brightness, an error counts by its logarithm.
    scale = 2 * alone.abs() + 4 * flux[:, None, None] / total(weight)[:, None, None]

    def size(error: Tensor) -> Tensor:
        return (error / scale).asinh() * scale * weight

    error = size(restored - alone)
    wrong = (total(error.abs()) + total(pooled(error, 2).abs()) + total(pooled(error, 8).abs())) / 2
    # The root spends the network's capacity on galaxies that can be saved.
    restoring = (wrong / flux + 0.08).sqrt().mean()
    added = (seen - alone) * covered
    theirs = (softened(added) / (spare.detach() + 0.1)).clamp(0, 1)
    whose = functional.binary_cross_entropy_with_logits(2 * out[:, 4], theirs, reduction="none")
    lights = (own.asinh() - alone.asinh()).abs() * 0.5 + whose * 6 * (8 * spare.detach() / scale).asinh().clamp(max=2)
    shares = torch.stack([scenes.target, scenes.galaxies, scenes.stars], 1).clamp(min=0)
    shares = torch.cat([shares, 0.3 / (1 + (shares.sum(1, keepdim=True) / 0.3) ** 2)], 1)
    classes = functional.cross_entropy(out[:, :4], shares / shares.sum(1, keepdim=True))
    missed = (restored - alone).detach().abs() + 0.02
    foreseen = ((out[:, 7] + (0.02 + 0.1 * excess).log() - missed.log()).abs() * weight).mean()
    return torch.stack([restoring, (lights * weight).mean(), classes, foreseen])


def gradient(count: int, seed: int) -> np.ndarray:
    """Return the four losses of new scenes and then their gradient, in a forked process that shares the weights."""
    torch.manual_seed(seed)
    parts = losses(JOB["net"], JOB["sky"].draw(count))
    slopes = torch.autograd.grad(parts @ JOB["scales"], list(JOB["net"].parameters()))
    return torch.cat([parts.detach(), *(each.flatten() for each in slopes)]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, default=1050)
    parser.add_argument("--batch", type=int, default=5, help="scenes in a step, for each worker")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rate", type=float, default=6e-3)
    parser.add_argument("--simulated", type=int, default=1000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    sky, net = Sky(arguments.bank, arguments.simulated), UNet()
    matrices = [each for name, each in net.named_parameters() if each.ndim == 2 and not name.startswith("last")]
    rest = [each for each in net.parameters() if all(each is not matrix for matrix in matrices)]
    rate, scales = torch.tensor(0.0), torch.tensor([1, 0.15, 0.15, 0.03])
    adam = torch.optim.AdamW(rest, rate, (0.9, 0.98), weight_decay=0, fused=True)
    momenta, report = [torch.zeros_like(each) for each in matrices], torch.zeros(4)

    def step(found: Tensor) -> None:
        parts, *slopes = found.nan_to_num(0, 0, 0).split([len(report), *(each.numel() for each in net.parameters())])
        report.lerp_(parts, 0.05)
        for each, slope in zip(net.parameters(), slopes, strict=True):
            each.grad = slope.view_as(each)
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        adam.step()
        with torch.no_grad():
            for matrix, momentum in zip(matrices, momenta, strict=True):
                update = orthogonal(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.15), 0.85))
                matrix -= rate * (0.2 * max(matrix.shape) ** 0.5 * update + 0.03 * matrix)

    JOB.update(sky=sky, net=net.share_memory(), scales=scales)
    pool = multiprocessing.get_context("fork").Pool(arguments.workers)

    def ask() -> Any:
        seeds = torch.randint(2**31, (arguments.workers,)).tolist()
        return pool.starmap_async(gradient, [(arguments.batch, seed) for seed in seeds], 1)

    asked = ask()
    start, steps, saved = time.monotonic(), 0, 0.0
    while (done := (time.monotonic() - start) / arguments.seconds) < 1:
        rate.fill_(arguments.rate * min((steps + 1) / 20, 1, (1 - done) / 0.6 + 0.003))
        # The workers begin on the next scenes while this step is taken.
        found, asked = asked.get(), ask()
        step(torch.from_numpy(sum(found)) / arguments.workers)
        steps += 1
        if steps % 20 == 0 and (shown := report.tolist()) and done > saved + 0.04:
            print(f"{steps} steps, {done:.0%}:", *(f"{each:.4f}" for each in shown), flush=True)
            save(net, arguments.out, steps * arguments.batch * arguments.workers)
            saved = done
    save(net, arguments.out, steps * arguments.batch * arguments.workers)


def save(net: UNet, path: Path, scenes: int) -> None:
    """Write each layer's matrix in half precision."""
    layers = {name: each.folded().detach() for name, each in net.named_modules() if isinstance(each, Layer)}
    save_file({name: each.half().contiguous() for name, each in layers.items()}, path, {"scenes": str(scenes)})


def orthogonal(matrix: Tensor) -> Tensor:
    """Return about the nearest orthogonal matrix, as Muon does."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


if __name__ == "__main__":
    main()
