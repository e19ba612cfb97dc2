"""Audit a work folder or two splits, and write what was found."""

from dataclasses import asdict, replace
from pathlib import Path

from fusion.audit.audit import examine
from fusion.audit.case import splits_case, workdir_case
from fusion.audit.findings import Audit
from fusion.data.splits.files import read_split
from fusion.data.storage import layout
from fusion.data.storage.atomic import together
from fusion.data.storage.stores import write_json
from fusion.data.storage.workdir import open_workdir
from fusion.report.audit import write_audit_section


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
        audit = examine(case, folder)
        write_json(asdict(audit), folder / layout.AUDIT)
        write_audit_section(folder, audit, case)
    return audit
