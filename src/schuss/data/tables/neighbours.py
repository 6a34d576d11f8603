"""Which rows of a table depend on each other, so that a random split would leak: a subject's, or neighbours in time.

There is one test. A simple model predicts each row without having seen those that may belong with it. Rows depend on
each other if it is wrong about them in the same way.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from schuss.data.dependence import dependent_rows, reach
from schuss.data.tables.encoders import fit_encoder, most_inputs
from schuss.data.tables.encoding import features as encoded
from schuss.data.tables.names import counted
from schuss.data.tables.table import Column, Division
from schuss.kernels.blas import one_blas_thread

_ROWS, _COLUMNS, _INPUTS, _CLASSES, _FOLDS = 8_000, 32, 200, 16, 5  # of the simple model
_SCREENED_ROWS, _MOST_KEYS = 30_000, 3
_ALIKE, _CLEAR = 0.15, 4  # the least correlation of errors that counts, and the same in standard errors
_CLOSE = 0.3  # the correlation above which rows are also kept a gap apart
_FEWEST_SUBJECTS, _FEWEST_MOMENTS, _STRETCHES = 10, 20, 20
_OVERRIDE = "--split-by random overrides that."


def division_for(
    features: Sequence[Column],
    keys: Sequence[Column],
    target: np.ndarray,
    classes: int,
    giveaways: Collection[str],
    way: str | None,
) -> Division:
    """`keys` are columns that are no features, but may show which rows belong together."""
    copies = _copies(features, len(target))
    if way == "random":
        return Division(copies)
    rows = _Rows(features, target, classes, copies)
    with one_blas_thread:
        key = None if way else rows.likeliest_key([*features, *keys])
        dates = [column for column in features if column.kind == "date"]
        is_panel = key and any(_is_panel(key, each) for each in dates)
        if key and not is_panel and rows.are_subjects(key, key in keys, key.name in giveaways):
            note = (
                f'Rows with the same "{key.name}" are alike, so they are kept together, and the scores are for new '
                "values of it. --group names another column. If the same values will come again, as a shop's do, "
                "give --time or --split-by random."
            )
            return Division(_joined(key.values, copies), group=key.name, notes=(note,))
        found = next(filter(None, (rows.in_time(each, key, bool(way)) for each in dates[:_MOST_KEYS])), None)
        found = found or rows.in_file_order(bool(way)) or Division(copies)
    if not key:
        return found
    note = (
        f'Rows with the same "{key.name}" are alike, and the scores are for values of it that training has seen. '
        f'If you will predict for new ones, as for new patients, give --group "{key.name}".'
    )
    return replace(found, notes=(*found.notes, note))


class _Rows:
    """A table's rows. Only the first of identical ones is ever tested."""

    def __init__(self, features: Sequence[Column], target: np.ndarray, classes: int, copies: np.ndarray) -> None:
        self.features, self.target, self.classes, self.copies = features, target, classes, copies
        self.distinct, self.random = np.unique(copies, return_index=True)[1], np.random.default_rng(0)

    def likeliest_key(self, columns: Sequence[Column]) -> Column | None:
        """The column whose equal values have the most alike errors, if there is one."""
        rows = self.random.permutation(self.distinct)[:_SCREENED_ROWS]
        # The target shows what a column's own features would explain, and the errors what other columns would hide.
        signs, found = (self._targets(rows), self._errors(rows, np.arange(len(rows)))), []
        for column in (column for column in columns if column.kind != "date"):
            known = np.sort(values := column.values[rows])[: np.isfinite(values).sum()]
            starts = np.flatnonzero(np.diff(known, prepend=np.nan))
            if _FEWEST_SUBJECTS <= len(starts) < len(known) - _CLEAR**2:  # fewer pairs could show nothing
                order = np.argsort(values, kind="stable")[: len(known)]
                alike = max(_as_labels(each[order], starts, column.kind == "number") for each in signs)
                found += [(alike, column, rows[order])] * bool(alike)
        best, key = 0.0, None
        for _, column, own in sorted(found, key=lambda each: -each[0])[:_MOST_KEYS]:
            own = _stretches(own)
            is_same = np.diff(column.values[own]) == 0
            errors = self._errors(own, np.cumsum(np.append(0, ~is_same)))
            if (alike := _alike(errors, np.flatnonzero(is_same))) > best:
                best, key = alike, column
        return key

    def are_subjects(self, key: Column, is_unused: bool, gives_away: bool) -> bool:
        """Rather than shops: if each has few rows, or its rows lie together, or it has an age or a class of its own.

        A column that gives the target away may be a tariff, so there only the measurement counts.
        """
        sizes = np.unique(key.values[~np.isnan(key.values)], return_counts=True)[1]
        if sizes.max() > len(key.values) / 4:  # which would leave a split lopsided
            return False
        order = _stretches(np.argsort(key.values, kind="stable"))
        pairs = np.flatnonzero(np.diff(key.values[order]) == 0)

        def is_own(values: np.ndarray, most_by_chance: float) -> bool:
            own = values[order]
            by_chance = np.mean(own == self.random.permutation(own))
            return bool(np.mean(own[pairs] == own[pairs + 1]) > 0.99 and by_chance < most_by_chance)

        if any(is_own(each.values, 0.2) for each in self.features if each.kind != "category" and each is not key):
            return True
        are_few, lie_together = (
            sizes[sizes < 5].sum() > sizes.sum() / 2,
            np.sum(np.diff(key.values) != 0) < 2 * len(sizes),
        )
        is_measured = np.any(key.values % 1 > 0)
        return not gives_away and bool(is_unused or are_few or lie_together or is_measured or is_own(self.target, 0.9))

    def in_time(self, dates: Column, key: Column | None, is_asked: bool) -> Division | None:
        places, moments = pd.factorize(dates.values[self.distinct], sort=True)
        if len(moments) < _FEWEST_MOMENTS or np.mean(places < 0) > 0.1:
            return None
        places = np.maximum(places, 0)[self.copies]
        rows = self.random.permutation(self.distinct)
        rows = _stretches(rows[np.argsort(places[rows], kind="stable")])
        errors, series = self._errors(rows, places[rows] * _STRETCHES // len(moments)), np.zeros(len(rows), int)
        if key:  # each shop's own course is what counts
            series = pd.factorize(key.values[rows], use_na_sentinel=False)[0]
            errors -= pd.DataFrame(errors).groupby(series).transform("mean").to_numpy()
        order = np.argsort(series, kind="stable")
        errors, stamps, most = errors[order], places[rows[order]] + series[order] * 2 * len(moments), len(moments) // 50

        def alike(distance: int) -> float:
            """Each row is paired with one that is so many moments later."""
            first, last = (np.searchsorted(stamps, stamps + distance, side) for side in ("left", "right"))
            later = np.maximum(first + np.arange(len(first)) % np.maximum(last - first, 1), np.arange(len(first)) + 1)
            paired = np.flatnonzero(later < last)
            return _alike(errors, paired, later[paired])

        if not (alike(0) or alike(1) or is_asked):
            return None
        gap = reach(lambda distance: alike(distance) > _CLOSE, most + 2)
        cause = f'Rows that are close in "{dates.name}" depend on each other, so'
        if gap > most + 1 and not is_asked:  # no gap could be wide enough
            note = f"{cause} each split trains on the past and tests on what follows, as with --time; {_OVERRIDE}"
            return Division(places, chronological=True, notes=(note,))
        gap = min(gap, len(moments) // 100)
        note = f"{cause} they are split in blocks of time; {_OVERRIDE} To score a forecast, give --time."
        return Division(places, gap=gap, notes=("The rows are split in blocks of time." if is_asked else note,))

    def in_file_order(self, is_asked: bool) -> Division | None:
        """Rows that are merely sorted by their target are alike for that reason alone."""
        rows, most = _stretches(self.distinct), max(1, len(self.distinct) // 100)
        steps = np.sign(np.diff(y := self.target[self.distinct]))
        errors = self._errors(rows, np.arange(len(rows)) * _STRETCHES // len(rows))
        if self.classes and np.count_nonzero(steps) < 3 * self.classes:
            gap = errors.any() and dependent_rows(len(y), lambda some: [self._values(self.distinct[some])], y, True)
            depends = bool(gap)
        else:
            is_sorted = not self.classes and abs(steps.sum()) > 0.8 * np.count_nonzero(steps)
            depends = not is_sorted and bool(_alike(errors, np.arange(len(rows) - 1))) and self._show_order(rows)
            gap = reach(lambda lag: _alike(errors, some := np.arange(len(rows) - lag), some + lag) > _CLOSE, most)
        if not (depends or is_asked) or len(self.distinct) < _FEWEST_MOMENTS:
            return None
        gap = int(min(gap, most) * depends)
        how = "split in blocks of neighbours" + f", with gaps of {counted(gap, 'row')}" * bool(gap)
        note = f"Neighbouring rows depend on each other, so they are {how}; {_OVERRIDE} If a column names their "
        note += "subject or their time, give it to --group or --time."
        return Division(self.copies, gap=gap, notes=(f"The rows are {how}." if is_asked else note,))

    def _show_order(self, rows: np.ndarray) -> bool:
        """Whether the columns say which rows are neighbours, beyond what their targets do. If not, nothing leaks."""
        y = self.target[rows] if self.classes else np.floor(_STRETCHES * _ranks(self.target[rows])[:, 0])
        x = pd.DataFrame(_ranks(self._values(rows)))
        rest = (x - x.groupby(y).transform("mean")).to_numpy()
        alike = np.array([_alike(column[:, None], np.arange(len(rows) - 1)) for column in rest.T])
        return bool(np.prod(1 - alike**2) < 0.4)  # half a nat of information

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        """Centred: a number's rank, or an indicator of each of the commonest classes."""
        y = self.target[rows, None]
        y = y == np.argsort(-np.bincount(self.target), kind="stable")[:_CLASSES] if self.classes else _ranks(y)
        return y - y.mean(axis=0)

    @cached_property
    def _strongest(self) -> Sequence[Column]:
        """The columns along which the target changes least from row to row."""
        if len(self.features) <= _COLUMNS and sum(map(most_inputs, self.features)) <= _INPUTS:
            return self.features
        y = self._targets(rows := self.random.permutation(self.distinct)[:2000])
        orders = (np.argsort(column.values[rows], kind="stable") for column in self.features)
        changes = [np.square(np.diff(y[order], axis=0)).sum() for order in orders]
        found = [self.features[at] for at in np.argsort(changes, kind="stable")[:_COLUMNS]]
        return found[: np.searchsorted(np.cumsum(list(map(most_inputs, found))), _INPUTS, "right")]

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.column_stack([column.values[rows] for column in self._strongest]))

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        values = [column.values[rows] for column in self._strongest]
        encoders = [fit_encoder(column.kind, own) for column, own in zip(self._strongest, values, strict=True)]
        x = encoded(encoders, values, len(rows))
        return np.hstack([np.ones((len(rows), 1), np.float32), x, np.square(x[:, x.min(axis=0) < 0].clip(-3, 3))])

    def _errors(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Those of a ridge regression that has not seen a row's group."""
        x, errors = self._inputs(rows), self._targets(rows)
        folds = [np.flatnonzero(groups % _FOLDS == fold) for fold in range(_FOLDS)]
        grams = np.array([x[own].T @ x[own] for own in folds], np.float64)
        sums = np.array([x[own].T @ errors[own] for own in folds])
        penalty = np.diag(np.append(1e-3, np.full(x.shape[1] - 1, 1 + 10 * x.shape[1] ** 2 / len(x))))
        for own, gram, total in zip(folds, grams.sum(axis=0) - grams, sums.sum(axis=0) - sums, strict=True):
            errors[own] -= x[own] @ np.linalg.solve(gram + penalty, total)
        if (
            self.classes
            and np.mean(errors.max(axis=1) > 0.5) < 0.05 * np.square(self._targets(rows)).mean(axis=0).sum()
        ):
            return np.zeros_like(errors)  # it is hardly ever wrong, so there is nothing to leak
        return errors.clip(-1, 1) - errors.clip(-1, 1).mean(axis=0)


def _alike(errors: np.ndarray, first: np.ndarray, second: np.ndarray | None = None) -> float:
    """The correlation within pairs of rows, by default of each with the next; 0 if it is too small to count."""
    a, b = errors[first], errors[first + 1 if second is None else second]
    products = (a * b).sum(axis=1)
    # Its standard error is measured, since a few rows of a rare class may decide it.
    is_clear = products.sum() > _CLEAR * np.sqrt(np.square(products).sum())
    return found if is_clear and (found := _correlation(a, b)) > _ALIKE else 0.0


def _as_labels(errors: np.ndarray, starts: np.ndarray, is_ordered: bool) -> float:
    """How alike the rows from one start to the next are; 0 if the next value's are too, as with a measurement."""
    alike = _alike(errors, np.delete(np.arange(len(errors) - 1), starts[1:] - 1))
    if not (alike and is_ordered):
        return alike
    sums = np.add.reduceat(errors, starts) / np.sqrt(np.diff(starts, append=len(errors)))[:, None]
    return alike if _correlation(sums[:-1], sums[1:]) < min(0.5, alike) else 0.0


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(2 * (a * b).sum() / (np.square(a).sum() + np.square(b).sum() or 1))


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).rank(pct=True).to_numpy()


def _stretches(rows: np.ndarray) -> np.ndarray:
    """All of some rows in order, or if they are many, evenly spaced stretches of them."""
    if len(rows) <= _ROWS:
        return rows
    length = _ROWS // _STRETCHES
    return rows[(np.linspace(0, len(rows) - length, _STRETCHES).astype(int)[:, None] + np.arange(length)).ravel()]


def _is_panel(key: Column, dates: Column) -> bool:
    """Whether nearly every value of the key has a row at nearly every date, as shops do."""
    subjects, moments = (len(pd.unique(each.values)) for each in (key, dates))
    return moments >= _FEWEST_MOMENTS and len(pd.unique(key.values + 1j * dates.values)) > 0.8 * subjects * moments


def _copies(features: Sequence[Column], rows: int) -> np.ndarray:
    """Number the rows in order. Those with identical features share a number, if at least half are distinct."""
    hashes = np.zeros(rows, dtype=np.uint64)  # a collision would only keep two more rows together
    for column in features:
        hashes = pd.util.hash_array(hashes ^ np.fmin(column.values, np.inf).view(np.uint64))  # all NaNs become alike
    blocks, distinct = pd.factorize(hashes)
    return blocks if len(distinct) >= rows / 2 else np.arange(rows)


def _joined(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Number the groups of rows that share a value or are copies. A row with a blank is a group of its own."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    levels, rows = pd.factorize(values)[0], len(values)
    known = np.flatnonzero(levels >= 0)
    links = coo_array((np.ones(len(known)), (copies[known], rows + levels[known])), (2 * rows, 2 * rows))
    return pd.factorize(connected_components(links, directed=False)[1][copies])[0]
