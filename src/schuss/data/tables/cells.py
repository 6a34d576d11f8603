"""A column's cells, and what the readers of numbers, dates and labels ask of them."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Blanks among numbers and dates, but good labels among categories.
PLACEHOLDERS = frozenset({"None", "none", "-", "--", "–", "—", ".", ".."})
TEXT = pa.large_string()

_PLACEHOLDERS = pa.array(PLACEHOLDERS, TEXT)


@dataclass(frozen=True, eq=False)
class Cells:
    """Numbers, moments or trimmed text. Each distinct spelling is interpreted once, however often it occurs."""

    array: pa.Array

    @property
    def is_text(self) -> bool:
        return self.array.type == TEXT

    @property
    def is_moments(self) -> bool:
        return pa.types.is_timestamp(self.array.type)

    @property
    def filled(self) -> int:
        return len(self.array) - self.array.null_count

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.array.dictionary_encode()

    @cached_property
    def spellings(self) -> pa.Array:
        return self._encoded.dictionary.cast(TEXT)

    @cached_property
    def _codes(self) -> np.ndarray:
        return self._encoded.indices.fill_null(len(self.spellings)).to_numpy()

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each spelling."""
        return np.bincount(self._codes, minlength=len(self.spellings))[: len(self.spellings)]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Given a value for each spelling, return each cell's, with NaN for a blank."""
        return np.append(values, np.nan)[self._codes]

    def mostly(self, read: np.ndarray) -> bool:
        """Given which spellings could be read, tell whether the rest are strays, and no sign of a column of labels."""
        if not read.any():
            return False
        unread = self.counts[~read & ~flags(pc.is_in(self.spellings, _PLACEHOLDERS))]
        return bool(unread.sum() * 9 <= self.counts[read].sum() or (len(unread) <= 3 and read.sum() > 10))

    def strays(self, read: np.ndarray) -> dict[str, int]:
        """Given which cells could be read, count the others that say something."""
        if np.count_nonzero(read) == self.filled:
            return {}
        unread = Cells(self.array.filter(~read))
        found = zip(unread.spellings.to_pylist(), unread.counts.tolist(), strict=True)
        return {spelling: count for spelling, count in found if spelling not in PLACEHOLDERS}


def flags(array: pa.Array) -> np.ndarray:
    return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)


def floats(array: pa.Array) -> np.ndarray:
    """Arrow's cast is correctly rounded, so text gives the very floats that were saved."""
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def contains(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, pattern))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return contains(text, f"^(?:{pattern})$")


def only(text: pa.Array, pattern: str) -> pa.Array:
    """Return the text with nulls where it does not match."""
    return blanked(text, ~matches(text, pattern))


def blanked(array: pa.Array, where: np.ndarray) -> pa.Array:
    """Make those cells null. Arrow's `if_else` would garble the end of sliced text, before version 24."""
    return array.take(pa.array(np.arange(len(array)), mask=where))


def normalised(text: pa.Array) -> pa.Array:
    """Spell compatible characters alike, such as all kinds of space and full-width digits."""
    if flags(pc.string_is_ascii(text)).all():
        return text
    return pa.array([unicodedata.normalize("NFKC", each) for each in text.to_pylist()], TEXT)
