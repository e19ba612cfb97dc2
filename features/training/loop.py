"""The one loop that trains a network on images: early stopping, mixed precision, and resuming after a kill."""

import itertools
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from fusion.data.arrays import ByteArray
from fusion.data.compute.cluster import on_worker
from fusion.data.compute.feeding import ahead
from fusion.data.compute.progress import note, progress_bar
from fusion.data.errors import FusionError
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.stores import reading
from fusion.features.precision import autocast, has_fast_bf16, sent, without_tf32
from fusion.features.training.depthwise import speed_up
from fusion.features.training.pixel_cache import PixelCache

Loss = Callable[[Tensor, Tensor], Tensor]
WARM_UP_SHARE = 0.05
SETTLING_BATCHES = 4
FP16_LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class LoopSettings:
    """Training ends after ``epochs``, or once the validation loss has not fallen for ``patience`` of them.

    The learning rate follows a ``cosine``, or is constant. ``settle`` renews BatchNorm's statistics before each
    validation. ``loaders`` is the number of processes that make frames, and changes no result.
    """

    epochs: int
    batch_size: int
    patience: int
    seed: int
    precision: str
    loaders: int = 0
    cosine: bool = True
    settle: bool = False
    seconds_between_saves: float = 0


def training_precision(device: torch.device) -> str:
    """Return the faster arithmetic for training."""
    return "bf16" if has_fast_bf16(device) else "fp16" if device.type == "cuda" else "fp32"


def loader_count(device: torch.device, size: int) -> int:
    """Return how many loader processes pay. On a CPU the network is far more work, and wants every core."""
    return min(8, cpu_count() - 1) if device.type != "cpu" and size >= 96 else 0


def _frames(
    pixels: PixelCache, frame: Callable[[ByteArray, int], ByteArray], draws: Sequence[tuple[int, int]]
) -> ByteArray:
    return np.stack([frame(pixels[row], seed) for row, seed in draws])


@dataclass(frozen=True)
class Examples:
    """Some ``rows`` of a pixel cache and their ``targets``. ``frame`` takes an image and a seed."""

    pixels: PixelCache
    rows: Sequence[int]
    targets: Tensor
    frame: Callable[[ByteArray, int], ByteArray]

    def batches(self, settings: LoopSettings, rng: np.random.Generator | None = None) -> Iterator[list[Tensor]]:
        """Yield batches in order, or shuffled and of even sizes by ``rng``.

        Each image's seed is drawn here and not in a worker, so the number of workers changes nothing.
        """
        count = len(self.rows)
        order = np.arange(count) if rng is None else rng.permutation(count)
        seeds = np.zeros(count, int) if rng is None else rng.integers(2**31, size=count)
        batches = np.array_split(order, math.ceil(count / settings.batch_size))
        draws = ([(self.rows[index], int(seeds[index])) for index in batch.tolist()] for batch in batches)
        # A cluster's worker may not start processes.
        made = ahead(partial(_frames, self.pixels, self.frame), draws, 0 if on_worker() else settings.loaders)
        for frames, batch in zip(made, batches, strict=True):
            yield [torch.from_numpy(frames), self.targets[batch]]


@without_tf32()
def outputs(model: nn.Module, examples: Examples, settings: LoopSettings) -> Tensor:
    """Return a model's outputs for examples, in order, with dropout off and BatchNorm frozen."""
    device = next(model.parameters()).device
    model.eval()
    with torch.no_grad(), autocast(settings.precision, device):
        return torch.cat([model(sent(frames, device)).float() for frames, _ in examples.batches(settings)]).cpu()


