import numpy as np
import pandas as pd
import pytest

import fusion


def test_every_combination_stands_beside_the_baselines(job):
    result = fusion.ablate(job, seeds=1, cv=2, spirals=["merger", "spiral"])
    variants = result["variants"]
    assert len(variants) == 7 + 4
    assert variants["masks only"]["balanced_accuracy"] < 0.35 < variants["image"]["balanced_accuracy"]
    assert variants["image"]["gain_interval"] == [0, 0]
    assert variants["colour-blind"]["nll"] != variants["image + morphometry"]["nll"]
    assert result["colour_groups"]["red_spirals"] > 2
    assert variants["colour-blind"]["red_spirals"] > 0.2
    for name, gains in result["by_class"].items():
        assert np.mean([each["gain"] for each in gains.values()]) == pytest.approx(variants[name]["gain"])
    assert len(result["by_class"]) == 3
    fusion.train(job, modalities=["colours"])
    fusion.audit_leakage(job)
    assert "Where the tables help" in (job / "report.html").read_text()


@pytest.mark.parametrize(("noise", "conclusion"), [(0.05, "No gain"), (50, "Gain")])
def test_it_says_whether_there_is_a_gain(noise, conclusion, job, survey, tmp_path):
    codes = pd.factorize(pd.read_csv(survey[0])["label"])[0]
    np.save(tmp_path / "mine.npy", np.eye(5)[codes] + np.random.default_rng(0).normal(0, noise, (150, 5)))
    fusion.import_features(survey[0], job, features=tmp_path / "mine.npy")
    (job / "colours.parquet").unlink()
    result = fusion.ablate(job, seeds=1, cv=2)
    assert result["conclusions"][0].startswith(conclusion)
    assert result["conclusions"][-1].startswith("Recall of") == (conclusion == "Gain")
    assert result["leakage"] == "unverifiable"
