"""Cross-validated accuracy of the defaults on a labelled source.

    python benchmarks/accuracy.py SOURCE WORKDIR [--photometry TABLE] [--views N] [--pooling cls] [--backbone fast]

It prints the mean over three seeds of `train --stratified --cv 5`, and the uncertainty figures of the last.
"""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fusion
from fusion.features.backbones.backbone import DEFAULT_BACKBONE

SEEDS = (0, 1, 42)


def probe_accuracy(embeddings, labels):
    """Return the balanced accuracy of the stock recipe's linear probe, at the best of three strengths."""
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=len(SEEDS), random_state=0)
    probes = (make_pipeline(StandardScaler(), LogisticRegression(alpha=a, max_iter=500)) for a in (333, 100, 10))
    return max(cross_val_score(p, embeddings, labels, cv=folds, scoring="balanced_accuracy").mean() for p in probes)


def fused_accuracy(source, workdir, photometry):
    """Return each seed's balanced accuracy for a work folder that holds features."""
    fusion.measure_morphometry(source, workdir)
    if photometry:
        fusion.add_colours(source, workdir, photometry=photometry)
    return [fusion.train(workdir, protocol="stratified", cv=5, seed=seed)["balanced_accuracy"] for seed in SEEDS]


def in_words(scores):
    return f"{np.mean(scores):.3f} ({', '.join(f'{each:.3f}' for each in scores)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("workdir")
    parser.add_argument("--photometry")
    parser.add_argument("--views", type=int, default=1)
    parser.add_argument("--pooling")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    given = parser.parse_args()
    options = {"backbone": given.backbone, "views": given.views, "pooling": given.pooling}
    features = fusion.extract_features(given.source, given.workdir, **options).features
    labels = fusion.open_source(given.source).table.loc[features.ids, "label"].to_numpy(str)
    print(f"linear probe: {probe_accuracy(features.embeddings, labels):.3f}")
    print(f"balanced accuracy: {in_words(fused_accuracy(given.source, given.workdir, given.photometry))}")
    print(f"cautions about framing: {len(features.about['cautions']) / len(labels):.1%}")
    summary = fusion.estimate_uncertainty(given.workdir).summary
    for name in ("ece", "coverage", "set_size", "auroc_confidence", "auroc_entropy"):
        print(f"{name}: {summary[name]:.3f}")


if __name__ == "__main__":
    main()
