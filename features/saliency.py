"""Where a model looks: how much each pixel of the frame can move its answer."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from fusion.data.arrays import ByteArray, FloatArray
from fusion.features.backbones.networks.encoder import Encoder

# Gradients are speckled at the scale of single pixels, so they are smoothed over this share of the frame.
SMOOTHING = 0.02


def saliency(encoder: Encoder, frame: ByteArray, answer: Callable[[Tensor], Tensor]) -> FloatArray:
    """Return the size of the gradient of ``answer``, a number made from the embedding, at each pixel, from 0 to 1."""
    pixels = torch.tensor(frame[None], dtype=torch.float32, requires_grad=True)
    (gradient,) = torch.autograd.grad(answer(encoder.eval().requires_grad_(False)(pixels)), pixels)
    smoothed = cv2.GaussianBlur(gradient[0].norm(dim=-1).numpy(), (0, 0), SMOOTHING * len(frame))
    return np.asarray(smoothed / max(smoothed.max(), 1e-30), np.float32)
