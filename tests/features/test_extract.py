import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import xarray as xr
from PIL import Image
from safetensors.torch import load_file, save_file

import fusion
from fusion.data.simulate import simulate_galaxy
from fusion.features import precision
from fusion.features.backbone import open_backbone
from fusion.features.encoders import load_encoder
from fusion.features.readout import dihedral
from fusion.features.saliency import saliency

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif("int8" not in precision.offered("dinov2", CPU), reason="int8 needs an x86 CPU")


@pytest.fixture
def folder(survey, tmp_path):
    (tmp_path / "few").mkdir()
    for path in sorted((survey[0].parent / "images").iterdir())[:6]:
        shutil.copy(path, tmp_path / "few")
    return tmp_path / "few"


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
    encoder = load_encoder(backbone, backbone.read_with("centre"))
    frames = torch.tensor(encoder.readout.frame(simulate_galaxy("spiral", np.random.default_rng(0)).rgb())).repeat(
        3, 1, 1, 1
    )
    frames[1, :42, :42], frames[2, 100:124, 100:124] = 255, 0
    same, corner, core = precision.Runner(encoder, "fp32", CPU)(frames)
    assert len(encoder.network.blocks) == 3
    assert torch.allclose(same, corner, atol=1e-5)
    assert not torch.allclose(same, core, atol=0.01)


@needs_int8
@pytest.mark.parametrize("kind", [name for name in precision.offered("dinov2", CPU) if "int8" in name])
def test_int8_is_close_to_fp32_and_independent_of_the_batch(kind, backbone):
    opened = open_backbone(backbone)
    encoder = load_encoder(opened, opened.readout)
    frames = torch.randint(256, (3, 224, 224, 3), dtype=torch.uint8) // torch.tensor([1, 4, 30]).view(3, 1, 1, 1)
    fast, exact = (precision.Runner(encoder, name, CPU) for name in (kind, "fp32"))
    assert torch.cosine_similarity(fast(frames), exact(frames)).min() > 0.995
    assert not torch.equal(fast(frames), exact(frames))
    assert torch.allclose(fast(frames)[2], fast(frames[2:])[0], atol=1e-3)


@needs_int8
def test_a_precision_that_computes_wrongly_is_passed_over(backbone, monkeypatch):
    opened = open_backbone(backbone)
    encoder = load_encoder(opened, opened.readout)
    assert precision.fastest_correct(encoder, "dinov2", CPU).precision.startswith("int8")
    for name in ("WEIGHT_LIMIT", "FINE_WEIGHT_LIMIT"):
        monkeypatch.setattr(f"fusion.features.int8.{name}", 1)
    assert "int8" not in precision.fastest_correct(encoder, "dinov2", CPU).precision


def test_nothing_is_computed_twice_and_nothing_stale_is_served(folder, foreign_backbone, tmp_path):
    weights = shutil.copytree(foreign_backbone, tmp_path / "weights")

    def computed(**options):
        return fusion.extract_features(
            folder, tmp_path / "run", backbone=weights, **{"precision": "fp32", **options}
        ).computed

    assert [computed(), computed()] == [6, 0]
    Image.open(folder / "sim-000000.jpg").rotate(90).save(folder / "sim-000001.jpg")
    assert computed() == 1
    assert [computed(pooling="cls"), computed(views=2), computed(greyscale=True), computed(precision="bf16")] == [6] * 4
    state = {name: value * 1.01 for name, value in load_file(weights / "model.safetensors").items()}
    save_file(state, weights / "model.safetensors")
    assert computed() == 6


def test_the_store_opens_in_xarray_and_lists_failures(folder, backbone, tmp_path):
    (folder / "broken.jpg").write_bytes((folder / "sim-000000.jpg").read_bytes()[:900])
    fusion.extract_features(folder, tmp_path / "run", backbone=backbone)
    with xr.open_zarr(tmp_path / "run" / "features.zarr") as store:
        assert store["embedding"].sizes == {"galaxy": 6, "feature": 48}
        assert store["embedding"].sel(galaxy="sim-000003").std() > 0
        assert "truncated" in store.attrs["failures"]["broken"]


