import pandas as pd
import pytest

import fusion
from fusion.data.sources.label_store import LabelStore
from fusion.model.classifier import Classifier
from fusion.model.saved import SavedModel


@pytest.fixture
def search(survey, backbone, tmp_path):
    """The label store of an unlabelled catalogue, and the ids of one class and of the rest."""
    table = pd.read_csv(survey[0], dtype={"id": str})[:70]
    rare = table["label"] == table["label"][0]
    files = [survey[0].parent / name for name in table["file"]]
    table[["id"]].assign(file=files).to_csv(tmp_path / "catalogue.csv", index=False)
    fusion.extract_features(tmp_path / "catalogue.csv", tmp_path / "run", backbone=backbone)
    store = LabelStore(tmp_path / "run", fusion.open_source(tmp_path / "catalogue.csv"))
    return store, list(table["id"][rare]), list(table["id"][~rare])


def test_a_class_with_no_random_member_gets_a_model_and_no_score(search, command):
    store, rare, rest = search
    store.add(dict.fromkeys(rare[:5], "ring") | dict.fromkeys(rest[:10], "other"), "model")
    store.add(dict.fromkeys(rest[10:30], "other"), "random")
    before = store.source.path.read_bytes()
    status, said, _ = command("run", store.source.path, "-w", store.folder)
    assert status == 0
    assert "none of the random galaxies is 'ring'" in said
    assert set(pd.read_parquet(store.folder / "uncertainty.parquet")["id"]) == set(rest[10:30])
    model = SavedModel.open(store.folder / "model")
    galaxies = model.galaxies()
    assert galaxies["trained"].sum() == 35
    assert set(galaxies.index[galaxies["calibrated"]]) <= set(rest[10:30])
    assert Classifier.of(model).calibration.frequencies[model.classes.index("ring")] == pytest.approx(0.5 / 20.5)
    table = fusion.predict(store.source.path, store.folder).set_index("id")
    assert table.loc[rare[5:], "p_ring"].mean() > table.loc[rest[30:], "p_ring"].mean()
    assert table.attrs["scarce"] == {"ring": 0}
    assert store.source.path.read_bytes() == before
    # A label that is given while a job runs does not outdate its model.
    store.add({rare[5]: "ring"})
    assert fusion.audit_leakage(store.folder).test_galaxies == 20


def test_a_test_set_holds_only_random_galaxies(search, tmp_path):
    store, rare, rest = search
    store.add(dict.fromkeys(rare[:5], "ring") | dict.fromkeys(rest[:10], "other"), "model")
    with pytest.raises(fusion.FusionError, match="only 0 of the 15 labelled galaxies were drawn at random"):
        fusion.train(store.folder)
    store.add(dict.fromkeys(rare[5:7], "ring") | dict.fromkeys(rest[10:30], "other"), "random")
    metrics = fusion.train(store.folder, cv=0)
    parts = pd.read_csv(store.folder / "split.csv", dtype=str, index_col="id")["split"]
    assert set(parts[rare[:5] + rest[:10]]) == {"train"}
    assert (metrics["galaxies"], metrics["picked"], metrics["scarce"]) == (3, 15, {"ring": 2})
    parts.mask(parts.index == rare[0], "test").to_csv(tmp_path / "mine.csv")
    with pytest.raises(fusion.FusionError, match="not drawn at random"):
        fusion.train(store.folder, split=tmp_path / "mine.csv")
