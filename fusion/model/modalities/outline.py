"""The axis ratios and lengths of five isophotes, measured on the picture that the backbone sees."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.compute.mapping import Task
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.source import Source
from fusion.data.storage.currency import result_key
from fusion.data.storage.stores import digest
from fusion.data.storage.workdir import Workdir
from fusion.features.framing.outline import COLUMNS, outline
from fusion.model.modalities.registry import About, BranchSettings, Modality, Options, RunStep, register


def _measured(galaxy: Galaxy) -> bytes:
    cutout = read_cutout(galaxy)
    return outline(cutout.shown()[1], centred=cutout.is_cut).tobytes()


@register
class Outline(Modality):
    """Unlike morphometry it means the same on any kind of pixels, so a model for every survey can read it."""

    name, place = "outline", 15
    columns = COLUMNS
    branch = BranchSettings((64, 32), hidden_whole=0.05, hidden_value=0, joins_probe=True)
    usual, colour_free = False, True

    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> None:
        """The values are kept in the cache, and follow from the images alone."""

    def is_stale(self, about: About, source: Source) -> bool:
        return bool(about["digest"] != self._digest(source))

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        task = Task("Measuring outlines", result_key("outline"), _measured)
        results = map_galaxies(source.galaxies(), task, cache).results
        values = np.frombuffer(b"".join(results.values())).reshape(-1, len(COLUMNS))
        return pd.DataFrame(values, list(results), COLUMNS).reindex(source.table.index)

    def read(self, folder: Workdir, source: Source, names: object) -> tuple[pd.DataFrame, About]:
        return self.for_new(source, Options(), None, folder.cache), {"digest": self._digest(source)}

    def _digest(self, source: Source) -> str:
        return digest(result_key("outline"), source.image_digest)
