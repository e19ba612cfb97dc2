"""Does classification gain from one way of measuring over another? Paired probes on the same folds.

python benchmarks/morphometry_classes.py CATALOGUE WORKDIR OTHER_WORKDIR

Both work folders hold the catalogue's morphometry, and the first also its features.
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from fusion.morphometry import STATISTICS


def standardised(table: pd.DataFrame) -> np.ndarray:
    """Return columns of unit spread, with 0 where a value is missing."""
    return ((table - table.mean()) / table.std()).clip(-4, 4).fillna(0).to_numpy()


def main(catalogue: str, *workdirs: str) -> None:
    labels = pd.read_csv(catalogue, dtype=str).set_index("id")["label"]
    image = standardised(
        xr.open_zarr(f"{workdirs[0]}/features.zarr", chunks=None)["embedding"].to_pandas().loc[labels.index]
    )
    tables = (pd.read_parquet(f"{each}/morphometry.parquet").set_index("id").loc[labels.index] for each in workdirs)
    shapes = [standardised(table[[*STATISTICS, "ellipticity"]]) for table in tables]
    probes = {
        "morphometry": (QuadraticDiscriminantAnalysis(reg_param=0.02), shapes),
        "image and morphometry": (RidgeClassifier(1000), [np.hstack([image, 5 * each]) for each in shapes]),
    }
    folds, truth = StratifiedKFold(5, shuffle=True, random_state=0), labels.to_numpy(str)
    for name, (probe, inputs) in probes.items():
        first, second = (1.0 * (cross_val_predict(probe, each, truth, cv=folds) == truth) for each in inputs)
        error = (second - first).std() / len(truth) ** 0.5
        print(
            f"{name}: {first.mean():.3f} then {second.mean():.3f}, with a standard error of {error:.3f} on the change"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
