"""From the evidence of a case to its findings and verdict."""

import pandas as pd

from fusion.audit import overlap
from fusion.audit.case import Case
from fusion.audit.findings import Audit, Finding, verdict
from fusion.audit.shortcuts import shortcut_findings, try_shortcuts
from fusion.data.errors import FusionError
from fusion.data.storage.workdir import Workdir

FITTED = {
    "net": ("same_id", "trained the fusion net"),
    "scaler": ("scaler_fitted_on_test", "are among those that scalers were fitted on"),
    "selection": ("same_id", "selected the fusion net"),
    "calibration": ("calibration_fitted_on_test", "are among those that calibration was fitted on"),
}


def examine(case: Case, folder: Workdir) -> Audit:
    """Gather a case's findings and its verdict. On a leak, a split without it is written to the folder."""
    tests = try_shortcuts(case.sample, case.known, case.given)
    findings = sorted(_overlaps(case) + shortcut_findings(tests), key=lambda finding: finding.severity != "leak")
    result = verdict(findings, case.provenance.doubt)
    mended = overlap.write_leak_free(folder, case.sample, case.split, case.seen)[0] if result == "leak" else None
    roster, test = case.sample.roster, case.split.index[case.split == "test"]
    if not len(test):
        raise FusionError(f"{case.subject}: the split has no test set, so there is nothing to audit.")
    exposed = case.seen[case.seen.index.isin(test)]
    direct = exposed[~exposed["through_duplicate"]]
    trained = set(direct.index[direct["role"] == "trained"]).union(test.intersection(case.fitted.get("net", [])))
    trained.update(test.intersection(case.split.index[case.split == "train"]))
    evidence = {"id": True, "position": roster["ra"].notna().any(), "pixels": roster["fingerprint"].map(len).any()}
    return Audit(
        subject=case.subject,
        verdict=result,
        doubt=case.provenance.doubt,
        compared_by=[name for name, present in evidence.items() if present],
        test_galaxies=len(test),
        test_seen_in_training=len(trained),
        test_seen_in_validation=int((direct["role"] == "selected").sum()),
        test_seen_through_twins=int(exposed["through_duplicate"].sum()),
        overlap=None if case.finetune_split is None else overlap.overlap_counts(case.finetune_split, case.split),
        shortcuts=tests,
        leak_free_split=str(mended) if mended else None,
        failures=roster.loc[roster["failure"] != "", "failure"].to_dict(),
        findings=findings,
    )


def _overlaps(case: Case) -> list[Finding]:
    findings = [finding for name, split in case.sides.items() for finding in overlap.repeated_ids(split, name)]
    duplicates = overlap.duplicate_findings(case.sample, case.sides)
    listed = {(finding.kind, frozenset(finding.ids)) for finding in duplicates if finding.severity == "leak"}
    exposed = overlap.seen_in_test(case.seen, case.split)
    findings += [each for each in exposed if each.first_is_recorded or (each.kind, frozenset(each.ids)) not in listed]
    findings += duplicates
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
