import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from PIL import Image

import fusion
from fusion.audit.shortcuts import MOST_GALAXIES, shortcut_findings, try_shortcuts
from fusion.data.copies.matching import load_roster
from fusion.data.sources.source import open_source
from fusion.data.splits.sample import Sample


def cutout(rng, side=64, sky=30, noise=5, radius=0.04):
    distance = np.hypot(*np.meshgrid(*[np.linspace(-0.5, 0.5, side)] * 2))[..., None]
    return 180 * np.exp(-distance / radius) + rng.normal(sky, noise, (side, side, 3))


def picture(pixels):
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def sample_of(folder):
    source = open_source(folder)
    return replace(Sample.ungrouped(source), roster=load_roster(source, None))


def kinds(sample):
    found = shortcut_findings(try_shortcuts(sample, pd.DataFrame()))
    return {each.kind.removeprefix("shortcut_") for each in found}


def two_classes(folder, save):
    rng = np.random.default_rng(0)
    for row in range(80):
        (folder / "ab"[row % 2]).mkdir(exist_ok=True)
        save(rng, row % 2, folder / "ab"[row % 2] / str(row))
    return sample_of(folder)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"radius": 0.1}, set()),
        ({"side": 80}, {"size"}),
        ({"sky": 33}, {"sky"}),
        ({"noise": 6}, {"noise"}),
    ],
)
def test_each_property_is_named_alone_and_a_large_galaxy_is_none(change, expected, tmp_path):
    def save(rng, changed, path):
        picture(cutout(rng, **(change if changed else {}))).save(f"{path}.png")

    assert kinds(two_classes(tmp_path, save)) == expected


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("format", lambda rng, other, path: picture(cutout(rng)).save(f"{path}.{('png', 'bmp')[other]}")),
        ("format", lambda rng, other, path: picture(cutout(rng)).save(f"{path}.jpg", quality=90 + other)),
        ("bands", lambda rng, other, path: picture(cutout(rng)[..., [0, other, other]]).save(f"{path}.png")),
        ("bands", lambda rng, other, path: fits.writeto(f"{path}.fits", cutout(rng).T[: 1 + other])),
        ("format", lambda rng, other, path: fits.writeto(f"{path}.fits", cutout(rng)[..., 0].astype("fd"[other]))),
    ],
)
def test_formats_and_bands_are_told_apart(kind, save, tmp_path):
    assert kind in kinds(two_classes(tmp_path, save))


def test_sky_and_noise_are_measured_away_from_the_galaxy_and_around_missing_pixels(tmp_path):
    image = cutout(np.random.default_rng(0), side=200, sky=1000, radius=0.08)[..., 0]
    image[:30, :30] = np.nan
    fits.writeto(tmp_path / "galaxy.fits", image)
    measured = sample_of(tmp_path).roster.iloc[0]
    assert (measured["sky"], measured["noise"]) == (pytest.approx(1000, abs=0.5), pytest.approx(5, rel=0.08))


def test_the_order_of_the_rows_changes_nothing(survey):
    sample = sample_of(survey[0])
    backwards = replace(sample, roster=sample.roster[::-1], groups=sample.groups[::-1])
    assert try_shortcuts(sample, pd.DataFrame()) == try_shortcuts(backwards, pd.DataFrame()) != {}


def test_a_rare_class_is_still_tested_among_many_galaxies(survey):
    small = sample_of(survey[0])
    roster = small.roster.sample(3 * MOST_GALAXIES, replace=True, random_state=0).reset_index(drop=True)
    roster = roster.assign(label=np.where(roster.index % 2000, "common", "rare"), ra=np.nan, noise=np.nan)
    roster.loc[roster["label"] == "rare", "width"] = 50
    assert kinds(replace(small, roster=roster, groups=roster.index.to_series())) == {"size"}


def test_a_shortcut_stands_beside_the_score_and_at_the_top_of_the_page(own_survey, backbone, command, tmp_path):
    table = pd.read_csv(own_survey)[:60].assign(label=["a", "b"] * 30)
    for name in table["file"][::2]:
        with Image.open(own_survey.parent / name) as opened:
            opened.resize((96, 96)).save(own_survey.parent / name)
    table.to_csv(own_survey, index=False)
    status, out, _ = command("run", own_survey, "--backbone", backbone)
    assert status == 0
    assert out.index("against chance 0.500") < out.index("Shortcut: image size") < out.index("Audit: clean")
    folder = tmp_path / "fusion-run"
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["balanced_accuracy_chance"] == 0.5
    assert {each["kind"]: each["balanced_accuracy"] for each in metrics["shortcuts"]}["shortcut_size"] == 1
    assert "shortcut_size" in {each.kind for each in fusion.audit_leakage(folder).findings}
    top, scores = (folder / "report.html").read_text().split("<h2")[:2]
    assert [top.count(words) for words in ("Shortcut: image size", "Simulated", "Audit. Clean")] == [1, 1, 1]
    assert "Shortcut: image size alone<b>1.000" in scores
    assert "chance 0.500" in scores
