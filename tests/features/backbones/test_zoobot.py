"""Folders laid out as Zoobot's encoders are published, with small random networks."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

import fusion
from fusion.features.backbones.backbone import open_backbone
from fusion.study.network import build_network, grey_settings, network_config
from fusion.study.settings import StudySettings

FRAMES = torch.from_numpy(np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8))


def publish(folder, channels=3, declared=3):
    """Only a pickle, no head, and a configuration that still has ImageNet's statistics."""
    torch.manual_seed(0)
    model = timm.create_model("test_convnext", in_chans=channels, num_classes=0).eval()
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    trained = {"input_size": [declared, 64, 64], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    trained |= {"num_classes": 1000, "first_conv": "stem.0", "classifier": "head.fc"}
    config = {"architecture": "test_convnext", "num_classes": 0, "pretrained_cfg": trained}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def embedded(folder, **changes):
    opened = open_backbone(folder)
    return opened.load(replace(opened.settings_for("cls"), **changes)).eval()(FRAMES)


@pytest.mark.parametrize(("channels", "declared"), [(3, 3), (1, 3), (1, 1)])
def test_an_encoder_sees_pixels_from_0_to_1(channels, declared, tmp_path):
    model = publish(folder := tmp_path / "zoobot-encoder", channels, declared)
    pixels = FRAMES.permute(0, 3, 1, 2) / 255
    expected = model(pixels if channels == 3 else pixels.mean(dim=1, keepdim=True))
    torch.testing.assert_close(embedded(folder), expected, atol=1e-4, rtol=0)
    # A model of an earlier release recorded no range, and must be read as it was then.
    assert not torch.allclose(embedded(folder, unit_range=False), expected, atol=1e-2)


def test_a_card_tells_a_renamed_encoder_and_a_parent_folder_does_not(tmp_path):
    publish(folder := tmp_path / "zoobot-comparison" / "weights")
    assert not open_backbone(folder).settings_for(None).unit_range
    (folder / "README.md").write_text("# Model card for zoobot-encoder-convnext_nano")
    assert open_backbone(folder).settings_for(None).unit_range


def test_a_grey_encoder_extracts_and_can_be_copied_and_trained_further(folder, survey, tmp_path):
    publish(start := tmp_path / "zoobot-encoder-greyscale", channels=1)
    features = fusion.extract_features(folder, tmp_path / "run", backbone=start).features
    assert features.embeddings.std(axis=0).min() > 0
    assert "Galaxy Zoo votes" in features.provenance.doubt
    (opened := open_backbone(start)).copy_to(tmp_path / "copy")
    assert open_backbone(tmp_path / "copy").identity == opened.identity

    options = {"model": "efficientnet-b0", "backbone": start, "pooling": "cls", "epochs": 1, "learning_rate": 1e-9}
    tuned = fusion.finetune(survey[0], tmp_path / "tuned", **options).folder
    torch.testing.assert_close(embedded(tuned), embedded(start), atol=1e-3, rtol=0)
    study = StudySettings(image_size=64)
    cell = build_network(network_config(study, opened), grey_settings(study), 2, opened)[0]
    torch.testing.assert_close(cell.eval()(FRAMES), embedded(start), atol=1e-4, rtol=0)


def test_a_pickle_that_holds_code_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    publish(folder := tmp_path / "zoobot-encoder")
    torch.save({"stem.0.weight": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(fusion.FusionError, match="never run"):
        embedded(folder)
    assert not (tmp_path / "made").exists()
