"""Train the model galaxy-zoo, and score it on galaxies that it was not trained, stopped or calibrated on.

Usage: galaxy_zoo.py DATA LARGE RENDERINGS OUT, where RENDERINGS is what renderings.py wrote. OUT is a new folder.
"""

import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import fusion
from fusion.data.copies.matching import load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.storage.layout import CACHE
from fusion.data.surveys.schemas import read_schema
from fusion.data.surveys.votes import read_votes
from fusion.model.classes import Classes
from fusion.model.classifier import fit_classifier
from fusion.model.dirichlet import within_questions
from fusion.model.looks import MEASURES, looks
from fusion.model.modalities.registry import IMAGE, modalities
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits
from fusion.model.saved import SavedModel
from fusion.model.votes import Votes

# The large set's folders, and the way through the decision tree that leads to each class.
CLASSES = {
    "round": ("completely round smooth", "smooth-or-features_smooth", "rounded_completely-round"),
    "in-between": ("In between smooth", "smooth-or-features_smooth", "rounded_in-between"),
    "cigar": ("Cigar-shaped smooth", "smooth-or-features_smooth", "rounded_cigar-shaped"),
    "edge-on": ("edge-on", "smooth-or-features_features-or-disk", "edgeon_yes"),
    "spiral": ("spiral", "smooth-or-features_features-or-disk", "edgeon_no"),
}
VOTED = ("gz2-fractions-5000", "gz2-tree-1000")
# Each galaxy is dealt one of these by its id, so that all its images have the same.
ROLES = np.array(["trained"] * 15 + ["selected"] + ["calibrated"] * 2 + ["test"] * 2)
MOST_CALIBRATED, SEED = 2000, 42
DOUBT = "galaxy-zoo was trained on SDSS galaxies from Galaxy Zoo 2 that it cannot list by position"
TREE, OUTLINE = read_schema("gz2"), modalities()["outline"]


def gather(data: Path, renderings: Path) -> tuple[pd.DataFrame, dict[str, np.ndarray], np.ndarray, dict]:
    """Return a row for every image, its inputs and looks, and how the embeddings were made."""
    chunks = [(file, file.parent / "work") for file in sorted(renderings.glob("*/catalogue.csv"))]
    tables, embeddings, outlines, seen = [], [], [], []
    for path, work in [*chunks, *((data / name / "images", renderings / name) for name in VOTED)]:
        source = fusion.open_source(path)
        features = fusion.extract_features(source, work).features
        originals = pd.DataFrame({"galaxy": features.ids, "set": work.name, "kind": "original"}, features.ids)
        table = pd.read_csv(path, dtype=str, index_col="id") if path.is_file() else originals
        tables.append(table.loc[features.ids, originals.columns])
        embeddings.append(features.embeddings)
        outlines.append(OUTLINE.table(source, work / CACHE).loc[features.ids, list(OUTLINE.columns)].to_numpy())
        if not seen:
            seen.append(looks(load_roster(source, work / CACHE).loc[features.ids]))
        else:
            # The first source alone shows the range of sizes and skies.
            seen.append(np.full((len(features.ids), len(MEASURES)), np.nan))
    table = pd.concat(tables, ignore_index=True)
    # The large set and the 5,000 share the ids of the Galaxy Challenge.
    table["galaxy"] = np.where(table["set"] == VOTED[1], "asset ", "") + table["galaxy"]
    table["role"] = ROLES[[zlib.crc32(name.encode()) % len(ROLES) for name in table["galaxy"]]]
    return table, {IMAGE: np.vstack(embeddings), OUTLINE.name: np.vstack(outlines)}, np.vstack(seen), features.about


