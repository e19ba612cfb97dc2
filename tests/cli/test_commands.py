import subprocess
import sys

import pandas as pd
import pytest

ALL_STEPS = "colours, extract-features, morphometry, train, audit-leakage, uncertainty"


def test_help_loads_nothing_heavy():
    check = "import sys, fusion.cli.app; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_the_steps_one_by_one_give_what_run_gives(command, survey, backbone, finished, tmp_path):
    steps = [
        ("extract-features", survey[0], "--backbone", backbone),
        ("morphometry", survey[0]),
        ("colours", survey[0], "--photometry", survey[1]),
        ("train", "--stratified"),
        ("audit-leakage",),
        ("uncertainty",),
    ]
    results = [command(*step) for step in steps]
    assert [status for status, _, _ in results] == [0] * 6
    assert ("150 computed" in results[0][1], "150/150" in results[0][2]) == (True, True)
    ours, theirs = (pd.read_parquet(folder / "uncertainty.parquet") for folder in (tmp_path / "fusion-run", finished))
    pd.testing.assert_frame_equal(ours, theirs)


def test_run_repeats_only_what_changed(command, job, survey, backbone, tmp_path):
    def skipped(photometry):
        status, out, _ = command("run", survey[0], "--photometry", photometry, "--backbone", backbone, "-w", job)
        assert status == 0
        return out.split("Skipped as unchanged: ")[1].split(".")[0]

    assert skipped(survey[1]) == ALL_STEPS
    (job / "uncertainty.parquet").unlink()
    assert skipped(survey[1]) == ALL_STEPS.removesuffix(", uncertainty")
    pd.read_csv(survey[1])[:60].to_csv(tmp_path / "fewer.csv", index=False)
    assert skipped(tmp_path / "fewer.csv") == "extract-features, morphometry"


def test_the_demo_says_it_is_simulated_and_makes_way_for_real_work(command, backbone, survey, tmp_path):
    status, out, _ = command("demo", "--galaxies", 60, "--backbone", backbone)
    assert (status, "Simulated galaxies" in out) == (0, True)
    assert command("split", survey[0])[0] == 0
    assert (tmp_path / "fusion-run" / "earlier" / "demo-1" / "report.html").exists()
    assert "holds work on" in command("demo", "--backbone", backbone)[2]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["extract-features", "nowhere.csv"], 1, "nowhere.csv: no such file"),
        (["train", "--stratified"], 1, "Run `fusion extract-features SOURCE` first"),
        (["uncertainty", "-w", "."], 1, "Run `fusion train --stratified` first"),
        (["audit-leakage", "-w", "."], 1, "Run `fusion extract-features SOURCE` first"),
        (["predict", ".", "--out", "p.csv"], 1, "holds no trained model"),
        (["morphometry", "."], 1, "no PNG, JPEG or FITS images"),
        (["train", "--stratified", "--permutation"], 2, "not both"),
        (["extract-features", ".", "--pooling", "mean"], 2, "mean"),
    ],
)
def test_mistakes_get_a_message_and_a_status(arguments, status, message, command):
    result = command(*arguments)
    assert (result[0], result[1], message in result[2]) == (status, "", True)
