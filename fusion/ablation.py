"""Did fusion help? Every combination of modalities beside two baselines, on the same folds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import FusionError, examples, require_range
from fusion.data.scores import balanced_accuracy, bootstrap
from fusion.data.stores import read_json, write_json
from fusion.data.workdir import DEFAULT_WORKDIR, open_workdir
from fusion.features.backbone import find_backbone
from fusion.features.embedding import Embedder
from fusion.model.classifier import inner_val
from fusion.model.fitting import fit_for, fit_until_best
from fusion.model.job import Job
from fusion.model.parallel import run_each
from fusion.model.protocol import plan
from fusion.model.rows import Rows, withheld
from fusion.model.sampling import sample_logits
from fusion.report.ablation import write_ablation_section

PROBE, MASKS, WITHHELD, COLOUR_BLIND = "linear probe", "masks only", "all, colours withheld", "colour-blind"
# Where u−r divides the red sequence from the blue cloud at low redshift.
RED_ABOVE = 2.22
CLASS_WORDS = {"red_spirals": r"spiral", "blue_ellipticals": r"ellipt|smooth|round|in.between|cigar"}


def ablate(
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    seeds: int = 3,
    cv: int | None = None,
    split: str | Path | None = None,
    colour_blind: bool = True,
    spirals: Iterable[str] | None = None,
    ellipticals: Iterable[str] | None = None,
    allow_leakage: bool = False,
) -> dict[str, Any]:
    """Compare inputs over ``seeds`` repeats of ``cv`` folds; write ``ablation.json`` and a section of the report.

    There are 5 folds by default. With ``split``, or a backbone fine-tuned on this source, each repeat uses the test
    part instead. ``colour_blind`` adds a model on greyscale features without colours, which costs one extraction.
    ``spirals`` and ``ellipticals`` name classes, if their names do not tell.
    """
    require_range("seeds", seeds, 1, 100)
    with open_workdir(workdir, create=False) as folder:
        job = Job.for_training(folder, None)
        cv = 5 if cv is None and split is None and job.seen.empty else cv
        plans = [plan(job, split, None, cv, seed, allow_leakage, "ablate") for seed in range(seeds)]
        ids, classes, scored = plans[0].galaxies.index, plans[0].classes, plans[0].galaxies["fold"].to_numpy() >= 0
        rows = job.rows(ids, classes)
        families = _families(classes, {"red_spirals": spirals, "blue_ellipticals": ellipticals})
        variants = _variants(rows, _greyscale(job, ids) if colour_blind else None)
        runs = [
            (seed, each.galaxies["fold"].to_numpy() == fold)
            for seed, each in enumerate(plans)
            for fold in range(cv or 1)
        ]
        val = None if cv else (plans[0].galaxies["part"] == "val").to_numpy()
        calls = [(variants, out, val, len(classes), seed) for seed, out in runs]
        probabilities: dict[str, FloatArray] = {}
        for (seed, out), found in zip(runs, run_each("Ablating", _score_fold, calls), strict=True):
            for name, values in found.items():
                probabilities.setdefault(name, np.zeros((seeds, len(ids), len(classes))))[seed, out] = values

        u_r = (
            job.tables["colours"]["u_r"].reindex(ids).to_numpy()
            if "colours" in job.tables
            else np.full(len(ids), np.nan)
        )
        coloured = {"red_spirals": u_r > RED_ABOVE, "blue_ellipticals": u_r < RED_ABOVE}
        groups = {name: (coloured[name] & np.isin(rows.codes, family))[scored] for name, family in families.items()}
        groups = {name: members for name, members in groups.items() if members.any()}
        result = _compare(
            {name: values[:, scored] for name, values in probabilities.items()}, rows.codes[scored], groups, families
        )
        held_out = f"{cv}-fold cross-validation" if cv else "the test part"
        result |= {
            "design": f"{scored.sum():,} galaxies, over {seeds} seeds of {held_out}, with classes weighted equally.",
            "inputs": job.digests,
            "leakage": plans[0].leakage,
            "doubt": job.provenance.doubt,
            "simulated": job.sample.source.simulated,
        }
        write_json(result, folder / "ablation.json")
        write_ablation_section(folder, result)
        return read_json(folder / "ablation.json")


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


def _greyscale(job: Job, ids: pd.Index) -> FloatArray | None:
    about, source = job.about["image"], job.sample.source
    if about["recipe"] is None:
        return None
    embedder = Embedder.as_recorded(
        {**about["recipe"], "greyscale": True}, find_backbone(about, job.folder.path), job.folder.cache
    )
    grey = embedder([galaxy for galaxy in source.galaxies() if galaxy.id in ids], source.path)
    return pd.DataFrame(grey.embeddings, grey.ids).reindex(ids).to_numpy()


def _variants(rows: Rows, grey: FloatArray | None) -> dict[str, Rows]:
    names = list(rows.inputs)
    subsets = [subset for size in range(1, len(names) + 1) for subset in combinations(names, size)]
    variants = {" + ".join(subset): rows.only(subset) for subset in subsets}
    if tables := [np.isfinite(rows.inputs[name]) for name in names if name != "image"]:
        variants = {MASKS: replace(rows, inputs={"morphometry": np.hstack(tables).astype(np.float32)}), **variants}
    if grey is not None:
        variants[COLOUR_BLIND] = replace(rows, inputs={**rows.inputs, "image": grey}).only(
            n for n in names if n != "colours"
        )
    return variants


def _score_fold(
    variants: Mapping[str, Rows], out: BoolArray, val: BoolArray | None, classes: int, seed: int
) -> dict[str, FloatArray]:
    """Return each variant's probabilities for the held-out rows, trained as `fit_classifier` trains its net."""
    logits, full = {}, max(variants, key=lambda name: len(variants[name].inputs))
    for name, rows in variants.items():
        pool, test = rows[~out], rows[out].inputs
        stop = inner_val(pool, seed) if val is None else val[~out]
        net, epochs = fit_until_best(pool[~stop], pool[stop], classes, seed)
        net = fit_for(pool, epochs, classes, seed) if val is None else net
        if name == "image":
            logits[PROBE] = sample_logits(fit_for(pool if val is None else pool[~stop], 0, classes, seed), test)
        logits[name] = sample_logits(net, test)
        if name == full and "colours" in test:
            logits[WITHHELD] = sample_logits(net, withheld(test, "colours"))
    return {name: softmax(values, axis=-1).mean(axis=0) for name, values in logits.items()}


