"""From a catalogue of positions to a SOURCE, through a survey's cutout service."""

import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from fusion.data.compute.progress import progress_bar
from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.container import image_stem
from fusion.data.sources.source import ROLES, source_from_table
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.cache import Cache, open_cache
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.data.storage.receipts import State, state
from fusion.data.storage.workdir import open_workdir
from fusion.data.surveys import web
from fusion.data.surveys.services import SUFFIXES, Frame, OutsideFootprint, Service, find_service, read_answer
from fusion.data.tables import columns as cols
from fusion.data.tables.reading import as_frame, read_table
from fusion.data.tables.writing import check_output, write_table

MISSING = "missing.csv"
OUTSIDE, NO_POSITION = "outside the footprint", "the catalogue gives no position"
# SDSS and the Legacy Surveys both cover this place, so a service that fails here is out of order.
COVERED = (175.865, 52.7103)


@dataclass(frozen=True)
class Cutouts:
    """What `download_cutouts` left.

    Attributes
    ----------
    source
        The catalogue of the galaxies that have an image, to give to other commands.
    images, fetched
        How many galaxies it has, and how many images this call downloaded.
    side, pxscale
        The side of an image in pixels, and of a pixel in arcseconds.
    outside
        The ids of the galaxies that the survey does not cover.
    failures
        By id, why any other galaxy has no image.
    missing
        A table of both kinds, with their positions and reasons.
    """

    source: Path
    images: int
    fetched: int
    side: int
    pxscale: float
    outside: tuple[str, ...]
    failures: Mapping[str, str]
    missing: Path


def download_cutouts(
    catalogue: str | Path | pd.DataFrame,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    survey: str,
    size: float | None = None,
    pxscale: float | None = None,
    columns: Mapping[str, str] | None = None,
    out: str | Path | None = None,
) -> Cutouts:
    """Download an image at each position of a catalogue, and write a catalogue that names them.

    Only positions are sent, one request at a time. A second call asks only for what is missing.

    Parameters
    ----------
    catalogue
        A table with ``ra`` and ``dec``, or its file. All of its columns are kept.
    workdir
        The work folder.
    survey
        "legacy" (Legacy Surveys DR10, grz FITS), "sdss" (colour JPEG), or the id of a HiPS survey, such as
        "CDS/P/DSS2/red", which needs astroquery.
    size
        The side of an image in arcseconds. By default it is 256 pixels.
    pxscale
        The side of a pixel in arcseconds. By default it is the survey's own, or 0.25 for a HiPS survey, and grows
        as needed to keep an image within 512 pixels.
    columns
        The catalogue's column for a role, as in ``{"ra": "RA_HOST"}``.
    out
        Where to put it all. By default, a folder under ``cutouts`` in the work folder.

    Returns
    -------
    The new source, and the galaxies that have no image.

    Raises
    ------
    FusionError
        If the service is out of order, or no galaxy has an image. What has arrived is kept.
    """
    service = find_service(survey)
    frame = service.frame(size, pxscale)
    given = [Path(catalogue)] if isinstance(catalogue, str | Path) else []
    table = _prepare(read_table(given[0]) if given else as_frame(catalogue), columns)
    label = re.sub(r"[^\w+-]", "-", survey.lower() if "/" not in survey else survey)
    if out is None:
        out = Path(workdir, "cutouts", f"{given[0].name.split('.')[0]}-{label}" if given else label)
    # CSV has no place for units.
    name = "catalogue.ecsv" if table.attrs["units"] else "catalogue.csv"
    with open_workdir(out) as folder:
        source, missing = check_output(folder / name, given), check_output(folder / MISSING, given)
        folder.require_writable(name, MISSING)
        images = folder / "images" / f"{label}-{frame.side}px-{frame.pxscale:g}arcsec"
        with (
            open_cache(folder.cache) as cache,
            web.open_session(service.requests_a_minute, busy=web.BUSY - {service.crashes_outside}) as session,
            progress_bar("Cutouts", len(table)) as advance,
        ):
            client, files, reasons = _Client(service, frame, session, cache, images), [], []
            for ra, dec in zip(table["ra"], table["dec"], strict=True):
                try:
                    files.append(client.image(ra, dec).relative_to(folder.path).as_posix())
                    reasons.append("")
                except GalaxyError as error:
                    files.append("")
                    reasons.append(str(error))
                advance(1)
        lacking = table[["id", "ra", "dec"]].assign(reason=reasons).query("reason != ''")
        write_table(lacking, missing)
        if len(lacking) == len(table):
            raise FusionError(f"{service.name} gave no image (the first galaxy: {reasons[0]}). See {missing}.")
        write_table(table.assign(file=files, pxscale=frame.pxscale).drop(lacking.index), source)
    why = dict(zip(lacking["id"], lacking["reason"], strict=True))
    failures = {galaxy: reason for galaxy, reason in why.items() if not reason.startswith(OUTSIDE)}
    outside = tuple(galaxy for galaxy in why if galaxy not in failures)
    return Cutouts(source, len(table) - len(why), client.fetched, frame.side, frame.pxscale, outside, failures, missing)


def _position_name(ra: float, dec: float) -> str:
    return f"J{ra:010.6f}{dec:+010.6f}"


