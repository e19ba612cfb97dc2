"""Measure the pixel matcher: `python benchmarks/copies.py DATA [--among SOURCE]`.

DATA holds the public sets named in `SETS` and `GENERATOR_SETS`. The method is in docs/reference/matching.md.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from fusion.data.arrays import ByteArray
from fusion.data.copies.matching import load_roster
from fusion.data.copies.search import Copy, find_copies
from fusion.data.fingerprint import Record, digest, fingerprint
from fusion.data.images.pictures import read_picture
from fusion.data.sources.simulate import CLASSES, simulate_galaxy
from fusion.data.sources.source import open_source

SETS = ("galaxy10-1000", "gz2-folders-1250", "gz2-fractions-5000", "gz2-tree-1000")
GENERATOR_SETS = ("galaxy10-1000", "gz-rings-470", "gz2-tree-1000")
GENERATOR_SETTINGS = {
    "no shift": (0, 0.2, 0),
    "shift 10%": (0.1, 0.2, 0),
    "shift 20%": (0.2, 0.2, 0),
    "shift 20%, shear 20°, brightness 30%": (0.2, 20, 0.3),
}


def disguise(rgb: ByteArray, rng: np.random.Generator) -> ByteArray:
    """Return a copy that is flipped, rotated, zoomed, shifted, resized, jittered and recompressed, all at once."""
    side = len(rgb)
    zoom = np.exp(rng.uniform(np.log(0.75), np.log(1.45)))
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), rng.uniform(0, 360), zoom)
    matrix[:, 2] += rng.uniform(-8, 8, 2)
    image = cv2.flip(rgb, 1) if rng.random() < 0.5 else rgb
    image = cv2.warpAffine(
        image, matrix, (side, side), borderMode=int(rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT_101]))
    )
    size = int(rng.choice([side, 224, 128]))
    image = cv2.resize(image, (size, size), interpolation=int(rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR])))
    brightness, contrast = rng.uniform(0.8, 1.2, 2)
    levels = brightness * (image.mean() + contrast * (np.arange(256) - image.mean())) + rng.uniform(-10, 10)
    image = cv2.LUT(image, np.clip(np.rint(levels), 0, 255).astype(np.uint8))
    image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY if rng.random() < 0.2 else cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))])
    return cv2.cvtColor(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def generate(rgb: ByteArray, rng: np.random.Generator, shift: float, shear: float, light: float) -> ByteArray:
    """Return a copy as Keras's ImageDataGenerator makes them, often resized and saved as JPEG.

    `shift` is the largest on each axis, as a fraction of the side. `shear` is in degrees, and `light` is the largest
    relative change of brightness. Edges are repeated in two copies of three, and else black or reflected.
    """
    side = len(rgb)
    angle, slant = np.radians([rng.uniform(0, 360), rng.uniform(-shear, shear)])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation @ [[1, -np.sin(slant)], [0, np.cos(slant)]] @ np.diag(rng.uniform(0.8, 1.2, 2))
    middle = np.full(2, (side - 1) / 2)
    matrix = np.column_stack([linear, middle - linear @ middle + rotation @ rng.uniform(-shift, shift, 2) * side])
    fill = int(rng.choice([cv2.BORDER_REPLICATE] * 4 + [cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT]))
    flags = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR])) | cv2.WARP_INVERSE_MAP
    image = cv2.warpAffine(rgb, matrix, (side, side), flags=flags, borderMode=fill)
    image = image[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    image = cv2.convertScaleAbs(image, alpha=rng.uniform(1 - light, 1 + light))
    size = int(rng.choice([side, 224, 128]))
    image = cv2.resize(image, (size, size), interpolation=int(rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR])))
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)


def simulated(number: int) -> ByteArray:
    return simulate_galaxy(CLASSES[number % len(CLASSES)], np.random.default_rng(number)).rgb()


def image_files(folder: Path) -> list[Path]:
    files = sorted(folder.rglob("*.jpg"))
    if not files:
        raise SystemExit(f"{folder} holds no JPEG images")
    return files


def plant(images: Iterator[ByteArray], seed: int) -> list[tuple[bytes, bytes]]:
    """Return the fingerprints of each image and of one disguised copy."""
    rng = np.random.default_rng(seed)
    return [(fingerprint(rgb), fingerprint(disguise(rgb, rng))) for rgb in images]


def search(name: str, ids: list[str], planted: list[tuple[bytes, bytes]], crowd: Sequence[Record] = ()) -> None:
    """Search originals and copies as one set. Pairs that were not planted and are not identical need a look."""
    originals, disguised = zip(*planted, strict=True)
    count = len(originals)
    copies = find_copies([*originals, *disguised, *crowd])
    if crowd:
        name += f" among {len(crowd):,} more (in {sum(copy.second >= 2 * count for copy in copies)} pairs)"
        copies = [copy for copy in copies if copy.second < 2 * count]
    found = sum(copy.second - copy.first == count for copy in copies)
    others: dict[tuple[int, ...], Copy] = {}
    for copy in copies:
        pair = tuple(sorted((copy.first % count, copy.second % count)))
        if pair[0] != pair[1]:
            others.setdefault(pair, copy)
    unequal = {(i, j): copy for (i, j), copy in others.items() if digest(originals[i]) != digest(originals[j])}
    print(
        f"{name}: {found} of {count} planted copies found ({found / count:.1%}); other pairs:"
        f" {len(others) - len(unequal)} identical, {len(unequal)} not",
        flush=True,
    )
    for (i, j), copy in unequal.items():
        print(f"  {ids[i]} and {ids[j]}: score {copy.score:.2f}, scale {copy.scale:.2f}, shift {copy.shift:.3f}")


def accuracy(data: Path, seed: int, among: Path | None) -> None:
    ids, planted = {}, {}
    for name in SETS:
        files = image_files(data / name)
        ids[name] = [file.stem for file in files]
        planted[name] = plant(map(read_picture, files), seed)
        search(name, ids[name], planted[name])
    names = [f"{name}/{stem}" for name in SETS for stem in ids[name]]
    search("all four", names, [pair for name in SETS for pair in planted[name]])
    search("simulated", [str(number) for number in range(1000)], plant(map(simulated, range(1000)), seed))
    for one, other in combinations(SETS, 2):
        copies = find_copies(*([original for original, _ in planted[name]] for name in (one, other)))
        same_id = sum(ids[one][copy.first] == ids[other][copy.second] for copy in copies)
        print(
            f"{one} and {other}: {len(copies)} pairs, {sum(copy.exact for copy in copies)} identical;"
            f" {same_id} of the {len(set(ids[one]) & set(ids[other]))} shared ids are among them"
        )
    if among:
        crowd = [record for record in load_roster(open_source(among), None)["fingerprint"] if record]
        search("all four", names, [pair for name in SETS for pair in planted[name]], crowd)


def generator_accuracy(data: Path, seed: int) -> None:
    """Search each image with one generated copy, and then two copies without their original."""
    for name in GENERATOR_SETS:
        files = image_files(data / name)
        images, ids = [read_picture(file) for file in files], [file.stem for file in files]
        originals = [fingerprint(rgb) for rgb in images]
        for label, settings in GENERATOR_SETTINGS.items():
            rng = np.random.default_rng(seed)
            one, other = ([fingerprint(generate(rgb, rng, *settings)) for rgb in images] for _ in range(2))
            search(f"{name}, {label}, with originals", ids, list(zip(originals, one, strict=True)))
            search(f"{name}, {label}, copies only", ids, list(zip(one, other, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=7, help="of the planted copies")
    parser.add_argument("--among", type=Path, help="a source whose images crowd one more search")
    parser.add_argument("--only", choices=["rigid", "generator"], help="one kind of copy")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.only != "generator":
        accuracy(arguments.data, arguments.seed, arguments.among)
    if arguments.only != "rigid":
        generator_accuracy(arguments.data, arguments.seed)


if __name__ == "__main__":
    main()
