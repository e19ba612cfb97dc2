"""What the modalities share that are measured on the picture that the backbone sees, and kept in the cache alone."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.compute.mapping import Task
from fusion.data.images.decoding import read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.source import Source
from fusion.data.storage.currency import result_key
from fusion.data.storage.stores import digest
from fusion.data.storage.workdir import Workdir
from fusion.model.modalities.registry import About, Modality, Options, RunStep


class Pictured(Modality):
    """Its ``name`` is also that of its entry in `REVISIONS`."""

    usual = False

    @abstractmethod
    def measure(self, rgb: ByteArray, *, centred: bool) -> FloatArray:
        """Return the ``columns`` of one picture."""

    def _measured(self, galaxy: Galaxy) -> bytes:
        rgb = read_rgb(galaxy)
        return np.array([min(rgb.shape[:2]), *self.measure(rgb, centred=galaxy.container.is_cut)], np.float32).tobytes()

    def table(self, source: Source, cache: Path | None) -> pd.DataFrame:
        """Return by id the shorter ``side`` of each cutout that can be read, and its ``columns``."""
        task = Task(f"Measuring the {self.name}", result_key(self.name, self.columns), self._measured, batch_size=32)
        found, names = map_galaxies(source.cutouts, task, cache).results, ["side", *self.columns]
        values = np.frombuffer(b"".join(found.values()), np.float32).reshape(len(found), len(names))
        return pd.DataFrame(values, pd.Index(list(found), dtype=str), names).sort_index()

    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> None:
        """There is no store to bring up to date."""

    def is_stale(self, about: About, source: Source) -> bool:
        return False

    def read(self, folder: Workdir, source: Source, names: Sequence[str]) -> tuple[pd.DataFrame, About] | None:
        if (table := self.table(source, folder.cache)).empty:
            return None
        sides = [int(table["side"].min()), int(table["side"].max())]
        return table, {"sides": sides, "digest": digest(result_key(self.name), source.image_digest)}

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        return self.table(source, cache)
