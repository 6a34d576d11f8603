"""Cells of text: blanks, and the labels of categories."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

BLANKS = frozenset(
    {
        "",
        "?",
        "NA",
        "na",
        "N/A",
        "n/a",
        "N.A.",
        "n.a.",
        "<NA>",
        "NaN",
        "nan",
        "NAN",
        "NaT",
        "NULL",
        "null",
        "\\N",
    }
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
# Blanks among numbers and dates, but good labels among categories.
PLACEHOLDERS = frozenset({"None", "none", "-", "--", "–", "—", ".", ".."})
ANSWERS = ("yes", "no", "y", "n")


def is_numeric(cells: pd.Series) -> bool:
    """Tell whether the cells are stored as real numbers."""
    return cells.dtype.kind in "iuf"


def without_blanks(cells: pd.Series, missing: Collection[str]) -> pd.Series:
    """Return floats, dates or trimmed text, with nulls for every way of writing a blank."""
    if cells.dtype == object:
        binary = pd.api.types.infer_dtype(cells) == "bytes"
        cells = cells.str.decode("utf-8", "backslashreplace") if binary else cells.infer_objects()
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind == "M":
        return cells
    codes = [float(word) for word in missing if re.fullmatch(r"-?([0-9]+\.?[0-9]*|inf)", word)]
    if is_numeric(cells):
        return cells.mask(cells.isin(codes)) if codes else cells
    text = cells.astype("str").str.strip()
    blank = text.isin([*BLANKS, *missing])
    if codes:
        blank |= pd.to_numeric(text, errors="coerce").isin(codes)
    return text.mask(blank)


def categorise(cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each cell's code (NaN for a blank) and the sorted labels, each in its commonest spelling."""
    codes, distinct = cells.factorize()
    spellings = pd.Series(distinct).astype("str")
    if not spellings.str.isascii().all():
        spellings = spellings.str.normalize("NFKC")
    spellings = spellings.str.replace(r"\s+", " ", regex=True)
    folded = spellings.str.lower().str.removesuffix(".")
    # Case is an accident in words, but tells short codes apart: "a" and "A", "Aa" and "AA".
    keys = folded if folded.isin(ANSWERS).all() else folded.where(spellings.str.len() > 2, spellings)
    merged, _ = keys.factorize(sort=True)
    by_count = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(distinct)), kind="stable")
    commonest = by_count[np.unique(merged[by_count], return_index=True)[1]]
    return np.append(merged, np.nan)[codes], tuple(spellings.iloc[commonest].tolist())


def categorise_numbers(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Do as `categorise` does, for labels that are numbers."""
    codes, distinct = pd.factorize(values, sort=True)
    return np.where(codes < 0, np.nan, codes), tuple(str(label).removesuffix(".0") for label in distinct)


def mostly_read(text: pd.Series, read: np.ndarray) -> bool:
    """Tell whether the cells that could not be read are strays, rather than a sign of a column of labels."""
    count = int(read.sum())
    if count in (0, text.count()):
        return count > 0
    unread = strays(text, read)
    return len(unread) * 9 <= count or (unread.nunique() <= 3 and text[read].nunique() > 10)


def strays(text: pd.Series, read: np.ndarray) -> pd.Series:
    """Return the cells that say something and could not be read."""
    unread = text[~read].dropna().astype("str")
    return unread[~unread.isin(PLACEHOLDERS)]
