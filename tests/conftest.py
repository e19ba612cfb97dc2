import gc
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import fusion
from fusion.data.sources.simulate import simulate_survey

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# A worker ends up holding millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(100_000)

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of public survey data beside the checkout."""
    if not REAL_DATA.is_dir():
        pytest.skip("needs the survey data in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """The catalogue and photometry of 150 simulated galaxies. Do not change them: copy the folder."""
    return simulate_survey(tmp_path_factory.mktemp("survey"), 150, size=128)


@pytest.fixture(scope="session")
def foreign_backbone(tmp_path_factory):
    """A tiny DINOv2 with random weights, as transformers saves it."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("foreign-backbone")
    config = Dinov2Config(hidden_size=48, num_hidden_layers=4, num_attention_heads=2, initializer_range=0.1)
    Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def backbone(foreign_backbone, tmp_path_factory):
    """The same weights, with the record that they have seen no galaxy."""
    from safetensors.torch import save_file

    from fusion.data.copies.provenance import Provenance
    from fusion.features.backbones.backbone import describe_backbone, open_backbone

    folder, foreign = tmp_path_factory.mktemp("backbone"), open_backbone(foreign_backbone)
    encoding = foreign.settings_for("centre")
    save_file(foreign.load(encoding).network.state_dict(), folder / "model.safetensors")
    describe_backbone(folder, "dinov2", foreign.config, encoding, Provenance())
    return folder


@pytest.fixture(scope="session")
def finished(survey, backbone, tmp_path_factory):
    """A work folder in which the whole job has run. Do not change it: use `job`."""
    workdir = tmp_path_factory.mktemp("finished") / "run"
    fusion.run(survey[0], workdir, photometry=survey[1], backbone=backbone)
    return workdir


@pytest.fixture
def job(finished, tmp_path):
    """A copy of the finished work folder."""
    return Path(shutil.copytree(finished, tmp_path / "run"))


@pytest.fixture
def own_survey(survey, tmp_path):
    """The catalogue of a copy of the survey that a test may change."""
    return Path(shutil.copytree(survey[0].parent, tmp_path / "survey")) / "catalogue.csv"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the `fusion` command in an empty folder, and return its exit status, stdout and stderr."""
    from fusion.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        fusion.show_progress(False)
        return stop.value.code, *capsys.readouterr()

    return run
