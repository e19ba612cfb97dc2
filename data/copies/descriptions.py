"""What the search needs to know of each image, which is most of its work and so is kept in the cache.

Without that, a model's galaxies would all be described again to seek copies among ten new ones.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from fusion.data.compute.cluster import run_here
from fusion.data.compute.progress import progress_bar
from fusion.data.copies import describe
from fusion.data.copies.anchor import Anchor, Layout, layout
from fusion.data.copies.views import Described, described
from fusion.data.fingerprint import Record, digest, thumbnail
from fusion.data.storage.cache import open_cache
from fusion.data.storage.currency import result_key

_BATCH, _PER_TASK, _PER_SAVE = 32, 512, 4096
_FEWEST_TO_SHARE = 4000  # images; fewer are described sooner than other processes could start
_HEAD_BYTES, _ANCHOR_BYTES = 4, 32
_WAVE_BYTES = 2 * describe.RINGS * describe.HARMONICS


def _pack(records: Sequence[Record]) -> list[bytes]:
    """Return for each image the counts and flags of its layout, then its views' anchors, harmonics and descriptors."""
    packed = []
    for batch in batched(records, _BATCH, strict=False):
        layouts, images = [], []
        for grey in map(thumbnail, batch):
            inside = describe.footprint(grey)
            layouts.append(found := layout(grey, inside))
            images.append((0, describe.detail(grey, inside), found.circular + found.fitted))
        views, start = described(images), 0
        for found in layouts:
            stop = start + len(found.circular) + len(found.fitted)
            packed.append(
                bytes([len(found.circular), len(found.fitted), bool(found.centred), bool(found.occupied)])
                + np.array(views.anchors[start:stop], "<c16").tobytes()
                + views.waves[start * _WAVE_BYTES : stop * _WAVE_BYTES]
                + views.vectors[start * describe.DESCRIPTOR_LENGTH : stop * describe.DESCRIPTOR_LENGTH]
            )
            start = stop
    return packed


def _packed(records: Sequence[Record]) -> Iterator[bytes]:
    tasks, workers = list(batched(records, _PER_TASK, strict=False)), 1 if len(records) < _FEWEST_TO_SHARE else None
    with progress_bar("Seeking copies", len(records), transient=True) as advance:
        for packed in run_here(_pack, tasks, workers=workers, prefer="processes", ordered=True):
            advance(len(packed))
            yield from packed


def _unpack(image: int, packed: bytes) -> tuple[Layout, Described, Described]:
    circular, fitted, centred, occupied = packed[:_HEAD_BYTES]
    count = circular + fitted
    anchors = [Anchor(*each) for each in np.ndarray((count, 2), "<c16", packed, _HEAD_BYTES).tolist()]
    start = _HEAD_BYTES + count * _ANCHOR_BYTES
    waves, vectors = packed[start : start + count * _WAVE_BYTES], packed[start + count * _WAVE_BYTES :]

    def views(first: int, stop: int) -> Described:
        return Described(
            [image] * (stop - first),
            anchors[first:stop],
            waves[first * _WAVE_BYTES : stop * _WAVE_BYTES],
            vectors[first * describe.DESCRIPTOR_LENGTH : stop * describe.DESCRIPTOR_LENGTH],
        )

    found = Layout(anchors[:circular], anchors[circular:], bool(centred), bool(occupied))
    return found, views(0, circular), views(circular, count)


def descriptions(
    records: Sequence[Record], cache: Path | None, kept: int | None
) -> Iterator[tuple[Layout, Described, Described]]:
    """Yield each image's layout, and its circular and fitted views. The first ``kept``, or all, enter the cache."""
    recipe = result_key("matching", "description")
    keys = [f"{recipe}:{digest(record).hex()}" for record in records]
    with open_cache(cache) as store:
        known = [store.get(key) is not None for key in keys]
        lacking = [record for record, has in zip(records, known, strict=True) if not has]
        made, unsaved = _packed(lacking), []
        for image, (key, has) in enumerate(zip(keys, known, strict=True)):
            if not (has and (packed := store.get(key))):
                packed = next(made)
                if cache is not None and (kept is None or image < kept):
                    unsaved.append((key, packed))
            if len(unsaved) == _PER_SAVE:
                store.put(unsaved)
                unsaved.clear()
            yield _unpack(image, packed)
        store.put(unsaved)
        # Left unfinished, the map would kill its processes, which the next step can use.
        next(made, None)
