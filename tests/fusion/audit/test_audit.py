import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusion
from fusion.audit.shortcuts import guess_from_patterns, guess_from_positions, permutation_test
from fusion.data.sky import unit_vectors


def found(audit, kind):
    return {each.ids: each.severity for each in audit.findings if each.kind == kind}


def test_the_published_leak(real_data, tmp_path):
    source, first, second = real_data / "galaxy10-positions.csv", tmp_path / "finetune.npz", tmp_path / "fusion.csv"
    order = np.random.default_rng(42).permutation(17736)
    np.savez(first, train=order[:12416], val=order[12416:15076], test=order[15076:])
    split = fusion.make_split(source, grouping=False, out=second)
    audit = fusion.audit_leakage(tmp_path, finetune_split=first, fusion_split=second, source=source)
    assert (audit.verdict, audit.test_galaxies) == ("leak", 2661)
    assert (audit.test_seen_in_training, audit.test_seen_in_validation, audit.overlap["test"]["test"]) == (
        1816,
        405,
        440,
    )
    duplicates = found(audit, "same_position")
    assert len(duplicates) == 65
    assert all(severity == "leak" for (a, b), severity in duplicates.items() if split[a] != split[b])
    mended = fusion.audit_leakage(tmp_path, finetune_split=first, fusion_split=audit.leak_free_split, source=source)
    assert (mended.test_seen_in_training, mended.test_seen_in_validation, mended.test_seen_through_twins) == (0, 0, 0)
    assert (mended.verdict, mended.test_galaxies > 2400) == ("clean", True)


def test_two_real_sources_share_galaxies_by_pixels_and_never_by_id(real_data, tmp_path):
    fractions = real_data / "gz2-fractions-5000" / "images"
    shared = fusion.audit_leakage(tmp_path, source=real_data / "gz2-folders-1250", finetune_source=fractions)
    assert shared.test_seen_in_training == len(found(shared, "same_pixels")) == 112
    tree = real_data / "gz2-tree-1000" / "images"
    clashing = {path.stem for path in tree.iterdir()} & {path.stem for path in fractions.iterdir()}
    audit = fusion.audit_leakage(tmp_path, source=tree, finetune_source=fractions)
    assert len(clashing) == 12
    assert not clashing & {each.ids[-1] for each in audit.findings if len(set(each.ids)) == 1}
    assert not found(audit, "same_id")


def test_duplicates_across_ra_zero_and_the_pole_leak_and_other_findings_warn(tmp_path):
    rows = [
        ("a", 359.9999, 0, "disc", "train"), ("b", 0.0001, 0, "round", "test"),
        ("c", 10, 89.9998, "disc", "val"), ("d", 190, 89.9998, "disc", "test"),
        ("e", 50, 10, "disc", "train"), ("f", 50, 10, "round", "train"),
        ("g", 80, 10, "disc", "train"), ("h", 80, 10.004, "disc", "test"),
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["id", "ra", "dec", "label", "split"])
    table.to_csv(tmp_path / "split.csv", index=False)
    audit = fusion.audit_leakage(tmp_path / "run", fusion_split=tmp_path / "split.csv")
    assert found(audit, "same_position") == {("a", "b"): "leak", ("c", "d"): "leak", ("e", "f"): "warning"}
    assert found(audit, "conflicting_labels") == {("a", "b"): "warning", ("e", "f"): "warning"}
    assert found(audit, "neighbours") == {("g", "h"): "warning"}
    table[4:].to_csv(tmp_path / "split.csv", index=False)
    assert fusion.audit_leakage(tmp_path / "run", fusion_split=tmp_path / "split.csv").verdict == "clean"


def test_augmenting_before_splitting_is_found_and_shown(own_survey, command, tmp_path):
    table = pd.read_csv(own_survey).drop(columns=["ra", "dec"])
    for row in range(10):
        picture = Image.open(own_survey.parent / table["file"][row]).transpose(Image.FLIP_LEFT_RIGHT)
        picture.rotate(33 * row, Image.BICUBIC, translate=(2, -1)).resize((160, 160)).save(
            tmp_path / f"{row}.jpg", quality=70
        )
    copies = pd.DataFrame(
        {"id": [f"<b>{row}" for row in range(10)], "file": [tmp_path / f"{n}.jpg" for n in range(10)]}
    )
    pd.concat([table.assign(split="train"), copies.assign(split="test")]).to_csv(own_survey, index=False)
    assert command("audit-leakage", "--fusion-split", own_survey, "--source", own_survey)[0] == 3
    findings = json.loads((tmp_path / "fusion-run" / "audit.json").read_text())["findings"]
    assert {tuple(each["ids"]) for each in findings if each["kind"] == "same_pixels"} == set(
        zip(table["id"], copies["id"], strict=False)
    )
    report = (tmp_path / "fusion-run" / "report.html").read_text()
    assert (report.count("data:image/jpeg"), "<b>0" in report, "&lt;b&gt;0" in report) == (20, False, True)


