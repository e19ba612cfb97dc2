"""The GPU's path, without one. Fake and meta tensors hold no values, but refuse to be mixed with the CPU's."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode

import fusion
from fusion.features import precision
from fusion.features.backbones.backbone import open_backbone
from fusion.features.backbones.registry import families
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.training import loop
from fusion.features.training.classifier import Classifier

CPU, MPS = torch.device("cpu"), torch.device("mps")


class NoDoubles(TorchDispatchMode):
    """Apple's GPUs have no float64."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        assert getattr(result, "dtype", None) != torch.float64, operation
        return result


def timm_encoder(pooling):
    return families()["timm"].build({"architecture": "test_resnet"}, EncoderSettings.plain(pooling, 64, 1), None)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this build of torch cannot fake a CUDA tensor")
@pytest.mark.parametrize("pooling", ["centre", "cls"])
@pytest.mark.parametrize("family", ["dinov2", "timm"])
def test_an_encoder_computes_wholly_on_its_device(family, pooling, foreign_backbone):
    opened = open_backbone(foreign_backbone)
    encoder = timm_encoder(pooling) if family == "timm" else opened.load(opened.settings_for(pooling))
    size, width = encoder.settings.size, encoder.measure_width()
    with FakeTensorMode(allow_non_fake_inputs=True), NoDoubles(), torch.no_grad():
        moved = {
            name: torch.empty(each.shape, dtype=each.dtype, device="cuda")
            for name, each in [*encoder.named_parameters(), *encoder.named_buffers()]
        }
        frames = torch.zeros(2, size, size, 3, dtype=torch.uint8, device="cuda")
        embeddings = torch.func.functional_call(encoder, moved, frames)
    assert (embeddings.device.type, embeddings.shape) == ("cuda", (2, width))


def test_every_step_of_an_epoch_stays_on_the_models_device():
    model = Classifier(timm_encoder("centre"), 2).to("meta")
    images, steps = np.zeros((8, 64, 64, 3), np.uint8), []
    examples = loop.Examples(images, range(8), torch.arange(8) % 2, lambda image, seed: image)
    optimiser, settings = torch.optim.AdamW(model.parameters()), loop.LoopSettings(1, 4, 1, 0, "fp32")
    # Only the epoch's mean loss is ever fetched from the device, and a meta tensor has no value to give.
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)), pytest.raises(RuntimeError, match="item"):
        loop.run_epoch(model, optimiser, torch.nn.functional.cross_entropy, examples, settings, 1)
    assert len(steps) == 2


def test_a_gpu_without_bf16_is_offered_fp16_and_refuses_bf16():
    dinov2 = families()["dinov2"]
    assert precision.offered(dinov2, MPS) == ["fp16", "fp32"]
    for asked, device in (("bf16", MPS), ("int8", MPS), ("fp16", CPU)):
        with pytest.raises(fusion.FusionError, match="--precision auto"):
            precision.resolve(asked, dinov2, device)


def test_tf32_is_off_while_a_network_runs_and_the_callers_choice_returns():
    convolutions = torch.backends.cudnn.conv
    before = convolutions.fp32_precision
    with precision.without_tf32():
        assert convolutions.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert convolutions.fp32_precision == before == "tf32"


def test_the_environment_chooses_the_device(monkeypatch):
    monkeypatch.setenv("FUSION_DEVICE", "cpu")
    assert precision.best_device() == CPU
    for name in ("gpu", "cuda" if torch.backends.mps.is_available() else "mps"):
        monkeypatch.setenv("FUSION_DEVICE", name)
        with pytest.raises(fusion.FusionError, match="FUSION_DEVICE"):
            precision.best_device()
