"""Whether a column is of use for prediction, and as what."""

import re

import numpy as np
import pandas as pd

from schuss.data.tables.columns import as_numbered_categories
from schuss.data.tables.table import Column

KEYS = {"id", "uid", "uuid", "guid"}
CODES = KEYS | {"code", "zip", "zipcode", "postcode", "postalcode", "plz", "fips"}
SERIALS = KEYS | {"no", "nr", "number", "index", "idx", "key", "serial", "row", "rowid", "rownames", "#"}
UNLEARNABLE = ("identifier", "too many rare values")
"""The reasons to ignore a column that may still show which rows belong together."""


def judge(column: Column, overruled: bool) -> Column | str:
    """Return the column as a feature, or the reason to ignore it. A kind that the user chose stands."""
    name, filled = column.name, ~np.isnan(column.values)
    known = column.values[filled]
    if not len(known):
        return "empty"
    if (column.values == column.values[0]).all():
        return "constant"
    if overruled:
        return column
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*|#", name)
    last = words[-1].lower() if words else ""
    if column.kind == "number" and len(known) > 10 and (known == np.round(known)).all():
        share = len(pd.unique(known)) / len(known)
        is_unique, is_named = share >= 0.95, last in SERIALS or name.startswith("Unnamed: ")
        # Hours and weeks count up too, but come round again; and a short run of years is a real feature.
        is_counting = np.mean(np.diff(known) == 1) >= 0.9 and np.sum(known == known.max()) == 1
        if is_counting and (is_named or (is_unique and (known[0] <= 1 or len(known) > 300))):
            return "row counter"
        if name in ("column 1", "Unnamed: 0") and known[-1] < 3 * len(known) and (np.diff(known) > 0).all():
            return "row counter"
        # Amounts that lie this close together would repeat, and those of this size would differ in length.
        is_serial = np.ptp(known) < 10 * len(known) or (known.min() >= 1e6 and known.max() < 10 * known.min())
        if (is_unique and last in KEYS) or (share >= 0.99 and is_named and is_serial):
            return "identifier"
        # "Lines of code" are an amount.
        if last in CODES and "of" not in map(str.lower, words):
            column = as_numbered_categories(column.name, column.values, column.notation)
    if column.kind == "category":
        counts = np.bincount(column.values[filled].astype(np.intp))
        counts = counts[counts > 0]
        if len(counts) > 10 and counts[counts >= 5].sum() < 0.2 * len(known):
            sample = column.labels[:: len(column.labels) // 1000 + 1]
            if sum(" " in label for label in sample) > len(sample) / 2:
                return "free text"
            return "identifier" if len(counts) >= 0.5 * len(known) else "too many rare values"
    return column
