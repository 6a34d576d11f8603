"""Whether a column is of use for prediction, and as what."""

import re

import numpy as np
import pandas as pd

from schuss.data.tables.columns import as_numbered_categories
from schuss.data.tables.table import Column

KEYS = {"id", "uid", "uuid", "guid"}
CODES = KEYS | {"code", "zip", "zipcode", "postcode", "postalcode", "plz", "fips"}
SERIALS = KEYS | {"no", "nr", "number", "index", "idx", "key", "serial", "row", "rowid", "rownames", "#"}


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
        distinct = len(pd.unique(known))
        unique = distinct >= 0.95 * len(known)
        counting = np.mean(np.diff(known) == 1) >= 0.9
        unnamed = name in ("column 1", "Unnamed: 0")
        # A short run of years counts up too, and is a real feature.
        if counting and (last in SERIALS or (unique and (known[0] <= 1 or len(known) > 300))):
            return "row counter"
        if unique and (last in SERIALS or name.startswith("Unnamed: ")):
            return "identifier"
        if unnamed and known[-1] < 3 * len(known) and (np.diff(known) > 0).all():
            return "row counter"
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
