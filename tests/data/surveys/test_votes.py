from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fusion
from fusion.data.surveys.schemas import Question, Schema, read_schema
from fusion.data.surveys.votes import read_votes

GZD5, GZ2 = read_schema("gzd5"), read_schema("gz2")


@pytest.fixture(scope="module")
def source(survey):
    return fusion.open_source(survey[0])


def volunteers(schema, ids, seed=0, people=40):
    """Walk people down a tree at random."""
    rng, counts = np.random.default_rng(seed), {}
    for question in schema.questions:
        asked = sum(counts[name] for name in question.after) if question.after else np.full(len(ids), people)
        shares = rng.dirichlet(np.ones(len(question.answers)), len(ids))
        counts |= dict(zip(question.columns, rng.multinomial(asked, shares).T, strict=True))
    return pd.DataFrame(counts, pd.Index(ids, name="id"))


def challenge(counts):
    """Give the first question as the Galaxy Challenge does."""
    return (counts.iloc[:, :3] / 40).set_axis(["Class1.1", "Class1.2", "Class1.3"], axis=1)


def in_campaign(counts, name):
    return counts.rename(columns=lambda column: column.replace("_", f"-{name}_"))


def test_the_built_in_trees():
    assert (len(GZD5.questions), len(GZD5.columns), len(GZ2.questions), len(GZ2.columns)) == (10, 34, 11, 37)


@given(st.integers(0, 1000), st.sampled_from(["counts", "campaign", "fractions", "challenge"]))
def test_every_layout_gives_the_same_counts(source, seed, layout):
    schema = GZ2 if layout == "challenge" else GZD5
    true = volunteers(schema, source.table.index[:12], seed)
    table = true
    if layout == "campaign":
        table = true.rename(columns=lambda name: name.replace("_", f"-dr{5 + seed % 2 * 3}_").upper())
    if layout == "fractions":
        table = (true / schema.spread(schema.totals(true.to_numpy()))).add_suffix("_fraction").assign(classifiers=40)
    if layout == "challenge":
        names = [f"Class{n}.{a + 1}" for n, q in enumerate(schema.questions, 1) for a in range(len(q.answers))]
        table = (true / 40).set_axis(names, axis=1)
    votes = read_votes(source, table.sample(frac=1, random_state=0))
    np.testing.assert_allclose(votes.counts, true, atol=1e-9)
    assert set(votes.classifiers.round(6)) == {40}


@pytest.mark.parametrize("layout", ["counts", "fractions"])
def test_a_blank_answer_is_zero_only_if_the_others_add_up(source, layout):
    ids = pd.Index(source.table.index[:3], name="id")
    table = pd.DataFrame([[15, 25, 0], [np.nan, 25, 0], [15, 25, np.nan]], ids, GZD5.columns[:3])
    table = challenge(table) if layout == "fractions" else table.assign(**{"smooth-or-featured_total-votes": 40})
    counts = read_votes(source, table).counts
    assert list(counts.index) == [ids[0], ids[2]]
    np.testing.assert_allclose(counts, [[15, 25, 0]] * 2)


def test_headers_in_words_and_rows_known_by_file_or_by_the_named_id(source):
    true = volunteers(GZ2, source.table.index[:5])
    table = true.iloc[:, :3].set_axis(
        [f"T01 {GZ2.questions[0].name} A0{n} {name} Count" for n, name in enumerate(GZ2.questions[0].answers, 1)],
        axis=1,
    )
    by_file = table.rename(index=lambda name: f"images\\{name}.jpg").rename_axis("file_loc")
    named = replace(source, column_names={"id": "PGC"})
    for votes in (read_votes(source, by_file), read_votes(named, table.rename_axis("PGC"))):
        np.testing.assert_equal(votes.counts.to_numpy(), true.to_numpy()[:, :3])


