"""The masked-branch network. Its inputs are raw values by modality, NaN where unknown."""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fusion.model.modalities.registry import IMAGE, BranchSettings
from fusion.model.posterior import Belief, Posterior

HEAD_WIDTH = 128
DROPOUT, PROBE_DROPOUT = 0.3, 0.1
# Many labels give a probe large weights that cancel. Dropout would then scatter its outputs more as it gets surer, by
# more than any temperature can undo, so that scatter is held to this.
MOST_SCATTER = 0.6
# Scaled values are held within this many standard deviations, so that one wild number cannot decide a class.
SCALED_LIMIT = 6.0
# The quantiles that a ranked column is known by. They lie closer in the tails, where a rare class may be.
LEVELS = torch.special.ndtr(torch.linspace(-3, 3, 65))
# How many waves stand for a table in the joint probe, and their squared length beside the embedding's.
WAVES, WAVE_WEIGHT = 64, 0.5
PROBES = ("probe", "joint")

# For each layer with dropout, its weights in every pass of MC dropout, shaped (passes, outputs, inputs).
Thinned = Mapping[nn.Module, Tensor]
# For each modality, its scaled values and which of them are known.
Scaled = Mapping[str, tuple[Tensor, Tensor]]


def kept(shape: torch.Size, rate: float) -> Tensor:
    """Return a dropout mask of ones and zeros. Its rows are windows on one short draw, as drawing is slow."""
    rows, width = shape
    return (torch.rand(rows + width) >= rate).float().unfold(0, width, 1)[:rows]


def any_known(known: Tensor) -> Tensor:
    """Tell which rows have a known value. `Tensor.any` is not vectorised."""
    return known.view(torch.uint8).amax(dim=1) > 0


class Scaler(nn.Module):
    """Standardises each column by its known training values. Unknown values become 0."""

    mean: Tensor
    scale: Tensor
    known: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("known", torch.ones(width, dtype=torch.bool))

    def fit(self, values: Tensor) -> None:
        """Learn from training rows. A column that never varies in them is treated as unknown ever after."""
        values = values.double().nan_to_num(torch.nan, torch.nan, torch.nan)
        mean = values.nanmean(dim=0)
        scale = (values - mean).square().nanmean(dim=0).sqrt()
        self.known = scale > 1e-12
        self.mean, self.scale = mean.where(self.known, 0).float(), scale.where(self.known, 1).float()

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scaled values, and which of them are known."""
        scaled = (values - self.mean) / self.scale.where(self.known, torch.inf)
        known = torch.from_numpy(np.isfinite(values.detach().numpy())) & self.known
        return scaled.nan_to_num(0, 0, 0).clamp_(-SCALED_LIMIT, SCALED_LIMIT), known


class RankScaler(Scaler):
    """Makes each column normal by its quantiles in training first, so that neither skew nor a wild value matters."""

    quantiles: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("quantiles", torch.zeros(width, len(LEVELS)))

    def fit(self, values: Tensor) -> None:
        self.quantiles = values.nanquantile(LEVELS, dim=0, interpolation="nearest").T.contiguous()
        super().fit(self._normal(values))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(self._normal(values))

    def _normal(self, values: Tensor) -> Tensor:
        scores = torch.special.ndtri(LEVELS).numpy()
        # From both ends, so that a value that many galaxies share gets the middle of its ranks.
        columns = [
            (np.interp(column, quantiles, scores) - np.interp(-column, -quantiles[::-1], scores)) / 2
            for column, quantiles in zip(values.numpy().T, self.quantiles.numpy(), strict=True)
        ]
        return torch.tensor(np.transpose(columns), dtype=torch.float32).where(values.isfinite(), torch.nan)


class BatchNorm(nn.BatchNorm1d):
    """BatchNorm over the last axis, which learns nothing from a batch of one."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training and len(values) > 1:
            return super().forward(values)
        flat = functional.batch_norm(values.flatten(0, -2), self.running_mean, self.running_var, self.weight, self.bias)
        return flat.view_as(values)


class Layer(nn.Module):
    """Dropout on the inputs, then Linear, BatchNorm and GELU."""

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.norm = DroppedLinear(inputs, outputs, dropout), BatchNorm(outputs)

    def forward(self, values: Tensor, thinned: Thinned | None) -> Tensor:
        return functional.gelu(self.norm(self.linear(values, thinned)))


