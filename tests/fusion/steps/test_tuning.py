import pandas as pd
import pytest

import fusion
from fusion.features.backbones.backbone import open_backbone
from fusion.features.backbones.registry import Tuning
from fusion.steps.remembered import Embedding
from fusion.steps.tuning import advice


@pytest.fixture(scope="module")
def tuned(survey, backbone, tmp_path_factory):
    """A catalogue of 40 galaxies, the work folder in which it was tuned on, and what `run` returned."""
    folder, table = tmp_path_factory.mktemp("tuned"), pd.read_csv(survey[0])
    table = table[table["label"].isin(table["label"].unique()[:2])].groupby("label").head(20)
    table.assign(file=[survey[0].parent / name for name in table["file"]]).to_csv(folder / "few.csv", index=False)
    return (
        folder / "few.csv",
        folder / "run",
        fusion.run(folder / "few.csv", folder / "run", backbone=backbone, finetune=True),
    )


def test_the_backbone_and_the_model_share_one_clean_split(tuned, backbone):
    _, workdir, done = tuned
    parts = pd.read_csv(workdir / "split.csv").set_index("id")["split"]
    roles = open_backbone(workdir / "backbone").provenance.galaxies["role"]
    assert set(roles.index[roles == "trained"]) == set(parts.index[parts == "train"])
    assert (done.audit.verdict, done.metrics["galaxies"]) == ("clean", (parts == "test").sum())
    assert (
        open_backbone(workdir / "model" / "backbone").weights_digest
        == done.results["finetune"].record["weights_digest"]
    )
    assert done.results["finetune"].record["started_from"] == str(backbone)


@pytest.mark.parametrize(("finetune", "named"), [(True, False), (True, True), (False, False)])
def test_a_second_run_neither_tunes_twice_nor_goes_back_to_frozen_weights(finetune, named, tuned, backbone):
    again = fusion.run(*tuned[:2], finetune=finetune, backbone=backbone if named else None)
    assert not again.results
    assert ("finetune" in again.skipped) == finetune


@pytest.mark.parametrize(
    ("options", "words"), [(["--cv", "5"], "Leave out --cv"), (["--target", "redshift"], "class labels")]
)
def test_what_cannot_be_tuned_is_refused_before_any_work(options, words, survey, command, tmp_path):
    status, _, error = command("run", survey[0], "--finetune", *options, "-w", tmp_path / "run")
    assert status and words in error
    assert not {"backbone", "features.zarr"} & {path.name for path in tmp_path.glob("run/*")}


def test_tuning_is_advised_for_many_labels_and_a_frozen_backbone(tuned, foreign_backbone):
    many, scores = pd.Series(["spiral"] * 12_000 + [""] * 100), {"accuracy": 0.9}
    frozen = Embedding(foreign_backbone)
    assert "With 12,000 labels" in advice(frozen, many, scores)
    assert not advice(frozen, many.where(many.index < 100, ""), scores)
    assert not advice(frozen, many, {"rmse": 0.1})
    assert not advice(Embedding(tuned[1] / "backbone"), many, scores)
    assert not advice(None, many, scores)


def test_a_large_sample_gets_fewer_epochs():
    tuning = Tuning("any", None, 12, 1e-4, most_shown=80_000)
    assert [tuning.epochs_for(count) for count in (100, 20_000, 10**6)] == [12, 4, 2]
