"""Appendix G's claim, put to a numerical test: no setting of Adam makes the same updates as a variant."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from schuss.engines.compiled.descent import replay
from schuss.papers.records import Figure, Line
from schuss.rules.catalogue import find

STEPS, WEIGHTS = 50, 16
CONTROL = "lp-adam, p = 2"
_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    CONTROL: ("lp-adam", {"p": 2.0, "betas": (0.8, 0.95), "eps": 1e-3}),  # Adam in disguise, which must be found
    "lp-adam, p = 1": ("lp-adam", {"p": 1.0}),
    "lp-adam, p = 3": ("lp-adam", {"p": 3.0}),
    "lada-adam": ("lada-adam", {}),
    "abs-adam": ("abs-adam", {}),
}
_STARTS = ((0.0, 2.0, 6.0, -12.0), (1.0, 0.0, 1.0, -3.0), (-1.0, 3.0, 3.0, -6.0))  # see `_adam_at`
_BOUND = 25.0


def imitations(correction: str = "constant") -> tuple[Line, ...]:
    """Fit all four of Adam's settings to each variant's updates of the same random gradients."""
    random = np.random.default_rng(0)
    gradients = (random.normal(size=(STEPS, WEIGHTS)) + 0.5) * np.geomspace(1e-2, 1, WEIGHTS)
    common = {"lr": 1.0, "bias_correction": correction}
    return tuple(
        _nearest(label, replay(find(name), common | settings, gradients), gradients, correction)
        for label, (name, settings) in _VARIANTS.items()
    )


def _nearest(label: str, updates: np.ndarray, gradients: np.ndarray, correction: str) -> Line:
    def differences(position: np.ndarray) -> np.ndarray:
        imitated = replay(find("adam"), _adam_at(position) | {"bias_correction": correction}, gradients)
        return (imitated - updates).ravel() / np.linalg.norm(updates)

    best = min(
        (least_squares(differences, start, bounds=(-_BOUND, _BOUND)) for start in _STARTS), key=lambda fit: fit.cost
    )
    return Line(label, _adam_at(best.x), {"difference": Figure(100 * float(np.linalg.norm(best.fun)))})


def _adam_at(position: np.ndarray) -> dict[str, Any]:
    (rate, eps), betas = np.exp(position[[0, 3]]).tolist(), expit(position[1:3]).tolist()
    return {"lr": rate, "betas": tuple(betas), "eps": eps}
