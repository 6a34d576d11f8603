"""What other tasks have shown about good recipes. `tools/learn_priors.py` writes priors.json from a survey of them.

Settings are given by their `Range.coordinate`, and losses as the logarithm of their excess over a floor.
"""

import math
from functools import cache
from importlib import resources
from typing import Any, Literal

import msgspec

from schuss.engines.training import Training
from schuss.rules.rule import OTHER_RATE
from schuss.tasks.info import TaskInfo

WIDTH, STEPS = 64, 500
"""The model and the run for which the centres hold."""

FEWEST_STEPS = 50
"""Of a run in the survey. A shorter run starts from the same settings."""

RATES = ("lr", OTHER_RATE)

_SCALE_FREE = ("sgd", "momentum", "nesterov", "handbrake", "adadelta", "prodigy", "adafactor", "lamb", "lbfgs")

Regime = Literal["fixed length", "early stopping", "coded table"]


class SettingPrior(msgspec.Struct, frozen=True):
    centre: float
    """Its best value, for an optimizer that has no centre of its own."""
    drift: float
    """How the centre moves when a run is ten times as long."""
    below: float
    above: float
    """The loss's curvature on each side of the centre."""
    scales: tuple[float, ...]
    """Its length scale in each term of the covariance."""


class OptimizerPrior(msgspec.Struct, frozen=True):
    excess: float
    """At its centre."""
    centres: dict[str, float]
    place: tuple[float, ...]
    """Optimizers that do well on the same tasks lie close together."""


class Term(msgspec.Struct, frozen=True):
    """One of the Gaussian kernels whose sum is the covariance."""

    variance: float
    short_scale: float
    """The length scale between a short run and a full one."""
    place_scale: float
    is_own: bool
    """Whether each candidate has it for itself."""


class Prior(msgspec.Struct, frozen=True):
    settings: dict[str, SettingPrior]
    optimizers: dict[str, OptimizerPrior]
    terms: tuple[Term, ...]
    noise: float
    """A variance."""
    gap: tuple[float, float]
    """The mean and the standard deviation of the logarithm of the best loss's excess."""
    shift: float
    """The standard deviation of the shift that a task gives all best rates."""

    def setting(self, key: str) -> SettingPrior:
        """A setting that no survey has seen is taken to be as smooth as the rate, with no known best value."""
        return self.settings.get(column_of(key)) or SettingPrior(0.0, 0.0, 0.0, 0.0, self.settings["lr"].scales)


@cache
def prior_for(regime: Regime) -> Prior:
    text = resources.files(__package__).joinpath("priors.json").read_bytes()
    return msgspec.json.decode(text, type=dict[Regime, Prior])[regime]


def column_of(key: str) -> str:
    """Settings that do the same job share what is learnt about them."""
    return "betas[0]" if key == "momentum" else key


def excess_at(offsets: Any, least: Any, below: Any, above: Any) -> Any:
    """The excess that is expected of recipes, given their settings' offsets from the centre as [recipes, settings]."""
    return least + (((offsets < 0) * below + (offsets > 0) * above) * offsets**2).sum(-1)


def width_exponent(optimizer: str, key: str) -> float:
    """The power of a model's width that the best value of a rate follows.

    In theory an update whose elements keep their size needs a rate of 1 / width (Yang et al. 2022), and Muon scales its
    own for width. These lie between that and what tools/width_rules.py measures on a transformer and an MLP.
    """
    if key == OTHER_RATE:
        return -0.5
    exponents = {"muon": -0.1, "normuon": -0.55, **dict.fromkeys(_SCALE_FREE, 0.0)}
    return exponents.get(optimizer, -0.85) if key == "lr" else 0.0


def rows_to_overfit(info: TaskInfo, training: Training) -> float:
    """A table's rows, if its runs have time to overfit them. Otherwise the rows set no limit."""
    is_cut_short = training.steps or training.max_steps or training.epochs < Training.epochs
    return info.rows if info.network and not is_cut_short else math.inf


def fewer_rows(optimizer: str, info: TaskInfo, rows: float) -> float:
    """What few rows add to the centre of a rate, in factors of 10. On those, slow runs generalise better."""
    is_wide = info.network and max(info.network["hidden"], default=0) >= 32
    is_lowered = is_wide and optimizer not in (*_SCALE_FREE, "adagrad")  # the others are slow enough as they are
    return 0.3 * math.log10(min(max(rows, 300) / 15_000, 1)) if is_lowered else 0.0


def caution_for(rows: float) -> float:
    """How far a search leans on the prior. It and `fewer_rows` were chosen with benchmarks/small_tables.py."""
    return 25 / rows


def wider(width: float | None) -> float:
    """Than the model for which the centres hold, in factors of 10.

    The survey's narrower models did not want higher rates on the whole.
    """
    return math.log10(max(width or 0, WIDTH) / WIDTH)
