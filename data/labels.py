"""Class labels as people type them: which cells mean no label, and which spellings are one class."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from fusion.data import columns
from fusion.data.errors import FusionError

LABEL_NAMES = ("label", "class", "class_name", "morphology", "ans")
# "None" and "NA" can be class names, and -1 is a T-type, so only these mean that a galaxy has no label.
NO_LABEL = ("", "nan", "n/a", "#n/a", "null", "<na>", "--", "unlabelled", "unlabeled")
NO_LABEL_NUMBERS = tuple(f"{value:.0f}" for value in columns.SENTINELS)
FORMULA_ERRORS = ("#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
DECIMAL = re.compile(r"[+-]?\d+[.,]\d*(?:[eE][+-]?\d{1,2})?")
# In a Hubble type case carries meaning: Sb is a stage, SB a bar and SAB a weak one.
HUBBLE_TYPE = re.compile(r"\bS[ABab][A-Da-dm0]*\b")
WORD = re.compile(r"[^\W\d_]{4}")


def read_labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Return a column of labels, "" where there is none. A class that is spelled several ways gets its most common."""
    if column is None:
        return pd.Series("", index=table.index)
    labels = columns.texts(table, column)
    if (broken := labels.isin(FORMULA_ERRORS)).any():
        row = int(broken.argmax())
        raise FusionError(
            f"{columns.origin(table)}: column {column!r}, row {row + 1}: {labels.iloc[row]!r} is a spreadsheet's "
            "error, not a label. Mend the formula, or leave the cell empty."
        )
    labels = labels.map({name: _label(name) for name in labels.unique()})
    counts = labels.value_counts().to_dict()
    usual: dict[object, str] = {}
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return labels.map({name: usual.setdefault(_meaning(name), name) for name in names})


def _label(cell: str) -> str:
    """Return "" for a cell that means no label, and a whole number without the decimals that it was saved with."""
    number = cell.replace("−", "-")
    if DECIMAL.fullmatch(number) and (value := float(number.replace(",", "."))).is_integer():
        cell = number = str(int(value))
    return "" if cell.lower() in NO_LABEL or number in NO_LABEL_NUMBERS else cell


def _meaning(label: str) -> object:
    """Return what spellings of one class share. Words lose case, joiners and a full stop; codes such as cD do not."""
    label = unicodedata.normalize("NFKC", label)
    if not WORD.search(label):
        return label
    words = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", label).removesuffix(".")
    return words.casefold(), tuple(HUBBLE_TYPE.findall(words))


def class_order(labels: pd.Series, order: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the classes that occur: in the ``order`` given, or else sorted, by number if all are numbers."""
    names = set(labels.unique()) - {""}
    numbered = all(name.removeprefix("-").isdecimal() for name in names)
    ordered = tuple(name for name in order if name in names)
    return ordered or tuple(sorted(sorted(names), key=int) if numbered else sorted(names))
