"""The lists of galaxies that the page can show."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from fusion.data.arrays import FloatArray
from fusion.data.sources.label_store import HAND, MODEL, RANDOM
from fusion.explorer.session import CATALOGUE, Session
from fusion.search.loop import advise
from fusion.search.ranking import best_first, likeness

MOST_LISTED, MOST_WORDS = 500, 200
# A galaxy's row, how it was chosen, and a note to show beside it.
type Entry = tuple[int, str, str]


class Query(BaseModel):
    """The next ``count`` galaxies of a view, without the rows to ``skip``, which the page already shows."""

    view: Literal["next", "best", "like", "outliers", "labelled", "find", "near"]
    count: Annotated[int, Field(gt=0, le=MOST_LISTED)] = 24
    skip: list[NonNegativeInt] = []
    target: str = ""
    like: list[NonNegativeInt] = []
    unlike: list[NonNegativeInt] = []
    text: str = ""
    place: tuple[FiniteFloat, FiniteFloat] = (0, 0)


def _ranked(scores: FloatArray, query: Query, chosen: str, *left_out: Any) -> list[Entry]:
    scores = scores.astype(float)
    for rows in (query.skip, *left_out):
        scores[rows] = -np.inf
    return [(row, chosen, "") for row in best_first(scores, query.count).tolist()]


def _next(session: Session, query: Query) -> list[Entry]:
    labels = session.labels().table
    # Nobody is asked twice: `Session.label` counts these as random once the draw has passed them.
    skip = (*session.ids(query.skip), *labels.index[labels["chosen"] != CATALOGUE])
    queue = advise(session.space, labels, seek=query.target or None, count=query.count, skip=skip).queue
    rows = session.space.rows(queue.index).tolist()
    return [(row, how, how if how == RANDOM else "") for row, how in zip(rows, queue["chosen"], strict=True)]


def _best(session: Session, query: Query) -> list[Entry]:
    fit = session.fit()
    if query.target not in fit.advice.scores:
        return []
    return _ranked(fit.advice.scores[query.target].to_numpy(), query, MODEL, fit.labels.rows)


def _like(session: Session, query: Query) -> list[Entry]:
    if not query.like:
        return []
    vectors = session.space.vectors
    scores = likeness(session.space, vectors[query.like], vectors[query.unlike])
    return _ranked(scores, query, MODEL, query.like, query.unlike)


def _outliers(session: Session, query: Query) -> list[Entry]:
    rows, shown = session.space.rows(session.search.outliers(top=len(query.skip) + query.count)["id"]), set(query.skip)
    return [(row, MODEL, "") for row in rows.tolist() if row not in shown][: query.count]


def _labelled(session: Session, query: Query) -> list[Entry]:
    labels = session.labels()
    rows = labels.rows[(labels.table["label"] == query.target) | (query.target == "")]
    order = np.full(len(session.space.ids), -np.inf)
    order[rows] = np.arange(len(rows))
    return _ranked(order, query, HAND)


def _find(session: Session, query: Query) -> list[Entry]:
    """A word is an id or a file's name, or else any part of an id."""
    ids, text = session.space.ids, query.text.strip()
    words = [text] if text in ids else list(filter(None, re.split(r"[\s,;]+", text)))[:MOST_WORDS]
    order, lower = np.full(len(ids), -np.inf), ids.str.lower()
    for place, word in enumerate(words):
        stem = re.sub(r"(?i).*[/\\]|\.(?:jpe?g|png|fits?)$", "", word)
        exact = [ids.get_loc(name) for name in (word, stem) if name in ids]
        order[exact[:1] or lower.str.contains(word.lower(), regex=False)] = -place
    return _ranked(order, query, HAND)


def _near(session: Session, query: Query) -> list[Entry]:
    if not session.places.done():
        return []
    return _ranked(-np.linalg.norm(session.places.result() - query.place, axis=1), query, HAND)


_VIEWS: dict[str, Callable[[Session, Query], list[Entry]]] = {
    "next": _next,
    "best": _best,
    "like": _like,
    "outliers": _outliers,
    "labelled": _labelled,
    "find": _find,
    "near": _near,
}


def listed(session: Session, query: Query) -> list[dict[str, Any]]:
    """Return the galaxies that a query asks for, each with its ``row``, ``id``, ``chosen`` and ``note``."""
    session.ids([*query.skip, *query.like, *query.unlike])
    table = pd.DataFrame(_VIEWS[query.view](session, query), columns=["row", "chosen", "note"])
    return list(table.assign(id=session.ids(table["row"].tolist())).to_dict("records"))
