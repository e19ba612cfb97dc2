import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fusion
from fusion.data import sky
from fusion.data.splits.assignment import SplitSettings, assign_folds, assign_parts, extend_parts, leak_free
from fusion.data.splits.files import read_split, read_written_split, write_split
from fusion.data.splits.sample import Sample, choose_split
from fusion.data.storage.workdir import Workdir
from fusion.model.saved import SavedModel


def test_the_published_splits(real_data, tmp_path):
    source, options = real_data / "galaxy10-positions.csv", {"grouping": False, "out": tmp_path / "s.csv"}
    stratified = fusion.make_split(source, **options)
    permutation = fusion.make_split(source, protocol="permutation", **options)
    assert stratified.value_counts().to_dict() == {"train": 12415, "val": 2660, "test": 2661}
    assert permutation.value_counts().to_dict() == {"train": 12416, "val": 2660, "test": 2660}
    by_class = np.bincount(pd.read_csv(source)["label"][stratified.to_numpy() == "test"])
    assert list(by_class) == [162, 278, 397, 304, 50, 307, 275, 394, 213, 281]


@given(st.integers(0, 1000), st.sampled_from(["stratified", "permutation"]), st.integers(2, 7))
def test_groups_stay_whole_and_every_part_and_fold_is_filled(seed, protocol, folds):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.append(np.arange(21), rng.integers(21, size=30)))
    codes = groups % 3
    parts, dealt = assign_parts(codes, groups, SplitSettings(protocol, seed)), assign_folds(codes, groups, folds, seed)
    assert pd.DataFrame({"part": parts, "fold": dealt}).groupby(groups).nunique().max().max() == 1
    assert pd.crosstab(codes, dealt).gt(0).to_numpy().sum() == 3 * folds
    assert pd.crosstab(codes * (protocol == "stratified"), parts).gt(0).sum(axis=1).eq(3).all()


def test_the_default_split_keeps_rotated_copies_and_shared_positions_together(own_survey, tmp_path):
    table = pd.read_csv(own_survey)
    copies = table[:30].assign(id=table["id"] + "-copy", file=table["file"] + ".jpg", ra=np.nan, dec=np.nan)
    for name in table["file"][:30]:
        Image.open(own_survey.parent / name).rotate(40, Image.BICUBIC).save(own_survey.parent / f"{name}.jpg")
    table.loc[30:49, ["ra", "dec"]] = table.loc[50:69, ["ra", "dec"]].to_numpy() + 1e-4
    pd.concat([table, copies]).to_csv(own_survey, index=False)
    first, second = [*table["id"][:50]], [*copies["id"], *table["id"][50:70]]
    grouped = fusion.make_split(own_survey, tmp_path / "run")
    loose = fusion.make_split(own_survey, tmp_path / "run", grouping=False)
    assert list(grouped[first]) == list(grouped[second])
    assert list(loose[first]) != list(loose[second])


def test_a_class_too_small_to_split_is_named(tmp_path):
    pd.DataFrame({"id": range(23), "label": ["ring"] * 3 + ["disc"] * 20}).to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(fusion.FusionError, match="class 'ring' has 3"):
        fusion.make_split(tmp_path / "c.csv", tmp_path / "run")


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(0, 360), st.floats(0.01, 10))
def test_separations_agree_with_astropy_everywhere(ra, dec, angle, arcsec):
    from astropy import units

    here = SkyCoord(ra, dec, unit="deg")
    there = here.directional_offset_by(angle * units.deg, arcsec * units.arcsec)
    vectors = sky.unit_vectors([ra, np.nan, there.ra.deg], [dec, np.nan, there.dec.deg])
    apart = here.separation(there).arcsec
    assert sky.separation_arcsec(vectors[0], vectors[2]) == pytest.approx(apart, abs=1e-6)
    assert sky.pairs_within(vectors, None, apart + 0.001).tolist() == [[0, 2]]
    assert sky.nearest_within(vectors[:2], vectors[1:], apart + 0.001).tolist() == [1, -1]
    assert sky.nearest_within(vectors[:1], vectors[1:], apart / 2).tolist() == [-1]


@given(st.integers(0, 1000))
def test_a_mended_split_keeps_seen_galaxies_out_and_its_test_part_full(seed):
    rng, ids = np.random.default_rng(seed), pd.Index([f"g{n}" for n in range(200)])
    split = pd.Series(rng.choice(["train", "val", "test"], 200, p=[0.7, 0.15, 0.15]), ids)
    groups, seen = pd.Series(np.append(np.arange(190), np.arange(10)), ids), ids[rng.random(200) < 0.4]
    mended = leak_free(split, groups, pd.Series("", ids), pd.Series("train", seen))
    assert set(mended[seen]) == {"train"}
    assert mended.groupby(groups).nunique().max() == 1
    assert 0 <= (split == "test").sum() - (mended == "test").sum() <= 1


