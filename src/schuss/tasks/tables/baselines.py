"""What a network must beat: a constant, a linear model and boosting, tuned on the validation rows."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from schuss.tasks.tables.encoding import Encoded, Part

PENALTIES = 10.0 ** np.arange(3, -3, -1)  # on half the squared weights, against the summed loss
_BLAS_TURN = threading.Lock()


def baseline_outputs(encoded: Encoded, seed: int) -> dict[str, np.ndarray]:
    """Return each baseline's logits, or standardised predictions, for the test rows: [rows, outputs]."""
    with _one_blas_thread():
        linear = _linear(encoded)
    with _thread_pools().select(user_api="openmp").limit(limits=1):
        boosting = _boosting(encoded, seed)
    return {"constant": _constant(encoded), "linear": linear, "boosting": boosting}


def _constant(encoded: Encoded) -> np.ndarray:
    return np.tile(constant_outputs(encoded), (len(encoded.test.y), 1))


def constant_outputs(encoded: Encoded) -> np.ndarray:
    return best_constant(encoded.problem, encoded.outputs, encoded.train.y)


def best_constant(problem: str, outputs: int, y: np.ndarray) -> np.ndarray:
    """Return the best prediction that ignores the features. A class absent from training has half a row."""
    if problem == "regression":
        return np.array([y.mean(dtype=np.float64)])
    logs = np.log(np.maximum(np.bincount(y.astype(int), minlength=max(outputs, 2)), 0.5) / len(y))
    return np.diff(logs) if problem == "binary" else logs


def _loss(encoded: Encoded, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the summed loss, and its gradient with respect to the outputs."""
    from scipy.special import expit, log_softmax

    if encoded.problem == "regression":
        errors = outputs - y[:, None]
        return np.square(errors).sum() / 2, errors
    if encoded.problem == "binary":
        return (np.logaddexp(0, outputs) - outputs * y[:, None]).sum(), expit(outputs) - y[:, None]
    logs, true = log_softmax(outputs, axis=1), (np.arange(len(y)), y.astype(int))
    gradient = np.exp(logs)
    gradient[true] -= 1
    return -logs[true].sum(), gradient


def _linear(encoded: Encoded) -> np.ndarray:
    """Fit ridge or logistic regression under ever weaker penalties, until the validation loss rises.

    scikit-learn's estimators have no output for a class that training lacks, and their convergence warnings
    cannot be silenced safely from threads.
    """
    from scipy.optimize import minimize

    x, y, constant = encoded.train.x.astype(np.float64), encoded.train.y, constant_outputs(encoded)

    def predict(flat: np.ndarray, x: np.ndarray) -> np.ndarray:
        weights = flat.reshape(-1, encoded.outputs)
        return x @ weights[1:] + weights[0] + constant

    def objective(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        loss, errors = _loss(encoded, predict(flat, x), y)
        # The intercepts have a slight pull to the constant's, which keeps those of absent classes finite.
        pull = flat * np.where(np.arange(len(flat)) < encoded.outputs, 0.1, penalty)
        gradient = np.vstack([errors.sum(axis=0), x.T @ errors]).ravel() + pull
        return (loss + flat @ pull / 2) / len(y), gradient / len(y)

    best = flat = np.zeros((x.shape[1] + 1) * encoded.outputs)
    losses: list[float] = []
    for penalty in PENALTIES:
        options = {"maxiter": 200, "gtol": 1e-4}
        flat = minimize(objective, flat, (penalty,), method="L-BFGS-B", jac=True, options=options).x
        losses.append(_loss(encoded, predict(flat, encoded.validation.x), encoded.validation.y)[0])
        if losses[-1] <= min(losses):
            best = flat
        elif len(losses) > 2 and losses[-1] > losses[-2] > losses[-3]:
            break
    return predict(best, encoded.test.x)


def _boosting(encoded: Encoded, seed: int) -> np.ndarray:
    """Grow trees while the validation loss falls, and predict with the best number of them."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    train, validation, regression = encoded.train, encoded.validation, encoded.problem == "regression"
    outputs = _constant(encoded)
    seen = np.unique(train.y)
    if not regression:
        known = np.isin(validation.y, seen)
        validation = Part(validation.x[known], validation.y[known])
    if len(seen) < 2 or not len(validation.y):
        return outputs
    rows, features = train.x.shape
    dear = rows >= 100_000 or encoded.outputs >= 10  # a round grows a tree for each class
    model = (HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier)(
        learning_rate=0.2 if dear else 0.1,
        max_iter=min(300 if dear else 1000, 30 + 5000 // encoded.outputs),
        max_leaf_nodes=int(np.clip(rows // 100, 6, 31)),
        min_samples_leaf=int(np.clip(rows // 20, 2, 20)),
        l2_regularization=1.0,
        max_features=0.3 if features >= 30 else 1.0,
        early_stopping=True,
        n_iter_no_change=10,
        tol=1e-5 if regression else 1e-4,
        random_state=seed % 2**32,
    ).fit(train.x, train.y, X_val=validation.x, y_val=validation.y)
    rounds = int(np.argmax(model.validation_score_))  # the first score is that of no trees
    if rounds == 0:
        return outputs
    stages = (model.staged_predict if regression else model.staged_decision_function)(encoded.test.x)
    raw = next(islice(stages, rounds - 1, None)).reshape(len(outputs), -1).astype(np.float64)
    if encoded.problem != "multiclass":
        return raw
    if len(seen) == 2:
        raw = np.hstack([np.zeros_like(raw), raw])
    outputs[:, seen.astype(int)] = raw - np.logaddexp.reduce(raw, axis=1, keepdims=True)
    return outputs


@cache
def _thread_pools() -> Any:
    import sklearn.ensemble  # noqa: F401  (loads the OpenMP and BLAS libraries that the controller looks for)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Its limit is the process's, so callers take turns unless it is already 1."""
    with _BLAS_TURN:
        blas = _thread_pools().select(user_api="blas")
        if any(library["num_threads"] != 1 for library in blas.info()):
            with blas.limit(limits=1):
                yield
            return
    yield
