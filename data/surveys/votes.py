"""Volunteers' votes, as counts for each galaxy of a source, from the layouts in which they are published."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data import sky
from fusion.data.arrays import FloatArray, IntArray
from fusion.data.copies.matching import directions
from fusion.data.errors import FusionError, examples, require_range
from fusion.data.images.container import image_stem
from fusion.data.sources.source import Source
from fusion.data.surveys.schemas import BUILT_IN, MAX_ANSWERS, Question, Schema, read_schema
from fusion.data.tables import columns
from fusion.data.tables.columns import FILE_NAMES, SAME_GALAXY_ARCSEC
from fusion.data.tables.labels import label_column, read_labels
from fusion.data.tables.reading import as_frame, read_table

# In Galaxy Zoo 2, total_votes counts answers to all questions, and so is not among these.
CLASSIFIER_NAMES = ("total_classifications", "classifiers", "n_classifiers", "volunteers")
# Endings of an answer's column, from the most to the least preferred.
COUNT_ENDINGS, FRACTION_ENDINGS = ("_count", ""), ("_weighted_fraction", "_fraction")
# The Galaxy Zoo project that asked a question, as in bar-dr8_strong. DR8 has the questions of DR5.
CAMPAIGN = re.compile(r"[-_](dr\d+|gz2|candels|hubble|ukidss|euclid|cd|jwst)(?=_)", re.IGNORECASE)
# The Galaxy Challenge's table gives no counts, and its galaxies had about this many classifiers.
CHALLENGE_CLASSIFIERS = 40
# Published fractions are rounded to two or three decimals.
ROUNDING = 0.03


@dataclass(frozen=True)
class VoteCounts:
    """``counts`` has a row a galaxy, by id, and the schema's columns; counts made from fractions need not be whole.

    ``layout`` says in words how the table was read, and ``columns`` from which. With ``labels``, each galaxy has one
    vote.
    """

    schema: Schema
    counts: pd.DataFrame
    classifiers: pd.Series
    layout: str
    labels: bool = False
    columns: tuple[str, ...] = ()


def read_votes(
    source: Source,
    votes: str | Path | pd.DataFrame | None,
    schema: str | Path | None = None,
    classifiers: int | None = None,
) -> VoteCounts:
    """Return the votes of those galaxies of a source that have any. Without a table, its labels are the votes.

    Left out, ``schema`` is the built-in one that the columns fit. ``classifiers`` serves fractions that lack a total.
    """
    if classifiers is not None:
        require_range("classifiers", classifiers, 1, 100_000)
    if votes is None:
        if schema:
            raise FusionError(f"--schema {schema} describes a table of votes. Give that with --votes.")
        return _from_labels(source.table["label"], source.path)
    table = read_table(votes) if isinstance(votes, str | PathLike) else as_frame(votes)
    trees = [read_schema(name) for name in ([schema] if schema else BUILT_IN)]
    if not (schema and _answer_columns(table, trees[0])):
        table, campaign = _one_campaign(table)
        if campaign not in ("", "dr5", "dr8") and str(schema or "gz2") in BUILT_IN:
            trees.insert(0, _campaign_tree(table))
    tree, found = max(((tree, _answer_columns(table, tree)) for tree in trees), key=lambda pair: len(pair[1]))
    if not found:
        if schema or not (column := label_column(table)):
            raise FusionError(
                f"{columns.origin(table)}: no column holds votes for {schema or ' or '.join(BUILT_IN)}, such as "
                f"{trees[-1].columns[0]!r}; the columns are {examples(table.columns, 8)}. "
                "Describe your own with --schema FILE."
            )
        labels = read_labels(table, column)
        rows = _rows(source, table, labels.to_frame())
        return _from_labels(labels.iloc[rows].set_axis(rows.index), columns.origin(table))
    tree = Schema(tuple(question for question in tree.questions if question in found))
    counts, people, layout = _counts(table, tree, found, classifiers)
    rows = _rows(source, table, pd.DataFrame(counts))
    rows = rows[counts[rows].any(axis=1)]
    if rows.empty:
        raise FusionError(f"{columns.origin(table)}: no galaxy of {source.path} has a vote.")
    counted = pd.DataFrame(counts[rows], rows.index, tree.columns)
    read = tuple(name for names in found.values() for name in names)
    return VoteCounts(tree, counted, pd.Series(people[rows], rows.index), layout, columns=read)


def _from_labels(labels: pd.Series, where: object) -> VoteCounts:
    labels = labels[labels != ""]
    if not 2 <= labels.nunique() <= MAX_ANSWERS:
        raise FusionError(
            f"{where}: there are {labels.nunique():,} classes, and a study needs 2 to {MAX_ANSWERS:,}. "
            "Give labels, or volunteers' votes with --votes TABLE."
        )
    counts = pd.get_dummies(labels, dtype=float)
    schema = Schema((Question("class", tuple(counts.columns)),))
    return VoteCounts(schema, counts.set_axis(schema.columns, axis=1), counts.sum(axis=1), "class labels", labels=True)


def _one_campaign(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the table with the votes of one campaign under plain names, and the campaign. Of several it is DR5."""
    asked = {name: found[1].lower() for name in table if (found := CAMPAIGN.search(str(name)))}
    campaigns = sorted({campaign for name, campaign in asked.items() if "smooth" in name.lower()} or {*asked.values()})
    if len(campaigns) > 1 and "dr5" not in campaigns:
        raise FusionError(
            f"{columns.origin(table)}: it has the votes of several campaigns ({examples(campaigns)}). "
            "Keep the columns of one, or name the questions you want in full in --schema FILE."
        )
    campaign = "dr5" if "dr5" in campaigns else "".join(campaigns)
    names = {name: CAMPAIGN.sub("", name) for name in asked if asked[name] == campaign}
    return table.drop(columns=[*asked.keys() - names.keys(), *{*names.values()} & {*table}]).rename(
        columns=names
    ), campaign