@given(st.integers(0, 1000), st.integers(60, 300))
def test_an_extended_split_moves_no_galaxy_and_keeps_its_shares(seed, before):
    codes, groups = np.arange(300) % 3, np.arange(300)
    known = np.full(300, -1)
    known[:before] = assign_parts(codes[:before], groups[:before], SplitSettings(seed=seed))
    parts = extend_parts(known, codes, groups, seed)
    np.testing.assert_equal(parts[:before], known[:before])
    np.testing.assert_allclose(pd.crosstab(codes, parts), [[70, 15, 15]] * 3, atol=2)
    # A test galaxy that turns out to be the duplicate of one that has trained must not be scored.
    tested, trained = np.flatnonzero(known == 2)[0], np.flatnonzero(known == 0)[0]
    groups[tested] = groups[trained]
    assert extend_parts(known, codes, groups, seed)[[tested, trained]].tolist() == [0, 0]


def test_corrected_labels_and_added_galaxies_leave_the_test_part_as_it_was(own_survey, tmp_path):
    table = pd.read_csv(own_survey).drop(columns="file")
    embeddings = np.eye(5)[pd.factorize(table["label"])[0]] + np.random.default_rng(0).normal(0, 0.2, (150, 5))

    def trained(rows):
        rows.to_csv(own_survey, index=False)
        np.save(tmp_path / "mine.npy", embeddings[rows.index])
        fusion.import_features(own_survey, tmp_path, features=tmp_path / "mine.npy")
        fusion.train(tmp_path)
        return read_split(tmp_path / "split.csv"), SavedModel.open(tmp_path).record["split"]

    first, about = trained(table[:110])
    assert "extended" not in about
    table.loc[:2, "label"] = "spiral"
    second, about = trained(table.sample(frac=1, random_state=0))
    assert (second[first.index].to_dict(), len(second), about["extended"]) == (first.to_dict(), 150, True)
    assert 21 <= (second == "test").sum() <= 25
    # A class made of train galaxies alone could never be scored.
    table.loc[table["id"].isin(second.index[second == "train"][:10]), "label"] = "ring"
    third, about = trained(table)
    assert set(third[table.query("label == 'ring'")["id"]]) == {"train", "val", "test"}
    assert "extended" not in about
    assert read_split(tmp_path / "earlier" / "split-1" / "split.csv").equals(second)


def test_a_part_follows_its_image_when_rows_are_renumbered_and_its_id_when_the_image_is_made_again(
    own_survey, tmp_path
):
    table = pd.read_csv(own_survey)
    table.assign(id=range(150)).to_csv(own_survey, index=False)
    before = fusion.make_split(own_survey, tmp_path).set_axis(table["file"])

    def carried_over():
        table[1:].assign(id=range(149)).to_csv(own_survey, index=False)
        sample = Sample.of(fusion.open_source(own_survey), None)
        chosen = choose_split(Workdir(tmp_path), sample, None, None)
        chosen.store(Workdir(tmp_path), sample)
        return chosen.parts.set_axis(table["file"][1:])

    assert carried_over().equals(before[1:])
    for name in before.index[before == "test"]:
        with Image.open(own_survey.parent / name) as picture:
            picture.save(own_survey.parent / name, quality=70)
    assert carried_over().equals(before[1:])


def test_a_folder_reads_back_its_own_split_whatever_the_ids_look_like(tmp_path):
    ids = ["1237649918432110000", "1.2376E+018", "#1", "'123", "150.0", "=A1", "NA", "a,b", " c"]
    split = pd.Series("train", pd.Index(ids, name="id"), name="split")
    write_split(split, tmp_path / "split.csv")
    assert read_written_split(tmp_path / "split.csv").equals(split)


def test_split_files_as_arrays_and_tables(tmp_path):
    ids = pd.Index(list("abcd"))
    np.savez(tmp_path / "s.npz", train_idx=[0, 1], validation=[2], idxTest=[3], y_test=[0], seed=42)
    (tmp_path / "s.csv").write_text("ID;Subset\na;Train\nb;training\nc;VALID\nd;test\n")
    expected = {"a": "train", "b": "train", "c": "val", "d": "test"}
    assert read_split(tmp_path / "s.npz", ids).to_dict() == read_split(tmp_path / "s.csv", ids).to_dict() == expected
    np.save(tmp_path / "rows.npy", [3, 4])
    assert read_split(tmp_path / "rows.npy", lone_part="test").to_dict() == {"3": "test", "4": "test"}
    with pytest.raises(fusion.FusionError, match="row numbers run from 3 to 4"):
        read_split(tmp_path / "rows.npy", ids, "test")
    np.save(tmp_path / "rows.npy", {"train": [0]})
    with pytest.raises(fusion.FusionError, match="pickles are never loaded"):
        read_split(tmp_path / "rows.npy")
