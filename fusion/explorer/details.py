"""What is shown beside a cutout that is opened large."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord

from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout
from fusion.explorer.session import Session

SKY_VIEWER = "https://www.legacysurvey.org/viewer"
IAU_NAME = re.compile(r"J(?:[01]\d|2[0-3])[0-5]\d[0-5]\d(?:\.\d+)?[+-][0-8]\d[0-5]\d[0-5]\d(?:\.\d+)?")
LONGEST_VALUE = 300


def _spelled(cell: Any, digits: int) -> str:
    """Return a cell as text, or "" if it is empty. Ids stay exact, since JSON's numbers would round them."""
    if isinstance(cell, list | np.ndarray):
        return ", ".join(_spelled(each, digits) for each in cell[:LONGEST_VALUE])[:LONGEST_VALUE]
    if pd.isna(cell):
        return ""
    return f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell)[:LONGEST_VALUE]


def _values(table: pd.DataFrame, name: str, digits: int) -> list[tuple[str, str]]:
    if name not in table.index:
        return []
    row, units = table.index.get_loc(name), table.attrs.get("units", {})
    # Cell by cell, as a whole row would turn integers into floats.
    cells = ((column, _spelled(table.iat[row, place], digits)) for place, column in enumerate(table))
    return [(str(column), f"{cell} {units.get(column, '')}".strip()) for column, cell in cells if cell]


def _position(known: pd.Series, cutout: Cutout | None) -> tuple[float, float] | None:
    """Return the position in the catalogue, or else that of the image's centre, or else the one in an IAU name."""
    if pd.notna(known["ra"]) and pd.notna(known["dec"]):
        return known["ra"], known["dec"]
    with suppress(ValueError, AttributeError):
        if cutout and cutout.wcs is not None:
            middle = np.add(cutout.origin, (np.array(cutout.pixels.shape[1::-1]) - 1) / 2)
            sky = cutout.wcs.pixel_to_world(*middle).icrs
            return sky.ra.deg, sky.dec.deg
    if named := IAU_NAME.search(str(known.name)):
        sky = SkyCoord(named[0], unit=("hourangle", "deg"))
        return sky.ra.deg, sky.dec.deg
    return None


def details(session: Session, row: int) -> dict[str, Any]:
    """Return a galaxy's ``tables`` of values, its address in the ``sky_viewer``, and any ``failure`` to read it."""
    (name,), cutout, failure, address = session.ids([row]), None, "", ""
    try:
        cutout = read_cutout(session.galaxy(row)) if session.source.cutouts else None
    except GalaxyError as error:
        failure = str(error)
    if position := _position(session.source.table.loc[name], cutout):
        ra, dec = (f"{angle:.6f}" for angle in position)
        address = f"{SKY_VIEWER}?{urlencode({'ra': ra, 'dec': dec, 'zoom': 15, 'mark': f'{ra},{dec}'}, safe=',')}"
    scores = session.fit().advice.scores.iloc[row].sort_values(ascending=False)
    tables = {
        "Scores, not probabilities": [(each, f"{score:.2f}") for each, score in scores.items()],
        "Catalogue": _values(session.source.catalogue, name, 10),
        **{title: _values(table, name, 4) for title, table in session.measurements().items()},
    }
    shown = [{"title": title, "values": values} for title, values in tables.items() if values]
    return {"tables": shown, "sky_viewer": address, "failure": failure}
