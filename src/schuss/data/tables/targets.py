"""The target: which kind of problem it poses, and which columns give it away."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from schuss.data.tables.labels import categorise_numbers
from schuss.data.tables.limits import MAX_CLASSES
from schuss.data.tables.names import counted, listed
from schuss.data.tables.table import Column, Problem
from schuss.errors import InputError

PROBLEMS = ("binary", "multiclass", "regression")
FEW_VALUES = 20
RARE = 3  # a class with fewer rows cannot be in all three parts of a split


def pose(column: Column, asked: str | None) -> tuple[Problem, np.ndarray, tuple[str, ...], list[str]]:
    """Return the problem, each row's target, the classes and any notes, for a target without blanks."""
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
        few = len(counts) == 2 or (whole and len(counts) <= min(FEW_VALUES, len(values) / 5))
        if asked is None and whole and 2 < len(counts) <= 5 * FEW_VALUES:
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


def giveaways(features: Iterable[Column], target: np.ndarray, problem: Problem) -> list[str]:
    """Point out the columns that all but determine the target: rows that they sort together share it."""
    rows = np.random.default_rng(0).permutation(len(target))[:20_000]
    y = target[rows]
    if problem == "regression":
        y = pd.Series(y).rank().to_numpy()
        allowed = 0.005 * 2 * y.var() * len(y)
    else:
        shares = np.bincount(y) / len(y)
        by_chance = len(y) * (1 - shares @ shares)
        allowed = min(np.count_nonzero(shares) - 1 + 0.02 * by_chance, 0.2 * by_chance)
    notes = []
    for column in features:
        steps = np.diff(y[np.argsort(column.values[rows], kind="stable")])
        if (np.square(steps).sum() if problem == "regression" else np.count_nonzero(steps)) < allowed:
            notes.append(
                f'Column "{column.name}" all but gives the target away. If it is not known at the time of '
                "prediction, leave it out with --ignore."
            )
    return notes
