"""A folder of Parquet or HDF5 files that together hold one set of galaxies."""

import os
from collections.abc import Iterable
from pathlib import Path

from fusion.data.images.container import Listing, image_stem, open_listing
from fusion.data.images.hdf5 import HDF5_SUFFIXES
from fusion.data.images.parquet import PARQUET_SUFFIXES
from fusion.data.images.rows import Row
from fusion.data.images.stack_layout import joined
from fusion.data.storage.layout import SOURCE_RECORD


class ShardRow(Row):
    """Opens folders of shards."""

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open a folder that has shards at any depth, and no image files."""
        shards: list[Path] = []
        for parent, folders, names in os.walk(path):
            folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, SOURCE_RECORD).exists()]
            for name in (name for name in names if name[0] != "."):
                if image_stem(name):
                    return None
                if name.lower().endswith((*HDF5_SUFFIXES, *PARQUET_SUFFIXES)):
                    shards.append(Path(parent, name))
        named, listings = list(named), {}
        for shard in sorted(shards):
            if listing := open_listing(shard, named):
                listings[shard.relative_to(path).with_suffix("").as_posix()] = listing
        return joined(path, listings) if listings else None
