"""Categories: which spellings are the same label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from schuss.data.tables.cells import TEXT, Cells, contains, flags, normalised
from schuss.data.tables.table import Matching

_ANSWERS = pa.array(["yes", "no", "y", "n"], TEXT)


def categorise(cells: Cells) -> tuple[np.ndarray, tuple[str, ...], Matching]:
    """Return each cell's code (NaN for a blank), and the sorted labels, each in its commonest spelling."""
    spellings = _tidied(cells.spellings)
    folded = _folded(spellings)
    matching: Matching = "answers" if flags(pc.is_in(folded, _ANSWERS)).all() else "text"
    merged = pc.rank(_keys(spellings, folded, matching), tiebreaker="dense").to_numpy().astype(np.intp) - 1
    by_count = np.argsort(-cells.counts, kind="stable")
    commonest = np.full(merged.max(initial=-1) + 1, len(merged))
    np.minimum.at(commonest, merged[by_count], np.arange(len(merged)))
    return cells.spread(merged), tuple(spellings.take(by_count[commonest]).to_pylist()), matching


def categorise_numbers(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Do as `categorise` does, for labels that are numbers."""
    codes, distinct = pd.factorize(values, sort=True)
    return np.where(codes < 0, np.nan, codes), tuple(str(label).removesuffix(".0") for label in distinct)


def codes_among(cells: Cells, labels: Sequence[str], matching: Matching) -> np.ndarray:
    """Return each cell's position among known labels: their number if it is none of them, and NaN for a blank."""
    new, known = (_keys(each, _folded(each), matching) for each in (_tidied(cells.spellings), pa.array(labels, TEXT)))
    return cells.spread(pc.index_in(new, known).fill_null(len(labels)).to_numpy())


def _tidied(spellings: pa.Array) -> pa.Array:
    spellings = normalised(spellings)
    return (
        pc.replace_substring_regex(spellings, r"\s+", " ") if contains(spellings, r"\s\s|[^\S ]").any() else spellings
    )


def _folded(spellings: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(spellings)
    return pc.if_else(pc.ends_with(lower, "."), pc.utf8_slice_codeunits(lower, 0, -1), lower)


def _keys(spellings: pa.Array, folded: pa.Array, matching: Matching) -> pa.Array:
    """Case is an accident in words, but tells short codes apart: "a" and "A", "Aa" and "AA"."""
    return folded if matching == "answers" else pc.if_else(pc.utf8_length(spellings).to_numpy() > 2, folded, spellings)
