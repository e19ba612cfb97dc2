import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file, save_file

import fusion
from fusion.features.backbones.backbone import open_backbone

TINY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = {**TINY, "image_size": 64, "patch_size": 8, "initializer_range": 0.2}
BICUBIC = {"resample": 3, "image_mean": [0.2, 0.3, 0.4], "image_std": [0.5, 0.4, 0.3]}
WHOLE = {**BICUBIC, "size": {"height": 64, "width": 64}}
# A model as it is published, its image processor, and the library's own summary of an image.
MODELS = {
    "vit classifier": (
        lambda: tf.ViTForImageClassification(tf.ViTConfig(**VIT)),
        lambda: tf.ViTImageProcessorPil(**WHOLE),
        lambda model, pixels: model.vit(pixels).last_hidden_state[:, 0],
    ),
    "resnet classifier": (
        lambda: tf.ResNetForImageClassification(tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
        lambda: tf.ConvNextImageProcessorPil(size={"shortest_edge": 70}, crop_pct=0.875, **BICUBIC),
        lambda model, pixels: model.resnet(pixels).pooler_output.flatten(1),
    ),
    "clip": (
        lambda: tf.CLIPModel(tf.CLIPConfig(text_config=TINY, vision_config=VIT)),
        lambda: tf.CLIPImageProcessorPil(size={"shortest_edge": 80}, crop_size=64, **BICUBIC),
        lambda model, pixels: model.vision_model(pixels).pooler_output,
    ),
    "masked autoencoder": (
        lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**VIT)),
        lambda: tf.EfficientNetImageProcessorPil(**WHOLE, rescale_offset=True, rescale_factor=1 / 127.5),
        lambda model, pixels: model(pixels).last_hidden_state[:, 0],
    ),
}


def publish(kind, folder):
    torch.manual_seed(0)
    model, processor = MODELS[kind][0]().eval(), MODELS[kind][1]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def vit(tmp_path):
    publish("vit classifier", tmp_path / "vit")
    return tmp_path / "vit"


@pytest.mark.parametrize("kind", MODELS)
def test_cls_pooling_is_the_librarys_own_result(kind, folder, tmp_path):
    model, processor = publish(kind, tmp_path / "model")
    model.config.mask_ratio = 0.0
    pixels = processor([np.array(Image.open(path)) for path in sorted(folder.iterdir())], return_tensors="pt")
    expected = MODELS[kind][2](model, pixels["pixel_values"]).detach()
    done = fusion.extract_features(folder, tmp_path, backbone=tmp_path / "model", pooling="cls", precision="fp32")
    np.testing.assert_allclose(done.features.embeddings, expected, atol=1e-4)
    assert "no record of which galaxies" in done.features.provenance.doubt


@pytest.mark.parametrize("kind", MODELS)
def test_centre_pooling_weights_the_middle(kind, tmp_path):
    publish(kind, tmp_path)
    backbone = open_backbone(tmp_path)
    frames = torch.full((3, backbone.config["size"], backbone.config["size"], 3), 60)
    frames[1, :16, :16], frames[2, 24:40, 24:40] = 255, 255
    plain, corner, middle = backbone.load(backbone.settings_for("centre"))(frames)
    assert (middle - plain).norm() > 2 * (corner - plain).norm()


def test_a_copied_model_predicts_without_the_folder_of_its_backbone(vit, survey, folder, tmp_path):
    fusion.extract_features(survey[0], tmp_path / "run", backbone=vit, precision="fp32")
    assert fusion.train(tmp_path / "run")["leakage"] == "unverifiable"
    before = fusion.predict(folder, tmp_path / "run")
    copied = shutil.copytree(tmp_path / "run" / "model", tmp_path / "elsewhere")
    shutil.rmtree(vit)
    shutil.rmtree(tmp_path / "run")
    pd.testing.assert_frame_equal(fusion.predict(folder, tmp_path, model=copied), before, atol=1e-5)


def test_a_fine_tuned_model_opens_with_its_new_weights(vit, survey, tmp_path):
    with pytest.raises(fusion.FusionError, match="Use --model transformers"):
        fusion.finetune(survey[0], tmp_path / "run", model="dinov2", backbone=vit)
    done = fusion.finetune(survey[0], tmp_path / "run", backbone=vit, epochs=1)
    before, after = (
        backbone.load(backbone.settings_for(None)).network.state_dict()
        for backbone in map(open_backbone, (vit, done.folder))
    )
    torch.testing.assert_close(after, load_file(done.folder / "model.safetensors"), atol=0, rtol=0)
    assert not torch.equal(before["layernorm.weight"], after["layernorm.weight"])


def test_other_preprocessing_makes_another_backbone(vit):
    before = open_backbone(vit).identity
    tf.ViTImageProcessorPil(size=64).save_pretrained(vit)
    assert open_backbone(vit).identity != before


def test_code_beside_the_weights_is_never_run(vit, folder, tmp_path):
    (vit / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    configure(vit, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"}, attn_implementation="no-such-kind")
    assert fusion.extract_features(folder, tmp_path / "run", backbone=vit, precision="fp32").computed == 6
    configure(vit, model_type="own")
    with pytest.raises(fusion.FusionError, match="does not define 'own'"):
        fusion.extract_features(folder, tmp_path / "run", backbone=vit)
    assert not (tmp_path / "ran").exists()


def drop_a_layer(folder):
    state = load_file(folder / "model.safetensors")
    save_file({name: state[name] for name in state if "cls_token" not in name}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: tf.BertConfig().save_pretrained(folder), "not an image encoder"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "preprocessor_config.json: missing"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "damaged, or it holds more",
        ),
        (lambda folder: tf.ViTImageProcessorPil(size=96).save_pretrained(folder), "doesn't match model"),
        (drop_a_layer, "no weights for 'embeddings.cls_token'"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(spoil, message, vit, folder, tmp_path):
    spoil(vit)
    with pytest.raises(fusion.FusionError, match=message):
        fusion.extract_features(folder, tmp_path / "run", backbone=vit)
