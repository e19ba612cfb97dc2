"""How pure and how complete a sample is, if it is selected by a threshold on a class's probability."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fusion.data.splits.scores import wilson

THRESHOLDS = np.arange(1, 100) / 100


def purity_and_completeness(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Return a row for each class and threshold, from held-out galaxies' ``label`` and ``p_CLASS``.

    Of the galaxies whose probability reaches the threshold, the purity is the share with that label. Of those with the
    label, the completeness is the share that reach it. Each has Wilson's 95% interval, and is NaN if it is of none.
    """
    found = []
    for name in classes:
        members, probability = (table["label"] == name).to_numpy(), table[f"p_{name}"].to_numpy()
        selected, right = (
            len(each) - np.searchsorted(np.sort(each), THRESHOLDS) for each in (probability, probability[members])
        )
        rows = {"class": name, "threshold": THRESHOLDS, "selected": selected}
        for score, among in (("purity", selected), ("completeness", members.sum())):
            share = right / np.where(among, among, np.nan)
            rows[score], (rows[f"{score}_low"], rows[f"{score}_high"]) = share, wilson(share, among)
        found.append(pd.DataFrame(rows))
    return pd.concat(found, ignore_index=True)
