"""Put the galaxies of `gz2-tree-1000` in five classes by majority vote, however narrow.

python benchmarks/tree_classes.py FOLDER OUT.csv
"""

import sys
from pathlib import Path

import pandas as pd


def main(folder, out):
    votes = pd.read_csv(Path(folder) / "labels.csv")

    def majority(question):
        return votes.filter(regex=f"^{question}_").idxmax(axis=1).str.extract(r"_a\d\d_(\w+)_weighted")[0]

    first, disc = majority("t01"), majority("t02").map({"yes": "edge_on", "no": "face_on"})
    labels = majority("t07").where(first == "smooth", disc)
    files = [Path(folder).absolute() / "images" / f"{name}.jpg" for name in votes["asset_id"]]
    pd.DataFrame({"file": files, "label": labels})[first != "star_or_artifact"].to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