class DroppedLinear(nn.Linear):
    """A linear layer with dropout on its inputs: fresh for each row in training, or from ``thinned`` for each pass."""

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__(inputs, outputs)
        self.dropout = dropout

    def calming(self, belief: Belief) -> Belief:
        """Return a belief in this layer's weights that holds dropout's scatter to `MOST_SCATTER`."""
        variance = float(self.weight.detach().square().sum(dim=1).mean()) * self.dropout / (1 - self.dropout)
        return replace(belief, thinning=MOST_SCATTER / max(variance**0.5, MOST_SCATTER))

    def forward(self, values: Tensor, thinned: Thinned | None = None) -> Tensor:
        if thinned is None or self not in thinned:
            if self.training and self.dropout:
                values = values * kept(values.shape, self.dropout) / (1 - self.dropout)
            return super().forward(values)
        weights = thinned[self]
        if values.ndim == 3:
            return torch.baddbmm(self.bias, values, weights.mT)
        return (values @ weights.flatten(0, 1).T).unflatten(1, weights.shape[:2]).transpose(0, 1) + self.bias


class Branch(nn.Module):
    """One modality. A table's branch also sees which values are known, and is silent where none is."""

    def __init__(self, width: int, settings: BranchSettings, tabular: bool) -> None:
        super().__init__()
        self.tabular, (hidden, outputs) = tabular, settings.layers
        self.scaler = RankScaler(width) if settings.ranked else Scaler(width)
        self.first = Layer(2 * width if self.tabular else width, hidden, dropout=0)
        self.second = Layer(hidden, outputs, DROPOUT)

    def forward(self, scaled: Tensor, known: Tensor, thinned: Thinned | None) -> Tensor:
        valid, values = any_known(known), torch.cat([scaled, known], dim=1) if self.tabular else scaled
        if not self.training:
            return self.second(self.first(values, thinned), thinned) * valid[:, None]
        # BatchNorm statistics must come from valid rows only, or the zeros leak in.
        outputs = self.second(self.first(values[valid], thinned), thinned)
        return outputs.new_zeros(len(values), outputs.shape[1]).index_put((valid,), outputs)


class Waves(nn.Module):
    """Cosines and sines of random mixes of scaled values, on which a linear fit is a fit with a Gaussian kernel.

    A class holds a region of the morphometric planes, not one side of a line, so the values alone would not do.
    """

    frequencies: Tensor
    mean: Tensor

    def __init__(self, width: int, beside: int) -> None:
        super().__init__()
        self.amplitude = math.sqrt(WAVE_WEIGHT * beside / WAVES)
        self.register_buffer("frequencies", torch.randn(width, WAVES) / math.sqrt(width))
        self.register_buffer("mean", torch.zeros(2 * WAVES))

    def fit(self, scaled: Tensor) -> None:
        """Centre the waves on training rows, so that dropping one moves no class on average."""
        self.mean = self.mean + self(scaled).mean(dim=0)

    def forward(self, scaled: Tensor) -> Tensor:
        phases = scaled @ self.frequencies
        return self.amplitude * torch.cat([phases.cos(), phases.sin()], dim=1) - self.mean


