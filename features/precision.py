"""Choose the device, and the fastest arithmetic that it computes correctly."""

import platform
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion.data.errors import FusionError, require_choice
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.backbones.networks.encoder import Encoder
from fusion.features.backbones.registry import Family, families
from fusion.features.framing.frames import first_frame

PRECISIONS = ("auto", "fp32", "bf16", "int8")
# Every galaxy must keep a cosine of 0.995 to fp32, and the worst in a thousand strays twice as far as a typical one.
MIN_COSINE = 0.9975


def best_device() -> torch.device:
    """Return the GPU if there is one. Set CUDA_VISIBLE_DEVICES to choose another, or to "" for the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def hardware(device: torch.device) -> str:
    """Name what does the arithmetic, closely enough that a check of it need not be repeated."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    return f"{name}, bf16 {has_fast_bf16(device)}, torch {torch.__version__}"


def has_fast_bf16(device: torch.device) -> bool:
    """Tell whether bf16 runs in hardware; emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def offered(family: Family, device: torch.device) -> list[str]:
    """Return the precisions that pay for a family of backbones on a device, fastest first.

    "int8+bf16" is int8 on a CPU with bf16, and so with VNNI: the products are finer, and attention is in bf16.
    """
    x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    int8 = family.int8 and x86 and torch.backends.mkldnn.is_available()
    bf16 = has_fast_bf16(device)
    return ["int8+bf16"] * (int8 and bf16) + ["int8"] * int8 + ["bf16"] * bf16 + ["fp32"]


def resolve(precision: str, family: Family, device: torch.device) -> str:
    """Return what a user's choice means here, or refuse one that cannot run."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "int8":
        return precision
    if precision not in offered(family, device):
        able = " and ".join(name for name, each in families().items() if each.int8)
        raise FusionError(f"int8 is for {able} backbones on x86 CPUs. Use --precision auto.")
    return offered(family, device)[0]


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """Return the context in which a network computes in a precision."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision.endswith("bf16"))


class Runner:
    """An encoder made ready for inference in one precision. The encoder it was made from is left as it is."""

    def __init__(self, encoder: Encoder, precision: str, device: torch.device) -> None:
        self.precision, self.device = precision, device
        self.encoder = encoder.to(device).eval()
        if precision.startswith("int8"):
            self.encoder = encoder.quantised(fine=precision != "int8")

    def __call__(self, frames: Tensor) -> Tensor:
        """Return the fp32 embeddings of a batch of frames, on the CPU."""
        with torch.inference_mode(), autocast(self.precision, self.device):
            return self.encoder(frames.to(self.device)).float().cpu()


def fastest_correct(encoder: Encoder, family: Family, device: torch.device) -> Runner:
    """Return the first offered precision whose embeddings of two simulated galaxies agree with fp32."""
    rng = np.random.default_rng(0)
    probes = [first_frame(encoder.settings, simulate_galaxy(kind, rng).rgb()) for kind in ("spiral", "elliptical")]
    frames = torch.from_numpy(np.stack(probes))
    exact = Runner(encoder, "fp32", device)
    expected = exact(frames)
    for precision in offered(family, device)[:-1]:
        runner = Runner(encoder, precision, device)
        if torch.cosine_similarity(runner(frames), expected).mean() >= MIN_COSINE:
            return runner
    return exact
