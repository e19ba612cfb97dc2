"""Time and score the stock DINOv2 recipe, OpenVINO and `extract-features`, side by side. Run it on a quiet machine.

    python benchmarks/extraction.py CATALOGUE FOLDER [--photometry TABLE]

Each goes from image files to embeddings on disk in a process of its own, with no embedding cached and with start-up
counted. FOLDER must be new. It keeps a work folder for each of our settings.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import fused_accuracy, in_words, probe_accuracy

import fusion
from fusion.data.storage.layout import FEATURES
from fusion.features.store import Features

OURS = {"default": [], "views-8": ["--views", "8"], "cls": ["--pooling", "cls"], "fp32": ["--precision", "fp32"]}
FUSION, PEERS = Path(sys.executable).with_name("fusion"), Path(__file__).with_name("peers.py")


def timed(*command):
    start = time.perf_counter()
    out = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, out


def run(name, catalogue, out):
    """Return the seconds taken and the embeddings."""
    if name in OURS:
        seconds, _ = timed(FUSION, "extract-features", catalogue, "-w", out, *OURS[name])
        return seconds, Features.read(out / FEATURES).embeddings
    seconds, said = timed(sys.executable, PEERS, name, catalogue, out.with_suffix(".npy"))
    print(f"{name} on {catalogue.name}: {seconds:.1f} s, of which {float(said):.1f} s on images", flush=True)
    return seconds, np.load(out.with_suffix(".npy"))


def least_cosine(first, second):
    return ((first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)).min()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photometry")
    given = parser.parse_args()
    folder, source = given.folder, fusion.open_source(given.catalogue)
    folder.mkdir(parents=True)
    pd.DataFrame({"file": [galaxy.path for galaxy in source.galaxies()[:10]]}).to_csv(folder / "few.csv", index=False)
    # This converts OpenVINO's model, and brings the weights into the system's file cache for all.
    run("openvino", folder / "few.csv", folder / "converting")
    names = ("stock", "openvino", *OURS)
    few = {name: run(name, folder / "few.csv", folder / f"few-{name}") for name in names}
    whole = {name: run(name, given.catalogue, folder / name) for name in names}
    print(f"default again, from the cache: {run('default', given.catalogue, folder / 'default')[0]:.1f} s")
    print(f"fusion --help: {min(timed(FUSION, '--help')[0] for _ in range(3)):.2f} s")
    print(f"10 galaxies alone against among all: {np.abs(few['default'][1] - whole['default'][1][:10]).max():.1e}")
    exact = {"openvino": "stock", "cls": "stock", "default": "fp32"}
    print("\n| Recipe | Images/s | × stock | × OpenVINO | 10 images (s) | Least cosine to fp32 |\n" + "|---" * 6 + "|")
    for name, (seconds, embeddings) in whole.items():
        ratios = " | ".join(f"{whole[peer][0] / seconds:.2f}" for peer in names[:2])
        cosine = f"{least_cosine(embeddings, whole[exact[name]][1]):.4f}" if name in exact else ""
        print(f"| {name} | {len(embeddings) / seconds:.1f} | {ratios} | {few[name][0]:.1f} | {cosine} |", flush=True)
    print(f"\nstock, linear probe: {probe_accuracy(whole['stock'][1], source.table['label'].to_numpy(str)):.3f}")
    for name in ("default", "views-8"):
        print(f"{name}: {in_words(fused_accuracy(given.catalogue, folder / name, given.photometry))}", flush=True)


if __name__ == "__main__":
    main()
