"""Decision trees: the questions that volunteers are asked, their answers, and which answer leads to which question."""

import itertools
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError, examples

BUILT_IN = ("gzd5", "gz2")
MAX_ANSWERS = 1000


@dataclass(frozen=True)
class Question:
    """It is put to those who gave one of the answers in ``after``, named ``question_answer``; or else to everyone."""

    name: str
    answers: tuple[str, ...]
    after: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The full name of each answer."""
        return [f"{self.name}_{answer}" for answer in self.answers]


@dataclass(frozen=True)
class Schema:
    """Questions, each after those that lead to it. Arrays of votes have a column for each of `columns`."""

    questions: tuple[Question, ...]

    @classmethod
    def of(cls, records: Iterable[Mapping[str, Any]]) -> Schema:
        """Build a schema from each question's fields."""
        return cls(tuple(Question(q["name"], tuple(q["answers"]), tuple(q.get("after", ()))) for q in records))

    @property
    def columns(self) -> list[str]:
        """The full name of every answer."""
        return [name for question in self.questions for name in question.columns]

    @property
    def spans(self) -> list[slice]:
        """Each question's columns."""
        ends = itertools.accumulate((len(question.answers) for question in self.questions), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def totals(self, values: FloatArray) -> FloatArray:
        """Sum the last axis within each question."""
        return np.add.reduceat(values, [span.start for span in self.spans], axis=-1)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each question's value, along the last axis, for each of its answers."""
        return np.repeat(values, [len(question.answers) for question in self.questions], axis=-1)

    def asked(self, fractions: FloatArray) -> FloatArray:
        """Return the share of volunteers who reach each question; NaN where the way to it is not in the schema."""
        reached: dict[str, Any] = {}
        shares = np.ones((len(fractions), len(self.questions)))
        for index, (question, span) in enumerate(zip(self.questions, self.spans, strict=True)):
            if question.after:
                shares[:, index] = sum(reached.get(name, np.nan) for name in question.after)
            reached.update(zip(question.columns, shares[:, index] * fractions[:, span].T, strict=True))
        return shares


def read_schema(name: str | Path) -> Schema:
    """Return one of `BUILT_IN`, or the schema in a TOML file."""
    built_in = str(name).lower().replace("-", "")
    path = Path(__file__).with_name(f"{built_in}.toml") if built_in in BUILT_IN else Path(name)
    if not path.is_file():
        raise FusionError(f"schema {str(name)!r} is not {' or '.join(BUILT_IN)}, and no such file exists.")
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if set(content) != {"question"} or not isinstance(content["question"], list) or not content["question"]:
            raise ValueError("it must hold [[question]] tables and nothing else")
        return _checked([_fields(record) for record in content["question"]])
    except ValueError as error:
        raise FusionError(f"{path}: not a vote schema: {error}.") from error


def _fields(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(name := record.get("name"), str) or not name:
        raise ValueError("every question needs a name")
    if unknown := set(record) - {"name", "answers", "after"}:
        raise ValueError(f"question {name!r} has {examples(sorted(unknown))}; the keys are name, answers and after")
    answers, after = record.get("answers"), record.get("after", [])
    if not isinstance(answers, list) or len(answers) < 2:
        raise ValueError(f"question {name!r} needs a list of two or more answers")
    after = after if isinstance(after, list) else [after]
    return {"name": name, "answers": [str(each) for each in answers], "after": [str(each) for each in after]}


def _checked(records: list[dict[str, Any]]) -> Schema:
    schema = Schema.of(records)
    earlier: set[str] = set()
    if len(schema.columns) > MAX_ANSWERS:
        raise ValueError(f"it has {len(schema.columns):,} answers; the limit is {MAX_ANSWERS:,}")
    for names in (schema.columns, [question.name for question in schema.questions]):
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"{examples(repeated)} stands more than once")
    for question in schema.questions:
        if unknown := set(question.after) - earlier:
            raise ValueError(
                f"question {question.name!r} comes after {examples(sorted(unknown))}, "
                "which is not an answer to a question above it, written as question_answer"
            )
        earlier |= set(question.columns)
    return schema
