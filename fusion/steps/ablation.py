"""Did fusion help? Every combination of modalities beside two baselines, on the same folds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.audit.protocol import plan
from fusion.audit.shortcuts import found_shortcuts, try_shortcuts
from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import FusionError, examples, require_range
from fusion.data.splits.scores import balanced_accuracy, balanced_interval, bootstrap, chance_scores
from fusion.data.storage import layout
from fusion.data.storage.atomic import together
from fusion.data.storage.stores import write_json
from fusion.data.storage.workdir import open_workdir
from fusion.features.backbones.backbone import find_backbone
from fusion.features.embedding import Embedder
from fusion.model.classifier import fit_net
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, BranchSettings, modalities
from fusion.model.net import FusionNet
from fusion.model.parallel import run_each
from fusion.model.quantities import Quantities
from fusion.model.rows import Picked, Rows, withheld
from fusion.model.sampling import sample_logits
from fusion.report.ablation import write_ablation_section
from fusion.report.quantities import write_error_ablation
from fusion.steps import remembered
from fusion.steps.results import Ablation
from fusion.uncertainty.gains import PROBE, WITHHELD, compare_errors, compared, conclusion

MASKS, COLOUR_BLIND = "masks only", "colour-blind"
MASK_BRANCH = BranchSettings((64, 32))
# Where u−r divides the red sequence from the blue cloud at low redshift.
RED_ABOVE = 2.22
CLASS_WORDS = {"red_spirals": r"spiral", "blue_ellipticals": r"ellipt|smooth|round|in.between|cigar"}


def ablate(
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    seeds: int = 3,
    cv: int | None = None,
    split: str | Path | None = None,
    inputs: Iterable[str] | None = None,
    colour_blind: bool = True,
    spirals: Iterable[str] | None = None,
    ellipticals: Iterable[str] | None = None,
    allow_leakage: bool = False,
) -> Ablation:
    """Find out whether fusion helped, and write ``ablation.json`` and a section of the report.

    Parameters
    ----------
    workdir
        The work folder.
    seeds
        How many times to repeat the comparison.
    cv, split
        The number of folds, or a split whose test set is used instead. By default there are 5 folds, unless the
        backbone was fine-tuned on these galaxies.
    inputs
        Columns of the source's catalogue to compare too. None is those that the work folder's model reads.
    colour_blind
        Add a model that has greyscale embeddings and no colours. It costs one extraction.
    spirals, ellipticals
        The classes of each kind, if their names do not tell.
    allow_leakage
        Give a score even if held-out galaxies shaped the backbone, and mark every output as leaking.

    Returns
    -------
    The scores of every combination of inputs, and their paired differences.

    Raises
    ------
    LeakageError
        If a held-out galaxy shaped the backbone, or the split separates two rows of one galaxy.
    """
    require_range("seeds", seeds, 1, 100)
    with open_workdir(workdir, create=False) as folder:
        job = Job.for_training(folder, inputs=remembered.training(folder, inputs=inputs).inputs)
        job = job.learning(remembered.wanted(folder)).with_appearance()
        cv = 5 if cv is None and split is None and job.seen.empty else cv
        plans = [plan(job, split, None, cv, seed, allow_leakage, "ablate") for seed in range(seeds)]
        ids, target, scored = plans[0].galaxies.index, plans[0].target, plans[0].galaxies["fold"].to_numpy() >= 0
        rows, classes = job.rows(ids, target, most_looks=0), target.record().get("classes", ())
        families = _families(classes, {"red_spirals": spirals, "blue_ellipticals": ellipticals})
        variants = _variants(rows, _greyscale(job, ids) if colour_blind else None)
        runs = [
            (seed, each.galaxies["fold"].to_numpy() == fold)
            for seed, each in enumerate(plans)
            for fold in range(cv or 1)
        ]
        val = None if cv else (plans[0].galaxies["part"] == "val").to_numpy()
        optional = [name for name in job.tables if modalities()[name].optional]
        calls = [(variants, out, val, ids.isin(job.seen.index), seed, optional) for seed, out in runs]
        outcomes: dict[str, np.ndarray] = {}
        for (seed, out), found in zip(runs, run_each("Ablating", score_fold, calls, len(rows)), strict=True):
            for name, values in found.items():
                outcomes.setdefault(name, np.zeros((seeds, len(ids)), values.dtype))[seed, out] = values

        outcomes = {name: values[:, scored] for name, values in outcomes.items()}
        if isinstance(target, Quantities):
            result, write = compare_errors(outcomes, target, rows.truth[scored]), write_error_ablation
        else:
            groups = _colour_groups(job, ids[scored], rows.truth[scored], families)
            result, write = _compare(outcomes, rows.truth[scored], classes, groups, families), write_ablation_section
        held_out = f"{cv}-fold cross-validation" if cv else "the test set"
        weighted = ", with classes weighted equally" if classes else ""
        result |= {
            "design": f"{scored.sum():,} galaxies, over {seeds} seeds of {held_out}{weighted}.",
            "inputs": job.digests,
            "leakage": plans[0].leakage,
            "doubt": plans[0].doubt,
            "shortcuts": found_shortcuts(try_shortcuts(job.sample, job.known, job.given)),
            "simulated": job.sample.source.simulated,
        }
        with together():
            write_json(result, folder / layout.ABLATION)
            write(folder, result)
        return Ablation.read(folder / layout.ABLATION)


def _families(classes: Sequence[str], named: Mapping[str, Iterable[str] | None]) -> dict[str, list[int]]:
    """Return the codes of the spiral classes and of the elliptical ones."""
    families = {}
    for group, given in named.items():
        names = (
            [name for name in classes if re.search(CLASS_WORDS[group], name, re.I)] if given is None else list(given)
        )
        if unknown := set(names) - set(classes):
            raise FusionError(f"there is no class {examples(unknown)}; the classes are {examples(classes, 20)}.")
        families[group] = [classes.index(name) for name in names]
    return families


def _colour_groups(job: Job, ids: pd.Index, codes: IntArray, families: Mapping[str, list[int]]) -> dict[str, BoolArray]:
    """Mark the red spirals and the blue ellipticals, if there are any."""
    u_r = job.tables.get("colours", pd.DataFrame(columns=["u_r"]))["u_r"].reindex(ids).to_numpy(float)
    coloured = {"red_spirals": u_r > RED_ABOVE, "blue_ellipticals": u_r < RED_ABOVE}
    groups = {name: coloured[name] & np.isin(codes, family) for name, family in families.items()}
    return {name: members for name, members in groups.items() if members.any()}


def _greyscale(job: Job, ids: pd.Index) -> Picked | None:
    about, source = job.about[IMAGE], job.sample.source
    if about["recipe"] is None:
        return None
    embedder = Embedder.as_recorded(
        {**about["recipe"], "greyscale": True}, find_backbone(about, job.folder.path), job.folder.cache
    )
    grey = embedder([galaxy for galaxy in source.galaxies() if galaxy.id in ids], source.path)
    if failures := grey.mapped.failures:
        raise FusionError(f"{source.path}: a galaxy with features cannot be read now: {next(iter(failures.values()))}.")
    return Picked(grey.embeddings, pd.Index(grey.ids).get_indexer(ids))


def _variants(rows: Rows, grey: Picked | None) -> dict[str, Rows]:
    names = list(rows.stored)
    subsets = [subset for size in range(1, len(names) + 1) for subset in combinations(names, size)]
    variants = {" + ".join(subset): rows.only(subset) for subset in subsets}
    if tables := [np.isfinite(np.asarray(rows.stored[name])) for name in names if name != IMAGE]:
        masks = replace(rows, stored={"masks": np.hstack(tables).astype(np.float32)}, branches={"masks": MASK_BRANCH})
        variants = {MASKS: masks, **variants}
    if grey is not None:
        colour_free = {name: rows.stored[name] for name in names if name != IMAGE and modalities()[name].colour_free}
        variants[COLOUR_BLIND] = replace(rows, stored={IMAGE: grey, **colour_free})
    return variants


def _outcomes(net: FusionNet, rows: Rows) -> np.ndarray:
    return rows.target.outcomes(sample_logits(net, rows.stored), rows.truth)


def score_fold(
    variants: Mapping[str, Rows],
    out: BoolArray,
    val: BoolArray | None,
    seen: BoolArray,
    seed: int,
    optional: Iterable[str] = (),
) -> dict[str, np.ndarray]:
    """Return each variant's `Target.outcomes` for the rows held ``out``, from a net fitted as `train` would fit it.

    The fullest net is also scored with each ``optional`` modality withheld.
    """
    outcomes, full = {}, max(variants, key=lambda name: len(variants[name].stored))
    for name, rows in variants.items():
        net, test = fit_net(rows[~out], seed, None if val is None else val[~out], seen[~out]).net, rows[out]
        if name == IMAGE:
            outcomes[PROBE] = _outcomes(net.trusted(0), test)
        outcomes[name] = _outcomes(net, test)
        for lost in optional if name == full else ():
            outcomes[WITHHELD.format(lost)] = _outcomes(net, replace(test, stored=withheld(test.stored, lost)))
    return outcomes


def _recall(name: str, codes: IntArray, correct: FloatArray, chance: float) -> dict[str, Any]:
    interval = balanced_interval(codes, correct)
    return {name: balanced_accuracy(codes, correct), f"{name}_interval": interval, f"{name}_chance": chance}


def paired_gain(codes: IntArray, gains: FloatArray) -> dict[str, Any]:
    """Return the gain in balanced accuracy that follows from each galaxy's, with its interval over galaxies."""
    interval = bootstrap(lambda at: balanced_accuracy(codes[at], gains[at]), len(codes))
    return {"gain": balanced_accuracy(codes, gains), "gain_interval": interval}


