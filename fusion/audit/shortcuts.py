"""Labels that can be told without looking at the galaxy: by its place, what is missing, or how its image was made."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fusion.audit.findings import Finding
from fusion.audit.giveaways import given_away, guess_from_values
from fusion.data.arrays import FloatArray, IntArray
from fusion.data.copies.matching import are_cut, directions
from fusion.data.splits.assignment import value_bins
from fusion.data.splits.sample import Sample
from fusion.data.splits.scores import balanced_accuracy

# A clue must do better than every shuffle.
PERMUTATIONS, SIGNIFICANCE = 199, 0.005
NEAREST, FOLDS = 10, 5
FEWEST_GALAXIES, MOST_GALAXIES = 2 * NEAREST, 20_000
# A little of a galaxy's light reaches the edge of its cutout, and enough galaxies would make that significant. So sky
# and noise are blurred by these shares of the noise, and must beat chance by this factor.
SKY_BLUR, NOISE_BLUR, LEAST_LIFT = 0.15, 0.03, 1.25
CLUES = {
    "position": "sky position",
    "masks": "the pattern of missing values",
    "size": "image size",
    "format": "file format",
    "bands": "the set of bands",
    "sky": "sky level",
    "noise": "sky noise",
}
# What the name of a test of a user's own input starts with.
INPUT = "input_"

# Takes every galaxy's class, and predicts each from the others.
Guesser = Callable[[IntArray], IntArray]


def _tally(cells: IntArray, codes: IntArray, cell_count: int, classes: int) -> IntArray:
    return np.bincount(cells * classes + codes, minlength=cell_count * classes).reshape(cell_count, classes)


def guess_from_patterns(values: NDArray[Any], folds: IntArray) -> Guesser:
    """Guess the class that is likeliest, in the other folds, to have a galaxy's value or row of values."""
    patterns = np.unique(values, axis=0, return_inverse=True)[1].ravel()
    shape = folds.max() + 1, patterns.max() + 1

    def guess(codes: IntArray) -> IntArray:
        counts = _tally(folds * shape[1] + patterns, codes, shape[0] * shape[1], codes.max() + 1).reshape(*shape, -1)
        others = counts.sum(axis=0) - counts
        return (others / others.sum(axis=1, keepdims=True).clip(1)).argmax(axis=-1)[folds, patterns]

    return guess


def guess_from_positions(vectors: FloatArray) -> Guesser:
    """Guess the class that is most over-represented among a galaxy's nearest neighbours on the sky."""
    nearest = KDTree(vectors).query(vectors, NEAREST + 1)[1][:, 1:].ravel()
    voters = np.repeat(np.arange(len(vectors)), NEAREST)

    def guess(codes: IntArray) -> IntArray:
        votes = _tally(voters, codes[nearest], len(codes), codes.max() + 1)
        return (votes / np.bincount(codes).clip(1)).argmax(axis=1)

    return guess


def permutation_test(guess: Guesser, codes: IntArray) -> dict[str, float]:
    """Compare a guesser's balanced accuracy with what it reaches on shuffled labels."""
    rng = np.random.default_rng(0)
    trials = (rng.permutation(codes) if trial else codes for trial in range(PERMUTATIONS + 1))
    scores = np.array([balanced_accuracy(labels, guess(labels) == labels) for labels in trials])
    return {"balanced_accuracy": scores[0], "chance": scores[1:].mean(), "p_value": (scores >= scores[0]).mean()}


def _binned(values: pd.Series) -> pd.Series:
    """Number the quantiles of the known values. A value that many galaxies share has a bin to itself."""
    known = values.dropna()
    if known.empty:
        return known
    edges = np.quantile(known, np.linspace(0, 1, int(np.clip(len(known) ** 0.5 / 2, 4, 32)) + 1)[1:-1], method="lower")
    return pd.Series(np.searchsorted(edges, known, "left") + np.searchsorted(edges, known, "right"), known.index)


