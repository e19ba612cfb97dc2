"""What earlier releases stored, brought up to date as it is read. Nothing else knows of their formats."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from fusion.data.storage import layout

FORMAT_VERSION = 3
METADATA_KEY = b"galaxy_fusion"
type Content = dict[str, Any]


def _image_digest(folder: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        if (table := folder / layout.MORPHOMETRY_TABLE).exists():
            return str(json.loads(pq.read_schema(table).metadata[METADATA_KEY])["image_digest"])
        return str(json.loads((folder / layout.FEATURES / ".zattrs").read_bytes())["image_digest"])
    return None


def _source(path: Path, record: Content) -> Content:
    # Format 1 describes no galaxy, so its source is known by all the images that its stores were made from.
    if "landmarks" in record:
        return record
    return {"column_names": {}, "landmarks": {}, "image_digest": _image_digest(path.parent), **record}


def _features(path: Path, about: Content) -> Content:
    exact = (about["recipe"] or {}).get("precision") == "fp32"
    return {"cautions": {}, "precision_asked": "fp32" if exact else "auto", **_embedding(about)}


def _embedding(about: Content) -> Content:
    # Bands other than the Legacy Survey's were averaged to grey.
    return {**about, "recipe": about["recipe"] and {"bands": "mean", **about["recipe"]}}


def _morphometry(path: Path, about: Content) -> Content:
    # A companion was always measured with its galaxy. Models need that again, but no user asked for it.
    return {**about, "settings_asked": about["settings"], "settings": about["settings"] | {"join_companions": True}}


def _colours(path: Path, about: Content) -> Content:
    settings = dict(about["settings"])
    settings["photometry_columns"] = settings.pop("column_names", None)
    return {**about, "settings": settings}


def _model(path: Path, record: Content) -> Content:
    columns = {
        "morphometry": ["concentration", "asymmetry", "smoothness", "gini", "m20"],
        "colours": ["g_r", "u_r", "abs_mag_r"],
    }
    inputs = {
        name: _morphometry(path, about) if name == "morphometry" else about for name, about in record["inputs"].items()
    }
    if "image" in inputs:
        inputs["image"] = _embedding(inputs["image"])
    return {"columns": columns, "modalities_asked": None, **record, "inputs": inputs}


def _metrics(path: Path, record: Content) -> Content:
    return {"shortcuts": [], "balanced_accuracy_chance": 1 / len(record["recall"]), "accuracy_chance": None, **record}


def _weights(path: Path, arrays: Content) -> Content:
    posteriors = [name.removesuffix(".sharpening") for name in arrays if name.endswith(".sharpening")]
    arrays = {f"{name}.thinning": np.array(1, np.float32) for name in posteriors} | arrays
    if "novelty.whitening" not in arrays:
        return arrays
    arrays = _novelty_limits(arrays)
    # The whitening was a full matrix. Turned to be triangular, it gives the same distances.
    turn, upper = np.linalg.qr(arrays["novelty.whitening"].T)
    triangle = upper.T[np.tril_indices_from(upper)]
    return arrays | {"novelty.triangle": triangle, "novelty.centres": arrays["novelty.centres"] @ turn}


def _novelty_limits(arrays: Content) -> Content:
    if "novelty.centres" in arrays:
        return arrays
    # Their limits are plain quantiles, too tight for few galaxies. They have no radius in pixels and no class means.
    return {
        "calibration.stray": np.array(0.0),
        **arrays,
        "novelty.slack": np.array(1 + 3 / max(len(arrays["calibration.codes"]), 1)),
        "novelty.limits": np.append(np.inf, arrays["novelty.limits"]),
        "novelty.centres": np.empty((0, len(arrays["novelty.mean"]))),
        "novelty.counts": np.empty(0, int),
        "novelty.spread": np.array(0.0),
    }


_MIGRATIONS: dict[str, Callable[[Path, Content], Content]] = {
    layout.SOURCE_RECORD: _source,
    layout.SPLIT_RECORD: lambda _, record: {"extended": False, "images": None, **record},
    layout.METRICS: _metrics,
    layout.FEATURES: _features,
    layout.MORPHOMETRY_TABLE: _morphometry,
    layout.COLOURS_TABLE: _colours,
    "model.json": _model,
    "backbone.json": lambda _, record: {"bands": "mean", **record},
    ".safetensors": _weights,
}


def migrate(path: Path, content: Content) -> Content:
    """Return a store's record, or a model's arrays, as this release would have written them. The file is unchanged."""
    step = _MIGRATIONS.get(path.name) or _MIGRATIONS.get(path.suffix)
    return content if step is None or content.get("format_version") == FORMAT_VERSION else step(path, content)
