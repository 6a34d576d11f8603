"""A comparison's charts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from schuss.engines.training import STATISTICS
from schuss.report.document import Chart, Charts, Section, Series
from schuss.report.tuning import SAFE_MARGIN, Tuning
from schuss.study.profiles import CURVES, TARGET_MARGIN
from schuss.study.records import Profile, Study

REFERENCE = "Adam at its defaults"
_MOST_DOTS = 200


def chart_sections(study: Study, tunings: Sequence[Tuning]) -> Iterator[Section]:
    labels = [*(candidate.label for candidate in study.candidates), REFERENCE]
    profiles = {label: profile for label, profile in zip(labels, study.profiles, strict=True) if profile}
    curves = [chart for name in CURVES if (chart := _over_steps(profiles, name))]
    statistics = [chart for name in STATISTICS if (chart := _over_steps(profiles, name))]
    if curves:
        note = "The median of the final runs, in a band that holds half of them. It ends where half have stopped."
        yield Section("Training", [note], [Charts("", curves)])
    if study.plan.trials != 1:
        yield _tuning(study, dict(zip(labels, tunings, strict=False)))
    if reached := {label: profile for label, profile in profiles.items() if profile.reached}:
        yield _speed(reached)
    if statistics:
        note = (
            "Taken over all weights, where g is the gradient and Δw the update (Elderman 2019, 3.3.3). "
            "Lines are medians of the final runs."
        )
        yield Section("Gradients and updates", [note], [Charts("", statistics, small=True)])


def _over_steps(profiles: Mapping[str, Profile], name: str) -> Chart | None:
    series = {
        label: Series(profile.steps, middle, (low, high) if name in CURVES else None)
        for label, profile in profiles.items()
        for low, middle, high in [profile.bands[name]]
        if np.isfinite(middle).any()
    }
    is_positive = all((profile.bands[name] > 0).all() for profile in profiles.values())
    is_logarithmic = is_positive and "accuracy" not in name and name not in STATISTICS[::4]
    words = name.replace("_", " ")
    return Chart(words[0].upper() + words[1:], "steps", words, series, True, is_logarithmic) if series else None


def _tuning(study: Study, tunings: Mapping[str, Tuning]) -> Section:
    rates = {
        label: Series(each.typical_rates, each.typical_losses, None, (each.rates[::step], each.losses[::step]), bold)
        for label, each in tunings.items()
        for step, bold in [(max(1, len(each.rates) // _MOST_DOTS), each.safe and each.safe.bins)]
    }
    budgets = {label: Series(each.budgets, each.best_so_far) for label, each in tunings.items()}
    pairs = {label: Series([each.default, each.tuned]) for label, each in tunings.items()}
    loss = "validation loss"
    charts = [
        Chart(
            "Validation loss against the learning rate",
            "learning rate",
            loss,
            rates,
            log_x=True,
            window=_window([each.losses for each in tunings.values()]),
        ),
        Chart("The best trial so far", "trials", loss, budgets, window=_window([each.y for each in budgets.values()])),
        Chart("First trial (open) against tuned (filled)", loss, None, pairs),
    ]
    alike = "all splits, and short and full runs," if study.plan.race_steps else "all splits"
    units = "; the target is standardised" * bool(study.info.problem == "regression" and study.info.network)
    note = (
        f"Each dot is a trial, shifted so that {alike} have the same best{units}. The line is bold where the rate is "
        f"safe: within {SAFE_MARGIN:.0%} of the recipe's own rate in loss, and nothing diverged. These are the losses "
        "that chose the settings, so they flatter tuning."
    )
    return Section("Tuning", [note], [Charts("", charts)])


def _window(losses: Sequence[np.ndarray]) -> tuple[float, float] | None:
    """A range for the y axis. A few wild trials would otherwise squeeze the rest into a line."""
    finite = (every := np.concatenate(losses))[np.isfinite(every)]
    span = np.quantile(finite, 0.85) - finite.min() if len(finite) else 0
    return (float(finite.min() - span / 20), float(finite.min() + 1.5 * span)) if span > 0 else None


def _speed(profiles: Mapping[str, Profile]) -> Section:
    steps = {label: Series([each.steps_to_target]) for label, each in profiles.items()}
    times = {label: Series([1000 * each.seconds_to_target]) for label, each in profiles.items()}
    note = (
        f"The target is a validation loss within {TARGET_MARGIN:.0%} of the lowest that Adam reaches at its defaults "
        "on the same split. These are medians of the runs that reach it. Times leave out compiling."
    )
    charts = [
        Chart("Steps to the target loss", "steps", None, steps),
        Chart("Time to the target loss", "milliseconds", None, times),
    ]
    return Section("Speed", [note], [Charts("", charts)])