def _tested(sample: Sample) -> pd.DataFrame:
    """Return one labelled row of each galaxy, or of too many galaxies an equal draw from each class."""
    # In order of id, so that the order of a catalogue's rows changes nothing.
    groups = sample.groups[sample.roster["label"] != ""].sort_index()
    roster = sample.roster.loc[groups.drop_duplicates().index]
    if len(roster) <= MOST_GALAXIES:
        return roster
    return roster.sample(frac=1, random_state=0).groupby("label").head(MOST_GALAXIES // roster["label"].nunique())


def try_shortcuts(
    sample: Sample, known: pd.DataFrame, given: Mapping[str, pd.Series] | None = None
) -> dict[str, dict[str, Any]]:
    """Test each of `CLUES` that varies as a predictor of the label, and each ``given`` input, which is by id.

    ``known`` marks by id the values that are not missing.
    """
    roster, rng = _tested(sample), np.random.default_rng(0)
    folds = pd.Series(rng.permutation(len(roster)) % FOLDS, roster.index)
    imaged = roster[roster["height"].notna()]
    # What is cut out of a field has a size that follows the galaxy, which is no accident of how it was made.
    whole = imaged[~are_cut(imaged)]
    sky_blur, noise_blur = rng.normal(size=(2, len(imaged))) * imaged["noise"].to_numpy()
    clues = {
        "position": roster.loc[roster["ra"].notna(), ["ra", "dec"]],
        "masks": known.reindex(roster.index, fill_value=False).astype(bool),
        "size": pd.concat([_binned(whole["height"]), _binned(whole["width"])], axis=1),
        "format": imaged["format"].cat.codes,
        "bands": imaged["bands"].cat.codes,
        "sky": _binned(imaged["sky"] + SKY_BLUR * sky_blur),
        "noise": _binned(imaged["noise"] + NOISE_BLUR * noise_blur),
    }
    tests: dict[str, dict[str, Any]] = {}
    for name, clue in clues.items():
        (codes, classes), values = pd.factorize(roster.loc[clue.index, "label"]), clue.to_numpy()
        if len(codes) < FEWEST_GALAXIES or len(classes) < 2 or (values == values[0]).all():
            continue
        if name == "position":
            tests[name] = permutation_test(guess_from_positions(directions(clue)), codes)
        else:
            tests[name] = permutation_test(guess_from_patterns(values, folds[clue.index].to_numpy()), codes)
    if len(roster) >= FEWEST_GALAXIES:
        for name, column in (given or {}).items():
            tests[INPUT + name] = _given_test(sample, column[roster.index], folds)
    if sample.values is not None:
        tests = {name: {"predicts": _range_of(sample.values.columns[0])} | test for name, test in tests.items()}
    return tests


def _range_of(quantity: str) -> str:
    return f"the range of {quantity!r}"


def _given_test(sample: Sample, values: pd.Series, folds: pd.Series) -> dict[str, Any]:
    """Try an input on the labels or, where numbers are predicted, on ranges of the one that follows it most closely."""
    if sample.values is None:
        return _input_test(values, sample.roster.loc[values.index, "label"], folds)
    truths = sample.values.loc[values.index]
    with np.errstate(invalid="ignore", divide="ignore"):
        enough = truths.loc[:, truths[values.notna()].count() >= FEWEST_GALAXIES]
        closeness = enough.rank().corrwith(values.rank()).abs().reindex(truths.columns).fillna(0)
    truth = truths[closeness.idxmax()].dropna()
    test = _input_test(values[truth.index], pd.Series(value_bins(truth.to_numpy())), folds[truth.index])
    # One end of a range can be told by an honest measurement, so only all of them count.
    told = _range_of(str(truth.name))
    return test | {"predicts": told, "gives_away": told if test["gives_away"] == "the label" else ""}


def _input_test(values: pd.Series, labels: pd.Series, folds: pd.Series) -> dict[str, Any]:
    """Try an input on all galaxies, since its gaps may follow the label, and then on those that have it."""
    (codes, classes), known, tests = pd.factorize(labels), values.notna().to_numpy(), []
    for rows in [np.ones_like(known), known][: 1 + (FEWEST_GALAXIES <= known.sum() < len(known))]:
        guesses = guess_from_values(values.to_numpy()[rows], codes[rows], folds.to_numpy()[rows])
        test = permutation_test(lambda _, fixed=guesses: fixed, codes[rows])  # type: ignore[misc]
        tests.append(test | {"gives_away": given_away(guesses, codes[rows], classes)})
    return max(tests, key=lambda test: bool(test["gives_away"]))


def clue_words(name: str) -> str:
    """Say what one of the tests of `try_shortcuts` looks at."""
    return f"the input {name.removeprefix(INPUT)!r}" if name.startswith(INPUT) else CLUES[name]


def _detail(name: str, test: Mapping[str, Any]) -> str:
    """Say how a clue predicts the label, or return "" if it is no shortcut."""
    score = f"a balanced accuracy of {test['balanced_accuracy']:.3f}, against {test['chance']:.3f} for shuffled labels"
    if name.startswith(INPUT):
        return test["gives_away"] and (
            f"{clue_words(name)} alone gives away {test['gives_away']} almost without error ({score}). "
            "If either was made from the other, leave it out of --inputs"
        )
    lifted = name not in ("sky", "noise") or test["balanced_accuracy"] >= LEAST_LIFT * test["chance"]
    found = test["p_value"] <= SIGNIFICANCE and lifted
    told = test.get("predicts", "the label")
    return f"{CLUES[name]} alone predicts {told} at {score} (p = {test['p_value']:.3f})" if found else ""


def shortcut_findings(tests: Mapping[str, Mapping[str, Any]]) -> list[Finding]:
    """Report those results of `try_shortcuts` in which the clue does predict the label."""
    details = {name: _detail(name, test) for name, test in tests.items()}
    return [Finding(f"shortcut_{name}", "warning", (), detail) for name, detail in details.items() if detail]


def found_shortcuts(tests: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the ``kind``, ``detail`` and figures of each finding, as they are stored beside a score."""
    return [
        {"kind": each.kind, "detail": each.detail, **tests[each.kind.removeprefix("shortcut_")]}
        for each in shortcut_findings(tests)
    ]
