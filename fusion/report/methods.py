"""The report's section on how to repeat the job."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fusion.data.copies.provenance import ROLES
from fusion.model.job import Job
from fusion.model.saved import SavedModel
from fusion.report import page

SHOWN = {
    "image": ("backbone", "recipe", "stretches", "imported_from"),
    "morphometry": ("pixel_kind", "settings"),
    "colours": ("conventions",),
}


def method_items(job: Job, model: SavedModel, summary: Mapping[str, Any]) -> Iterator[page.Item]:
    """Yield every recorded setting and version, and the galaxies that failed."""
    record, uses = model.record, model.galaxies()[list(ROLES)].sum()
    facts = {
        "Source": {"path": job.sample.source.path, "galaxies": len(job.sample.roster)},
        **{name.capitalize(): {key: about.get(key) for key in SHOWN[name]} for name, about in record["inputs"].items()},
        "Fine-tuning": {"galaxies that": job.provenance.galaxies["role"].value_counts().to_dict()},
        "Split": {"folds": record["folds"], "seed": record["seed"]} if record["folds"] else record["split"],
        "Net": {"epochs": record["epochs"], "seed": record["seed"], "galaxies that": uses.to_dict()},
        "Calibration": record["calibration"],
        "Uncertainty": {key: summary[key] for key in ("passes", "coverage_asked", "by_class", "seed")},
        "Versions": record["versions"],
    }
    yield page.settings_table(facts)
    failures = [("image", *each) for each in job.about.get("image", {}).get("failures", {}).items()]
    if "morphometry" in job.tables:
        reasons = job.tables["morphometry"]["failure"]
        failures += [("morphometry", *each) for each in reasons[reasons != ""].items()]
    yield from page.listing("Failures", ("Step", "Galaxy", "Reason"), failures)
    cautions = job.about.get("image", {}).get("cautions", {})
    yield from page.listing("Cautions about framing", ("Galaxy", "Caution"), list(cautions.items()))
    counts = Counter(f"{step} failures" for step, _, _ in failures)
    yield page.cautions({**counts, "cautions about framing": len(cautions)})
