"""Measure many galaxies on all cores, and keep the table."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fusion.data.compute.cluster import Scheduler
from fusion.data.compute.mapping import Task
from fusion.data.errors import FusionError
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.storage import layout
from fusion.data.storage.currency import result_key
from fusion.data.storage.stores import write_parquet
from fusion.morphometry.flags import Flag
from fusion.morphometry.result import SIZES, STATISTICS, Morphometry
from fusion.morphometry.settings import DEFAULTS, MorphometrySettings


@dataclass(frozen=True)
class MorphometryTable:
    """A row a galaxy, the one kind of pixels they were measured on ("" if none was), and how many were not cached."""

    table: pd.DataFrame
    pixel_kind: str
    computed: int

    @property
    def failures(self) -> dict[str, str]:
        """Why each galaxy that could not be measured at all failed, by id."""
        failed = self.table[self.table["failure"] != ""]
        return dict(zip(failed["id"], failed["failure"], strict=True))

    @property
    def complete(self) -> int:
        """The number of galaxies with all five statistics."""
        return int(self.table[list(STATISTICS)].notna().all(axis=1).sum())

    @property
    def missing(self) -> Counter[str]:
        """How often each statistic is missing for each reason, among galaxies that did not fail outright."""
        rows = self.table[self.table["failure"] == ""]
        return Counter(f"{name} ({flag})" for name in STATISTICS for flag in rows[f"{name}_flag"] if flag != Flag.OK)

    @property
    def cautions(self) -> Counter[str]:
        """How many galaxies carry each caution."""
        return Counter(name for names in self.table["cautions"] if names for name in names.split(","))


def measure_morphometry(
    source: AnySource,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    band: str | None = None,
    hdu: int | str | None = None,
    invert: bool = False,
    weight_kind: str = "auto",
    gain: float | None = None,
    resamples: int = 0,
    seed: int = 0,
    extended: bool = False,
    join_companions: bool = False,
    settings: MorphometrySettings | None = None,
    save_masks: bool = False,
    workers: int | None = None,
    catalogue: Catalogue = None,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> MorphometryTable:
    """Measure concentration, asymmetry, smoothness, Gini and M20, and write ``morphometry.parquet``.

    Only galaxies that are new or have changed are computed.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    band, hdu, invert, weight_kind, gain, resamples, seed, extended, join_companions
        See `MorphometrySettings`.
    settings
        The same options as one object, such as `measure_cutout` takes.
    save_masks
        Also write each galaxy's mask, segmap and image without its neighbours to ``masks/ID.fits``.
    workers
        How many processes to use. None is one for each core.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    A row for every galaxy. A value that cannot be measured is NaN, and its flag says why.
    """
    given = MorphometrySettings(band, hdu, invert, weight_kind, gain, resamples, seed, extended, join_companions)
    if settings and given != DEFAULTS:
        raise FusionError("give the options either as keywords or in settings, not both.")
    settings = settings or given
    with open_job(source, workdir, columns, scheduler, catalogue=catalogue) as (folder, opened):
        measured = measure_galaxies(opened.galaxies(), settings, folder.cache, workers)
        if len(measured.failures) == len(measured.table):
            first = next(iter(measured.failures.values()))
            raise FusionError(f"{opened.path}: no galaxy could be measured. The first: {first}.")
        metadata = {
            "pixel_kind": measured.pixel_kind,
            "settings": asdict(settings),
            "settings_asked": asdict(settings),
            "source": str(opened.path),
            "image_digest": opened.image_digest,
            "simulated": opened.simulated,
        }
        write_parquet(measured.table, folder / layout.MORPHOMETRY_TABLE, metadata)
        if save_masks:
            _save_masks(opened.galaxies(), settings, folder.path, workers)
    return measured


def measure_galaxies(
    galaxies: Sequence[Galaxy],
    settings: MorphometrySettings = DEFAULTS,
    cache: Path | None = None,
    workers: int | None = None,
) -> MorphometryTable:
    """Return a row for each galaxy, in order. One that fails has NaN values and its reason in ``failure``.

    If the galaxies mix linear flux with pictures, those of the rarer kind fail: their values are not comparable.
    """
    if settings.invert:
        from fusion.morphometry.rendering import require_invertible

        require_invertible(galaxies)
    task = Task(
        "Measuring morphometry",
        result_key("morphometry", asdict(settings)),
        partial(_measure_one, settings=settings),
        batch_size=2 if settings.extended else max(2, 32 // (1 + settings.resamples)),
        parallel="processes",
    )
    # The matrices are small, and on a busy machine BLAS's threads would wait ten times as long as they work.
    with threadpool_limits(1, "blas"):
        mapped = map_galaxies(galaxies, task, cache, workers, companions=True)
    failed = Morphometry.missing(Flag.FAILED).as_row()
    # Rows are parsed twice and kept as lists, because a dict for each would be most of a large run's memory.
    kinds: Counter[str] = Counter()
    names = list(failed)
    for parsed in map(json.loads, mapped.results.values()):
        kinds[parsed["pixel_kind"]] += 1
        names = list(parsed) if len(parsed) > len(names) else names
    kind = kinds.most_common(1)[0][0] if kinds else ""

    def row_of(galaxy: Galaxy) -> dict[str, Any]:
        if galaxy.id in mapped.failures:
            return failed | {"failure": mapped.failures[galaxy.id]}
        row, where = json.loads(mapped.results[galaxy.id]), galaxy.path or galaxy.id
        if row["pixel_kind"] != kind:
            reason = f"its pixels are {row['pixel_kind']} but most are {kind}, and the two cannot be compared"
            return failed | {"failure": f"{where}: {reason}. Measure it in another work folder"}
        found = row["gini_flag"] != Flag.NO_SOURCE
        return row | {"failure": "" if found else f"{where}: no source was found at the target's position"}

    names.append("failure")
    rows = ([row.get(name, math.nan) for name in names] for row in map(row_of, galaxies))
    table = pd.DataFrame(rows, columns=names)
    table.insert(0, "id", [galaxy.id for galaxy in galaxies])
    table = table.fillna({name: str(Flag.FAILED) for name in table if name.endswith("_flag")})
    scale = table.pop("pxscale").fillna(pd.Series([galaxy.pxscale for galaxy in galaxies], dtype=float))
    if (scale := scale.where(scale > 0)).notna().any():
        table = table.assign(pxscale=scale, **{f"{name}_arcsec": table[name] * scale for name in SIZES})
    return MorphometryTable(table, kind, mapped.computed)


def _save_masks(galaxies: Sequence[Galaxy], settings: MorphometrySettings, workdir: Path, workers: int | None) -> None:
    from fusion.morphometry.masks import write_masks

    def write(result: bytes) -> Path:
        name, content = result.split(b"\n", 1)
        return write_masks(workdir, json.loads(name), content)

    # A galaxy that fails here has its reason in the table already.
    task = Task("Saving masks", "masks", partial(_masks_of, settings=settings), parallel="processes", keep=write)
    map_galaxies(galaxies, task, None, workers, companions=True)


def _masks_of(galaxy: Galaxy, settings: MorphometrySettings) -> bytes:
    from fusion.morphometry.cutouts import cutout_scene, load
    from fusion.morphometry.masks import masks_file

    cutout = load(galaxy, settings)
    return json.dumps(galaxy.id).encode() + b"\n" + masks_file(cutout, cutout_scene(cutout, settings))


def _measure_one(galaxy: Galaxy, settings: MorphometrySettings) -> bytes:
    # Imported in the workers only: the parent, and a run that is wholly cached, never start numba.
    import cv2

    from fusion.morphometry.cutouts import load, measure_cutout, naming

    # Galaxies are already spread over the cores.
    cv2.setNumThreads(1)
    with naming(galaxy):
        return json.dumps(measure_cutout(load(galaxy, settings), settings).as_row()).encode()
