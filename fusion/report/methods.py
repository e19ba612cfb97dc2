"""The report's section on how to repeat the job."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fusion.data.copies.provenance import ROLES
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, modalities
from fusion.model.saved import SavedModel
from fusion.report import citing, page
from fusion.report.paragraph import methods_paragraph

IMAGE_SHOWN = ("backbone", "pretraining", "recipe", "stretches", "imported_from")


def method_items(job: Job, model: SavedModel, summary: Mapping[str, Any]) -> Iterator[page.Item]:
    """Yield a paragraph for a paper, every recorded setting and version, and the galaxies that failed."""
    record, uses = model.record, model.galaxies()[list(ROLES)].sum()
    paragraph = methods_paragraph(job, model, summary)
    yield page.text(citing.readable(paragraph))
    yield page.heading("For your paper")
    yield page.text(
        "This is the same paragraph in LaTeX with natbib, and its BibTeX entries. Both are in figures/methods too. Add "
        "where your images, labels and photometry came from, and cite those who made them."
    )
    yield from page.source_text("methods.tex", citing.latex(paragraph))
    yield from page.source_text("methods.bib", citing.bibtex(paragraph, record["versions"]["galaxy-fusion"]))
    yield page.heading("Settings")
    shown = {IMAGE: IMAGE_SHOWN} | {name: modality.shown for name, modality in modalities().items()}
    facts = {
        "Source": {"path": job.sample.source.path, "galaxies": len(job.sample.roster)},
        **{name.capitalize(): {key: about.get(key) for key in shown[name]} for name, about in record["inputs"].items()},
        "Fine-tuning": {"galaxies that": job.provenance.galaxies["role"].value_counts().to_dict()},
        "Split": {"folds": record["folds"], "seed": record["seed"]} if record["folds"] else record["split"],
        "Net": {"epochs": record["epochs"], "seed": record["seed"], "galaxies that": uses.to_dict()},
        "Calibration": record["calibration"],
        "Uncertainty": {key: summary[key] for key in ("passes", "coverage_asked", "by_class", "seed")},
        "Versions": record["versions"],
    }
    yield page.settings_table(facts)
    failures = [(IMAGE, *each) for each in job.about.get(IMAGE, {}).get("failures", {}).items()]
    for name, table in job.tables.items():
        failures += [(name, *each) for each in modalities()[name].failures(table).items()]
    yield from page.listing("Failures", ("Step", "Galaxy", "Reason"), failures)
    cautions = job.about.get(IMAGE, {}).get("cautions", {})
    yield from page.listing("Cautions about framing", ("Galaxy", "Caution"), list(cautions.items()))
    counts = Counter(f"{step} failures" for step, _, _ in failures)
    yield page.cautions({**counts, "cautions about framing": len(cautions)})
