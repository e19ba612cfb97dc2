import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import fusion
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features import precision
from fusion.features.backbones.backbone import open_backbone
from fusion.features.framing.frames import dihedral, first_frame

CPU = torch.device("cpu")


def published_recipe(name, paths):
    processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": 256},
        crop_size={"height": 224, "width": 224},
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    pixels = processor([np.array(Image.open(path)) for path in paths], return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(name)(**pixels).pooler_output.numpy()


@pytest.mark.parametrize("variant", ["plain", "swiglu", "registers"])
def test_cls_pooling_matches_transformers(variant, folder, tmp_path):
    kind = "Dinov2WithRegisters" if variant == "registers" else "Dinov2"
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=48, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=518,
        use_swiglu_ffn=variant == "swiglu", layerscale_value=0.5, initializer_range=0.1,
    )  # fmt: skip
    getattr(transformers, f"{kind}Model")(config).save_pretrained(tmp_path / "model")
    Image.open(folder / "sim-000000.jpg").resize((301, 217)).save(folder / "wide.png")
    done = fusion.extract_features(
        folder, tmp_path / "run", backbone=tmp_path / "model", pooling="cls", precision="fp32"
    )
    expected = published_recipe(tmp_path / "model", sorted(folder.iterdir()))
    np.testing.assert_allclose(done.features.embeddings, expected, atol=1e-4)


def test_released_weights_on_real_galaxies(real_data, tmp_path):
    paths = sorted((real_data / "galaxy10-1000" / "images").iterdir())[::170]
    pd.DataFrame({"file": paths}).to_csv(tmp_path / "c.csv", index=False)

    def embed(**options):
        return fusion.extract_features(tmp_path / "c.csv", tmp_path, backbone="dinov2-small", **options).features

    exact = embed(pooling="cls", precision="fp32")
    np.testing.assert_allclose(exact.embeddings, published_recipe("facebook/dinov2-small", paths), atol=1e-4)
    assert exact.provenance.doubt == ""
    fast, slow = (torch.tensor(embed(precision=name).embeddings) for name in ("auto", "fp32"))
    assert torch.cosine_similarity(fast, slow).min() > 0.995


def test_centre_pooling_ignores_the_corners_and_skips_late_blocks(foreign_backbone):
    backbone = open_backbone(foreign_backbone)
    encoder = backbone.load(backbone.settings_for("centre"))
    frames = torch.tensor(
        first_frame(encoder.settings, simulate_galaxy("spiral", np.random.default_rng(0)).rgb())
    ).repeat(3, 1, 1, 1)
    frames[1, :42, :42], frames[2, 100:124, 100:124] = 255, 0
    same, corner, core = precision.Runner(encoder, "fp32", CPU)(frames)
    assert len(encoder.network.blocks) == 3
    assert torch.allclose(same, corner, atol=1e-5)
    assert not torch.allclose(same, core, atol=0.01)


def test_damping_draws_the_views_of_a_real_galaxy_together(real_data):
    backbone = open_backbone("dinov2-base")
    encoder = backbone.load(backbone.settings_for("centre"))
    paths = sorted((real_data / "galaxy10-1000" / "images").iterdir())[::125]
    frames = [first_frame(encoder.settings, np.array(Image.open(path))) for path in paths]
    views = torch.tensor(np.array([dihedral(frame, view) for frame in frames for view in (0, 4)]))

    def share_within():
        embeddings = precision.Runner(encoder, "fp32", CPU)(views)
        return embeddings.unflatten(0, (-1, 2)).var(dim=1).sum() / embeddings.var(dim=0).sum()

    damped = share_within()
    encoder.damped.zero_()
    assert damped < 0.9 * share_within()
