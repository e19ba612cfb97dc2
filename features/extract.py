"""Fill a work folder with embeddings, computed or imported."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.compute.cluster import Scheduler
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError
from fusion.data.images.decoding import decoding_version
from fusion.data.images.stretch import STRETCHES
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.sources.source import Source
from fusion.data.storage.layout import DEFAULT_WORKDIR, FEATURES
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import digest
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.features.store import Features

if TYPE_CHECKING:
    from fusion.features.embedding import Embedder


@dataclass(frozen=True)
class Extraction:
    """What `extract_features` and `import_features` return.

    Attributes
    ----------
    features
        What was stored: ``ids``, ``embeddings`` with a row for each, and how they were made.
    computed
        How many embeddings were computed, and not found in the cache.
    failures
        By id, why a galaxy has no embedding.
    """

    features: Features
    computed: int
    failures: dict[str, str]


def extract_features(
    source: AnySource,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    backbone: str | Path = DEFAULT_BACKBONE,
    pooling: str | None = None,
    precision: str = "auto",
    views: int = 1,
    greyscale: bool = False,
    catalogue: Catalogue = None,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> Extraction:
    """Embed every galaxy of a source and write ``features.zarr``.

    Parameters
    ----------
    source
        A catalogue, a folder of cutouts or an HDF5 file, or what `open_source` returned.
    workdir
        The work folder.
    backbone
        "fast", the name of a DINOv2, timm or transformers model, or a folder of weights.
    pooling
        "centre" weights the features where the galaxy is, and "cls" takes the network's own summary of the image.
        None is "centre", or whatever a fine-tuned backbone was trained through.
    precision
        "fp32", "fp16", "bf16" or "int8". "auto" takes the fastest of these that agrees with fp32 on this machine.
    views
        Average over this many flips, quarter turns and zooms: up to 16 for "centre" and 8 for "cls".
    greyscale
        Hide colour from the backbone.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    The stored features. A galaxy that cannot be read is left out, and listed in ``failures``.
    """
    from fusion.features.embedding import Embedder
    from fusion.features.precision import best_device, resolve

    with open_job(source, workdir, columns, scheduler, catalogue=catalogue) as (folder, opened):
        # A source without images is refused before any weights are fetched.
        opened.galaxies()
        model = open_backbone(backbone)
        asked, precision = precision, resolve(precision, model.family, best_device())
        embedder = Embedder(model, model.settings_for(pooling), precision, views, greyscale, folder.cache)
        return store_embeddings(embedder, folder, opened, asked)


def store_embeddings(embedder: Embedder, folder: Workdir, opened: Source, asked: str) -> Extraction:
    """Embed a work folder's source, and write ``features.zarr``. ``asked`` is the precision that the user chose."""
    galaxies, model = opened.galaxies(), embedder.backbone
    done = embedder(galaxies, opened.path)
    # A model must not take features for its own once their images are decoded otherwise.
    revised = sorted(set(map(decoding_version, galaxies)) - {1})
    about = {
        "backbone": model.name,
        **({"pretraining": model.family.pretraining} if model.family.pretraining else {}),
        "recipe": embedder.recipe,
        "precision_asked": asked,
        "stretches": {kind: {"galaxies": n, "formula": STRETCHES[kind]} for kind, n in done.stretches.items()},
        "source": str(opened.path),
        "simulated": opened.simulated,
        "image_digest": opened.image_digest,
        "failures": done.mapped.failures,
        "cautions": done.cautions,
        "digest": digest(embedder.recipe_for(galaxies), opened.image_digest, *revised),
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


def import_features(
    source: AnySource,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    features: str | Path,
    catalogue: Catalogue = None,
    columns: Columns = None,
) -> Extraction:
    """Write ``features.zarr`` from embeddings that were made elsewhere.

    Nothing records which galaxies shaped them, so the scores of a model trained on them are unverifiable.

    Parameters
    ----------
    source
        A catalogue, a folder of cutouts or an HDF5 file, or what `open_source` returned.
    workdir
        The work folder.
    features
        A ``.npy`` array of floats, with a row for each row of the source.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.

    Returns
    -------
    The stored features. A row that holds NaN or infinity is left out, and listed in ``failures``.
    """
    file = Path(features)
    with open_job(source, workdir, columns, catalogue=catalogue) as (folder, opened):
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
        stored = Features(ids[finite], array[finite], Provenance(doubt=doubt), about)
        stored.write(folder / FEATURES)
    return Extraction(stored, 0, failures)
