"""Audit a work folder or two splits, and write what was found."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.audit import overlap
from fusion.audit.case import Case, splits_case, workdir_case
from fusion.audit.findings import Finding, verdict
from fusion.audit.shortcuts import shortcut_findings, try_shortcuts
from fusion.data import layout
from fusion.data.atomic import together
from fusion.data.errors import FusionError
from fusion.data.split_files import read_split
from fusion.data.stores import write_json
from fusion.data.workdir import open_workdir
from fusion.report.audit import write_audit_section

FITTED = {
    "net": ("same_id", "trained the fusion net"),
    "scaler": ("scaler_fitted_on_test", "are among those that scalers were fitted on"),
    "selection": ("same_id", "selected the fusion net"),
    "calibration": ("calibration_fitted_on_test", "are among those that calibration was fitted on"),
}


@dataclass(frozen=True)
class Audit:
    """The contents of ``audit.json``.

    ``verdict`` is "clean", "leak" or "unverifiable", for the reason in ``doubt``. The two ``test_seen_in`` counts
    are by id within one source, and by position or pixels across sources. ``overlap`` counts the ids shared by each
    part of the fine-tuning split with each part of the fusion split.
    """

    subject: str
    verdict: str
    doubt: str
    compared_by: list[str]
    test_galaxies: int
    test_seen_in_training: int
    test_seen_in_validation: int
    test_seen_through_twins: int
    overlap: dict[str, dict[str, int]] | None
    shortcuts: dict[str, Any]
    leak_free_split: str | None
    failures: dict[str, str]
    findings: list[Finding]

    def counts(self) -> Counter[tuple[str, str]]:
        """Count the findings by severity and kind."""
        return Counter((finding.severity, finding.kind) for finding in self.findings)


def audit_leakage(
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    finetune_split: str | Path | None = None,
    fusion_split: str | Path | None = None,
    source: str | Path | None = None,
    finetune_source: str | Path | None = None,
    scaler_rows: str | Path | None = None,
    calibration_rows: str | Path | None = None,
) -> Audit:
    """Look for leakage, and write ``audit.json``, a section of the report and, if it leaks, a split that does not.

    With no files the work folder is audited. Otherwise the splits are, with positions and pixels from ``source``
    (and ``finetune_source``, if the backbone was trained on another). ``scaler_rows`` and ``calibration_rows``
    list the galaxies that those were fitted on.
    """
    foreign = any((finetune_split, fusion_split, source, finetune_source))
    with open_workdir(workdir, create=foreign) as folder, together():
        if foreign:
            first, second = (Path(name) if name else None for name in (finetune_split, fusion_split))
            case = splits_case(first, second, source, finetune_source, folder.cache)
        else:
            case = workdir_case(folder)
        for name, file in {"scaler": scaler_rows, "calibration": calibration_rows}.items():
            if file is not None:
                ids = case.sample.roster.index if source or not foreign else None
                case = replace(case, fitted={**case.fitted, name: read_split(file, ids, "train").index})
        tests = try_shortcuts(case.sample, case.known)
        findings = sorted(_overlaps(case) + shortcut_findings(tests), key=lambda finding: finding.severity != "leak")
        result = verdict(findings, case.provenance.doubt)
        mended = overlap.write_leak_free(folder, case.sample, case.split, case.seen)[0] if result == "leak" else None
        roster, test = case.sample.roster, case.split.index[case.split == "test"]
        if not len(test):
            raise FusionError(f"{case.subject}: the split has no test part, so there is nothing to audit.")
        exposed = case.seen[case.seen.index.isin(test)]
        direct = exposed[~exposed["through_twin"]]
        trained = set(direct.index[direct["role"] == "trained"]).union(test.intersection(case.fitted.get("net", [])))
        trained.update(test.intersection(case.split.index[case.split == "train"]))
        evidence = {"id": True, "position": roster["ra"].notna().any(), "pixels": roster["fingerprint"].map(len).any()}
        audit = Audit(
            subject=case.subject,
            verdict=result,
            doubt=case.provenance.doubt,
            compared_by=[name for name, present in evidence.items() if present],
            test_galaxies=len(test),
            test_seen_in_training=len(trained),
            test_seen_in_validation=int((direct["role"] == "selected").sum()),
            test_seen_through_twins=int(exposed["through_twin"].sum()),
            overlap=None if case.finetune_split is None else overlap.overlap_counts(case.finetune_split, case.split),
            shortcuts=tests,
            leak_free_split=str(mended) if mended else None,
            failures=roster.loc[roster["failure"] != "", "failure"].to_dict(),
            findings=findings,
        )
        write_json(asdict(audit), folder / layout.AUDIT)
        write_audit_section(folder, audit, case)
    return audit


def _overlaps(case: Case) -> list[Finding]:
    findings = [finding for name, split in case.sides.items() for finding in overlap.repeated_ids(split, name)]
    twins = overlap.twin_findings(case.sample, case.sides)
    listed = {(finding.kind, frozenset(finding.ids)) for finding in twins if finding.severity == "leak"}
    exposed = overlap.seen_in_test(case.seen, case.split)
    findings += [each for each in exposed if each.first_is_recorded or (each.kind, frozenset(each.ids)) not in listed]
    findings += twins
    test: pd.Index = case.split.index[case.split == "test"]
    for name, ids in case.fitted.items():
        if len(shared := test.intersection(ids)):
            kind, what = FITTED[name]
            findings.append(Finding(kind, "leak", tuple(shared), f"{len(shared):,} test galaxies {what}"))
    if case.marked and not any(finding.severity == "leak" for finding in findings):
        findings.append(
            Finding("allowed_leakage", "leak", (), "the model was trained with leakage allowed, on another split")
        )
    return findings + overlap.neighbours(case.sample, next(iter(case.sides.values())))
