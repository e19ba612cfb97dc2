"""The target that a saved model was trained for."""

from collections.abc import Mapping
from typing import Any

from fusion.data.surveys.schemas import Schema
from fusion.model.classes import Classes
from fusion.model.number import Number
from fusion.model.target import Target
from fusion.model.votes import Votes


def target_of(record: Mapping[str, Any]) -> Target[Any]:
    """Make a target again from the entries that its `Target.record` put in ``model.json``."""
    if "questions" in record:
        return Votes(Schema.of(record["questions"]))
    return Number(**record["number"]) if "number" in record else Classes(tuple(record["classes"]))
