"""Fill a work folder with embeddings, computed or imported."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError
from fusion.data.images import decoding_version
from fusion.data.layout import DEFAULT_WORKDIR, FEATURES
from fusion.data.provenance import Provenance
from fusion.data.receipts import file_digest
from fusion.data.sources import Source
from fusion.data.stores import digest
from fusion.data.stretch import STRETCHES
from fusion.data.workdir import open_workdir
from fusion.features.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.features.store import Features


@dataclass(frozen=True)
class Extraction:
    """The stored ``features``, how many were ``computed`` and not found in the cache, and why the others failed."""

    features: Features
    computed: int
    failures: dict[str, str]


def extract_features(
    source: str | Path | Source,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    backbone: str | Path = DEFAULT_BACKBONE,
    pooling: str | None = None,
    precision: str = "auto",
    views: int = 1,
    greyscale: bool = False,
) -> Extraction:
    """Embed every galaxy of a source and write ``features.zarr``.

    ``pooling`` is "centre" or "cls"; left out, it is "centre", or whatever a fine-tuned backbone was trained through.
    ``views`` averages over that many flips, quarter turns and zooms. ``greyscale`` hides colour.
    """
    from fusion.features.embedding import Embedder
    from fusion.features.precision import best_device, resolve

    with open_workdir(workdir) as folder:
        opened = folder.bind(source)
        galaxies, model = opened.galaxies(), open_backbone(backbone)
        asked, precision = precision, resolve(precision, model.family, best_device())
        embedder = Embedder(model, model.read_with(pooling), precision, views, greyscale, folder.cache)
        done = embedder(galaxies, opened.path)
        # A model must not take features for its own once their images are decoded otherwise.
        revised = sorted(set(map(decoding_version, galaxies)) - {1})
        about = {
            "backbone": model.name,
            "recipe": embedder.recipe,
            "precision_asked": asked,
            "stretches": {kind: {"galaxies": n, "formula": STRETCHES[kind]} for kind, n in done.stretches.items()},
            "source": str(opened.path),
            "simulated": opened.simulated,
            "image_digest": opened.image_digest,
            "failures": done.mapped.failures,
            "cautions": done.cautions,
            "digest": digest(embedder.recipe, opened.image_digest, *revised),
        }
        features = Features(pd.Index(done.ids, name="id"), done.embeddings, model.provenance, about)
        features.write(folder / FEATURES)
    return Extraction(features, done.mapped.computed, done.mapped.failures)


def read_embeddings(file: Path, source: Source) -> tuple[FloatArray, dict[str, str]]:
    """Read a ``.npy`` file with a row for each row of a source, and say which rows are unusable."""
    ids = source.table.index
    try:
        array = np.lib.format.open_memmap(file, mode="r")
    except (ValueError, EOFError) as error:
        raise FusionError(f"{file}: not a plain .npy array (pickles are never loaded): {error}") from error
    if array.ndim != 2 or len(array) != len(ids) or array.dtype.kind != "f" or not array.shape[1]:
        raise FusionError(
            f"{file}: expected floats shaped ({len(ids)}, width), a row for each row of {source.path}; "
            f"got {array.dtype} shaped {array.shape}."
        )
    finite = np.isfinite(array).all(axis=1)
    if not finite.any():
        raise FusionError(f"{file}: every row holds NaN or infinity.")
    return np.array(array, np.float32), dict.fromkeys(ids[~finite], f"{file}: its row holds NaN or infinity")


def import_features(source: str | Path | Source, file: str | Path, workdir: str | Path = DEFAULT_WORKDIR) -> Extraction:
    """Store embeddings from a ``.npy`` file with a row for each row of the source, as of unknown origin."""
    file = Path(file)
    with open_workdir(workdir) as folder:
        opened = folder.bind(source)
        ids, (array, failures) = opened.table.index, read_embeddings(file, opened)
        finite = ~ids.isin(list(failures))
        about = {
            "backbone": "unknown",
            "recipe": None,
            "imported_from": str(file),
            "source": str(opened.path),
            "simulated": opened.simulated,
            "image_digest": opened.image_digest,
            "failures": failures,
            "digest": digest(file_digest(file), list(ids)),
        }
        doubt = f"the features were imported from {file.name}, and their origin is unknown"
        features = Features(ids[finite], array[finite], Provenance(doubt=doubt), about)
        features.write(folder / FEATURES)
    return Extraction(features, 0, failures)
