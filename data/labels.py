"""Class labels as people type them: which cells mean no label, and which spellings are one class."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from fusion.data import columns

LABEL_NAMES = ("label", "class", "class_name", "morphology", "ans")
# "None" and "NA" can be class names, and -1 is a T-type, so only these mean that a galaxy has no label.
NO_LABEL = ("", "nan", "n/a", "#n/a", "null", "<na>", "--", *(f"{value:.0f}" for value in columns.SENTINELS))
# In a Hubble type case carries meaning: Sb is a stage, SB a bar and SAB a weak one.
HUBBLE_TYPE = re.compile(r"\bS[ABab][A-Da-dm0]*\b")
WORD = re.compile(r"[^\W\d_]{4}")


def read_labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Return a column of labels, "" where there is none. A class that is spelled several ways gets its most common."""
    if column is None:
        return pd.Series("", index=table.index)
    labels = columns.texts(table, column)
    labels = labels.mask(labels.str.lower().isin(NO_LABEL), "")
    counts = labels.value_counts().to_dict()
    usual: dict[object, str] = {}
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return labels.map({name: usual.setdefault(_meaning(name), name) for name in names})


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
