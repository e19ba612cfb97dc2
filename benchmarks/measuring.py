"""Time a command, and the Python function behind it, in a process of its own. Used by commands.py and scale.py."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

FUNCTIONS = {
    "split": "make_split",
    "morphometry": "measure_morphometry",
    "colours": "add_colours",
    "uncertainty": "estimate_uncertainty",
    "study": "run_study",
}
# A random backbone has no record of its galaxies, so an audit ends as unverifiable.
GOOD_STATUS = (0, 4)
SECONDS_BETWEEN_SAMPLES = 0.1
MISLABELLED = 0.12


def add_options(parser: argparse.ArgumentParser, sizes: list[int]) -> None:
    """Add the arguments that both benchmarks take."""
    parser.add_argument("folder", type=Path, help="keeps the generated data and the results")
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes)
    parser.add_argument("--again", action="store_true", help="forget earlier results")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no step after this long")


class Results:
    """Measurements by step and size, stored in ``folder`` as each is made. One that is there is not made again."""

    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self.deadline = time.monotonic() + 60 * arguments.minutes
        if arguments.again and folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.failed: list[str] = []
        self.folder, self.file = folder, folder / "results.json"
        self.found: dict[str, dict[str, Any]] = json.loads(self.file.read_text()) if self.file.exists() else {}

    def measure(self, step: str, size: int, workdir: Path, *given: object) -> None:
        """Run the command that a step's name has in backticks."""
        arguments = step.split("`")[1], *given, "-w", workdir
        if f"{size:,}" not in self.found.setdefault(step, {}) and time.monotonic() < self.deadline:
            if (result := _measure(list(map(str, arguments)), self.folder / "log.txt")) is None:
                self.failed.append(f"{step} on {size:,}")
                return
            self.found[step][f"{size:,}"] = result
            self.file.write_text(json.dumps(self.found, indent=1))
            print(f"{size:>7,} {step}: {result}", file=sys.stderr, flush=True)

    def require_all(self) -> None:
        """End with an error if any command did."""
        if self.failed:
            raise SystemExit(f"Failed: {'; '.join(self.failed)}. See {self.folder / 'log.txt'}")

    def cells(self, step: str, size: int, *names: str) -> list[str]:
        """Return some of a measurement's figures, or dashes."""
        result = self.found[step].get(f"{size:,}")
        return [f"{result[name]:.{2 if name == 'gb' else 1}f}" if result else "–" for name in names]


def _measure(arguments: list[str], log: Path) -> dict[str, Any] | None:
    import psutil

    told = log.with_name("function.json")
    with log.open("a") as stream:
        print("$ fusion", *arguments, file=stream, flush=True)
        start, peak = time.perf_counter(), 0
        child = psutil.Popen([sys.executable, __file__, told, *arguments], stdout=stream, stderr=subprocess.STDOUT)
        while True:
            try:
                status = child.wait(SECONDS_BETWEEN_SAMPLES)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_info().rss for each in [child, *child.children(recursive=True)]))
        seconds = time.perf_counter() - start
    if status not in GOOD_STATUS:
        return None
    inside = json.loads(told.read_text())
    # Sampling can miss a spike, which the main process's own high-water mark does not.
    return {"command": round(seconds, 2), "gb": round(max(peak, inside.pop("peak")) / 1e9, 3), **inside}


def _run_command(told: Path, arguments: list[str]) -> None:
    import fusion
    from fusion.cli.app import main

    name, found = FUNCTIONS.get(arguments[0], arguments[0].replace("-", "_")), {}
    name = "import_features" if "--import" in arguments else name
    function = getattr(fusion, name)

    def timed(*given: Any, **named: Any) -> Any:
        start = time.perf_counter()
        result = function(*given, **named)
        found.update(function=round(time.perf_counter() - start, 2), computed=getattr(result, "computed", None))
        return result

    setattr(fusion, name, timed)
    sys.argv = ["fusion", *arguments]
    try:
        main()
    finally:
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        told.write_text(json.dumps({**found, "peak": 1024 * int(peak.split()[1])}))


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Return a folder of generated data, which ``make`` fills unless an earlier run has."""
    if not path.exists():
        unfinished = path.with_name(f"{path.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(path)
        # Or the first step would be timed against the writing.
        os.sync()
    return path


def small_backbone(folder: Path) -> Path:
    """Return a DINOv2 of one block on 64-pixel frames, with random weights. It is 768 wide, as the default is."""

    def make(path: Path) -> None:
        import torch
        from transformers import Dinov2Config, Dinov2Model

        torch.manual_seed(0)
        config = Dinov2Config(num_hidden_layers=1, mlp_ratio=1, patch_size=4, image_size=64, initializer_range=0.05)
        Dinov2Model(config).save_pretrained(path)

    return made(folder / "small-backbone", make)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, and the machine it comes from."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(f"\n{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}")


if __name__ == "__main__":
    _run_command(Path(sys.argv[1]), sys.argv[2:])