def votes_by_galaxy(data: Path, large: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the counts of all three tables, and those to learn. A question that a table lacks was not asked."""
    whole = fusion.open_source(large)
    by_number = read_votes(whole, data / "gz2-votes-37.csv").counts
    some, tree = (read_votes(fusion.open_source(data / n / "images"), data / n / "labels.csv").counts for n in VOTED)
    # The Challenge's fractions are corrected for redshift and the third table's are not, which moves the mean smooth
    # fraction by 0.2. So that table serves only for the questions that the 5,000 lack.
    counts = pd.concat([by_number, some, tree.rename(index="asset {}".format)]).reindex(columns=TREE.columns).fillna(0)
    counts = counts[~counts.index.duplicated()]
    learned = counts.copy()
    learned.loc[learned.index.str.startswith("asset"), some.columns] = 0
    return counts, learned[learned.any(axis=1)]


def class_by_galaxy(large: Path, votes: pd.DataFrame) -> pd.Series:
    """Return the class of the large set, and for other galaxies the one that most volunteers' answers lead to."""
    shares = pd.DataFrame(within_questions(votes.to_numpy(), TREE)[0], votes.index, votes.columns).fillna(0)
    ways = pd.DataFrame({name: shares[first] * shares[second] for name, (_, first, second) in CLASSES.items()})
    given = pd.Series(
        {file.stem: name for name, (folder, *_) in CLASSES.items() for file in (large / folder).iterdir()}
    )
    return given.combine_first(ways.idxmax(axis=1))


def fitted(rows: Rows, roles: np.ndarray, calibrated: np.ndarray):
    """Fit a classifier, and calibrate it for galaxies like those in the rows numbered ``calibrated``."""
    used = np.isin(roles, ("trained", "selected"))
    # Marking the training rows as seen spares a cross-fit, whose calibration would be replaced.
    classifier = fit_classifier(rows[used], SEED, roles[used] == "selected", roles[used] == "trained").classifier
    some = rows[calibrated].at_most(MOST_CALIBRATED)
    calibration = rows.target.calibrate(sample_logits(classifier.net, some.stored), some.truth, some.truth)
    # Any one survey is shifted from this mixture of them all, so a batch's shift is no sign of trouble.
    novelty = replace(classifier.novelty, centres=classifier.novelty.centres[:0], counts=np.empty(0, int))
    return replace(classifier, calibration=calibration, novelty=novelty)


def scores(classifier, rows: Rows) -> dict:
    logits, unseen = sample_logits(classifier.net, rows.stored), np.full(len(rows), "unseen")
    return rows.target.metrics([(np.ones(len(rows), bool), classifier.calibration, logits)], rows.truth, unseen)


def main(data: Path, large: Path, renderings: Path, out: Path) -> None:
    table, inputs, seen, about = gather(data, renderings)
    all_votes, votes = votes_by_galaxy(data, large)
    table["label"] = table["galaxy"].map(class_by_galaxy(large, all_votes))
    classes, questions = Classes(tuple(CLASSES)), Votes(TREE)
    groups = pd.factorize(table["galaxy"])[0]

    kept = table["label"].notna().to_numpy()
    rows, about_rows = Rows(inputs, classes, classes.truth(table), groups, seen)[kept], table[kept].reset_index()
    # As many of each class calibrate, so that the probabilities assume nothing of a user's sample.
    spare = about_rows[about_rows["role"] == "calibrated"].groupby("label")
    even = spare.sample(spare.size().min(), random_state=SEED).index.to_numpy()
    classifier = fitted(rows, about_rows["role"].to_numpy(), even)
    print(f"Classes: {len(rows):,} images of {about_rows['galaxy'].nunique():,} galaxies; {len(even):,} calibrate.")
    for name, part in about_rows[about_rows["role"] == "test"].groupby([about_rows["set"] == "large", "kind"]):
        found = scores(classifier, rows[part.index.to_numpy()])
        print("  clear cases" if name[0] else "  any galaxy", name[1], len(part), round(found["balanced_accuracy"], 3))

    kept = table["galaxy"].isin(votes.index).to_numpy()
    truth = questions.truth(votes.reindex(table["galaxy"]))
    rows, about_rows = Rows(inputs, questions, truth, groups, seen)[kept], table[kept].reset_index()
    # The large set's votes are of clear cases, and would make the intervals too narrow.
    usual = about_rows[about_rows["set"] != "large"]
    voted = fitted(rows, about_rows["role"].to_numpy(), usual.index[usual["role"] == "calibrated"].to_numpy())
    print(f"Votes: {len(rows):,} images of {about_rows['galaxy'].nunique():,} galaxies.")
    for name, part in usual[usual["role"] == "test"].groupby("kind"):
        found = scores(voted, rows[part.index.to_numpy()])["quantities"]
        print(" ", name, len(part), {q.columns[0]: round(found[q.columns[0]]["rmse"], 3) for q in TREE.questions})

    calibration = {"method": "reserved galaxies", "galaxies": len(even), **classes.about(classifier.calibration)}
    record = {
        "key": "galaxy-zoo",
        "leakage": "unverifiable",
        "doubt": DOUBT,
        "shortcuts": [],
        "simulated": False,
        **classes.record(),
        "further": {"votes": questions.record()},
        "modalities": list(inputs),
        "folds": None,
        "seed": SEED,
        "calibration": calibration,
        "widths": classifier.net.widths,
        "modalities_asked": list(inputs),
        "columns": {OUTLINE.name: OUTLINE.columns},
        "inputs": {IMAGE: {name: about[name] for name in ("backbone", "recipe", "precision_asked")}, OUTLINE.name: {}},
        "input_digests": {},
    }
    saved, nobody = SavedModel(out, record), pd.DataFrame({"part": [], "fold": []}, pd.Index([], str, name="id"))
    saved.write(Provenance(doubt=DOUBT), nobody, [classifier])
    voted.write(saved.further_weights("votes"))
    for receipt in out.glob(".*"):
        receipt.unlink()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
