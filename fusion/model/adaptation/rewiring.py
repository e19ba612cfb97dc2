"""Changes to a trained net that leave it an ordinary net, to be stored and run as any other."""

import copy
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fusion.data.arrays import FloatArray
from fusion.model.modalities.registry import branches
from fusion.model.net import DroppedLinear, FusionNet
from fusion.model.posterior import Belief, Posterior


@dataclass(frozen=True)
class Correction:
    """New logits are old logits @ ``mixing`` + the scaled embedding @ ``weight`` + ``bias``."""

    mixing: FloatArray
    weight: FloatArray
    bias: FloatArray

    def __call__(self, logits: FloatArray, values: FloatArray) -> FloatArray:
        return logits @ self.mixing + values @ self.weight + self.bias


def _kept(sizes: dict[str, int], names: Collection[str]) -> Tensor:
    return torch.tensor([name in names for name, size in sizes.items() for _ in range(size)])


def reading_only(net: FusionNet, names: Collection[str]) -> FusionNet:
    """Return a net of some modalities, which answers as this one does when every value of the others is unknown."""
    settings, state = branches(), net.state_dict()
    widths = {name: width for name, width in net.widths.items() if name in names}
    with torch.random.fork_rng(devices=[]):
        new = FusionNet(widths, settings, net.outputs, net.joint is not None, list(net.posteriors))
    fused = _kept({name: settings[name].layers[1] for name in net.widths}, names)
    state["head.linear.weight"] = state["head.linear.weight"][:, fused]
    if new.joint is not None:
        state["waves.frequencies"] = net.waves.frequencies[
            _kept({each: net.widths[each] for each in net.joining}, names)
        ]
    new.load_state_dict({name: state[name] for name in new.state_dict()})
    return new.eval()


def _set(layer: DroppedLinear, weight: FloatArray, bias: FloatArray) -> None:
    layer.out_features = len(bias)
    layer.weight, layer.bias = (nn.Parameter(torch.tensor(each, dtype=torch.float32), False) for each in (weight, bias))


def corrected(net: FusionNet, correction: Correction, belief: Belief) -> FusionNet:
    """Return a copy with a correction folded into its last layers, and the belief in the place of its posteriors."""
    net = copy.deepcopy(net)
    net.outputs = len(correction.bias)

    def mixed(layer: DroppedLinear) -> tuple[FloatArray, FloatArray]:
        return correction.mixing.T @ layer.weight.detach().numpy(), layer.bias.detach().numpy() @ correction.mixing

    _set(net.out, *mixed(net.out))
    for layer in net.probes.values():
        weight, bias = mixed(layer)
        weight[:, : len(correction.weight)] += correction.weight.T
        _set(layer, weight, bias + correction.bias)
    net.posteriors = nn.ModuleDict({"probe": Posterior(len(correction.weight), net.outputs)})
    net.posterior("probe").hold(net.probes["probe"].calming(belief))
    return net
