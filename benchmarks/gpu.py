"""Time extraction on a GPU beside transformers' DINOv2 and timm's ConvNeXt-nano: `gpu.py IMAGES FOLDER`.

All but `fast` have random weights, which cost what real ones do. They go from JPEG files to an array on disk.
The peers run in half precision behind a loader process a core. IMAGES are repeated, with a counter after their last
byte so that no cache can help. FOLDER must be new.
"""

import argparse
import itertools
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

BATCH = 128


def crop(path):
    return np.array(Image.open(path).resize((256, 256), Image.Resampling.BICUBIC).crop((16, 16, 240, 240)))


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def main():
    import timm
    import torch
    from transformers import Dinov2Config, Dinov2Model

    import fusion
    from fusion.features import precision
    from fusion.features.backbones.backbone import open_backbone

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--galaxies", type=int, default=30_000)
    given, device = parser.parse_args(), precision.best_device()
    (images := given.folder / "images").mkdir(parents=True)
    originals = itertools.cycle(path.read_bytes() for path in sorted(given.images.rglob("*.jpg")))
    paths = [images / f"{number}.jpg" for number in range(given.galaxies)]
    for path, content in zip(paths, originals, strict=False):
        path.write_bytes(content + path.stem.encode())
    dinov2, convnext = Dinov2Model(Dinov2Config(image_size=518)), timm.create_model("convnext_nano", num_classes=0)
    dinov2.save_pretrained(weights := given.folder / "dinov2")

    def peer(network):
        network = network.to(device, torch.float16).to(memory_format=torch.channels_last).eval()

        @torch.inference_mode()
        def embed(frames):
            found = network(frames.to(device, non_blocking=True).permute(0, 3, 1, 2).half() / 255)
            return getattr(found, "pooler_output", found).cpu()

        return embed

    def through_loader(embed):
        loader = torch.utils.data.DataLoader(
            paths,
            BATCH,
            num_workers=os.process_cpu_count(),
            collate_fn=lambda batch: torch.from_numpy(np.stack([crop(path) for path in batch])),
            pin_memory=device.type == "cuda",
            multiprocessing_context="fork",
        )
        np.save(given.folder / "peer.npy", torch.cat([embed(frames) for frames in loader]).numpy())

    def row(name, embed, whole, side=224):
        frames = torch.zeros(BATCH, side, side, 3, dtype=torch.uint8)
        alone = min(seconds(embed, frames) for _ in range(10))
        print(f"| {name} | {len(paths) / whole():,.0f} | {BATCH / alone:,.0f} |", flush=True)

    print(f"{len(paths):,} galaxies, {precision.hardware(device)}, {os.process_cpu_count()} cores\n")
    print("| Images a second | From files | The network alone |\n|---|---|---|")
    for name, network in {"transformers' DINOv2": dinov2, "ConvNeXt-nano": convnext}.items():
        embed = peer(network)
        row(name, embed, lambda embed=embed: seconds(through_loader, embed))
    for name, backbone in {"our default": weights, "our fast": "fast"}.items():
        opened = open_backbone(backbone)
        runner = precision.fastest_correct(opened.load(opened.settings_for(None)), opened.family, device)
        whole = partial(seconds, fusion.extract_features, images, given.folder / name, backbone=backbone)
        row(f"{name}, {runner.precision}", runner, whole, runner.encoder.settings.size)


if __name__ == "__main__":
    main()
