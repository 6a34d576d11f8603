import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from schuss.tasks.metrics import METRICS


@pytest.mark.parametrize("classes", [2, 4])
def test_class_metrics_agree_with_scikit_learn(classes):
    random = np.random.default_rng(0)
    y, outputs = random.integers(classes, size=200), random.normal(size=(200, classes if classes > 2 else 1)).round(1)
    shares = softmax(outputs, axis=1) if classes > 2 else expit(outputs[:, 0])
    expected = {
        "log_loss": metrics.log_loss(y, shares),
        "accuracy": metrics.accuracy_score(y, shares.argmax(axis=1) if classes > 2 else shares > 0.5),
        "auc": metrics.roc_auc_score(y, shares, multi_class="ovr"),
    }
    assert {name: METRICS[name].score(outputs, y) for name in expected} == pytest.approx(expected, rel=1e-4)


def test_regression_metrics_agree_with_scikit_learn():
    y, predicted = np.random.default_rng(0).normal(size=(2, 50))
    assert METRICS["mse"].score(predicted[:, None], y) == pytest.approx(metrics.mean_squared_error(y, predicted))
    assert METRICS["mae"].score(predicted[:, None], y) == pytest.approx(metrics.mean_absolute_error(y, predicted))
