"""What an audit can find, and the verdict that follows."""

from collections.abc import Iterable
from dataclasses import dataclass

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


def severity(leaks: bool) -> str:
    """Name the severity of a finding."""
    return "leak" if leaks else "warning"


def verdict(findings: Iterable[Finding], doubt: str) -> str:
    """Return "leak" if any finding is one, or else "unverifiable" if there is a ``doubt``, or else "clean"."""
    if any(finding.severity == "leak" for finding in findings):
        return "leak"
    return "unverifiable" if doubt else "clean"
