"""Time decoding and framing, and `predict` on ten new galaxies: `python benchmarks/startup.py IMAGES WORKDIR`.

WORKDIR holds a model, and is copied. To time another commit, put a checkout of it in PYTHONPATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from fusion.data.images.pictures import read_picture
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.frames import first_frame

FUSION = Path(sys.executable).with_name("fusion")
REPEATS, FRAMED = 3, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("workdir", type=Path)
    given = parser.parse_args()
    paths = sorted(given.images.rglob("*.jpg"))[:FRAMED]
    cv2.setNumThreads(1)
    for size in (224, 96):
        settings = EncoderSettings.plain("centre", size, 1)
        first_frame(settings, read_picture(paths[0]))
        start = time.process_time()
        for path in paths:
            first_frame(settings, read_picture(path))
        print(f"Decoding and framing to {size} pixels: {1000 * (time.process_time() - start) / len(paths):.2f} ms")
    with tempfile.TemporaryDirectory() as name:
        work = shutil.copytree(given.workdir, Path(name, "work"))
        seconds: dict[str, list[float]] = {"the model's work folder": [], "a new folder": []}
        for repeat in range(REPEATS):
            (ten := Path(name, f"ten-{repeat}")).mkdir()
            for path in paths[10 * repeat : 10 * repeat + 10]:
                shutil.copy(path, ten)
            for times, folder in zip(seconds.values(), (work, Path(name, f"new-{repeat}")), strict=True):
                start, out = time.perf_counter(), folder / f"{repeat}.csv"
                command = FUSION, "predict", ten, "--model", work / "model", "-w", folder, "--out", out
                subprocess.run(command, check=True, capture_output=True)
                times.append(time.perf_counter() - start)
        for where, times in seconds.items():
            print(f"predict on ten, in {where}: {min(times):.1f} s")


if __name__ == "__main__":
    main()
