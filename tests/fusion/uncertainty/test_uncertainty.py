import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import fusion
from fusion.data.storage.stores import read_json
from fusion.model.classes import entropies, tabulate
from fusion.uncertainty.quality import Outcomes, calibration_error, error_auroc, risk_curve


def test_entropy_splits_into_noise_and_disagreement():
    passes = np.array([[[0.5, 0.5], [1, 0], [0, 1]], [[0.5, 0.5], [0, 1], [0, 1]]])
    table = tabulate(passes, np.array([[1, 1], [1, 1], [0, 1]], bool), ["a", "b"])
    np.testing.assert_allclose(table["entropy"], [np.log(2), np.log(2), 0])
    np.testing.assert_allclose(table["mutual_information"], [0, np.log(2), 0], atol=1e-12)
    assert table["prediction_set"].tolist() == [["a", "b"], ["a", "b"], ["b"]]


@given(st.integers(0, 1000))
def test_scores_agree_with_scipy_and_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    passes, codes = rng.dirichlet([0.5] * 3, (4, 60)), np.arange(60) % 3
    mean, (total, aleatoric) = passes.mean(axis=0), entropies(passes)
    np.testing.assert_allclose([total, aleatoric], [entropy(mean, axis=1), entropy(passes, axis=2).mean(axis=0)])
    outcomes = Outcomes.of(mean, total, mean > 0.2, codes)
    assert outcomes.log_loss.mean() == pytest.approx(log_loss(codes, mean))
    assert outcomes.brier.mean() == pytest.approx(brier_score_loss(codes, mean))
    assert error_auroc(total.round(1), outcomes.correct) == pytest.approx(
        roc_auc_score(~outcomes.correct, total.round(1))
    )


def test_calibration_error_and_risk_by_hand():
    confidence, correct = np.array([1, 0.9, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration_error(confidence, correct) == pytest.approx(0.5 * 0.45 + 0.5 * 0.45)
    np.testing.assert_allclose(risk_curve(confidence, correct), [0, 1 / 2, 1 / 3, 1 / 4])


def test_the_table_is_the_test_part_and_follows_from_the_passes(finished):
    table, split = pd.read_parquet(finished / "uncertainty.parquet"), pd.read_csv(finished / "split.csv")
    assert set(table["id"]) == set(split.query("split == 'test'")["id"])
    with xr.open_zarr(finished / "uncertainty.zarr") as passes:
        assert passes["probability"].sizes == {"galaxy": 23, "pass": 30, "class": 5}
        each = passes["probability"].sel(galaxy=list(table["id"])).astype(float).load()
    np.testing.assert_allclose(each.sel({"class": "merger"}).mean("pass"), table["p_merger"], atol=1e-6)
    disagreement = entropy(each.mean("pass"), axis=1) - entropy(each, axis=2).mean(axis=1)
    np.testing.assert_allclose(table["mutual_information"], disagreement, atol=1e-6)
    assert table["mutual_information"].between(0, table["entropy"]).all()
    # Passes agree to the last bit only on a galaxy so sure that stray labels are all its doubt.
    stray = read_json(finished / "metrics.json")["calibration"]["stray_labels"]
    assert table.loc[table["confidence"] < 1 - stray, "mutual_information"].min() > 1e-6
    assert table["mutual_information"].max() > 0.01


def test_the_same_seed_repeats_and_more_coverage_widens_sets(job):
    stored = pd.read_parquet(job / "uncertainty.parquet")
    wider = fusion.estimate_uncertainty(job, coverage=0.98).table
    assert wider["entropy"].equals(stored["entropy"])
    assert wider["prediction_set"].map(len).sum() > stored["prediction_set"].map(len).sum()


def test_wrong_labels_are_singled_out_and_unlabelled_galaxies_ranked(own_survey, tmp_path):
    table, rng = pd.read_csv(own_survey), np.random.default_rng(0)
    pure = np.eye(5)[pd.factorize(table["label"])[0]]
    embeddings = pure + rng.normal(0, 0.1, (150, 5))
    embeddings[140:143] = 0.5 * (pure[140:143] + pure[141:144])
    np.save(tmp_path / "mine.npy", embeddings)
    table.loc[1, "label"] = "merger"
    table.loc[130:, "label"] = ""
    table.drop(columns="file").to_csv(own_survey, index=False)
    fusion.import_features(own_survey, tmp_path, features=tmp_path / "mine.npy")
    fusion.train(tmp_path, cv=2)
    result = fusion.estimate_uncertainty(tmp_path)
    assert list(result.table.query("likely_label_error")["id"]) == [table["id"][1]]
    ranked = pd.read_csv(tmp_path / "label-next.csv")
    assert set(ranked["id"]) == set(table["id"][130:])
    assert ranked.query("not unlike_training")["mutual_information"].is_monotonic_decreasing
    assert set(ranked.nlargest(3, "entropy")["id"]) == set(table["id"][140:143])
    assert len(fusion.predict(own_survey, tmp_path, features=tmp_path / "mine.npy")) == 150