class FusionNet(nn.Module):
    """A branch a modality and a head over them, which corrects a linear probe.

    The probe reads the embedding. With ``joint``, galaxies that have any value of the tables that join the probe get
    one that reads those too. Those of `PROBES` in ``posteriors`` carry the uncertainty of their weights.
    """

    def __init__(
        self,
        widths: Mapping[str, int],
        branches: Mapping[str, BranchSettings],
        outputs: int,
        joint: bool = True,
        posteriors: Collection[str] = PROBES,
    ) -> None:
        super().__init__()
        self.widths, self.outputs = dict(widths), outputs
        self.branches = nn.ModuleDict(
            {name: Branch(width, branches[name], tabular=name != IMAGE) for name, width in widths.items()}
        )
        self.probe = DroppedLinear(widths[IMAGE], outputs, PROBE_DROPOUT) if IMAGE in widths else None
        self.joint, self.joining = None, [name for name in widths if branches[name].joins_probe]
        if joint and self.joining and IMAGE in widths:
            self.waves = Waves(sum(widths[name] for name in self.joining), widths[IMAGE])
            self.joint = DroppedLinear(widths[IMAGE] + 2 * WAVES, outputs, PROBE_DROPOUT)
        self.posteriors = nn.ModuleDict(
            {name: Posterior(probe.in_features, outputs) for name, probe in self.probes.items() if name in posteriors}
        )
        self.head = Layer(sum(branches[name].layers[1] for name in widths), HEAD_WIDTH, DROPOUT)
        self.out = DroppedLinear(HEAD_WIDTH, outputs, DROPOUT)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def scaler(self, name: str) -> Scaler:
        """Return a modality's scaler."""
        scaler = self.branches[name].scaler
        assert isinstance(scaler, Scaler)
        return scaler

    @property
    def probes(self) -> dict[str, DroppedLinear]:
        """Those of `PROBES` that the net has."""
        return {name: probe for name, probe in zip(PROBES, (self.probe, self.joint), strict=True) if probe is not None}

    def posterior(self, name: str) -> Posterior:
        """Return the posterior of the image's "probe", or of the "joint" one."""
        posterior = self.posteriors[name]
        assert isinstance(posterior, Posterior)
        return posterior

    def thinned(self, masks: Callable[[int, float], Tensor]) -> Thinned:
        """Apply keep-masks, made for a width and a rate and shaped (passes, 1, width), to the layers with dropout.

        Masking the weights is the same as masking their inputs, and does not copy the galaxies for every pass.
        """
        layers = [layer for layer in self.modules() if isinstance(layer, DroppedLinear) and layer.dropout]
        # An adapted net has one posterior for both of its probes.
        held = {probe: name if name in self.posteriors else "probe" for name, probe in self.probes.items()}
        shares = {probe: self.posterior(name).thinning for probe, name in held.items() if self.posteriors}
        thinned = {layer: layer.weight.detach() * masks(layer.in_features, layer.dropout) for layer in layers}
        return {layer: layer.weight.detach().lerp(each, shares.get(layer, 1)) for layer, each in thinned.items()}

    def scale(self, inputs: Mapping[str, Tensor]) -> Scaled:
        """Return each modality's scaled values and which are known."""
        return {name: self.scaler(name)(inputs[name]) for name in self.widths}

    def beside(self, scaled: Scaled) -> Tensor:
        """Return the values of the tables that join the probe."""
        return torch.cat([scaled[name][0] for name in self.joining], dim=1)

    def joined(self, scaled: Scaled) -> Tensor:
        """Return what the joint probe reads."""
        return torch.cat([scaled[IMAGE][0], self.waves(self.beside(scaled))], dim=1)

    def either(self, scaled: Scaled, joint: Tensor, alone: Tensor) -> Tensor:
        """Return the joint probe's logits for galaxies with any value that joins it, and else the image probe's."""
        known = torch.cat([scaled[name][1] for name in self.joining], dim=1)
        return joint.where(any_known(known)[:, None], alone)

    def probed(self, scaled: Scaled, thinned: Thinned | None = None) -> Tensor | float:
        """Return the logits of each galaxy's probe, or 0 in a net without the image."""
        if self.probe is None:
            return 0.0
        alone = self.probe(scaled[IMAGE][0], thinned)
        return alone if self.joint is None else self.either(scaled, self.joint(self.joined(scaled), thinned), alone)

    def correction(self, scaled: Scaled, thinned: Thinned | None = None) -> Tensor:
        """Return what the branches add to the probe's logits."""
        fused = torch.cat([branch(*scaled[name], thinned) for name, branch in self.branches.items()], dim=-1)
        return self.out(self.head(fused, thinned), thinned)

    def spread(self, scaled: Scaled, passes: Tensor, draws: Tensor) -> Tensor:
        """Move each pass's logits by its draw, of those shaped (passes, outputs), from the probes' posteriors."""
        if self.probe is None or not self.posteriors:
            return passes
        if self.joint is None or "joint" not in self.posteriors:
            return self.posterior("probe")(scaled[IMAGE][0], self.probed(scaled), passes, draws)
        alone = self.posterior("probe")(scaled[IMAGE][0], self.probe(scaled[IMAGE][0]), passes, draws)
        joined = self.joined(scaled)
        return self.either(scaled, self.posterior("joint")(joined, self.joint(joined), passes, draws), alone)

    def trusted(self, share: float) -> FusionNet:
        """Return a copy that makes only a share of this net's correction. With none it is the probes alone."""
        net = copy.deepcopy(self)
        net.out.load_state_dict({name: share * weight for name, weight in self.out.state_dict().items()})
        return net

    def forward(
        self, inputs: Mapping[str, Tensor], thinned: Thinned | None = None, draws: Tensor | None = None
    ) -> Tensor:
        """Return logits shaped (galaxies, outputs), or with ``thinned`` (passes, galaxies, outputs).

        With ``draws`` too, the passes are `spread` over the probes' posteriors.
        """
        scaled = self.scale(inputs)
        logits = self.correction(scaled, thinned) + self.probed(scaled, thinned)
        return logits if draws is None else self.spread(scaled, logits, draws)
