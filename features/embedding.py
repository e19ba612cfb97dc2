"""Embed galaxies with a backbone, through the cache."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fusion.data.arrays import FloatArray
from fusion.data.compute.cluster import on_worker
from fusion.data.compute.mapping import Mapped, Task
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_range
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.images.pictures import Picture
from fusion.data.images.stretch import STRETCHES
from fusion.data.storage.cache import open_cache
from fusion.data.storage.currency import REVISIONS
from fusion.data.storage.spill import SpillFile
from fusion.data.storage.stores import digest
from fusion.features import precision as arithmetic
from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.following import Caution
from fusion.features.framing.frames import most_views
from fusion.features.framing.reading import Framed, read_frames

# A cached embedding ends with one more number: the place of its stretch, plus this many times its cautions.
STRETCH_CODES = 8
# On a CPU, few enough that a layer's output stays in the cache.
TOKENS_PER_BATCH = {"cpu": 384, "cuda": 16384, "mps": 4096}
# Larger batches gain a GPU nothing, and leave cores without one to decode.
MOST_FRAMES = 128


@dataclass(frozen=True)
class Embedded:
    """An embedding for each of ``ids``, how many images went through each stretch, and ``cautions`` by id."""

    ids: list[str]
    embeddings: FloatArray
    stretches: dict[str, int]
    cautions: dict[str, str]
    mapped: Mapped


class Embedder:
    """One way of turning cutouts into embeddings. The weights are loaded only if something must be computed.

    ``precision`` is "auto" or one that `precision.resolve` gives. ``bands`` is "colour", or "mean" if bands other than
    the Legacy Survey's are averaged to grey.
    """

    def __init__(
        self,
        backbone: Backbone,
        settings: EncoderSettings,
        precision: str,
        views: int,
        greyscale: bool,
        cache: Path | None,
        bands: str = "colour",
    ) -> None:
        require_range("views", views, 1, most_views(settings))
        self.backbone, self.settings, self.views, self.greyscale, self.cache = (
            backbone,
            settings,
            views,
            greyscale,
            cache,
        )
        self.bands = bands
        self.device = arithmetic.best_device()
        self._runner: arithmetic.Runner | None = None
        self._lock = threading.Lock()
        fitting = TOKENS_PER_BATCH[self.device.type] // backbone.family.tokens(settings)
        self._frames_at_once = min(max(1, fitting), MOST_FRAMES)
        self.precision = self._checked_precision() if precision == "auto" else precision

    def __getstate__(self) -> dict[str, Any]:
        """Send a worker the recipe alone. It loads the weights itself, on the device that it has."""
        backbone = replace(self.backbone, provenance=Provenance())
        return {"arguments": (backbone, self.settings, self.precision, self.views, self.greyscale, None, self.bands)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Embedder.__init__(self, *state["arguments"])

    @classmethod
    def as_recorded(cls, recipe: Mapping[str, Any], backbone: Backbone, cache: Path | None) -> Embedder:
        """Rebuild an embedder from its `recipe`, in another precision only if this machine lacks that one."""
        if (backbone.identity, REVISIONS["embedding"]) != (recipe["weights"], recipe["embedding_version"]):
            raise FusionError(f"backbone {backbone.name} is not the one that made the model's features.")
        available = recipe["precision"] in arithmetic.offered(backbone.family, arithmetic.best_device())
        precision = recipe["precision"] if available else "auto"
        return cls(
            backbone,
            EncoderSettings.from_record(recipe["readout"]),
            precision,
            recipe["views"],
            recipe["greyscale"],
            cache,
            recipe["bands"],
        )

    def _checked_precision(self) -> str:
        key = digest(
            "precision",
            arithmetic.MIN_COSINE,
            self.backbone.identity,
            self.settings.record,
            arithmetic.hardware(self.device),
        )
        with open_cache(self.cache) as store:
            if (known := store.get(key)) is not None:
                return known.decode()
            encoder = self.backbone.load(self.settings)
            self._runner = arithmetic.fastest_correct(encoder, self.backbone.family, self.device)
            store.put([(key, self._runner.precision.encode())])
        return self._runner.precision

    @property
    def recipe(self) -> dict[str, Any]:
        """Everything but the image that shapes an embedding."""
        return {
            "embedding_version": REVISIONS["embedding"],
            "weights": self.backbone.identity,
            "readout": self.settings.record,
            "precision": self.precision,
            "views": self.views,
            "greyscale": self.greyscale,
            "bands": self.bands,
        }

    def recipe_for(self, galaxies: Sequence[Galaxy]) -> dict[str, Any]:
        """Return the `recipe` as keys have it. ``bands`` counts only if it is unusual and they are not all pictures."""
        usual = self.bands == "colour" or all(isinstance(galaxy.container, Picture) for galaxy in galaxies)
        return {key: value for key, value in self.recipe.items() if not (usual and key == "bands")}

    def _ready(self) -> arithmetic.Runner:
        with self._lock:
            if self._runner is None:
                encoder, family = self.backbone.load(self.settings), self.backbone.family
                # A worker may lack the precision of the machine that sent it work, as a GPU lacks int8.
                if on_worker() and self.precision not in arithmetic.offered(family, self.device):
                    self._runner = arithmetic.fastest_correct(encoder, family, self.device)
                else:
                    self._runner = arithmetic.Runner(encoder, self.precision, self.device)
        return self._runner

    def _embed(self, loaded: list[Framed]) -> list[bytes]:
        # A batch on each core beats all cores on one batch, and one thread decodes while another computes.
        torch.set_num_threads(1)
        runner, frames = self._ready(), torch.from_numpy(np.concatenate([views for *_, views in loaded]))
        each = torch.cat([runner(some) for some in frames.split(self._frames_at_once)])
        embeddings = each.unflatten(0, (len(loaded), self.views)).mean(dim=1).numpy()
        if not np.isfinite(embeddings).all():
            raise FusionError(
                f"backbone {self.backbone.name} gives embeddings that are not finite in {self.precision}."
            )
        codes = [list(STRETCHES).index(stretch) + STRETCH_CODES * caution for stretch, caution, _ in loaded]
        return [row.tobytes() for row in np.column_stack([embeddings, np.array(codes, np.float32)])]

    def __call__(self, galaxies: Sequence[Galaxy], where: object) -> Embedded:
        """Embed the galaxies that can be read. ``where`` names them if none can."""
        batch_size = max(1, self._frames_at_once // self.views)
        # Results wait in a temporary file, so that a large sample is not held both as bytes and as an array.
        keep = SpillFile(self.cache and self.cache.parent).keep
        recipe = digest(self.recipe_for(galaxies))
        frames = partial(read_frames, self.settings, self.views, self.greyscale, self.bands == "colour")
        task = Task("Embedding", recipe, frames, self._embed, batch_size, keep=keep)
        task = task if self.device.type == "cpu" else replace(task, parallel="feeding")
        threads = torch.get_num_threads()
        try:
            mapped = map_galaxies(galaxies, task, self.cache, workers=threads)
        finally:
            torch.set_num_threads(threads)
        mapped.require_some(where)
        ids, width = list(mapped.results), len(next(iter(mapped.results.values()))) // 4 - 1
        embeddings, codes = np.empty((len(ids), width), np.float32), np.empty(len(ids), int)
        for place, name in enumerate(ids):
            row = np.frombuffer(bytes(mapped.results.pop(name)), np.float32)
            embeddings[place], codes[place] = row[:-1], row[-1]
        flags, kinds = np.divmod(codes, STRETCH_CODES)
        stretches = Counter(list(STRETCHES)[kind] for kind in kinds)
        cautions = {ids[place]: Caution(int(flags[place])).words for place in np.flatnonzero(flags)}
        return Embedded(ids, embeddings, dict(stretches), cautions, mapped)
