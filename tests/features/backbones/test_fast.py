import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

import fusion
from fusion.features.backbones.backbone import open_backbone


@pytest.fixture(scope="module")
def embedded(survey, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("fast")
    return workdir, fusion.extract_features(survey[0], workdir, backbone="fast").features


def test_a_model_names_the_shipped_weights_and_is_clean(embedded, survey, tmp_path):
    workdir, features = embedded
    assert features.embeddings.shape == (150, 768)
    metrics = fusion.train(workdir)
    assert metrics["leakage"] == "clean"
    assert metrics["accuracy"] > 0.8
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    record = (model / "model.json").read_text()
    assert not (model / "backbone").exists()
    assert str(open_backbone("fast").folder) not in record
    assert "without their labels" in json.loads(record)["inputs"]["image"]["pretraining"]
    assert len(fusion.predict(survey[0].parent / "images" / "sim-000000.jpg", tmp_path / "new", model=model)) == 1


def test_tuning_changes_all_but_the_first_filters(survey, tmp_path):
    done = fusion.finetune(survey[0], tmp_path, backbone="fast", epochs=1, learning_rate=1e-5)
    before, after = (open_backbone(name).read_weights() for name in ("fast", done.folder))
    same = {name for name in before if (before[name] == after[name]).all()}
    assert (done.record["started_from"], done.record["doubt"], done.record["best_epoch"]) == ("fast", "", 1)
    assert same == {"stem.0.weight", "stem.0.bias"}


def test_a_folder_called_fast_does_not_hide_the_backbone(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(backbone, "fast")
    assert [open_backbone(name).family.name for name in ("fast", "./fast", Path("fast"))] == [
        "fast",
        "dinov2",
        "dinov2",
    ]


def test_other_weights_of_the_same_shape_are_of_unknown_origin(tmp_path):
    copy = shutil.copytree(open_backbone("fast").folder, tmp_path / "copy")
    assert not open_backbone(copy).provenance.doubt
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-2] + b"no")
    assert "no record" in open_backbone(copy).provenance.doubt


def test_a_pooling_that_it_lacks_is_refused():
    with pytest.raises(fusion.FusionError, match="Leave out --pooling"):
        open_backbone("fast").settings_for("cls")


def test_it_loads_without_the_libraries_of_other_families():
    code = (
        "import sys; from fusion.features.backbones.backbone import open_backbone\n"
        "fast = open_backbone('fast'); fast.load(fast.settings_for(None))\n"
        "print(*sorted({'huggingface_hub', 'timm', 'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "torch\n"


def test_it_tells_real_galaxies_of_a_survey_that_it_hardly_saw(real_data, tmp_path):
    folder = real_data / "galaxy10-1000"
    table = pd.read_csv(folder / "catalogue.csv", dtype=str).groupby("label").head(20)
    files = table[["id", "label"]].assign(file=[str(folder / name) for name in table["file"]])
    features = fusion.extract_features(files, tmp_path, backbone="fast").features
    labels = table.set_index("id").loc[features.ids, "label"].to_numpy(str)
    # Chance is 0.1.
    assert np.mean(cross_val_score(RidgeClassifier(300), scale(features.embeddings.astype(float)), labels)) > 0.6
