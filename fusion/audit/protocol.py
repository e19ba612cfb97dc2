"""Which galaxies are held out for a score, and the refusal of a score that would leak."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.audit.findings import verdict
from fusion.audit.overlap import crossing_duplicates, seen_in_test, write_leak_free
from fusion.data.errors import LeakageError, examples, require_range
from fusion.data.splits.assignment import SMALLEST_CLASS, assign_folds, class_codes, require_parts
from fusion.data.splits.sample import ChosenSplit, choose_split
from fusion.model.job import Job
from fusion.model.target import Target


@dataclass(frozen=True)
class Protocol:
    """``galaxies`` has by id each one's ``part`` and the ``fold`` that holds it out, or −1.

    Under cross-validation ``split`` is None, and every part is "test" but for galaxies that were picked for their
    looks. ``leakage`` is the audit's verdict, and ``doubt`` any reason why a leak could go unseen.
    """

    galaxies: pd.DataFrame
    target: Target[Any]
    split: ChosenSplit | None
    leakage: str
    doubt: str


def plan(
    job: Job,
    split: str | Path | None,
    protocol: str | None,
    cv: int | None,
    seed: int,
    allow_leakage: bool,
    command: str,
) -> Protocol:
    """Assign the usable galaxies to sets or folds. Raises `LeakageError`, with the ``command`` that mends it."""
    sample, source = job.sample, job.sample.source
    chosen = choose_split(job.folder, sample, split, protocol) if cv is None or split is not None else None
    ids = job.usable if chosen is None else job.usable.intersection(chosen.parts.index).sort_values()
    labels, groups = sample.roster.loc[ids, "label"], sample.groups[ids].to_numpy()
    classes = tuple(name for name in source.classes if name in set(labels))
    if cv is None and chosen is not None:
        parts = chosen.parts[ids]
        require_parts(parts, labels, split or source.path)
        galaxies = pd.DataFrame({"part": parts, "fold": np.where(parts == "test", 0, -1)})
        leaks = crossing_duplicates(sample, parts)
    else:
        assert cv is not None
        require_range("the number of folds", cv, 2, 20)
        codes = class_codes(labels, classes)
        sample.require_learnable(ids, max(SMALLEST_CLASS, cv))
        drawn, folds = ~sample.picked(ids), np.full(len(ids), -1)
        folds[drawn] = assign_folds(codes[drawn], groups[drawn], cv, seed)
        galaxies = pd.DataFrame({"part": np.where(drawn, "test", "train"), "fold": folds}, ids)
        leaks = []
    exposed = seen_in_test(job.seen, galaxies["part"])
    if (leaks or exposed) and not allow_leakage:
        chosen = chosen or choose_split(job.folder, sample, None, protocol)
        raise LeakageError(_refusal(job, galaxies, chosen.parts, cv, command))
    doubt = job.provenance.doubt_about(sample.roster, source.path, galaxies.index[galaxies["part"] == "test"])
    target = job.target(ids if cv else ids[galaxies["part"] == "train"])
    return Protocol(galaxies, target, chosen if cv is None else None, verdict(leaks + exposed, doubt), doubt)


def _refusal(job: Job, galaxies: pd.DataFrame, parts: pd.Series, cv: int | None, command: str) -> str:
    held_out = galaxies.index[galaxies["part"] == "test"]
    roles = job.seen["role"].reindex(held_out).value_counts()
    if roles.sum():
        cause = (
            f"of the {len(held_out):,} galaxies in the {'folds' if cv else 'test set'}, {roles.get('trained', 0):,} "
            f"trained the backbone and {roles.get('selected', 0):,} selected it"
        )
    else:
        pairs = list(
            dict.fromkeys(" and ".join(each.ids) for each in crossing_duplicates(job.sample, galaxies["part"]))
        )
        cause = f"the split puts {len(pairs):,} pairs that are one galaxy in different parts ({examples(pairs, 3)})"
    path, mended = write_leak_free(job.folder, job.sample, parts, job.seen)
    workdir = shlex.quote(str(job.folder.path))
    if min((mended == "test").sum(), (mended == "val").sum()) < 2:
        source = shlex.quote(str(job.sample.source.path))
        mend = "The backbone has seen nearly every galaxy. Use a frozen one:\n"
        mend += f"  fusion extract-features {source} -w {workdir}"
    else:
        mend = f"Use a split that does not leak:\n  fusion {command} --split {shlex.quote(str(path))} -w {workdir}"
    return f"leakage: {cause}, so no score is given.\n{mend}"
