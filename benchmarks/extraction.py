"""Time the stock DINOv2 recipe and `extract_features`, side by side. Run it on a quiet machine.

    python benchmarks/extraction.py SOURCE [--stock N]

Each goes from image files to embeddings on disk in a process of its own, with nothing cached. The stock recipe is
slow, so it runs on the first N images, and its start-up is left out; ours runs on all and includes start-up.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

import fusion
from fusion.data.sources import open_source
from fusion.features.backbone import DEFAULT_BACKBONE

BATCH = 16


def stock(paths):
    """Return the class tokens from transformers in fp32, and the images a second once the model is loaded."""
    processor, model = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE), AutoModel.from_pretrained(DEFAULT_BACKBONE)

    @torch.inference_mode()
    def embed(batch):
        return model(
            **processor([Image.open(path).convert("RGB") for path in batch], return_tensors="pt")
        ).pooler_output

    embed(paths[:2])
    start = time.perf_counter()
    embeddings = torch.cat([embed(paths[at : at + BATCH]) for at in range(0, len(paths), BATCH)])
    return embeddings.numpy(), len(paths) / (time.perf_counter() - start)


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("fusion"), *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--stock", type=int, default=96)
    arguments = parser.parse_args()
    paths = [galaxy.path for galaxy in open_source(arguments.source).galaxies()]
    reference, rate = stock(paths[: arguments.stock])
    print(f"stock recipe: {rate:.2f} images/s")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        took = seconds("extract-features", arguments.source, "-w", folder / "all")
        ours = len(paths) / took
        print(f"default, {len(paths)} images: {took:.1f} s, {ours:.1f} images/s, {ours / rate:.1f}×")
        took = seconds("extract-features", arguments.source, "-w", folder / "all")
        print(f"the same again, from the cache: {took:.1f} s")
        pd.DataFrame({"file": paths[:10]}).to_csv(folder / "few.csv", index=False)
        print(f"default, 10 images: {seconds('extract-features', folder / 'few.csv', '-w', folder / 'few'):.1f} s")
        print(f"fusion --help: {min(seconds('--help') for _ in range(3)):.2f} s")

        def embed(**options):
            return fusion.extract_features(folder / "few.csv", folder / "few", **options).features.embeddings

        error = np.abs(embed(pooling="cls", precision="fp32") - reference[:10]).max()
        print(f"cls in fp32 against transformers: {error:.1e}")
        cosine = torch.cosine_similarity(torch.tensor(embed()), torch.tensor(embed(precision="fp32")))
        print(f"default precision against fp32, least cosine of 10: {cosine.min():.4f}")


if __name__ == "__main__":
    main()
