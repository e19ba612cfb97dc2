"""Class labels as people type them: which cells mean no label, and which spellings are one class."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from fusion.data.tables import columns

LABEL_NAMES = ("label", "class", "class_name", "morphology", "ans")
# "None" can be a class name, as an answer about bars or bulges is, and -1 is a T-type.
NO_LABEL = {*columns.MISSING_WORDS, "unlabelled", "unlabeled", "??", "???", ".", "…", "–", "—", "−"} - {"none"}
NO_LABEL_NUMBERS = tuple(f"{value:.0f}" for value in columns.SENTINELS)
FORMULA_ERRORS = ("#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")
DECIMAL = re.compile(r"[+-]?\d+[.,]\d*(?:[eE][+-]?\d{1,2})?")
# In a Hubble type case carries meaning: Sb is a stage, SB a bar and SAB a weak one.
HUBBLE_TYPE = re.compile(r"\bS[ABab][A-Da-dm0]*\b")
WORD = re.compile(r"[^\W\d_]{3}|^(?:no|y|n)\b", re.IGNORECASE)
# The sets of a split, and their other names. Neither is a class.
PARTS = ("train", "val", "test")
SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def label_column(table: pd.DataFrame) -> str | None:
    """Return the column of labels: the one named or called ``label``, or else the only one that fits."""
    if "label" in columns.named(table) or columns.find_column(table, ["label"]):
        return columns.find_column(table, LABEL_NAMES)
    found = [column for name in LABEL_NAMES for column in columns.joined_columns(table, [name, name])]
    # A class's number and its name divide the galaxies alike, and either serves.
    if len(found) > 1 and len({pd.factorize(read_labels(table, each))[0].tobytes() for each in found}) > 1:
        raise columns.ambiguous(table, found, "label")
    return found[0] if found else None


def read_labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Return a column of labels, "" where there is none. A class that is spelled several ways gets its most common."""
    if column is None:
        return pd.Series("", index=table.index)
    labels = columns.texts(table, column)
    if (broken := labels.isin(FORMULA_ERRORS)).any():
        advice = "Mend the formula, or leave the cell empty."
        raise columns.bad_cell(table, column, broken, f"is a spreadsheet's error, not a label. {advice}")
    cells = set(labels.unique())
    # Beside a plus, a minus is a class.
    labels = labels.map({cell: cell if cell == "-" and "+" in cells else _label(cell) for cell in cells})
    counts = labels.value_counts().to_dict()
    usual: dict[object, str] = {}
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return labels.map({name: usual.setdefault(meaning(name), name) for name in names})


def _label(cell: str) -> str:
    """Return "" for a cell that means no label, and a whole number without the decimals that it was saved with."""
    number = cell.replace("−", "-")
    if DECIMAL.fullmatch(number) and (value := float(number.replace(",", "."))).is_integer():
        cell = number = str(int(value))
    return "" if cell.lower() in NO_LABEL or number in NO_LABEL_NUMBERS else cell


def meaning(label: str) -> object:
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
