"""What an audit can find, and the verdict that follows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

EXIT_CODES = {"clean": 0, "leak": 3, "unverifiable": 4}
PAIR_KINDS = {
    "same_pixels": "pairs with the same pixels",
    "same_position": "pairs at one position",
    "conflicting_labels": "pairs with conflicting labels",
    "neighbours": "pairs of neighbours",
}


@dataclass(frozen=True)
class Finding:
    """A pair or group of ``ids``. ``severity`` is "leak", or "warning" for what leaves the verdict clean.

    If ``first_is_recorded``, the first id is the one a backbone or another source knows the galaxy by.
    """

    kind: str
    severity: str
    ids: tuple[str, ...]
    detail: str
    first_is_recorded: bool = False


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


def severity(leaks: bool) -> str:
    """Name the severity of a finding."""
    return "leak" if leaks else "warning"


def verdict(findings: Iterable[Finding], doubt: str) -> str:
    """Return "leak" if any finding is one, or else "unverifiable" if there is a ``doubt``, or else "clean"."""
    if any(finding.severity == "leak" for finding in findings):
        return "leak"
    return "unverifiable" if doubt else "clean"
