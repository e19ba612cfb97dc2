import shutil

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from safetensors.torch import load_file, save_file

import fusion
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.backbones.backbone import open_backbone
from fusion.features.framing.frames import cut_views, dihedral, first_frame
from fusion.features.saliency import saliency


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
    frames, _ = cut_views(open_backbone(backbone).settings, np.array(Image.open(folder / "sim-000000.jpg")), 16)
    assert len({frame.tobytes() for frame in frames}) == 16
    Image.open(folder / "sim-000000.jpg").transpose(Image.TRANSPOSE).save(folder / "turned.png")
    one, eight = (
        fusion.extract_features(folder, tmp_path / "run", backbone=backbone, views=n).features.embeddings
        for n in (1, 8)
    )
    assert np.abs(eight[0] - eight[-1]).max() < 0.5 * np.abs(one[0] - one[-1]).max()


def test_imported_features_are_of_unknown_origin(folder, tmp_path):
    array = np.random.default_rng(0).normal(size=(6, 10))
    array[2, 3] = np.nan
    np.save(tmp_path / "dino_features.npy", array)
    done = fusion.import_features(folder, tmp_path / "run", features=tmp_path / "dino_features.npy")
    assert "origin is unknown" in done.features.provenance.doubt
    assert list(done.failures) == ["sim-000002"]
    np.testing.assert_allclose(done.features.embeddings[2], array[3], rtol=1e-6)
    np.save(tmp_path / "dino_features.npy", array[:5])
    with pytest.raises(fusion.FusionError, match=r"shaped \(6, width\)"):
        fusion.import_features(folder, tmp_path / "run", features=tmp_path / "dino_features.npy")


def test_saliency_lies_where_the_pooling_looks(backbone):
    opened = open_backbone(backbone)
    frame = first_frame(opened.settings, simulate_galaxy("spiral", np.random.default_rng(0)).rgb())
    weight = saliency(opened.load(opened.settings), frame, lambda embedding: embedding[0, 0])
    assert (weight.max(), weight[:20].max()) == (1, 0)
    assert weight[98:126, 98:126].mean() > 2 * weight[50:70, 98:126].mean()
