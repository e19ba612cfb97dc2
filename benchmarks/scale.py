"""Time every step at two sizes, with its peak memory: `python benchmarks/scale.py FOLDER`.

The galaxies are simulated, each drawn afresh with its own stars and noise, and stored as small JPEG files. The smaller
catalogue is the start of the larger. FOLDER keeps them and the results; a second run measures only what is missing.
"""

import argparse
from functools import partial
from pathlib import Path

from measuring import MISLABELLED, Results, add_options, made, print_table, small_backbone

from fusion.data.sources.simulate import simulate_survey

ADDED = 100


def first_rows(survey: Path, count: int, catalogue: Path, skipped: int = 0) -> None:
    header, *lines = (survey / "catalogue.csv").read_text().splitlines(keepends=True)
    catalogue.write_text("".join([header, *lines[skipped:count]]))


def measure(results: Results, size: int, survey: Path, backbone: Path) -> None:
    source, work = survey / f"first-{size}.csv", results.folder / str(size)
    photometry, net = ("--photometry", survey / "photometry.csv"), ("--backbone", backbone)

    def step(name: str, *arguments: object) -> None:
        results.measure(name, size, work, *arguments)

    first_rows(survey, size, source)
    step("`split`", source)
    step("`colours`", source, *photometry)
    step("`extract-features`", source, *net)
    step("`morphometry`", source)
    step("`train`")
    step("`audit-leakage`")
    step("`uncertainty`")
    step("`predict`, cached", source, *photometry, "--out", work / "predicted.parquet")
    step("`ablate`", "--seeds", 1, "--split", work / "split.csv", "--no-colour-blind")
    first_rows(survey, size + ADDED, source)
    step(f"`extract-features`, {ADDED} added", source, *net)
    step(f"`morphometry`, {ADDED} added", source)
    # With some training galaxies gone, copies are sought among the model's images and these at once.
    first_rows(survey, size + ADDED, source, skipped=ADDED)
    step("`predict`, cached, another catalogue", source, *photometry, "--out", work / "predicted.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser, [17_736, 177_360])
    parser.add_argument("--side", type=int, default=64, help="of a cutout, in pixels")
    arguments = parser.parse_args()
    folder, sizes = arguments.folder.absolute(), sorted(arguments.sizes)
    count = sizes[-1] + ADDED
    simulate = partial(simulate_survey, count=count, size=arguments.side, mislabelled=MISLABELLED)
    survey, backbone = made(folder / f"survey-{count}-{arguments.side}px", simulate), small_backbone(folder)
    results = Results(folder / f"scale-{count}-{arguments.side}px", arguments)
    for size in sizes:
        measure(results, size, survey, backbone)

    def row(step: str) -> list[str]:
        first, last = (results.found[step].get(f"{size:,}") for size in (sizes[0], sizes[-1]))
        figures = [cell for name in ("command", "gb") for size in sizes for cell in results.cells(step, size, name)]
        if not (first and last):
            return [step, *figures, "–", ""]
        computed = "" if last["computed"] is None else f"{last['computed']:,}"
        return [step, *figures, f"{last['command'] / first['command']:.1f}", computed]

    columns = [f"{size:,} ({unit})" for unit in ("s", "GB") for size in sizes]
    print_table(["Step", *columns, "Ratio of times", "Computed"], map(row, results.found))
    results.require_all()


if __name__ == "__main__":
    main()
