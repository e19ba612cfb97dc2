"""Time `measure` against statmorph on one core, and the whole command on all cores. Run it on a quiet machine.

python benchmarks/morphometry_speed.py DATA [--galaxies N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import statmorph
from morphometry_sets import galaxies_of, scenes_of
from threadpoolctl import threadpool_limits

from fusion.data.images.cutout import Cutout
from fusion.morphometry import STATISTICS, measure, measure_cutout
from fusion.morphometry.cutouts import cutout_scene, load
from fusion.morphometry.extended import run_statmorph

POOL = 100
REPEATS = 5


class FiveOnly(statmorph.SourceMorphology):
    """statmorph, computing only what the five statistics need."""

    def _calculate_morphology(self) -> None:
        for name in STATISTICS:
            getattr(self, name)

    def _check_segmaps(self) -> None:
        """Skip the comparison with the MID segmap."""


def milliseconds(call: Callable[[], object], repeats: int = 1) -> float:
    """Return the mean CPU time of a call."""
    start = time.process_time()
    for _ in range(repeats):
        call()
    return 1000 * (time.process_time() - start) / repeats


def time_scenes(cutouts: list[Cutout]) -> dict[str, float]:
    """Return each engine's mean time a galaxy on the same image, segmap and mask, and ours from the bare image."""
    rows = []
    for cutout in cutouts:
        scene = cutout_scene(cutout)
        ours = partial(measure, scene.image, scene.segmap, scene.label, scene.mask)
        rows.append(
            {
                "rp (px)": ours().rpetro_circ,
                "measure (ms)": milliseconds(ours, REPEATS),
                "whole step (ms)": milliseconds(partial(measure_cutout, cutout), REPEATS),
                "statmorph (ms)": milliseconds(partial(run_statmorph, scene)),
                "five only (ms)": milliseconds(partial(run_statmorph, scene, FiveOnly)),
            }
        )
    mean = pd.DataFrame(rows).mean()
    ratios = {f"× {name}": mean[f"{name} (ms)"] / mean["measure (ms)"] for name in ("statmorph", "five only")}
    return {**mean, **ratios, "whole step × statmorph": mean["statmorph (ms)"] / mean["whole step (ms)"]}


def time_command(catalogue: Path) -> float:
    """Return the wall time of the command, start-up included, with no result cached."""
    with tempfile.TemporaryDirectory() as workdir:
        start = time.perf_counter()
        command = [Path(sys.executable).with_name("fusion"), "morphometry", catalogue, "--workdir", workdir]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--galaxies", type=int, default=5, help="how many to time in each group")
    arguments = parser.parse_args()
    count, groups = arguments.galaxies, {}
    for name in ("fits", "galaxy10-1000"):
        galaxies = galaxies_of(arguments.data, name)
        pool = {galaxy.id: galaxy for galaxy in galaxies[:: max(1, len(galaxies) // POOL)]}
        areas = {key: (scene.segmap == scene.label).sum() for key, scene in scenes_of(list(pool.values()))}
        cutouts = [replace(load(pool[key]), segmap=None) for key in sorted(areas, key=areas.__getitem__)]
        groups[f"{name}, smallest"] = cutouts[:count]
        groups[f"{name}, typical"] = cutouts[(len(cutouts) - count) // 2 :][:count]
        groups[f"{name}, largest"] = cutouts[-count:]
    with threadpool_limits(1):
        run_statmorph(cutout_scene(groups["fits, smallest"][0]))
        table = pd.DataFrame({name: time_scenes(cutouts) for name, cutouts in groups.items()}).T
    print(table.round(1).to_string())

    catalogue = arguments.data / "galaxy10-1000" / "catalogue.csv"
    seconds = sorted(time_command(catalogue) for _ in range(3))[1]
    print(f"\nfusion morphometry, median of 3: {seconds:.1f} s, {len(galaxies) / seconds:.0f} galaxies a second")


if __name__ == "__main__":
    main()
