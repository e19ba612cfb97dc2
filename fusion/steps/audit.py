"""Audit a work folder or two splits, and write what was found."""

from dataclasses import replace
from pathlib import Path

from fusion.audit.audit import examine
from fusion.audit.case import splits_case, workdir_case
from fusion.audit.findings import Audit
from fusion.data.errors import UsageError
from fusion.data.sources.binding import Columns, open_with
from fusion.data.splits.files import read_split
from fusion.data.storage import layout
from fusion.data.storage.atomic import together
from fusion.data.storage.stores import write_json
from fusion.data.storage.workdir import Workdir, open_workdir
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
    columns: Columns = None,
    finetune_columns: Columns = None,
) -> Audit:
    """Look for leakage, and write ``audit.json`` and a section of the report.

    With no files given, the work folder is audited. After a leak, ``split-leak-free.csv`` is written too.

    Parameters
    ----------
    workdir
        The work folder.
    finetune_split, fusion_split
        The split that the backbone was trained on, and the one that the score comes from.
    source, finetune_source
        The galaxies of the splits, to compare by position and pixels. Give the second if the backbone's are others.
    scaler_rows, calibration_rows
        Lists of the galaxies that scalers and the calibration were fitted on.
    columns, finetune_columns
        By role, the columns of each source that do not have a usual name.

    Returns
    -------
    The verdict and every finding.
    """
    foreign = any((finetune_split, fusion_split, source, finetune_source))
    if (columns and not source) or (finetune_columns and not finetune_source):
        raise UsageError("--column needs --source, and --finetune-column needs --finetune-source.")
    opened, other = (
        open_with(Workdir(Path(workdir)), path, names) if path else None
        for path, names in ((source, columns), (finetune_source, finetune_columns))
    )
    with open_workdir(workdir, create=foreign) as folder, together():
        if foreign:
            first, second = (Path(name) if name else None for name in (finetune_split, fusion_split))
            case = splits_case(first, second, opened, other, folder.cache)
        else:
            case = workdir_case(folder)
        for name, file in {"scaler": scaler_rows, "calibration": calibration_rows}.items():
            if file is not None:
                ids = case.sample.roster.index if source or not foreign else None
                case = replace(case, fitted={**case.fitted, name: read_split(file, ids, "train").index})
        audit = examine(case, folder)
        write_json(audit, folder / layout.AUDIT)
        write_audit_section(folder, audit, case)
    return audit