def test_own_schema_and_labels(source, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[[question]]\nname = "ring"\nanswers = ["yes", "no"]\n'
        '[[question]]\nname = "kind"\nanswers = [1, 2]\nafter = "ring_yes"\n'
    )
    true = volunteers(read_schema(tmp_path / "s.toml"), source.table.index)
    assert read_votes(source, true, tmp_path / "s.toml").counts.equals(true.astype(float))
    labels = read_votes(source, None)
    assert list(labels.counts.idxmax(axis=1)) == [f"class_{name}" for name in source.table["label"]]
    assert read_votes(source, source.table[["label"]]).counts.equals(labels.counts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[question]\n", "not a vote schema"),
        ('[[question]]\nname = "a"\nanswers = ["x"]', "two or more answers"),
        ('[[question]]\nname = "a"\nanswers = ["x", "x"]', "more than once"),
        ('[[question]]\nname = "a"\nanswers = ["x", "y"]\nafter = "b_x"', "not an answer to a question above"),
        ('[[question]]\nname = "a"\nanswer = ["x", "y"]', "the keys are"),
    ],
)
def test_a_bad_schema_is_named(text, cause, tmp_path):
    (tmp_path / "tree.toml").write_text(text)
    with pytest.raises(fusion.FusionError, match=f"tree.toml.*{cause}"):
        read_schema(tmp_path / "tree.toml")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: t.assign(bar_weak=-3), "'bar_weak', row 1: '-3' is not a count"),
        (lambda t: t.drop(columns="bar_weak"), "'bar' has columns for only some"),
        (lambda t: t.rename(index=lambda name: f"x{name}"), "no row matches"),
        (lambda t: pd.concat([t, t + 1]), "stand twice"),
        (lambda t: (t / 40).add_suffix("_fraction"), "--classifiers"),
        (lambda t: challenge(t).pipe(lambda f: pd.concat([f, f.sum().to_frame("Total").T])), "not a fraction"),
        (lambda t: pd.concat([t / 40, t[:1].set_axis(["Total"])]).assign(classifiers=40), "not a fraction"),
        (lambda t: challenge(t).assign(**{"Class1.1": np.nan}), "'Class1.1', row 1 is blank"),
        (lambda t: (t * 2.5).round().assign(total_classifications=40), "percentages"),
        (lambda t: t * 2.5, "percentages"),
        (lambda t: (t * 2.5).round(), "percentages"),
        (lambda t: pd.concat([in_campaign(t, "dr8"), in_campaign(t, "dr12")], axis=1), "several campaigns"),
        (lambda t: t.add_prefix("q"), "no column holds votes"),
    ],
)
def test_bad_votes_are_refused_with_the_cause(source, spoil, cause):
    with pytest.raises(fusion.FusionError, match=cause):
        read_votes(source, spoil(volunteers(GZD5, source.table.index)))


def test_the_published_layouts(real_data):
    decals = read_votes(fusion.open_source(real_data / "gz-decals-16"), real_data / "gz-decals-16" / "votes.csv")
    assert list(decals.counts.loc["J104924.86-002547.5"]) == [12, 26, 2]
    tree, challenge = (
        read_votes(fusion.open_source(real_data / name / "images"), real_data / name / "labels.csv")
        for name in ("gz2-tree-1000", "gz2-fractions-5000")
    )
    assert (tree.counts.shape, challenge.counts.shape) == ((1000, 37), (5000, 17))
    assert tree.counts.loc["130549", "edgeon_no"] == pytest.approx(38 * 0.27, abs=0.01)
    assert challenge.counts.loc["100008", "rounded_in-between"] == pytest.approx(40 * 0.181684, abs=0.01)


@pytest.mark.parametrize("total", [{"smooth-or-featured_total-votes": 100}, {"total_classifications": 100}])
def test_a_hundred_volunteers_are_not_taken_for_percentages(source, total):
    true = volunteers(GZD5, source.table.index, people=100)
    np.testing.assert_equal(read_votes(source, true.assign(**total)).counts.to_numpy(), true.to_numpy())


@pytest.mark.parametrize("fractions", [False, True])
def test_a_campaign_with_answers_of_its_own(source, fractions):
    bar = Question("bar", ("yes", "no"), ("disk-edge-on_no",))
    shape = Question("bulge-shape", ("round", "boxy", "no-bulge"), ("disk-edge-on_yes",))
    tree = Schema((*GZD5.questions[:2], bar, shape))
    table = true = volunteers(tree, source.table.index)
    if fractions:
        table = (true / tree.spread(tree.totals(true.to_numpy()))).add_suffix("_fraction")
    votes = read_votes(source, in_campaign(table, "gz2").assign(classifiers=40))
    assert votes.schema == tree
    np.testing.assert_allclose(votes.counts, true)