def _estimate(name: str, codes: IntArray, values: FloatArray) -> dict[str, Any]:
    """Return the mean over classes of a quantity's class means, with its interval over galaxies."""
    interval = bootstrap(lambda at: balanced_accuracy(codes[at], values[at]), len(codes))
    return {name: balanced_accuracy(codes, values), f"{name}_interval": interval}


def _compare(
    probabilities: Mapping[str, FloatArray],
    codes: IntArray,
    groups: Mapping[str, BoolArray],
    families: Mapping[str, list[int]],
) -> dict[str, Any]:
    predicted = {name: values.argmax(axis=-1) for name, values in probabilities.items()}
    correct = {name: (guesses == codes).mean(axis=0) for name, guesses in predicted.items()}
    variants = {}
    for name, values in probabilities.items():
        scores = _estimate("balanced_accuracy", codes, correct[name]) | _estimate(
            "gain", codes, correct[name] - correct["image"]
        )
        scores["nll"] = balanced_accuracy(
            codes, -np.log(values[:, np.arange(len(codes)), codes].clip(1e-12)).mean(axis=0)
        )
        for group, members in groups.items():
            kept = np.isin(predicted[name][:, members], families[group]).mean(axis=0)
            scores |= _estimate(group, np.zeros(len(kept), int), kept)
        variants[name] = scores
    full = max(["image", *variants], key=lambda name: name.count("+"))
    pairs = [(full, other) for other in ("image", PROBE) if other != full]
    if WITHHELD in variants:
        pairs.append((WITHHELD, full.removesuffix(" + colours")))
    comparisons = [{"first": a, "second": b, **_estimate("gain", codes, correct[a] - correct[b])} for a, b in pairs]
    return {
        "conclusions": list(map(_conclusion, comparisons)),
        "comparisons": comparisons,
        "reference": "image",
        "variants": variants,
        "colour_groups": {group: int(members.sum()) for group, members in groups.items()},
    }


def _conclusion(comparison: Mapping[str, Any]) -> str:
    low, high = comparison["gain_interval"]
    outcome = "Gain" if low > 0 else "Loss" if high < 0 else "No gain or loss beyond the error"
    return (
        f"{outcome} for '{comparison['first']}' against '{comparison['second']}': "
        f"{comparison['gain']:+.3f} in balanced accuracy ({low:+.3f} to {high:+.3f})."
    )