def test_an_id_in_two_parts_of_one_split(tmp_path):
    np.savez(tmp_path / "split.npz", train=[0, 1, 2], val=[2, 3], test=[1, 4])
    audit = fusion.audit_leakage(tmp_path, fusion_split=tmp_path / "split.npz")
    assert found(audit, "same_id") == {("1",): "leak", ("2",): "leak"}
    assert audit.test_seen_in_training == 1
    assert pd.read_csv(audit.leak_free_split)["id"].is_unique


def test_scalers_and_calibration_fitted_on_test_rows(job, survey, tmp_path):
    assert fusion.audit_leakage(job).verdict == "clean"
    np.save(tmp_path / "rows.npy", np.arange(150))
    audit = fusion.audit_leakage(job, scaler_rows=tmp_path / "rows.npy")
    assert [len(ids) for ids in found(audit, "scaler_fitted_on_test")] == [23]
    fusion.make_split(survey[0], job, seed=1)
    audit = fusion.audit_leakage(job)
    assert found(audit, "scaler_fitted_on_test")
    assert found(audit, "calibration_fitted_on_test")
    assert audit.test_seen_in_training > 0


@pytest.mark.parametrize("planted", [True, False])
def test_shortcuts_are_found_only_where_they_are(planted):
    rng = np.random.default_rng(1)
    codes = rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    known = rng.random((600, 3)) < 0.8 - 0.5 * planted * (codes == 2)[:, None]
    vectors = unit_vectors(rng.uniform(0, 100, 600) + 40 * planted * codes, rng.uniform(-5, 5, 600))
    for guess in (guess_from_patterns(known, np.arange(600) % 5), guess_from_positions(vectors)):
        test = permutation_test(guess, codes)
        assert (test["p_value"] <= 0.01) == planted
        assert test["chance"] == pytest.approx(1 / 3, abs=0.02)


def test_two_tables_that_number_their_rows_differently_are_compared_by_position(survey, tmp_path):
    table = pd.read_csv(survey[0])[["ra", "dec"]]
    for name, rows in {"a.csv": table, "b.csv": table[::-1]}.items():
        rows.assign(id=range(150), split=["train"] * 130 + ["test"] * 20).to_csv(tmp_path / name, index=False)
    audit = fusion.audit_leakage(tmp_path, finetune_split=tmp_path / "a.csv", fusion_split=tmp_path / "b.csv")
    assert (audit.verdict, audit.test_seen_in_training) == ("leak", 20)


def test_what_cannot_be_compared_is_never_clean(finished, survey, tmp_path):
    np.save(tmp_path / "latest_rows.npy", np.arange(150))
    splits = {"finetune_split": tmp_path / "latest_rows.npy", "fusion_split": finished / "split.csv"}
    assert fusion.audit_leakage(tmp_path, **splits).verdict == "unverifiable"
    assert fusion.audit_leakage(tmp_path, source=survey[0], **splits).test_seen_in_training == 23
    pd.read_csv(survey[0])[["id", "file"]].to_csv(tmp_path / "lost.csv", index=False)
    audit = fusion.audit_leakage(tmp_path, source=tmp_path / "lost.csv", fusion_split=finished / "split.csv")
    assert (audit.verdict, len(audit.failures)) == ("unverifiable", 150)


def test_an_audit_of_other_splits_leaves_the_jobs_verdict_in_its_report(job, tmp_path):
    np.savez(tmp_path / "split.npz", train=[0, 1], test=[1, 2])
    assert fusion.audit_leakage(job, fusion_split=tmp_path / "split.npz").verdict == "leak"
    own, other = (job / "report.html").read_text().split('<h2 id="other-splits"')
    assert ("banner leak" in own, "banner clean" in own, "banner leak" in other) == (False, True, True)


def test_an_audit_made_before_training_does_not_outlive_it(job):
    shutil.rmtree(job / "model")
    assert fusion.audit_leakage(job).verdict == "clean"
    fusion.train(job, modalities=["colours"])
    assert not (job / "audit.json").exists()
    assert not (job / "figures" / "audit").exists()
