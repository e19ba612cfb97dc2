import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fusion.features.training.depthwise import DepthwiseConv, speed_up


@given(st.integers(1, 9), st.sampled_from([3, 5]), st.integers(1, 2), st.integers(1, 11))
def test_the_fast_depthwise_gradient_is_torchs(side, kernel, stride, count):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(6, 6, kernel, stride, kernel // 2, groups=6, bias=False))
    pixels, weight = torch.randn(count, 6, side, 7, requires_grad=True), network[0].weight

    def gradients():
        return torch.autograd.grad(network(pixels).sin().sum(), (pixels, weight))

    expected = gradients()
    speed_up(network)
    assert isinstance(network[0], DepthwiseConv)
    torch.testing.assert_close(gradients(), expected, atol=1e-4, rtol=1e-4)


def test_replacing_layers_keeps_the_parameters_and_draws_no_random_numbers():
    network = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Sequential(nn.Conv2d(6, 6, 3, groups=6, bias=False)))
    before, random = [(name, id(weight)) for name, weight in network.named_parameters()], torch.get_rng_state()
    speed_up(network)
    assert [type(network[0]), type(network[1][0])] == [nn.Conv2d, DepthwiseConv]
    assert [(name, id(weight)) for name, weight in network.named_parameters()] == before
    assert torch.equal(torch.get_rng_state(), random)