def _changing(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the weights and statistics that training changes."""
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items() if name not in frozen}


def _save(
    path: Path, model: nn.Module, best: dict[str, Tensor], optimiser: torch.optim.Optimizer, history: Any
) -> None:
    groups = {"now": _changing(model), "best": best, **optimiser.state_dict()["state"]}
    tensors = {f"{group}/{name}": value.cpu().contiguous() for group in groups for name, value in groups[group].items()}
    with atomic_path(path, scratch=True) as partial:
        save_file(tensors, partial, {"history": json.dumps(history)})


def _restore(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> tuple[dict[str, Tensor], Any]:
    groups: dict[str, dict[str, Tensor]] = {}
    with reading(path), safe_open(path, "pt") as file:
        history = json.loads(file.metadata()["history"])
        for key in file.keys():  # noqa: SIM118
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    model.load_state_dict(groups.pop("now"), strict=False)
    best = groups.pop("best")
    state = {int(index): moments for index, moments in groups.items()}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    # A fused optimiser takes its moments to lie in memory as their weights do, and the file holds them in row order.
    for weight, moments in optimiser.state.items():
        moments |= {name: torch.empty_like(weight).copy_(value) for name, value in moments.items() if value.ndim}
    return best, history


def best_epoch(history: Sequence[dict[str, float]]) -> int:
    """Return the epoch with the least validation loss; 0 is the model before training."""
    return int(np.nanargmin([epoch["val_loss"] for epoch in history]))


@without_tf32()
def run_epoch(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss: Loss,
    train: Examples,
    settings: LoopSettings,
    epoch: int,
) -> float:
    """Train on every example once and return the mean loss. The seed and the epoch's number fix every draw."""
    device, steps = next(model.parameters()).device, math.ceil(len(train.rows) / settings.batch_size)
    rng = np.random.default_rng([settings.seed, epoch])
    torch.manual_seed(int(rng.integers(2**31)))
    speed_up(model)
    model.train()
    total = torch.zeros((), device=device)
    # Small gradients vanish in fp16 unless the loss is scaled up. A step that then overflows is skipped.
    scaler = torch.amp.GradScaler(device.type, FP16_LOSS_SCALE, enabled=settings.precision == "fp16")
    with progress_bar(f"Epoch {epoch}", len(train.rows), transient=True) as advance:
        for step, (frames, targets) in enumerate(train.batches(settings, rng)):
            if settings.cosine:
                done = ((epoch - 1) * steps + step + 0.5) / (settings.epochs * steps)
                for group in optimiser.param_groups:
                    peak = group.setdefault("peak_lr", group["lr"])
                    group["lr"] = peak * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)
            with autocast(settings.precision, device):
                predicted = model(sent(frames, device))
            value = loss(predicted.float(), sent(targets, device))
            optimiser.zero_grad()
            scaler.scale(value).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimiser)
            scaler.update()
            total += value.detach()
            advance(len(frames))
    if not total.isfinite():
        raise FusionError(f"training diverged in epoch {epoch}. Lower --learning-rate.")
    return float(total) / steps


@without_tf32()
def _settle(model: nn.Module, train: Examples, settings: LoopSettings) -> None:
    """Measure BatchNorm's statistics afresh.

    With a few steps to an epoch, the running averages describe weights long gone, and the validation loss would stop
    training for a fault that is not the network's.
    """
    device = next(model.parameters()).device
    batches = train.batches(replace(settings, loaders=0), np.random.default_rng(settings.seed))
    with autocast(settings.precision, device):
        update_bn(itertools.islice(batches, SETTLING_BATCHES), model, device)


def fit(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss: Loss,
    train: Examples,
    val: Examples,
    settings: LoopSettings,
    checkpoint: Path,
) -> list[dict[str, float]]:
    """Train, leave the best weights in ``model`` and return each epoch's losses and seconds.

    If ``checkpoint`` exists, training goes on from its epoch to the result of an unbroken run.
    """

    def val_loss() -> float:
        if settings.settle:
            _settle(model, train, settings)
        return float(loss(outputs(model, val, settings), val.targets))

    def unfinished() -> bool:
        return len(history) <= min(settings.epochs, best_epoch(history) + settings.patience)

    if checkpoint.exists():
        best, history = _restore(checkpoint, model, optimiser)
        note(f"Resuming after epoch {len(history) - 1}.")
    else:
        history = [{"val_loss": val_loss()}]
        best = _changing(model)
    saved_at = time.monotonic()
    while unfinished():
        epoch, started = len(history), time.monotonic()
        train_loss = run_epoch(model, optimiser, loss, train, settings, epoch)
        history.append({"train_loss": train_loss, "val_loss": val_loss(), "seconds": time.monotonic() - started})
        note(f"  Epoch {epoch}: training loss {train_loss:.3f}, validation loss {history[-1]['val_loss']:.3f}")
        if best_epoch(history) == epoch:
            best = _changing(model)
        if time.monotonic() - saved_at >= settings.seconds_between_saves or not unfinished():
            _save(checkpoint, model, best, optimiser, history)
            saved_at = time.monotonic()
    model.load_state_dict(best, strict=False)
    return history
