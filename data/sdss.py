"""Photometry from SDSS SkyServer's cross-identification service, through astroquery."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from fusion.data import sky
from fusion.data.arrays import FloatArray
from fusion.data.compute.progress import progress_bar
from fusion.data.errors import FusionError
from fusion.data.sources.source import Source, open_source
from fusion.data.storage.cache import open_cache
from fusion.data.surveys import web
from fusion.data.tables import columns

DATA_RELEASE = 17
SURVEY = f"SDSS DR{DATA_RELEASE}"
# The service adds objID of its own accord.
FIELDS = ("ra", "dec", "dered_u", "dered_g", "dered_r")
# The nearest detection is the same for any radius that reaches it, so one wide query serves every match radius.
MAX_RADIUS_ARCSEC = 60.0
BATCH = 500
TIMEOUT_SECONDS = 300


def query_sdss(source: str | Path | Source, cache: Path | None = None) -> pd.DataFrame:
    """Return as a table of photometry the primary detection nearest to each galaxy. Only positions are sent.

    Each position's answer is kept in the file ``cache``, so that it is asked for once.
    """
    opened = open_source(source)
    positions = opened.table[["ra", "dec"]].dropna().round(7).drop_duplicates().to_numpy()
    if not len(positions):
        raise FusionError(
            f"{opened.path}: --sdss needs positions. Add columns 'ra' and 'dec', or pick them with --column."
        )
    keys = [f"{SURVEY} {' '.join(FIELDS)} nearest {ra:.7f} {dec:.7f}" for ra, dec in positions]
    with open_cache(cache) as kept, web.open_session(web.SKYSERVER_REQUESTS_A_MINUTE) as session:
        answers = [kept.get(key) for key in keys]
        wanted = [row for row, answer in enumerate(answers) if answer is None]
        with progress_bar(f"Asking {SURVEY}", len(wanted)) as advance:
            for start in range(0, len(wanted), BATCH):
                rows = wanted[start : start + BATCH]
                for row, detection in zip(rows, _nearest(session, positions[rows]), strict=True):
                    answers[row] = json.dumps(detection).encode()
                kept.put((keys[row], answers[row] or b"") for row in rows)
                advance(len(rows))
    found = [detection for answer in answers if answer and (detection := json.loads(answer))]
    if not found:
        raise FusionError(f"{opened.path}: {SURVEY} has nothing at these positions. It covers a third of the sky.")
    table = pd.DataFrame(found, columns=["objid", *FIELDS]).drop_duplicates("objid", ignore_index=True)
    table.attrs = {"path": SURVEY, "survey": SURVEY}
    return table


def _nearest(session: requests.Session, positions: FloatArray) -> list[list[str]]:
    """Return for each position its detection's objid and `FIELDS` as text, or nothing."""
    table = _parse(_ask(session, positions))
    theirs = sky.unit_vectors(*columns.positions(table))
    rows = sky.nearest_within(sky.unit_vectors(*positions.T), theirs, MAX_RADIUS_ARCSEC)
    cells = table.to_numpy().tolist()
    return [cells[row] if row >= 0 else [] for row in rows]


def _ask(session: requests.Session, positions: FloatArray) -> str:
    from astropy import units
    from astropy.coordinates import SkyCoord
    from astropy.utils.exceptions import AstropyWarning

    try:
        from astroquery import cache_conf
        from astroquery.sdss import SDSSClass, conf
    except ImportError as error:
        raise FusionError("--sdss needs astroquery. Install it with: pip install astroquery") from error
    client = SDSSClass()
    # Astroquery has no other way to be given a session.
    client._session = session
    try:
        # Astroquery's own cache holds pickles, and its warnings are about column lists that this query does not use.
        with (
            cache_conf.set_temp("cache_active", False),
            conf.set_temp("skyserver_baseurl", web.address("SKYSERVER", conf.skyserver_baseurl)),
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
        ):
            response = client.query_crossid_async(
                SkyCoord(*np.transpose(positions), unit="deg"),
                radius=MAX_RADIUS_ARCSEC * units.arcsec,
                photoobj_fields=list(FIELDS),
                data_release=DATA_RELEASE,
                timeout=TIMEOUT_SECONDS,
                cache=False,
            )
        response.raise_for_status()
    except (OSError, LookupError, TypeError) as error:
        raise _failure(f"SkyServer did not answer ({error})") from error
    return response.text


def _parse(text: str) -> pd.DataFrame:
    """Read an answer as text, since astroquery's reader would take a page of errors for a table with no rows."""
    wanted = ["objid", *FIELDS]
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if len(lines) == 1 and lines[0].startswith("No objects have been found"):
        return pd.DataFrame(columns=wanted, dtype=str)
    try:
        table = pd.read_csv(io.StringIO("\n".join(lines)), dtype=str, keep_default_na=False)
        table = table.rename(columns=str.lower)[wanted]
    except (ValueError, KeyError) as error:
        raise _failure(f"SkyServer's answer is not the table asked for ({' '.join(text.split())[:200]!r})") from error
    table.attrs["path"] = SURVEY
    return table.assign(objid=columns.identifiers(table, "objid"))


def _failure(cause: str) -> FusionError:
    return FusionError(
        f"{cause}.\nRun the command again: what has arrived is kept. Or give a table with --photometry TABLE."
    )
