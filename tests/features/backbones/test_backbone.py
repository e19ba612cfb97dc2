import os
import shutil
import subprocess
import sys

import pytest

import fusion
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.features.backbones.dinov2 import REVISIONS
from fusion.features.backbones.settings import EncoderSettings


def test_weights_replaced_after_the_command_began_are_refused(backbone, tmp_path):
    opened = open_backbone(shutil.copytree(backbone, tmp_path / "b"))
    weights = opened.folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"else")
    with pytest.raises(fusion.FusionError, match="was replaced"):
        opened.load(opened.settings)


def python(code, **environment):
    command = [sys.executable, "-c", f"from fusion.features.backbones.backbone import open_backbone\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_failed_download_says_how_to_use_a_folder(tmp_path):
    done = python("open_backbone('nobody/nothing')", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "FusionError: backbone 'nobody/nothing' is not a folder and cannot be downloaded" in done.stderr
    assert "into a folder and pass it as --backbone" in done.stderr


def test_opening_a_backbone_finds_every_family_and_imports_no_torch(foreign_backbone):
    done = python(
        f"import sys; open_backbone({str(foreign_backbone)!r}).settings_for(None)\n"
        "print('fusion.features.backbones.transformers' in sys.modules, 'torch' in sys.modules)"
    )
    assert done.stdout == "True False\n", done.stderr


def test_settings_are_stored_under_the_keys_that_caches_and_models_hold():
    record = {"pooling": "centre", "size": 224, "field": 1, "sigma": 0.0625, "blocks": 9, "tokens": 88}
    record |= {"span": 4.5, "mixed": 2, "steadying": "steady-dinov2-base-1"}
    assert list(EncoderSettings.from_record(record).record.items()) == list(record.items())


@pytest.mark.parametrize("commit", [REVISIONS[DEFAULT_BACKBONE], 40 * "0"], ids=["pinned", "of an earlier release"])
def test_cached_weights_are_found_without_a_network(commit, foreign_backbone, tmp_path):
    cached = tmp_path / "models--facebook--dinov2-base"
    for each in {commit, 40 * "0"}:
        shutil.copytree(foreign_backbone, cached / "snapshots" / each)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(40 * "0")
    done = python("print(open_backbone('dinov2-base').folder.name)", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert done.stdout.strip() == commit, done.stderr