def gains_by_class(codes: IntArray, gains: FloatArray, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each class's mean of the galaxies' paired ``gains`` in recall, with its interval."""
    members = {name: codes == code for code, name in enumerate(classes) if code in codes}
    return {name: paired_gain(np.zeros(rows.sum(), int), gains[rows]) for name, rows in members.items()}


def _compare(
    outcomes: Mapping[str, np.ndarray],
    codes: IntArray,
    classes: Sequence[str],
    groups: Mapping[str, BoolArray],
    families: Mapping[str, list[int]],
) -> dict[str, Any]:
    predicted = {name: values["predicted"] for name, values in outcomes.items()}
    correct = {name: (guesses == codes).mean(axis=0) for name, guesses in predicted.items()}
    variants, chance = {}, chance_scores(codes)["balanced_accuracy_chance"]
    for name, values in outcomes.items():
        scores = _recall("balanced_accuracy", codes, correct[name], chance)
        scores |= paired_gain(codes, correct[name] - correct["image"])
        scores["nll"] = balanced_accuracy(codes, values["nll"].mean(axis=0))
        scores["nll_chance"] = -np.log(chance)
        for group, members in groups.items():
            kept = np.isin(predicted[name][:, members], families[group]).mean(axis=0)
            scores |= _recall(group, np.zeros(len(kept), int), kept, len(families[group]) / len(classes))
        variants[name] = scores
    full, pairs = compared(variants)
    comparisons = [{"first": a, "second": b, **paired_gain(codes, correct[a] - correct[b])} for a, b in pairs]
    fused = [name for name in variants if name.startswith("image + ")]
    by_class = {name: gains_by_class(codes, correct[name] - correct["image"], classes) for name in fused}
    return {
        "conclusions": [*map(conclusion, comparisons), *(_where(full, by_class[full]) if by_class else [])],
        "comparisons": comparisons,
        "reference": "image",
        "variants": variants,
        "by_class": by_class,
        "colour_groups": {group: int(members.sum()) for group, members in groups.items()},
    }


def _where(name: str, by_class: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Name the classes whose recall differs from the image's beyond the error, if there are any."""
    clear = [
        f"{label} {scores['gain']:+.3f}"
        for label, scores in sorted(by_class.items(), key=lambda each: -each[1]["gain"])
        if np.prod(scores["gain_interval"]) > 0
    ]
    return [f"Recall of '{name}' against 'image', where beyond the error: {', '.join(clear)}."] if clear else []
