import pytest

import fusion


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
