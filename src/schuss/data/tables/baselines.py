"""What a network must beat: a constant, a linear model and boosting, tuned on the validation rows."""

from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from schuss.data.tables.encoders import MAX_LEVELS
from schuss.data.tables.encoding import Encoded, Part
from schuss.kernels.blas import one_blas_thread

PENALTIES = 10.0 ** np.arange(3, -3, -1)  # on half the squared weights, against the summed loss
_SPARSE = 0.08  # the share of features that are not 0, below which sparse products are quicker
_FEW_LEVELS, _FEW_ONE_HOTS = 8, 256
_PATIENCE = 10  # rounds of boosting


def baseline_outputs(encoded: Encoded, seed: int) -> dict[str, np.ndarray]:
    """Return each baseline's logits, or standardised predictions, for the test rows: [rows, outputs]."""
    with one_blas_thread, _openmp().limit(limits=1):
        return {"constant": _constant(encoded), "linear": _linear(encoded), "boosting": _boosting(encoded, seed)}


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


def _loss(problem: str, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the summed loss, and its gradient with respect to the outputs, which it may overwrite."""
    from scipy.special import expit

    if problem == "regression":
        errors = outputs - y[:, None]
        return np.square(errors).sum(dtype=np.float64) / 2, errors
    if problem == "binary":
        return (np.logaddexp(0, outputs) - outputs * y[:, None]).sum(dtype=np.float64), expit(outputs) - y[:, None]
    # In place, since with hundreds of classes these passes take longer than the products.
    true = np.arange(len(y)), y.astype(int)
    outputs -= outputs.max(axis=1, keepdims=True)
    own = outputs[true].sum(dtype=np.float64)
    totals = np.exp(outputs, out=outputs).sum(axis=1, keepdims=True)
    outputs /= totals
    outputs[true] -= 1
    return np.log(totals).sum(dtype=np.float64) - own, outputs


def _linear(encoded: Encoded) -> np.ndarray:
    """Fit ridge or logistic regression under ever weaker penalties, until the validation loss rises.

    scikit-learn's estimators have no output for a class that training lacks, and their convergence warnings
    cannot be silenced safely from threads.
    """
    from scipy.optimize import minimize
    from scipy.sparse import csr_array

    x, y, constant = encoded.train.x, encoded.train.y, constant_outputs(encoded)
    if np.mean(x[:: len(x) // 100 + 1] != 0) < _SPARSE:
        x = csr_array(x)

    def predict(flat: np.ndarray, x: Any) -> np.ndarray:
        weights = flat.reshape(-1, encoded.outputs).astype(np.float32)
        outputs = x @ weights[1:]
        outputs += (weights[0] + constant).astype(np.float32)
        return outputs

    def objective(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        loss, errors = _loss(encoded.problem, predict(flat, x), y)
        # The intercepts have a slight pull to the constant's, which keeps those of absent classes finite.
        pull = flat * np.where(np.arange(len(flat)) < encoded.outputs, 0.1, penalty)
        gradient = np.vstack([errors.sum(axis=0, dtype=np.float64), x.T @ errors]).ravel() + pull
        return (loss + flat @ pull / 2) / len(y), gradient / len(y)

    best = flat = np.zeros((x.shape[1] + 1) * encoded.outputs)
    losses: list[float] = []
    for penalty in PENALTIES:
        options = {"maxiter": 200, "gtol": 1e-4}
        flat = minimize(objective, flat, (penalty,), method="L-BFGS-B", jac=True, options=options).x
        losses.append(_loss(encoded.problem, predict(flat, encoded.validation.x), encoded.validation.y)[0])
        if losses[-1] <= min(losses):
            best = flat
        elif len(losses) > 2 and losses[-1] > losses[-2] > losses[-3]:
            break
    return predict(best, encoded.test.x).astype(np.float64)


def _boosting(encoded: Encoded, seed: int) -> np.ndarray:
    """Grow trees while the validation loss falls, and predict with the best number of them."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    (train, validation, test), categorical = _for_trees(encoded, seed)
    regression = encoded.problem == "regression"
    outputs = _constant(encoded)
    seen = np.unique(train.y)
    if not regression:
        known = np.isin(validation.y, seen)
        train = Part(train.x, np.searchsorted(seen, train.y))
        validation = Part(validation.x[known], np.searchsorted(seen, validation.y[known]))
    if len(seen) < 2 or not len(validation.y):
        return outputs
    rows = len(train.y)
    dear = rows >= 100_000 or encoded.outputs >= 10  # a round grows a tree for each class
    leaves = int(np.clip(rows // 100, 6, 31))
    if encoded.outputs >= 10:  # and it has only that class's rows to tell from the rest
        leaves = min(leaves, max(4, rows // encoded.outputs // 8))
    model = (HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier)(
        learning_rate=0.2 if dear else 0.1,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(rows // 20, 2, 20)),
        l2_regularization=1.0,
        max_features=0.3 if train.x.shape[1] >= 30 else 1.0,
        categorical_features=categorical,
        max_iter=min(300 if dear else 1000, 30 + 5000 // encoded.outputs),
        early_stopping=True,
        n_iter_no_change=_PATIENCE,
        tol=1e-5 if regression else 1e-4,
        random_state=seed % 2**32,
    )
    rounds = int(model.fit(train.x, train.y, X_val=validation.x, y_val=validation.y).validation_score_.argmax())
    if rounds == 0:
        return outputs
    stages = model.staged_predict(test.x) if regression else model.staged_decision_function(test.x)
    raw = next(islice(stages, rounds - 1, None)).reshape(len(test.y), -1)
    if encoded.problem != "multiclass":
        return raw
    if len(seen) == 2:
        raw = np.hstack([np.zeros_like(raw), raw])
    outputs[:, seen.astype(int)] = raw - np.logaddexp.reduce(raw, axis=1, keepdims=True)
    return outputs


def _for_trees(encoded: Encoded, seed: int) -> tuple[list[Part], list[int] | None]:
    """Return the parts, and those of their features that are codes.

    Trees take time for every feature. So where most are one-hots, a category of many levels becomes one feature:
    its level's mean target in other training rows, or with several classes its level's code.
    """
    from sklearn.model_selection import KFold
    from sklearn.preprocessing import TargetEncoder

    parts, inputs = [encoded.train, encoded.validation, encoded.test], encoded.train.x.shape[1]
    spans = [span for span in encoded.one_hots if span.stop - span.start > _FEW_LEVELS]
    if sum(span.stop - span.start for span in spans) < max(_FEW_ONE_HOTS, inputs / 2):
        return parts, None
    numbers = np.arange(1, MAX_LEVELS + 2, dtype=np.float32)  # 0 is left for a level that training lacks
    levels = [np.transpose([part.x[:, span] @ numbers[: span.stop - span.start] for span in spans]) for part in parts]
    if encoded.problem != "multiclass":
        means = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=seed % 2**32))
        levels = [means.fit_transform(levels[0], encoded.train.y), *map(means.transform, levels[1:])]
    others = np.delete(np.arange(inputs), np.r_[*spans])
    parts = [Part(np.hstack([own, part.x[:, others]]), part.y) for own, part in zip(levels, parts, strict=True)]
    return parts, list(range(len(spans))) if encoded.problem == "multiclass" else None


@cache
def _openmp() -> Any:
    import sklearn.ensemble  # noqa: F401  (loads the OpenMP library that the controller looks for)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
