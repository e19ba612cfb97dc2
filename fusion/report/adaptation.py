"""What is said of a model that was moved from another survey, in the report and by the command."""

from collections.abc import Iterator, Mapping
from typing import Any

from fusion.report import page

type Record = Mapping[str, Any]


def change_words(shift: Record, dropped: Mapping[str, str]) -> Iterator[str]:
    """Say how the new survey differs from the old, and which inputs it cannot give."""
    nothing = "none found" if shift["distance"] is not None else "few galaxies are flagged, and no other test applies"
    found = f"the source is unlike the old model's galaxies: {shift['finding']}" if shift["finding"] else nothing
    yield f"Shift: {found}."
    tests = ", ".join(f"{share:.0%} by '{reason}'" for reason, share in shift["reasons"].items() if share >= 0.005)
    yield f"  Flagged as unlike its training set: {shift['flagged']:.0%}{f' ({tests})' * bool(tests)}."
    if shift["distance"] is not None:
        yield (
            f"  The mean embedding lies {shift['distance']:.3f} from the nearest mix of its classes, where sampling "
            f"explains {shift['chance']:.3f} and a typical galaxy lies at 1."
        )
    for name, reason in dropped.items():
        yield f"The adapted model does not read {name}, as {reason}."


def before_words(metrics: Record) -> str:
    """Give the old model's score on the galaxies that scored the adapted one, if it has one."""
    if not (before := metrics["before"]):
        return ""
    if "accuracy" in before:
        scores = (f"{name.replace('_', ' ')} {page.number(before[name])}" for name in ("balanced_accuracy", "accuracy"))
        return f"Before adapting, on the same galaxies: {', '.join(scores)}."
    return (
        f"Before adapting, on the same galaxies: RMSE {before['rmse']:#.3g} in all, against {metrics['rmse']:#.3g} now."
    )


def adaptation_items(metrics: Record) -> Iterator[page.Item]:
    """Yield the report's paragraph on where an adapted model came from. Other models have none."""
    if about := metrics.get("adapted"):
        sentences = [f"This model was adapted from {about['from']}.", *change_words(about["shift"], about["dropped"])]
        yield page.text(" ".join(each.strip() for each in [*sentences, before_words(metrics)] if each))
