"""Choose the device, and the fastest arithmetic that it computes correctly."""

import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion.data.errors import FusionError, require_choice
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.backbones.networks.encoder import Encoder
from fusion.features.backbones.registry import Family, families
from fusion.features.framing.frames import first_frame

PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")
DEVICES = ("cuda", "mps", "cpu")
# Every galaxy must keep a cosine of 0.995 to fp32, and the worst in a thousand strays twice as far as a typical one.
MIN_COSINE = 0.9975
_one_at_a_time = threading.Lock()


def best_device() -> torch.device:
    """Return NVIDIA's or Apple's GPU if there is one, unless the environment variable FUSION_DEVICE names a device."""
    present: dict[str, Callable[[], bool]]
    present = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available, "cpu": lambda: True}
    name = os.environ.get("FUSION_DEVICE") or next(name for name in DEVICES if present[name]())
    require_choice("FUSION_DEVICE", name, DEVICES)
    if not present[name]():
        raise FusionError(f"FUSION_DEVICE is {name}, but torch finds no such GPU here. Unset it, or set it to cpu.")
    return torch.device(name)


def hardware(device: torch.device) -> str:
    """Name what does the arithmetic, closely enough that a check of it need not be repeated."""
    names: dict[str, Callable[[], str]] = {"cuda": torch.cuda.get_device_name, "mps": torch.backends.mps.get_name}
    name = names.get(device.type, torch.backends.cpu.get_cpu_capability)()
    return f"{name}, bf16 {has_fast_bf16(device)}, torch {torch.__version__}"


def has_fast_bf16(device: torch.device) -> bool:
    """Tell whether bf16 runs in hardware; emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def offered(family: Family, device: torch.device) -> list[str]:
    """Return the precisions that pay for a family of backbones on a device, fastest first.

    "int8+bf16" is int8 on a CPU with bf16, and so with VNNI: the products are finer, and attention is in bf16.
    Every GPU has fp16, which is as fast as bf16 and rounds eight times less, but overflows in some networks.
    """
    x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    int8 = family.int8 and x86 and torch.backends.mkldnn.is_available()
    bf16, fp16 = has_fast_bf16(device), device.type != "cpu"
    return ["int8+bf16"] * (int8 and bf16) + ["int8"] * int8 + ["fp16"] * fp16 + ["bf16"] * bf16 + ["fp32"]


def resolve(precision: str, family: Family, device: torch.device) -> str:
    """Return what a user's choice means here, or refuse one that cannot run."""
    require_choice("precision", precision, PRECISIONS)
    if precision == "bf16" and device.type != "cpu" and not has_fast_bf16(device):
        raise FusionError("this GPU has no bf16. Use --precision auto, or fp16.")
    if precision == "fp16" and device.type == "cpu":
        raise FusionError("fp16 is for GPUs, and none is in use. Use --precision auto.")
    if precision != "int8":
        return precision
    if precision not in offered(family, device):
        able = " and ".join(name for name, each in families().items() if each.int8)
        raise FusionError(f"int8 is for {able} backbones on x86 CPUs. Use --precision auto.")
    return offered(family, device)[0]


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """Return the context in which a network computes in a precision."""
    half = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, half) if precision.endswith("16") else nullcontext()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make fp32 mean 23 bits on NVIDIA's GPUs, as it does elsewhere, and then restore the caller's choice.

    Torch rounds convolutions to TF32's 10 bits by default, and matrix products too if any library has asked for that.
    """
    with ExitStack() as stack:
        backends: Any = torch.backends
        for operations in (backends.cuda.matmul, backends.cudnn.conv):
            stack.callback(setattr, operations, "fp32_precision", operations.fp32_precision)
            operations.fp32_precision = "ieee"
        yield


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a tensor on a device. From pinned memory, the copy does not wait for the GPU's earlier work."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Runner:
    """An encoder made ready for inference in one precision. The encoder it was made from is left as it is."""

    def __init__(self, encoder: Encoder, precision: str, device: torch.device) -> None:
        self.precision, self.device = precision, device
        self.encoder = encoder.to(device).eval()
        if precision.startswith("int8"):
            self.encoder = encoder.quantised(fine=precision != "int8")

    def __call__(self, frames: Tensor) -> Tensor:
        """Return the fp32 embeddings of a batch of frames, on the CPU."""
        if self.device.type == "cpu":
            return self.embed(frames, self.precision)
        # Threads share a GPU in turn, so that its memory does not grow with the number of cores.
        with _one_at_a_time, without_tf32():
            frames = frames.to(self.device)
            embeddings = self.embed(frames, self.precision).cpu()
            overflowed = self.precision == "fp16" and not embeddings.isfinite().all()
            return self.embed(frames, "fp32").cpu() if overflowed else embeddings

    def embed(self, frames: Tensor, precision: str) -> Tensor:
        """Return the embeddings of frames that are on the device, and leave them there."""
        with torch.inference_mode(), autocast(precision, self.device):
            return self.encoder(frames).float()


def fastest_correct(encoder: Encoder, family: Family, device: torch.device) -> Runner:
    """Return the first offered precision whose embeddings of two simulated galaxies agree with fp32."""
    rng = np.random.default_rng(0)
    probes = [first_frame(encoder.settings, simulate_galaxy(kind, rng).rgb()) for kind in ("spiral", "elliptical")]
    frames = torch.from_numpy(np.stack(probes))
    exact = Runner(encoder, "fp32", device)
    expected = exact(frames)
    for precision in offered(family, device)[:-1]:
        runner = Runner(encoder, precision, device)
        with without_tf32():
            found = runner.embed(frames.to(device), precision).cpu()
        if torch.cosine_similarity(found, expected).mean() >= MIN_COSINE:
            return runner
    return exact