def _campaign_tree(table: pd.DataFrame) -> Schema:
    """Return the tree of a campaign that words its questions as DECaLS does, with the answers that its columns have."""
    answers: dict[str, dict[str, None]] = {}
    for name in table:
        if found := re.fullmatch(r"([a-z-]+)_(?!total-votes)([^_]+)(_count|_fraction)?", str(name).lower()):
            answers.setdefault(found[1], {})[found[2]] = None
    after = {question.name: question.after for question in read_schema("gzd5").questions}
    after |= {"bulge-shape": after["edge-on-bulge"], "something-odd": after["disk-edge-on"] + after["how-rounded"]}
    return Schema(tuple(Question(q, tuple(answers[q]), after[q]) for q in after if len(answers.get(q, ())) > 1))


def _key(name: object) -> str:
    """Drop case, punctuation and Galaxy Zoo 2's numbering of tasks and answers."""
    return re.sub(r"^t\d\d_|_a\d\d(?=_)|_", "", re.sub(r"\W", "_", str(name).lower()))


def _answer_columns(table: pd.DataFrame, schema: Schema) -> dict[Question, list[str]]:
    """Return the columns of each question that the table has."""
    present = {_key(column): column for column in reversed(table.columns)}
    found = {}
    for number, question in enumerate(schema.questions, 1):
        layouts = [[name + ending for name in question.columns] for ending in COUNT_ENDINGS + FRACTION_ENDINGS]
        if schema == read_schema("gz2"):
            layouts.append([f"Class{number}.{place + 1}" for place in range(len(question.answers))])
        wanted = max(layouts, key=lambda names: sum(_key(name) in present for name in names))
        missing = [name for name in wanted if _key(name) not in present]
        if not missing:
            found[question] = [present[_key(name)] for name in wanted]
        elif len(missing) < len(wanted):
            found[question] = []
    # One built-in tree shares a few names with the other, so only a tree with a whole question is taken to be meant.
    return found if any(found.values()) else {}


def _values(table: pd.DataFrame, names: list[str], highest: float = np.inf) -> FloatArray:
    values = np.nan_to_num(np.stack([columns.numbers(table, name) for name in names], axis=1))
    for name, wrong in zip(names, ((values < 0) | (values > highest)).T, strict=True):
        if wrong.any():
            allowed = "a count of votes" if np.isinf(highest) else "a fraction from 0 to 1"
            raise columns.bad_cell(table, name, wrong, f"is not {allowed}.")
    return values


def _are_counts(values: FloatArray) -> bool:
    """Tell counts, which weighting may have made uneven, from fractions. One stray row, such as a total, cannot."""
    uneven = values[(values % 1).any(axis=1)]
    return not len(uneven) or bool((uneven.max(axis=1) > 1 + ROUNDING).mean() > 0.5)


