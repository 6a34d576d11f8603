"""`prepare`: one of a comparison's splits as arrays, to train on in any framework."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from schuss.data.splits import Split
from schuss.data.tables import Part, draw_split, encode, load_table
from schuss.data.tables.encoding import fitted, usual_bins
from schuss.data.tables.names import several
from schuss.data.tables.preprocessor import Preprocessor, preprocessor_of
from schuss.errors import InputError
from schuss.options import LIMITS, whole_number
from schuss.tasks.metrics import metric_for
from schuss.user_code.process import settings_kept


class Examples(NamedTuple):
    x: np.ndarray
    """float32 [rows, features]."""
    y: np.ndarray
    """For more than two classes, int64 [rows]. Otherwise float32 [rows, 1]: 0 or 1, or the standardised target."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A table's training, validation and test rows."""

    train: Examples = field(repr=False)
    validation: Examples = field(repr=False)
    test: Examples = field(repr=False)
    rows: Split = field(repr=False)
    """Where those rows are in the source's data, from 0."""
    preprocessor: Preprocessor

    def score(self, outputs: Any, metric: str | None = None) -> float:
        """Score a network's outputs for `test.x` as `compare` does: by default, log loss or mean squared error."""
        values, scale = self.preprocessor.checked(outputs), self.preprocessor.target_scale
        if len(values) != len(self.test.y):
            raise InputError(f"there are {len(values):,} outputs for {len(self.test.y):,} test rows; predict on test.x")
        y = self.test.y.ravel().astype(np.float64)
        return float(metric_for(self.preprocessor.problem, metric).score(values * scale, y * scale))


@settings_kept
def prepare(
    source: Any,
    target: str | int | None = None,
    *,
    split: int = 0,
    seed: int = 0,
    bins: int | None = None,
    **reading: Any,
) -> Prepared:
    """Read, split and encode a table exactly as `compare` does.

    Args:
        source: A table, as for `compare`.
        target: The column to predict.
        split: Which of the comparison's splits, from 0.
        seed: The comparison's seed.
        bins: For the piecewise-linear code of each number; by default as many as `compare` takes. 0 gives the plain
            features that a network of `hidden` has.
        **reading: How to read the table, such as `ignore=["Ticket"]`, as for `compare`.

    Raises:
        InputError: If the source or an option cannot be used.
    """
    if split not in range(LIMITS["splits"][1]):
        raise InputError(f"split takes whole numbers from 0 to {LIMITS['splits'][1] - 1}, not {split!r}")
    missing = several(reading.pop("missing", None))
    table = load_table(source, target=target, missing=missing, **reading)
    drawn = draw_split(table, whole_number("seed", seed), int(split))
    encoders = fitted(table, drawn, usual_bins(table) if bins is None else whole_number("bins", bins))
    data = encode(table, drawn, encoders).coded()

    def examples(part: Part) -> Examples:
        return Examples(part.x[:], part.y.astype(np.int64) if table.problem == "multiclass" else part.y[:, None])

    places = np.delete(np.arange(table.rows + len(table.dropped)), table.dropped)
    return Prepared(
        examples(data.train),
        examples(data.validation),
        examples(data.test),
        Split(places[drawn.train], places[drawn.validation], places[drawn.test]),
        preprocessor_of(table, encoders, data, missing),
    )
