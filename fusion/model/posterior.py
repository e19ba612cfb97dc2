"""What a probe does not know of its own weights, and how that enters the Monte Carlo passes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fusion.data.arrays import FloatArray

# So many principal axes keep their own variance. The others share one, which makes the posterior a tenth of the size.
RANK = 128


@dataclass(frozen=True)
class Belief:
    """A Gaussian posterior of a linear probe's outputs, whose covariance is a galaxy's leverage times ``scatter``².

    Attributes
    ----------
    centre, axes, along, across, least
        With d = values − centre, the leverage is least + across·|d|² + Σ along·(d·axes)².
    usual
        The median leverage of a galaxy that was not fitted.
    scatter
        The symmetric root of the covariance of the noise, shaped (outputs, outputs).
    kinds, metric
        For classes, the usual outputs of each, and a matrix that takes a galaxy's offset from them to a length D. The
        covariance grows by 1 + D² for the nearest class, as under Student's t.
    sharpening
        What multiplies the logits, as averaging their softmax over the posterior flattens it.
    thinning
        The share of dropout's scatter that the probe keeps beside this posterior.
    """

    centre: FloatArray
    axes: FloatArray
    along: FloatArray
    across: float
    least: float
    usual: float
    scatter: FloatArray
    kinds: FloatArray | float = 0.0
    metric: FloatArray | float = 0.0
    sharpening: float = 1.0
    thinning: float = 1.0

    @classmethod
    def of(
        cls,
        centre: FloatArray,
        axes: FloatArray,
        precisions: FloatArray,
        count: float,
        usual: float,
        scatter: FloatArray,
    ) -> Belief:
        """Shorten a posterior of so many galaxies that has these ``precisions``, largest first, along its ``axes``."""
        kept, rank = min(RANK, axes.shape[1]), min(RANK, len(centre))
        rest = 1 / float(precisions[kept:].mean()) if kept < len(centre) else 0.0
        axes = np.pad(axes[:, :kept], ((0, 0), (0, rank - kept)))
        return cls(centre, axes, 1 / precisions[:rank] - rest, rest, 1 / count, usual, scatter)


def root_of_scatter(rows: FloatArray) -> FloatArray:
    """Return the symmetric matrix whose square is ``rows.T @ rows``."""
    variances, axes = np.linalg.eigh(rows.T @ rows)
    root: FloatArray = axes * np.sqrt(variances.clip(0)) @ axes.T
    return root


class Posterior(nn.Module):
    """A `Belief` as a part of a net. Until it is given one, it changes nothing."""

    centre: Tensor
    axes: Tensor
    along: Tensor
    across: Tensor
    least: Tensor
    scatter: Tensor
    kinds: Tensor
    metric: Tensor
    sharpening: Tensor
    thinning: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        rank, square = min(RANK, width), (outputs, outputs)
        shapes = {"centre": (width,), "along": (rank,), "across": (), "least": ()}
        for name, shape in (shapes | dict.fromkeys(("scatter", "kinds", "metric"), square)).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("axes", torch.zeros(width, rank, dtype=torch.float16))
        self.register_buffer("sharpening", torch.ones(()))
        self.register_buffer("thinning", torch.ones(()))

    def hold(self, belief: Belief) -> None:
        """Take on a belief."""
        for name, buffer in self.named_buffers():
            buffer.copy_(torch.tensor(np.array(getattr(belief, name), order="C")))

    def leverage(self, values: Tensor) -> Tensor:
        """Return each galaxy's posterior variance in units of the noise. It is small among many similar labels."""
        offsets = values - self.centre
        along = (offsets @ self.axes.float()).square() @ self.along
        return self.least + (self.across * offsets.square().sum(dim=1) + along).clamp(min=0)

    def forward(self, values: Tensor, probed: Tensor, passes: Tensor, draws: Tensor) -> Tensor:
        """Spread ``passes``, shaped (passes, galaxies, outputs), by unit ``draws``, shaped (passes, outputs).

        ``probed`` is what the probe makes of the ``values``.
        """
        apart = torch.cdist(probed @ self.metric, self.kinds @ self.metric, compute_mode="donot_use_mm_for_euclid_dist")
        width = (self.leverage(values) * (1 + apart.amin(dim=1).square())).sqrt()
        return torch.addcmul(self.sharpening * passes, width[:, None], (draws @ self.scatter)[:, None])
