"""The report's section on whether fusion helped."""

from collections.abc import Mapping
from typing import Any

from fusion.data.storage.workdir import Workdir
from fusion.report import figures, page


def write_ablation_section(folder: Workdir, result: Mapping[str, Any]) -> None:
    """Write the conclusions, each variant's scores, and the gains by class."""
    variants, groups = result["variants"], result["colour_groups"]
    rows = [
        (
            name,
            page.with_chance(scores, "balanced_accuracy"),
            page.stacked(scores, "gain", "+"),
            (page.number(scores["nll"]), *page.chance(scores, "nll")),
            *(page.with_chance(scores, group) for group in groups),
        )
        for name, scores in variants.items()
    ]
    recalls = [f"Recall of {count} {group.replace('_', ' ')}" for group, count in groups.items()]
    items = [
        *page.warnings_for(result),
        *map(page.text, result["conclusions"]),
        page.figure(
            "ablation",
            figures.ablation(variants),
            f"{result['design']} Bars are 95% intervals over galaxies; the dashed line is chance.",
        ),
        page.table(("Inputs", "Balanced accuracy", f"Paired gain over {result['reference']}", "NLL", *recalls), rows),
    ]
    if by_class := result["by_class"]:
        names = next(iter(by_class.values()))
        items += [
            page.heading("Where the tables help"),
            page.text(
                f"Each class's paired gain in recall over {result['reference']}. Of twenty 95% intervals, one will "
                "miss zero by chance."
            ),
            page.table(
                ("Class", *by_class),
                [(name, *(page.stacked(gains[name], "gain", "+") for gains in by_class.values())) for name in names],
            ),
        ]
    page.write_sections(folder, {"ablation": ("Did fusion help?", items)}, result)
