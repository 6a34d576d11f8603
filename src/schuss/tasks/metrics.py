"""Scores of a model's raw outputs: logits, or predictions in the target's units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, log_softmax

from schuss.errors import InputError


@dataclass(frozen=True)
class Metric:
    name: str
    words: str
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Of outputs, [rows, outputs], and targets: a value for each row, whose mean is the score."""
    for_classes: bool
    higher_is_better: bool = False

    def score(self, outputs: np.ndarray, y: np.ndarray) -> float:
        return float(self.terms(outputs, y).mean())


def _log_probabilities(outputs: np.ndarray) -> np.ndarray:
    return log_softmax(np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs, axis=1)


def _log_losses(outputs: np.ndarray, y: np.ndarray, doubt: float = 0.0) -> np.ndarray:
    """`doubt` is the chance that a row really belongs to one of the other classes."""
    losses = -_log_probabilities(outputs)
    own = losses[np.arange(len(y)), y.astype(int)]
    return (1 - doubt) * own + doubt * (losses.sum(axis=1) - own) / (losses.shape[1] - 1)


def _squared_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.square(outputs[:, 0] - y)


def selection_losses(problem: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each validation row's loss, as settings are chosen by it.

    Where a few rows are all classified rightly, plain log loss favours the most overconfident model, whose first
    mistake on new rows then costs without bound. So the rows are charged for a quarter of a mistake between them,
    which fades as they grow in number.
    """
    return _squared_errors(outputs, y) if problem == "regression" else _log_losses(outputs, y, 0.25 / len(y))


def is_constant(problem: str, outputs: np.ndarray, y: np.ndarray) -> bool:
    """Whether all rows are given values that vary by under a hundredth of the targets' spread, or one class.

    A good model of a rare class may give every row the common one, but its loss is clearly below a constant's.
    """
    if problem in ("binary", "multiclass"):
        entropy = entr(np.bincount(y.astype(int)) / len(y)).sum()
        is_one_class = not np.ptp(_log_probabilities(outputs).argmax(axis=1))
        return bool(is_one_class and entropy and _log_losses(outputs, y).mean() > 0.98 * entropy)
    return bool(outputs.std(axis=0).max() < 0.01 * y.std())


def _hits(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (_log_probabilities(outputs).argmax(axis=1) == y).astype(float)


def _auc(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each class that is present against the rest, averaged; NaN if there is only one.

    A row's term is the AUC plus the row's influence on it, which follows from the share of the other side that it is
    rightly ordered against (DeLong et al. 1988).
    """
    scores = np.hstack([-outputs, outputs]) if outputs.shape[1] == 1 else _log_probabilities(outputs)
    labels, terms = np.unique(y), np.zeros(len(y))
    if len(labels) < 2:
        return terms + np.nan
    for label in labels:
        for side, sign in ((y == label, 1), (y != label, -1)):
            own, others = sign * scores[side, int(label)], np.sort(sign * scores[~side, int(label)])
            shares = (np.searchsorted(others, own) + np.searchsorted(others, own, "right")) / (2 * len(others))
            terms[side] += shares.mean() + (shares - shares.mean()) / side.mean()
    return terms / len(labels)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "log loss", _log_losses, True),
        Metric("accuracy", "accuracy", _hits, True, higher_is_better=True),
        Metric("auc", "AUC", _auc, True, higher_is_better=True),
        Metric("mse", "mean squared error", _squared_errors, False),
        Metric("mae", "mean absolute error", lambda outputs, y: np.abs(outputs[:, 0] - y), False),
    )
}


def _key(name: object) -> str:
    return str(name).lower().replace("-", "_")


def is_for_classes(name: str | None) -> bool | None:
    """None if there is no such metric."""
    return METRICS[_key(name)].for_classes if _key(name) in METRICS else None


def metric_for(problem: str, name: str | None) -> Metric:
    """Return the metric of that name, or else the problem's loss."""
    fitting = [each for each, metric in METRICS.items() if metric.for_classes == (problem != "regression")]
    key = fitting[0] if name is None else _key(name)
    if key not in fitting:
        raise InputError(f'no metric "{name}" for a {problem} problem; choose from {", ".join(fitting)}')
    return METRICS[key]
