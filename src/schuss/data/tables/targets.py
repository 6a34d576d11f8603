"""The target: which kind of problem it poses, and which columns give it away."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from schuss.data.tables.blanks import Blanks
from schuss.data.tables.cells import matches
from schuss.data.tables.labels import categorise_numbers
from schuss.data.tables.limits import MAX_CLASSES
from schuss.data.tables.names import counted, listed
from schuss.data.tables.numerals import read_numbers
from schuss.data.tables.table import Column, Problem, Sheet
from schuss.errors import InputError

PROBLEMS = ("binary", "multiclass", "regression")
_FEW_VALUES = 10
RARE = 3  # a class with fewer rows cannot be in all three parts of a split


def is_na_a_class(sheet: Sheet, column: Column) -> bool:
    """Tell whether a text target's "NA" is a label, as North America's is, and not a blank."""
    if column.kind != "category" or not np.isnan(column.values).any():
        return False
    labels, as_text = column.labels, Blanks((), ["NA"])

    def count(name: str) -> int:
        cells = as_text.cells(sheet.cells[name], None)
        return int(cells.counts[matches(cells.spellings, "NA")].sum())

    if column.notation.matching != "text" or {*map(str.lower, labels)} <= {"true", "false"} or not count(column.name):
        return False
    if any(count(name) and read_numbers(Blanks(()).cells(raw, None), None) for name, raw in sheet.cells.items()):
        return False  # the file writes its blanks so
    if all(re.fullmatch("[A-Z]{2,5}", label) for label in labels):
        return True
    if 2 * count(column.name) * len(labels) < np.isfinite(column.values).sum():
        return False
    raise InputError(
        f'"NA" in the target "{column.name}" of {sheet.name} may be a class or a blank; '
        f'drop those rows with --missing NA, or keep them with --categories "{column.name}"'
    )


def pose(
    column: Column, asked: str | None, has_classes: bool | None
) -> tuple[Problem, np.ndarray, tuple[str, ...], list[str]]:
    """Return the problem, each row's target, the classes and any notes, for a target without blanks.

    `has_classes` decides about whole numbers, if the user's metric shows it.
    """
    values, notes = column.values, []
    where = f'the target "{column.name}"'
    if column.kind == "date":
        raise InputError(f"{where} holds dates; predict a number or a class, such as the days between two dates")
    codes, classes = np.unique(values, return_inverse=True)[1], column.labels
    counts = np.bincount(codes)
    if len(counts) == 1:
        only = classes[int(values[0])] if classes else f"{values[0]:g}"
        raise InputError(f'{where} is "{only}" in every row, so there is nothing to predict; check --target')
    if column.kind == "number":
        whole = bool((values == np.round(values)).all())
        few = len(counts) == 2 or (whole and len(counts) <= min(_FEW_VALUES, len(values) / 5))
        if whole and has_classes is not None:
            few = has_classes
        elif asked is None and whole and 2 < len(counts) <= 10 * _FEW_VALUES:
            taken, other = ("classes", "regression") if few else ("amounts", "multiclass")
            notes.append(
                f"The target's {len(counts)} different whole numbers are taken as {taken}; "
                f"--problem {other} says otherwise."
            )
        if asked == "regression" or not few:
            return "regression", values, (), notes
        classes = categorise_numbers(values)[1]
    else:
        classes = tuple(classes[int(code)] for code in np.unique(values))

    if len(classes) > MAX_CLASSES or len(classes) > len(values) / 2:
        raise InputError(
            f"{where} has {len(classes):,} classes in {len(values):,} rows ({listed(classes, 3)}), and "
            f"the limit is {MAX_CLASSES:,} or half the rows; check --target, or give --problem regression "
            "if they are amounts"
        )
    problem: Problem = "binary" if len(classes) == 2 else "multiclass"
    if asked == "binary" and problem != "binary":
        raise InputError(f"--problem binary needs two classes, but {where} has {listed(classes, 10)}")
    rare = [label for label, count in zip(classes, counts, strict=True) if count < RARE]
    if len(classes) - len(rare) < 2:
        raise InputError(
            f"{where} has fewer than {RARE} rows of {listed(rare, 5)}; a comparison needs two classes "
            "with at least that many, so add rows"
        )
    if rare:
        notes.append(f"With fewer than {counted(RARE, 'row')} each, {listed(rare, 5)} can hardly be learnt or tested.")
    return problem, codes, classes, notes


def giveaways(features: Iterable[Column], target: np.ndarray, classes: tuple[str, ...]) -> list[str]:
    """Name the columns that all but determine the target: rows that they sort together share it, or they repeat it."""
    rows = np.random.default_rng(0).permutation(len(target))[:20_000]
    y = target[rows]
    shares = np.unique(y, return_counts=True)[1] / len(y)
    by_chance = 1 - shares @ shares  # that two rows differ
    ranks = y if classes else pd.Series(y).rank().to_numpy()
    allowed = min(len(shares) - 1 + 0.02 * by_chance * len(y), 0.2 * by_chance * len(y))

    def gives_away(column: Column) -> bool:
        values = column.values[rows]
        steps = np.diff(ranks[np.argsort(values, kind="stable")])
        if not classes:
            return bool(np.square(steps).mean() < 0.01 * ranks.var() or np.mean(values != y) < 0.2 * by_chance)
        return np.count_nonzero(steps) < allowed or _repeats(column, values, y, classes)

    return [column.name for column in features if gives_away(column)]


def _repeats(column: Column, values: np.ndarray, y: np.ndarray, classes: tuple[str, ...]) -> bool:
    """Whether a column has a value for each class and is seldom wrong, or its labels have the class's within them."""
    if not column.labels and len(np.unique(values[: 4 * len(classes)])) > len(classes) + 1:
        return False
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) <= len(classes) + 1:
        counts = np.bincount(codes * len(classes) + y, minlength=len(distinct) * len(classes)).reshape(-1, len(classes))
        # Of the guesses that are right by chance, since a rare class would else be hard to give away.
        chosen, sizes = counts.argmax(axis=1), counts.sum(axis=0)
        by_chance = counts.sum(axis=1) @ sizes[chosen] / len(y)
        return bool(len(y) - counts.max(axis=1).sum() < 0.2 * (len(y) - by_chance))
    known = np.flatnonzero(~np.isnan(values))[:200]
    if not column.labels or not len(known):
        return False
    labels, names = [column.labels[int(code)].casefold() for code in values[known]], [*map(str.casefold, classes)]
    own, others = (
        np.mean([names[at] in label for at, label in zip(its, labels, strict=True)])
        for its in (y[known], (y[known] + 1) % len(classes))
    )
    return bool(own - others > 0.8)
