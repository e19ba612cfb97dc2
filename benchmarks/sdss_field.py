"""A real SDSS field, from its frames: point against extended sources, and morphometry beside Cutout2D's stamps."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS
from sklearn.metrics import balanced_accuracy_score

import fusion
from fusion.morphometry import STATISTICS

SIDE, ARCSEC_PER_PIXEL = 128, 0.396

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("field", type=Path, help="holds the g, r and i frames and sources.csv")
parser.add_argument("folder", type=Path, help="keeps the work")
arguments = parser.parse_args()
(folder := arguments.folder).mkdir(parents=True, exist_ok=True)
frames = {f"file_{band}": next(arguments.field.absolute().glob(f"frame-{band}-*.fits*")) for band in "gri"}
table = pd.read_csv(arguments.field / "sources.csv").assign(**frames)
table.to_csv(folder / "sources.csv", index=False)

fusion.run(folder / "sources.csv", folder / "run", columns={"label": "kind"}, cv=5)
scored = pd.read_parquet(folder / "run/uncertainty.parquet")[["id", "predicted"]].merge(table, on="id")
print("| Brighter than | Sources | Balanced accuracy |\n|---|---|---|")
for limit in (20, 20.5, 21, np.inf):
    rows = scored[scored["mag_iso"] < limit]
    print(f"| {limit} | {len(rows)} | {balanced_accuracy_score(rows['kind'], rows['predicted']):.2f} |")

data, header = fits.getdata(frames["file_r"], header=True)
wcs = WCS(header)
for row in table.itertuples():
    stamp = Cutout2D(data, SkyCoord(row.ra, row.dec, unit="deg"), SIDE, wcs, "partial")
    fits.writeto(folder / f"{row.id}.fits", stamp.data, stamp.wcs.to_header(), overwrite=True)
catalogues = {
    "stamps": table[["id", "ra", "dec"]].assign(file=table["id"] + ".fits"),
    "same size": table.assign(cutout_size=SIDE * ARCSEC_PER_PIXEL),
    "own size": table,
}
measured = {}
for name, catalogue in catalogues.items():
    catalogue.to_csv(folder / f"{name}.csv", index=False)
    measured[name] = fusion.measure_morphometry(folder / f"{name}.csv", folder / name).table[list(STATISTICS)]
stamps = measured.pop("stamps")
for name, values in measured.items():
    differing = (values.isna() != stamps.isna()).sum().sum()
    print(f"\nThe frame at the {name}, less the stamps. Missing in one only: {differing}")
    print((values - stamps).abs().quantile([0.5, 0.9, 1]).round(4).to_string())
