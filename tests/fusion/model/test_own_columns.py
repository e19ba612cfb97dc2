import numpy as np
import pandas as pd
import pytest
import torch

import fusion
from fusion.data.sources.source import in_memory
from fusion.model.modalities.registry import Options, modalities
from fusion.model.net import RankScaler

INPUTS = modalities()["inputs"]


def source(units=None, **columns):
    count = len(next(iter(columns.values())))
    table = pd.DataFrame({"id": np.arange(count) + 500, "label": np.resize(["a", "b"], count), **columns})
    table.attrs["units"] = units or {}
    return in_memory(table)


def for_new(trained_on, new):
    return INPUTS.for_new(new, Options(), INPUTS.read(None, trained_on, ["size"])[1], None)["size"].to_numpy()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[("label", "is the label"), ("id", "holds ids"), ("number", "holds ids"), ("specObjID", "holds ids")],
        *[("RA", "holds positions"), ("delta", "holds positions"), ("GLON", "holds positions")],
        *[
            ("remark", "row 1: 'odd' is not a number.*cannot be text"),
            ("same", "one value"),
            ("mas", "no column 'mas'"),
        ],
    ],
)
def test_what_is_no_fair_input_is_refused(name, cause):
    steps = np.arange(6)
    angles = {"RA": steps + 0.5, "dec": steps / 3, "delta": steps / 3, "GLON": steps * 2}
    galaxies = source(number=steps + 500, specObjID=steps, **angles, remark="odd", same=1)
    with pytest.raises(fusion.FusionError, match=cause):
        INPUTS.read(None, galaxies, [name])


def test_sentinels_are_gaps_but_a_99_among_percentages_is_a_value():
    galaxies = source(mag=["17.5", "19", "99.99", "-999", "", "1e30"], share=[5, 40, 99, 98, 0, 12])
    table = INPUTS.read(None, galaxies, ["mag", "share"])[0]
    assert table.count().tolist() == [2, 6]


@pytest.mark.parametrize("scale", [1e42, 1e-27, 1])
def test_any_magnitude_and_a_wild_value_leave_the_others_spread_out(scale):
    values = scale * np.append(np.geomspace(1, 100, 99), 3e8)
    table = INPUTS.read(None, source(flux=values), ["flux"])[0]
    scaler, given = RankScaler(1), torch.tensor(table.to_numpy(np.float32))
    scaler.fit(given)
    scaled, known = scaler(torch.cat([given, torch.full((1, 1), torch.nan)]))
    assert known[:, 0].tolist() == [True] * 100 + [False]
    np.testing.assert_allclose(scaled[[15, 49, 83], 0], [-1, 0, 1], atol=0.1)


def test_a_new_catalogue_is_brought_to_the_models_unit_or_refused():
    trained = source({"size": "kpc"}, size=np.linspace(1, 9, 6))
    np.testing.assert_allclose(for_new(trained, source({"SIZE": "pc"}, SIZE=[2500, -99])), [2.5, np.nan])
    np.testing.assert_allclose(for_new(trained, source(**{"size [Mpc]": [0.002]})), [2])
    np.testing.assert_allclose(for_new(trained, source(size=[99, 3])), [np.nan, 3])
    for new, cause in (
        (source({"size": "arcsec"}, size=[2]), "'arcsec', which cannot be converted to the model's 'kpc'"),
        (source(size=np.linspace(1000, 9000, 6)), "far from the model's training values, 1 to 9"),
        (source(radius=[2]), "no column 'size', which the model reads"),
    ):
        with pytest.raises(fusion.FusionError, match=cause):
            for_new(trained, new)


def test_inputs_go_through_run_the_audit_and_predict(own_survey, finished, backbone, command, tmp_path):
    table, rng, run = pd.read_csv(own_survey), np.random.default_rng(0), tmp_path / "fusion-run"
    codes = pd.factorize(table["label"])[0]
    table = table.assign(n=np.where(rng.random(150) < 0.2, -99, codes + rng.normal(size=150)), ttype=codes, remark="a")
    table.to_csv(own_survey, index=False)
    run.mkdir()
    (run / "cache.sqlite").write_bytes((finished / "cache.sqlite").read_bytes())
    status, said, _ = command("run", own_survey, "--backbone", backbone, "--inputs", "n,ttype")
    assert (status, "Model: image + morphometry + inputs" in said) == (0, True)
    assert "Shortcut: the input 'ttype' alone gives away the label" in said and "input 'n'" not in said
    assert "Shortcut: the input &#39;ttype&#39;" in (run / "report.html").read_text()

    held_out = pd.read_parquet(run / "uncertainty.parquet").set_index("id")
    new = table[table["id"].isin(held_out.index)].assign(file=lambda rows: f"{own_survey.parent}/" + rows["file"])
    predicted = fusion.predict(new, run).set_index("id")
    shared = ["confidence", "n", "ttype", "remark"]
    pd.testing.assert_frame_equal(predicted.loc[held_out.index, shared], held_out[shared], atol=1e-3)
    assert (
        fusion.predict(new.assign(ttype=4 - new["ttype"]), run)["confidence"] != predicted["confidence"].values
    ).any()

    table.assign(remark="b").to_csv(own_survey, index=False)
    assert list(fusion.run(own_survey, run).results) == ["uncertainty"]
    table.assign(ttype=rng.permutation(codes)).to_csv(own_survey, index=False)
    with pytest.raises(fusion.FusionError, match=r"values of 'n', 'ttype' in .* are not those"):
        fusion.estimate_uncertainty(run)
    metrics = fusion.run(own_survey, run).metrics
    assert metrics.modalities[-1] == "inputs"
    assert "shortcut_input_ttype" not in {each["kind"] for each in metrics.shortcuts}


def test_the_ablation_compares_inputs_and_withholds_them(job):
    for name in ("colours", "morphometry"):
        (job / f"{name}.parquet").unlink()
    result = fusion.ablate(job, seeds=1, inputs=["redshift"], split=job / "split.csv", colour_blind=False)
    assert {"inputs", "image + inputs"} < set(result.variants)
    assert (result["comparisons"][-1]["first"], result["comparisons"][-1]["second"]) == (
        "all, inputs withheld",
        "image",
    )
