import pytest
import torch

from fusion.features import precision
from fusion.features.backbones.backbone import open_backbone
from fusion.features.backbones.registry import families

CPU, DINOV2 = torch.device("cpu"), families()["dinov2"]
needs_int8 = pytest.mark.skipif("int8" not in precision.offered(DINOV2, CPU), reason="int8 needs an x86 CPU")


@needs_int8
@pytest.mark.parametrize("kind", [name for name in precision.offered(DINOV2, CPU) if "int8" in name])
def test_int8_is_close_to_fp32_and_independent_of_the_batch(kind, backbone):
    opened = open_backbone(backbone)
    encoder = opened.load(opened.settings)
    frames = torch.randint(256, (3, 224, 224, 3), dtype=torch.uint8) // torch.tensor([1, 4, 30]).view(3, 1, 1, 1)
    fast, exact = (precision.Runner(encoder, name, CPU) for name in (kind, "fp32"))
    assert torch.cosine_similarity(fast(frames), exact(frames)).min() > 0.995
    assert not torch.equal(fast(frames), exact(frames))
    assert torch.allclose(fast(frames)[2], fast(frames[2:])[0], atol=1e-3)


@needs_int8
def test_a_precision_that_computes_wrongly_is_passed_over(backbone):
    opened = open_backbone(backbone)
    encoder = opened.load(opened.settings)
    assert precision.fastest_correct(encoder, DINOV2, CPU).precision.startswith("int8")
    # One huge channel, which the next layer ignores, leaves 8 bits nothing for the others.
    with torch.no_grad():
        for block in encoder.network.blocks:
            block.norm2.bias[0], block.fc1.weight[:, 0] = 1e4, 0
    assert "int8" not in precision.fastest_correct(encoder, DINOV2, CPU).precision
