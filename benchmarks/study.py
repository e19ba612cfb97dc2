"""Time the study's training against a plain loop, side by side. Run it on a quiet machine.

    python benchmarks/study.py SOURCE VOTES [--galaxies 384]

The plain loop decodes every image each epoch, applies the Original configuration as separate albumentations steps, and
trains the same network with the same loss in fp32. Ours reads plates, and its decoding, done once, is timed apart.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from PIL import Image

from fusion.data.sources.source import open_source
from fusion.data.surveys.votes import read_votes
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.grey import grey_square
from fusion.features.precision import best_device, hardware
from fusion.features.training import loop
from fusion.features.training.augment import Seeded, albumentations
from fusion.features.training.pixel_cache import PixelCache
from fusion.study.configurations import ASPECT, ZOOM, Configuration, transforms
from fusion.study.head import vote_loss
from fusion.study.network import build_network, network_config
from fusion.study.settings import StudySettings


class Plain(torch.utils.data.Dataset):
    def __init__(self, paths, targets, size):
        self.paths, self.targets = paths, targets
        crop = round(224 / ZOOM[0])
        self.transform = albumentations.Compose(
            [
                albumentations.ToGray(num_output_channels=1, method="average", p=1),
                albumentations.Rotate(limit=180, border_mode=cv2.BORDER_CONSTANT, p=1),
                albumentations.CenterCrop(crop, crop),
                albumentations.RandomResizedCrop((size, size), ((ZOOM[0] / ZOOM[1]) ** 2, 1), ASPECT),
                albumentations.HorizontalFlip(p=0.5),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        frame = self.transform(image=np.array(Image.open(self.paths[index]).convert("RGB")))["image"]
        return torch.from_numpy(frame.reshape(1, *frame.shape[:2]) / np.float32(255)), self.targets[index]


def plain_epoch(model, optimiser, loss, batches, device):
    for frames, targets in batches:
        optimiser.zero_grad()
        value = loss(model(frames.to(device)), targets.to(device))
        value.backward()
        optimiser.step()
    return value.item()


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(galaxies, targets, schema, size, scratch):
    """Return the seconds to decode, then those of the plain and of our input pipeline, and of each one's epoch."""
    device, settings, loss = best_device(), StudySettings(image_size=size), partial(vote_loss, schema)
    batch, loaders = settings.batch_size, loop.loader_count(device, size)
    how = loop.LoopSettings(1, batch, 1, 0, loop.training_precision(device), loaders, cosine=False)
    decode = partial(PixelCache, galaxies, scratch / str(size), partial(grey_square, size=size, field=settings.field))
    decoding, augment = seconds(decode), Seeded(transforms(Configuration.named("Original"), size, ZOOM))
    encoding = EncoderSettings("cls", size, settings.field, grey=True)
    network = build_network(network_config(settings, None), encoding, targets.shape[1], None).to(device)
    stock = timm.create_model(settings.architecture, in_chans=1, num_classes=targets.shape[1]).to(device)
    optimisers = torch.optim.AdamW(stock.parameters()), torch.optim.AdamW(network.parameters(), fused=True)
    # One batch first, to warm both up.
    for count in (batch, len(galaxies)):
        plain = Plain([galaxy.path for galaxy in galaxies[:count]], targets, size)
        theirs = torch.utils.data.DataLoader(plain, batch, shuffle=True, num_workers=loaders)
        ours = loop.Examples(decode(), range(count), targets, augment)
        works = (
            partial(list, theirs),
            partial(list, ours.batches(how, np.random.default_rng(0))),
            partial(plain_epoch, stock, optimisers[0], loss, theirs, device),
            partial(loop.run_epoch, network, optimisers[1], loss, ours, how, 1),
        )
        times = [seconds(work) for work in works]
    return decoding, *times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("votes")
    parser.add_argument("--galaxies", type=int, default=384)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 224])
    arguments = parser.parse_args()
    source = open_source(arguments.source)
    votes = read_votes(source, arguments.votes)
    galaxies = [galaxy for galaxy in source.galaxies() if galaxy.id in votes.counts.index][: arguments.galaxies]
    targets = torch.tensor(votes.counts.loc[[galaxy.id for galaxy in galaxies]].to_numpy()).float()
    print(f"Images a second, of {len(galaxies):,}, on {hardware(best_device())}\n")
    print("| Size | Decoding, once | Plain pipeline | Ours | Ratio | Plain epoch | Ours | Ratio |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.sizes:
            once, *rates = len(galaxies) / np.array(compare(galaxies, targets, votes.schema, size, Path(scratch)))
            pairs = [f"{plain:,.0f} | {ours:,.0f} | {ours / plain:.1f}×" for plain, ours in (rates[:2], rates[2:])]
            print(f"| {size} | {once:,.0f} | {' | '.join(pairs)} |", flush=True)


if __name__ == "__main__":
    main()
