"""The Multimodal Universe's layout: for each galaxy, flux with its bands, inverse variance, mask and pixel scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.container import array_key
from fusion.data.images.cutout import Cutout
from fusion.data.images.fits_bands import known_band
from fusion.data.limits import check_size
from fusion.data.storage.stores import digest
from fusion.data.tables import columns

FIELDS = ("band", "ivar", "mask")
# HSC's coadds have a zero point of 27 magnitudes, and a nanomaggy has 22.5.
NANOMAGGIES_IN_HSC_COUNT = 10 ** (-0.4 * (27 - 22.5))


def _names(row: Mapping[str, Any]) -> list[str]:
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in np.ravel(row["band"])]


def cutout(row: Mapping[str, Any], where: str) -> Cutout:
    """Decode one galaxy's ``flux`` and `FIELDS`. Planes come first, and the mask is true for good pixels."""
    flux, weight, good = (
        np.moveaxis(np.array(row[field], np.float64, ndmin=3), 0, -1) if field in row else None
        for field in ("flux", "ivar", "mask")
    )
    names = _names(row)
    if flux is None or flux.shape[2:] != (len(names),):
        raise GalaxyError(f"{where}: the flux is shaped {np.shape(row['flux'])}, for {len(names)} bands")
    check_size(where, *flux.shape)
    unit = NANOMAGGIES_IN_HSC_COUNT if names[0].lower().startswith("hsc") else 1
    return Cutout(
        flux * unit,
        True,
        tuple(known_band(name) or name for name in names),
        where=where,
        weight=None if weight is None else weight / unit**2,
        weight_kind="inverse-variance",
        mask=None if good is None else good == 0,
    )


def key(row: Mapping[str, Any]) -> str:
    """Hash all that a galaxy is measured on."""
    return digest(_names(row), [array_key(row[field]) for field in ("flux", "ivar", "mask") if field in row])


def describe(table: pd.DataFrame, scales: Any) -> pd.DataFrame:
    """Give a table its ids, and the pixel scale from the ``scales`` of each galaxy's bands."""
    if "object_id" in table:
        # The Legacy Surveys' own OBJID stands beside it, and is unique only within a brick.
        table.attrs["named"] = {**columns.named(table), "id": "object_id"}
    if scales is None or len(scales) != len(table):
        return table
    arcsec = np.asarray(scales, float).reshape(len(table), -1)
    if (np.ptp(arcsec, axis=1) > 0.01 * arcsec[:, 0]).any():
        raise FusionError(f"{columns.origin(table)}: its bands differ in pixel scale. Resample them to one.")
    return table.assign(pxscale=arcsec[:, 0])