def test_views_differ_and_their_mean_depends_less_on_orientation(folder, backbone, tmp_path):
    assert len({dihedral(np.arange(9).reshape(3, 3), view).tobytes() for view in range(8)}) == 8
    frames, _ = open_backbone(backbone).readout.frames(np.array(Image.open(folder / "sim-000000.jpg")), 16)
    assert len({frame.tobytes() for frame in frames}) == 16
    Image.open(folder / "sim-000000.jpg").transpose(Image.TRANSPOSE).save(folder / "turned.png")
    one, eight = (
        fusion.extract_features(folder, tmp_path / "run", backbone=backbone, views=n).features.embeddings
        for n in (1, 8)
    )
    assert np.abs(eight[0] - eight[-1]).max() < 0.5 * np.abs(one[0] - one[-1]).max()


def test_steadying_draws_the_views_of_a_real_galaxy_together(real_data):
    backbone = open_backbone("dinov2-base")
    encoder = load_encoder(backbone, backbone.read_with("centre"))
    paths = sorted((real_data / "galaxy10-1000" / "images").iterdir())[::125]
    frames = [encoder.readout.frame(np.array(Image.open(path))) for path in paths]
    views = torch.tensor(np.array([dihedral(frame, view) for frame in frames for view in (0, 4)]))

    def share_within():
        embeddings = precision.Runner(encoder, "fp32", CPU)(views)
        return embeddings.unflatten(0, (-1, 2)).var(dim=1).sum() / embeddings.var(dim=0).sum()

    steadied = share_within()
    encoder.damped.zero_()
    assert steadied < 0.9 * share_within()


@pytest.mark.parametrize("pooling", ["centre", "cls"])
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timm_encoders(architecture, pooling, folder, tmp_path):
    import timm

    model = timm.create_model(architecture)
    timm.models._hub.save_for_hf(model, tmp_path / "zoobot-encoder", safe_serialization=True)
    features = fusion.extract_features(
        folder, tmp_path / "run", backbone=tmp_path / "zoobot-encoder", pooling=pooling
    ).features
    assert features.embeddings.shape == (6, model.num_features)
    assert features.embeddings.std(axis=0).max() > 0
    assert "Galaxy Zoo votes" in features.provenance.doubt


def test_imported_features_are_of_unknown_origin(folder, tmp_path):
    array = np.random.default_rng(0).normal(size=(6, 10))
    array[2, 3] = np.nan
    np.save(tmp_path / "dino_features.npy", array)
    done = fusion.import_features(folder, tmp_path / "dino_features.npy", tmp_path / "run")
    assert "origin is unknown" in done.features.provenance.doubt
    assert list(done.failures) == ["sim-000002"]
    np.testing.assert_allclose(done.features.embeddings[2], array[3], rtol=1e-6)
    np.save(tmp_path / "dino_features.npy", array[:5])
    with pytest.raises(fusion.FusionError, match=r"shaped \(6, width\)"):
        fusion.import_features(folder, tmp_path / "dino_features.npy", tmp_path / "run")


def test_a_failed_download_says_how_to_use_a_folder(monkeypatch):
    def refuse(*arguments):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(fusion.FusionError, match=r"(?s)no network.*into a folder and pass it as --backbone"):
        open_backbone("nobody/nothing")


def test_saliency_lies_where_the_read_out_looks(backbone):
    opened = open_backbone(backbone)
    frame = opened.readout.frame(simulate_galaxy("spiral", np.random.default_rng(0)).rgb())
    weight = saliency(load_encoder(opened, opened.readout), frame, lambda embedding: embedding[0, 0])
    assert (weight.max(), weight[:20].max()) == (1, 0)
    assert weight[98:126, 98:126].mean() > 2 * weight[50:70, 98:126].mean()


def test_weights_replaced_after_the_command_began_are_refused(backbone, tmp_path):
    opened = open_backbone(shutil.copytree(backbone, tmp_path / "b"))
    weights = opened.folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"else")
    with pytest.raises(fusion.FusionError, match="was replaced"):
        load_encoder(opened, opened.readout)
