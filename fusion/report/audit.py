"""The report's section on leakage."""

from collections.abc import Iterator

import numpy as np

from fusion.audit.case import Case
from fusion.audit.findings import PAIR_KINDS, Audit, Finding
from fusion.audit.shortcuts import INPUT, clue_words
from fusion.data.arrays import ByteArray
from fusion.data.errors import examples
from fusion.data.fingerprint import thumbnail
from fusion.data.storage.workdir import Workdir
from fusion.report import page
from fusion.report.cutouts import cutouts_of

PAIRS_SHOWN, ROWS_SHOWN = 24, 40


def write_audit_section(folder: Workdir, audit: Audit, case: Case) -> None:
    """Write the verdict, the findings, and pairs of cutouts side by side."""
    name, title = ("audit", "Leakage audit") if case.own else ("other-splits", "Audit of other splits")
    page.write_sections(folder, {name: (title, _items(audit, case))})


def _items(audit: Audit, case: Case) -> Iterator[page.Item]:
    statements = {
        "clean": "Clean: no galaxy was found in more than one of the training, validation and test sets.",
        "leak": "Leak: some galaxies are in more than one of the training, validation and test sets, so the scores "
        "are not to be trusted.",
        "unverifiable": f"Unverifiable: {audit.doubt}, so leakage cannot be ruled out.",
    }
    yield page.banner(audit.verdict, statements[audit.verdict])
    shortcuts = [each for each in audit.findings if each.kind.startswith("shortcut")]
    yield from (page.shortcut_banner(each.detail) for each in shortcuts)
    if case.own:
        warned = {kind: count for (level, kind), count in audit.counts().items() if level == "warning"}
        yield page.cautions({words: warned.get(kind, 0) for kind, words in PAIR_KINDS.items()})
        yield page.cautions({"images that the audit could not read": len(audit.failures)})
    else:
        yield page.cautions({f"findings in other splits ({audit.verdict})": len(audit.findings) or bool(audit.doubt)})
    yield page.text(
        f"Audit of {audit.subject}{' (simulated galaxies)' if case.sample.source.simulated else ''}, compared by "
        f"{', '.join(audit.compared_by)}. Of {audit.test_galaxies:,} test galaxies, {audit.test_seen_in_training:,} "
        f"were seen in training, {audit.test_seen_in_validation:,} in validation and {audit.test_seen_through_twins:,} "
        "more through a duplicate."
        + (f" A split that does not leak is in {audit.leak_free_split}." if audit.leak_free_split else "")
    )
    if audit.overlap:
        rows = [(f"Fine-tuning {part}", *(f"{n:,}" for n in shared.values())) for part, shared in audit.overlap.items()]
        yield page.table(("Ids in common", "Fusion train", "Fusion val", "Fusion test"), rows)
    if audit.findings:
        yield page.table(
            ("Finding", "Severity", "Number"), [(kind, level, n) for (level, kind), n in audit.counts().items()]
        )
    if audit.shortcuts:
        rows = [
            (clue_words(name), *(page.number(test[key]) for key in ("balanced_accuracy", "chance", "p_value")))
            for name, test in audit.shortcuts.items()
        ]
        yield page.table(("Label from this alone", "Balanced accuracy", "With shuffled labels", "p"), rows)
    if any(name.startswith(INPUT) for name in audit.shortcuts):
        yield page.text(
            "A useful input does beat chance. It is a finding only if it tells a class almost without error."
        )
    pairs: dict[tuple[str, ...], list[Finding]] = {}
    for finding in audit.findings:
        if finding.kind in PAIR_KINDS:
            pairs.setdefault(finding.ids, []).append(finding)
    shown = list(pairs.items())[:PAIRS_SHOWN] if case.sample.source.cutouts else []
    cutout = cutouts_of(case.sample.source, (name for ids, _ in shown for name in ids)).get
    recorded = case.provenance.galaxies["fingerprint"]

    def images(ids: tuple[str, ...], finding: Finding) -> list[page.Picture | ByteArray | None]:
        # The first of a pair may be known only from a backbone's record, where its id means something else.
        if finding.first_is_recorded and (stored := recorded.loc[[ids[0]]].iloc[0]):
            return [thumbnail(stored).clip(0, 255).astype(np.uint8), cutout(ids[1])]
        return [None if finding.first_is_recorded else cutout(ids[0]), cutout(ids[1])]

    if shown:
        yield page.heading(f"Pairs side by side ({len(shown):,} of {len(pairs):,}, leaks first)")
        yield page.gallery(
            (images(ids, found[0]), [" and ".join(ids), *(f"{each.kind}: {each.detail}" for each in found)])
            for ids, found in shown
        )
    pictured = dict(shown)
    if rest := [finding for finding in audit.findings if finding.ids not in pictured]:
        yield page.heading(f"Other findings ({min(len(rest), ROWS_SHOWN):,} of {len(rest):,}; audit.json has them all)")
        rows = [(each.severity, each.kind, examples(each.ids, 3), each.detail) for each in rest[:ROWS_SHOWN]]
        yield page.table(("Severity", "Finding", "Ids", "Detail"), rows, numeric=False)
