"""Scores of a model's raw outputs: logits, or predictions in the target's units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from schuss.errors import InputError


@dataclass(frozen=True)
class Metric:
    name: str
    words: str
    score: Callable[[np.ndarray, np.ndarray], float]
    """Of outputs, [rows, outputs], and targets."""
    for_classes: bool
    higher_is_better: bool = False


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
    """Whether all rows are given one class, or values that vary by under a hundredth of the targets' spread."""
    if problem in ("binary", "multiclass"):
        return not np.ptp(_classes(outputs))
    return bool(outputs.std(axis=0).max() <= 0.01 * y.std())


def _classes(outputs: np.ndarray) -> np.ndarray:
    return _log_probabilities(outputs).argmax(axis=1)


def _accuracy(outputs: np.ndarray, y: np.ndarray) -> float:
    return np.mean(_classes(outputs) == y)


def _auc(outputs: np.ndarray, y: np.ndarray) -> float:
    """Each class that is present against the rest, averaged. scikit-learn's refuses rows that lack a class."""
    from scipy.stats import rankdata  # half a second, which a worker's start need not wait for

    scores = np.hstack([-outputs, outputs]) if outputs.shape[1] == 1 else _log_probabilities(outputs)
    areas = []
    for label in np.unique(y):
        members, others = np.sum(y == label), np.sum(y != label)
        ranks = rankdata(scores[:, int(label)])[y == label]
        areas.append((ranks.mean() - (members + 1) / 2) / others if others else 0.5)
    return float(np.mean(areas))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "log loss", lambda outputs, y: _log_losses(outputs, y).mean(), True),
        Metric("accuracy", "accuracy", _accuracy, True, higher_is_better=True),
        Metric("auc", "AUC", _auc, True, higher_is_better=True),
        Metric("mse", "mean squared error", lambda outputs, y: _squared_errors(outputs, y).mean(), False),
        Metric("mae", "mean absolute error", lambda outputs, y: np.abs(outputs[:, 0] - y).mean(), False),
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