def _prepare(table: pd.DataFrame, columns: Mapping[str, str] | None) -> pd.DataFrame:
    """Return the user's table under its roles' own names, so that other commands read it with no --column.

    A column that one of those would replace, or that describes other images, is kept as ``original_NAME``.
    """
    table = cols.with_names(table, columns, ROLES)
    ra, dec = cols.positions(table)
    if np.isnan(ra).all():
        raise FusionError(
            f"{cols.origin(table)}: cutouts need positions. Add columns 'ra' and 'dec', or pick them with --column."
        )
    stale = {name for name in table if _describes_images(table, name)}
    described = cols.with_names(table.drop(columns=list(stale)), {"file": ""}, ROLES)
    if not cols.find_column(described, cols.ALL_ID_NAMES):
        names = pd.Series(map(_position_name, ra, dec, strict=True)).mask(np.isnan(ra), "unknown")
        repeat = names.groupby(names).cumcount()
        described["id"] = names.mask(repeat > 0, names + "-" + (repeat + 1).astype(str))
        described = cols.with_names(described, {"id": "id"}, ROLES)
    known = source_from_table(described, Path(cols.origin(table)), Path()).table.reset_index()
    ours = known[["id", "ra", "dec", *(role for role in ("label", "redshift") if role in cols.named(table))]]
    # A column of the role's own name is not repeated if it already holds the same.
    same = [name for name in ours if name in table and _same(table[name], ours[name])]
    new = {name: f"original_{name}" for name in table if name in stale or str(name).lower() in ours}
    theirs = table.drop(columns=same).rename(columns=new)
    if table.attrs.get("separator", ",") != ",":
        for name in theirs:
            if cols.texts(theirs, name).str.fullmatch(r"([+-]?\d+(,\d+)?([eE][+-]?\d+)?)?").all():
                theirs[name] = cols.texts(theirs, name).str.replace(",", ".")
    prepared = pd.concat([ours, theirs], axis=1)
    units = table.attrs.get("units", {})
    prepared.attrs = {"units": {new.get(name, name): unit for name, unit in units.items() if name not in same}}
    return prepared


def _same(theirs: pd.Series, ours: pd.Series) -> bool:
    if pd.api.types.is_float_dtype(ours):
        numbers = pd.to_numeric(theirs.mask(theirs.astype(str) == ""), errors="coerce")
        return bool(np.allclose(numbers.astype(float), ours, rtol=1e-12, atol=0, equal_nan=True))
    return list(theirs.astype(str)) == list(ours)


def _describes_images(table: pd.DataFrame, name: str) -> bool:
    """Tell whether a column names image files or gives their scale, which would be taken for the new images'."""
    if cols.plain(name) in map(cols.plain, (*cols.FILE_NAMES, *cols.PXSCALE_NAMES)):
        return cols.named(table).get("id") != name
    with suppress(IndexError):
        return bool(image_stem(str(table[name].dropna().loc[lambda cells: cells.astype(str) != ""].iloc[0])))
    return False


@dataclass
class _Client:
    """Gets the images of one frame into a ``folder``. Their names come from positions, and never from ids."""

    service: Service
    frame: Frame
    session: requests.Session
    cache: Cache
    folder: Path
    fetched: int = 0

    def image(self, ra: float, dec: float) -> Path:
        """Return the file for a position, or raise `GalaxyError` with the reason that there is none."""
        if np.isnan(ra):
            raise GalaxyError(NO_POSITION)
        ra, dec = round(ra, 6) % 360, round(dec, 6)
        stem = _position_name(ra, dec)
        for path in (self.folder / f"{stem}{suffix}" for suffix in SUFFIXES):
            if state(path) is State.INTACT:
                return path
        key = f"{OUTSIDE} {self.folder.name} {stem}"
        if self.cache.get(key):
            raise GalaxyError(OUTSIDE)
        try:
            content, suffix = self._fetch(ra, dec)
        except OutsideFootprint:
            self.cache.put([(key, b"yes")])
            raise GalaxyError(OUTSIDE) from None
        with atomic_path(path := self.folder / f"{stem}{suffix}") as partial:
            partial.write_bytes(content)
        self.fetched += 1
        return path

    def _fetch(self, ra: float, dec: float) -> tuple[bytes, str]:
        """Ask for an image. A failure is laid to the position only if it repeats while the service works."""
        try:
            return read_answer(self._ask(self.session, ra, dec), self.frame)
        except OutsideFootprint:
            raise
        except GalaxyError:
            self._require_working()
        response = self._ask(self.session, ra, dec)
        if response.status_code == self.service.crashes_outside:
            # A fault of the service's looks the same, so this is not remembered.
            raise GalaxyError(f"{OUTSIDE}, as far as status {response.status_code} tells")
        return read_answer(response, self.frame)

    def _require_working(self) -> None:
        try:
            with web.open_session() if self.service.crashes_outside else nullcontext(self.session) as session:
                read_answer(self._ask(session, *COVERED), self.frame)
        except OutsideFootprint:
            pass
        except GalaxyError as error:
            raise self._stopped(error) from error

    def _ask(self, session: requests.Session, ra: float, dec: float) -> requests.Response:
        url, parameters = self.service.query(ra, dec, self.frame)
        try:
            response = session.get(url, params=parameters, timeout=web.TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise GalaxyError(f"the connection failed ({error})") from error
        if response.status_code == 429:
            raise self._stopped("it still asks for fewer requests (status 429)")
        return response

    def _stopped(self, cause: object) -> FusionError:
        return FusionError(
            f"{self.service.name} gives no cutouts: {cause}.\nRun the command again later: what has arrived is kept."
        )
