import numpy as np
import pandas as pd
import pytest

import fusion
from fusion.data.errors import FusionError
from fusion.model.saved import SavedModel

SMOOTH, ROUND = "smooth-or-features_smooth", "rounded_completely-round"
IMAGE = {"modalities": ["image"]}


@pytest.fixture(scope="module")
def votes(finished):
    """A table as the Galaxy Challenge wrote it, in which votes follow the shapes. It lacks 20 galaxies."""
    shapes, rng = pd.read_parquet(finished / "morphometry.parquet").iloc[20:], np.random.default_rng(0)
    smooth = rng.binomial(40, shapes["concentration"].rank(pct=True).fillna(0.5)) / 40
    round_ = smooth * (1 - shapes["ellipticity"].rank(pct=True).fillna(0.5))
    shares = {"1.1": smooth, "1.2": 1 - smooth, "1.3": 0, "7.1": round_, "7.2": smooth - round_, "7.3": 0}
    return pd.DataFrame({"GalaxyID": shapes["id"]} | {f"Class{name}": each for name, each in shares.items()})


@pytest.fixture
def numbered(survey, tmp_path):
    """A work folder with imported features, and its catalogue, which has numbers in the place of labels."""
    catalogue = pd.read_csv(survey[0], dtype={"id": str})[["id"]]
    catalogue["mass"] = 100 * np.random.default_rng(0).uniform(1, 2, len(catalogue))
    catalogue = catalogue.assign(twice=lambda rows: 2 * rows["mass"], kind="disc", one=1)
    catalogue.loc[:9, "mass"] = [np.nan, -99] * 5
    catalogue.to_csv(tmp_path / "numbers.csv", index=False)
    np.save(tmp_path / "noise.npy", np.random.default_rng(1).normal(size=(len(catalogue), 4)))
    fusion.import_features(tmp_path / "numbers.csv", tmp_path / "numbers", features=tmp_path / "noise.npy")
    return tmp_path / "numbers", tmp_path / "numbers.csv"


def test_a_run_on_votes_gives_fractions_and_a_report(job, survey, votes, command, tmp_path):
    votes.to_csv(tmp_path / "votes.csv", index=False)
    code, said, _ = command("run", survey[0], "-w", job, "--votes", "votes.csv")
    assert code == 0
    assert f"{SMOOTH}: RMSE" in said
    assert "90% intervals cover" in said
    done = fusion.run(survey[0], job)
    assert not done.results
    assert "light" in done.metrics.modalities
    scores = done.metrics.quantities[SMOOTH]
    assert scores["rmse"] < 0.8 * scores["rmse_chance"]
    held_out = pd.read_parquet(job / "uncertainty.parquet")
    errors = held_out[f"{SMOOTH}_fraction"] - votes.set_index("GalaxyID")["Class1.1"][held_out["id"]].to_numpy()
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores["rmse"], abs=1e-5)
    assert set(pd.read_csv(job / "label-next.csv", dtype=str)["id"]).isdisjoint(votes["GalaxyID"])
    assert ROUND in (job / "report.html").read_text()

    code, said, _ = command("predict", survey[0], "-w", job, "--out", "new.csv")
    new = pd.read_csv(tmp_path / "new.csv")
    assert (code, len(new)) == (0, 150)
    assert new[f"{ROUND}_fraction"].between(new[f"{ROUND}_low"], new[f"{ROUND}_high"]).all()
    with pytest.raises(FusionError, match="has no classes, so leave --frequency out"):
        fusion.predict(survey[0], job, frequencies="equal")
    votes.assign(**{"Class7.1": votes["Class7.2"], "Class7.2": votes["Class7.1"]}).to_csv("votes.csv", index=False)
    with pytest.raises(FusionError, match=r"votes\.csv are not those"):
        fusion.estimate_uncertainty(job)


def test_votes_in_memory_are_kept_for_later_steps_until_labels_are_asked_for(job, votes):
    first = fusion.train(job, votes=votes, **IMAGE)
    assert fusion.train(job, **IMAGE) == first
    assert fusion.audit_leakage(job).test_galaxies == first.galaxies
    assert "accuracy" in fusion.train(job, target="", **IMAGE)


def test_a_number_is_trained_audited_ablated_and_predicted(numbered):
    folder, catalogue = numbered
    metrics = fusion.train(folder, target="mass", inputs=["twice"], cv=2)
    assert metrics.galaxies == 140
    # The features are noise, and so small a sample keeps only half of the correction that reads the input.
    assert metrics["rmse_interval"][1] < metrics["rmse_chance"]
    assert "gives away the range of 'mass'" in metrics.shortcuts[0]["detail"]
    assert fusion.estimate_uncertainty(folder, coverage=0.8).summary.coverage == pytest.approx(0.8, abs=0.12)
    ablation = fusion.ablate(folder, seeds=1, cv=2, colour_blind=False)
    assert ablation.variants["image + inputs"]["gain_interval"][0] > 0
    assert ablation.variants["image"]["rmse"] == pytest.approx(metrics["rmse_chance"], rel=0.1)
    new = fusion.predict(catalogue, folder, features=catalogue.with_name("noise.npy"))
    assert ((new["low"] >= 100) & (new["low"] <= new["value"]) & (new["value"] <= new["high"])).all()


def test_what_cannot_be_learned_is_refused(numbered, votes):
    for options, words in (
        ({}, "--votes TABLE or --target COLUMN"),
        ({"target": "mas"}, "no column 'mas', which --target names"),
        ({"target": "kind"}, "--target takes numbers"),
        ({"target": "one"}, "too little to learn from"),
        ({"target": "mass", "inputs": ["mass"]}, "what the net must predict"),
        ({"target": "mass", "votes": votes}, "not both"),
        ({"schema": "gz2"}, "Give that with --votes"),
        ({"votes": votes.iloc[:10]}, "too little to learn from"),
        ({"votes": votes[["GalaxyID"]].assign(label=["a", "b"] * 65)}, "it has class labels"),
    ):
        with pytest.raises(FusionError, match=words):
            fusion.train(numbered[0], **options)


def test_a_net_for_the_redshift_does_not_read_what_was_computed_from_it(job):
    fusion.train(job, target="redshift", modalities=["colours"])
    assert SavedModel.open(job).columns == {"colours": ["g_r", "u_r"]}