def _incomplete(table: pd.DataFrame, schema: Schema, names: list[str], short: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the rows with a blank answer that cannot stand for 0, because the question's others fall ``short``."""
    blank = np.isnan(np.stack([columns.numbers(table, name) for name in names], axis=1))
    answered = schema.totals((~blank).astype(float)) > 0
    lost = blank & (schema.spread((answered & short).astype(float)) > 0)
    if (rows := lost.sum(axis=1) > 0).mean() > 0.5:
        row, place = np.argwhere(lost)[0]
        raise FusionError(
            f"{columns.origin(table)}: column {names[place]!r}, row {row + 1} is blank, and the question's other "
            "answers do not add up. Most rows are like it; fill them in."
        )
    return rows


def _counts(
    table: pd.DataFrame, schema: Schema, found: dict[Question, list[str]], classifiers: int | None
) -> tuple[FloatArray, FloatArray, str]:
    """Return each row's votes, how many people classified it, and how that was worked out."""
    for question in (question for question, names in found.items() if not names):
        raise FusionError(
            f"{columns.origin(table)}: question {question.name!r} has columns for only some of its answers, "
            f"which are {examples(question.answers, 8)}. Add the others, or describe your tree with --schema FILE."
        )
    names = [name for question in schema.questions for name in found[question]]
    present = {_key(column): column for column in table.columns}
    stated = [present.get(_key(f"{question.name}_total-votes")) for question in schema.questions]
    total = columns.find_column(table, CLASSIFIER_NAMES)
    values, challenge = _values(table, names), re.fullmatch(r"class\d+", _key(names[0]))
    if not (challenge or any(_key(name).endswith("fraction") for name in names)) and _are_counts(values):
        sums = schema.totals(values)
        asked = np.stack([_values(table, [name])[:, 0] if name else sums[:, n] for n, name in enumerate(stated)], 1)
        voters = _values(table, [column])[:, 0] if (column := stated[0] or total) else 0
        hundred = (np.abs(sums[:, 0] - 100) <= 100 * ROUNDING) & (np.abs(voters - 100) > 100 * ROUNDING)
        if hundred.sum() > 0.8 * (sums[:, 0] > 0).sum():
            raise FusionError(
                f"{columns.origin(table)}: the answers to {schema.questions[0].name!r} add up to 100, as percentages "
                "do. Divide them by 100, or if they are counts add a column 'total_classifications'."
            )
        values[_incomplete(table, schema, names, sums < asked - ROUNDING)] = 0
        people = sums.max(axis=1)
        if total and all(question.after for question in schema.questions):
            people = np.maximum(people, _values(table, [total])[:, 0])
        return values, people, "counts"

    values = _values(table, names, highest=1 + ROUNDING)
    total = total or next(
        (name for name, q in zip(stated, schema.questions, strict=True) if name and not q.after), None
    )
    if classifiers is None and challenge:
        classifiers = CHALLENGE_CLASSIFIERS
    if total is None and classifiers is None:
        raise FusionError(
            f"{columns.origin(table)}: these are fractions, and no column says how many people voted. "
            "Add one called 'total_classifications', or give the usual number with --classifiers."
        )
    people = _values(table, [total])[:, 0] if total else np.full(len(table), classifiers, float)
    sums = schema.totals(values)
    fractions = values / schema.spread(np.where(sums > 0, sums, 1))
    shares = schema.asked(fractions)
    for index, question in enumerate(schema.questions):
        if column := stated[index]:
            shares[:, index] = _values(table, [column])[:, 0] / np.maximum(people, 1)
        elif np.isnan(shares[:, index]).any():
            # Fractions that were multiplied down the tree add up to the share who were asked.
            if not ((sums[:, index] > 0) & (sums[:, index] < 1 - ROUNDING)).any():
                raise FusionError(
                    f"{columns.origin(table)}: how many were asked {question.name!r} cannot be told. Add the "
                    f"questions that lead to it, or a column '{question.name}_total-votes'."
                )
            shares[:, index] = sums[:, index]
    short = (sums < 1 - ROUNDING) & (np.abs(sums - shares) > ROUNDING * shares)
    fractions[_incomplete(table, schema, names, short)] = 0
    layout = f"fractions of {total!r}" if total else f"fractions of {classifiers} classifiers a galaxy"
    return fractions * schema.spread(shares) * people[:, None], people, layout


def _rows(source: Source, table: pd.DataFrame, content: pd.DataFrame) -> pd.Series:
    """Return the table's row for each galaxy that has one: by id, or failing that by position."""
    ids, where = source.table.index, columns.origin(table)
    spellings = (source.column_names.get("id", ""), *columns.ALL_ID_NAMES)
    candidates = list(filter(None, (columns.find_column(table, [name]) for name in spellings)))
    if file := columns.find_column(table, [source.column_names.get("file", ""), *FILE_NAMES]):
        # A source with no ids of its own goes by the stems of its files.
        stems = [image_stem(PureWindowsPath(name).name) for name in columns.texts(table, file)]
        table, candidates = table.assign(**{f"{file}, as stems": stems}), [*candidates, f"{file}, as stems"]
    here, there = directions(source.table), sky.unit_vectors(*columns.positions(table))
    rows: IntArray = np.full(len(ids), -1)
    if matching := [name for name in candidates if columns.texts(table, name).isin(ids).any()]:
        rows = columns.rows_by_id(table, matching, ids, content)
        # Row numbers and the like recur in unrelated tables, so ids count only if the positions agree.
        apart = sky.separation_arcsec(here[rows >= 0], there[rows[rows >= 0]])
        if (apart > SAME_GALAXY_ARCSEC).sum() > (apart <= SAME_GALAXY_ARCSEC).sum():
            rows[:] = -1
    if (rows < 0).all():
        rows = sky.nearest_within(here, there, SAME_GALAXY_ARCSEC)
    if (rows < 0).all():
        column = next(iter(candidates), None)
        theirs = f"its {column!r} has {examples(columns.identifiers(table, column), 2)}" if column else "it has no 'id'"
        raise FusionError(
            f"{where}: no row matches a galaxy of {source.path} by id or position: {theirs}, "
            f"and the galaxies are {examples(ids, 2)}."
        )
    return pd.Series(rows, ids)[rows >= 0]
