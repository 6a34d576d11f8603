"""The data of the report's charts. The page's script draws them with Plotly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schuss.engines.training import STATISTICS
from schuss.report.tuning import Tuning
from schuss.study.profiles import CURVES
from schuss.study.records import Study

Chart = dict[str, Any]
_MOST_DOTS = 200


def shortened(values: Any) -> list[float | None]:
    return [float(f"{value:.4g}") if abs(value) < 1e300 else None for value in np.asarray(values, float).tolist()]


def _chart(title: str, x: str, series: dict[int, Any], **options: Any) -> Chart:
    """`series` is by position in the field, with the reference last."""
    return {"title": title, "x": x, "series": series, **options}


def curve_charts(study: Study) -> list[Chart]:
    return [chart for name in CURVES if (chart := _over_steps(study, name, name.replace("_", " ").capitalize(), True))]


def statistic_charts(study: Study) -> list[Chart]:
    return [chart for name in STATISTICS if (chart := _over_steps(study, name, name[0].upper() + name[1:], False))]


def steps_of(study: Study) -> dict[int, list[float]]:
    """The x values that each optimizer's curves share."""
    return {at: profile.steps.tolist() for at, profile in enumerate(study.profiles) if profile}


def _over_steps(study: Study, name: str, title: str, with_spread: bool) -> Chart | None:
    bands = {at: profile.bands[name] for at, profile in enumerate(study.profiles) if profile}
    series = {
        at: {"y": shortened(middle), **({"low": shortened(low), "high": shortened(high)} if with_spread else {})}
        for at, (low, middle, high) in bands.items()
        if np.isfinite(middle).any()
    }
    logarithmic = (
        "accuracy" not in name and name not in STATISTICS[::4] and all((band > 0).all() for band in bands.values())
    )
    return _chart(title, "steps", series, logX=True, logY=logarithmic) if series else None


def tuning_charts(study: Study, tunings: Sequence[Tuning]) -> list[Chart]:
    def against_rate(tuning: Tuning) -> dict[str, Any]:
        every = max(1, len(tuning.rates) // _MOST_DOTS)
        dots = {"x": shortened(tuning.rates[::every]), "y": shortened(tuning.losses[::every])}
        return {
            "x": shortened(tuning.typical_rates),
            "y": shortened(tuning.typical_losses),
            "dots": dots,
            "bold": tuning.safe,
        }

    if study.plan.trials == 1:
        return []
    pairs = {at: {"values": shortened([tuning.default, tuning.tuned])} for at, tuning in enumerate(tunings)}
    window = _window(np.concatenate([tuning.losses for tuning in tunings]))
    best_window = _window(np.concatenate([tuning.best_so_far for tuning in tunings]))
    budgets = {
        at: {"x": tuning.budgets.tolist(), "y": shortened(tuning.best_so_far)} for at, tuning in enumerate(tunings)
    }
    rates = dict(enumerate(map(against_rate, tunings)))
    return [
        _chart("Validation loss against the learning rate", "learning rate", rates, logX=True, window=window),
        _chart("The best validation loss so far", "trials", budgets, window=best_window),
        _chart("First trial (open) against tuned (filled)", "validation loss", pairs, rows=True),
    ]


def _window(losses: np.ndarray) -> list[float] | None:
    """A range for the y axis. A few wild trials would otherwise squeeze the rest into a line."""
    finite = losses[np.isfinite(losses)]
    span = np.quantile(finite, 0.85) - finite.min() if len(finite) else 0
    return [float(finite.min() - span / 20), float(finite.min() + 1.5 * span)] if span > 0 else None


def target_charts(study: Study) -> list[Chart]:
    reached = {at: profile for at, profile in enumerate(study.profiles) if profile and profile.reached}
    steps = {at: {"values": shortened([profile.steps_to_target])} for at, profile in reached.items()}
    times = {at: {"values": shortened([1000 * profile.seconds_to_target])} for at, profile in reached.items()}
    return [
        _chart("Steps to the target loss", "steps", steps, rows=True, fromZero=True),
        _chart("Time to the target loss", "milliseconds", times, rows=True, fromZero=True),
    ]
