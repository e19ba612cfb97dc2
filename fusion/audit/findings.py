"""What an audit can find, and the verdict that follows."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from fusion.data.storage.stores import Result

PAIR_KINDS = {
    "same_pixels": "pairs with the same pixels",
    "same_position": "pairs at one position",
    "conflicting_labels": "pairs with conflicting labels",
    "neighbours": "pairs of neighbours",
}


class Finding(Result):
    """A pair or group of ``ids``. ``severity`` is "leak", or "warning" for what leaves the verdict clean.

    If ``first_is_recorded``, the first id is the one a backbone or another source knows the galaxy by.
    """

    kind: str
    severity: str
    ids: tuple[str, ...]
    detail: str
    first_is_recorded: bool

    def __init__(self, kind: str, severity: str, ids: Iterable[str], detail: str, first_is_recorded: bool = False):
        super().__init__(
            kind=kind, severity=severity, ids=tuple(ids), detail=detail, first_is_recorded=first_is_recorded
        )


class Audit(Result):
    """What an audit found, as in ``audit.json``.

    Attributes
    ----------
    verdict, doubt
        "clean", "leak" or "unverifiable", and the reason for the last.
    findings
        Every leak and warning, each with its ``kind``, ``severity``, ``ids`` and ``detail``.
    test_seen_in_training, test_seen_in_validation, test_seen_through_twins
        How many of the ``test_galaxies`` shaped the model: by id within one source, by position or pixels across
        sources, or only through a duplicate row.
    overlap
        How many ids each set of the fine-tuning split shares with each set of the fusion split.
    leak_free_split
        After a leak, the file of the nearest split that has none.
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

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read ``audit.json``."""
        audit = super().read(path)
        audit["findings"] = [Finding(**each) for each in audit["findings"]]
        return audit

    def counts(self) -> Counter[tuple[str, str]]:
        """Count the findings by severity and kind."""
        return Counter((finding.severity, finding.kind) for finding in self.findings)


def severity(leaks: bool) -> str:
    """Name the severity of a finding."""
    return "leak" if leaks else "warning"


def verdict(findings: Iterable[Finding], doubt: str) -> str:
    """Return "leak" if any finding is one, or else "unverifiable" if there is a ``doubt``, or else "clean"."""
    if any(finding.severity == "leak" for finding in findings):
        return "leak"
    return "unverifiable" if doubt else "clean"
