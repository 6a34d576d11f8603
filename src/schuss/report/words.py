"""The verdict and the plan in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from schuss.rules.schedule import Schedule
from schuss.study.budget import Plan
from schuss.study.intervals import Interval
from schuss.study.records import Study
from schuss.study.transfer import CHECKED, checked_factor
from schuss.study.verdict import Recommendation, Standing, Verdict
from schuss.tasks.info import TaskInfo

BASELINE_WORDS = {"constant": "a constant prediction", "linear": "a linear model", "boosting": "gradient boosting"}
_SETTING_WORDS = {
    "lr": "the learning rate",
    "adamw_lr": "the rate of the other weights",
    "decay_timescale": "weight decay",
    "schedule.warmup": "the warm-up",
    "schedule.decay": "the share of decay",
    "clip": "clipping",
}
_NOTICEABLE = 0.2  # of the largest effect
NO_WINNER = "Every run diverged or failed, so there is no winner. Try other optimizers, or a larger --budget."


def percent(gain: float) -> str:
    if not math.isfinite(gain):
        return "–" if math.isnan(gain) else "+∞" if gain > 0 else "−∞"
    return f"{gain:+.1%}" if abs(gain) < 10 else f"{gain:+.2g}×"


def percent_range(gain: Interval) -> str:
    return f"{percent(gain.low)} to {percent(gain.high)}" if math.isfinite(gain.low) else "–"


def figure(score: float) -> str:
    return "–" if math.isnan(score) else f"{score:#.4g}".rstrip(".")


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{float(f'{seconds * 1000:.2g}'):g} ms"


def memory(count: int | None) -> str:
    return "–" if count is None else decimal(count)


def listing(names: Sequence[str], most: int = 8) -> str:
    names = [*names[: most - 1], f"{len(names) - most + 1} others"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def roles(columns: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns of each role, with the ignored ones last."""
    found: dict[str, list[str]] = {}
    for name, role in sorted(columns.items(), key=lambda column: column[1].startswith("ignored")):
        found.setdefault(role, []).append(name)
    return found


def settings_words(params: Mapping[str, Any]) -> str:
    schedule = params.get("schedule")
    shown = {name: value for name, value in params.items() if not isinstance(value, Schedule)}
    shown |= {"warmup": schedule.warmup, "decay": schedule.decay} if isinstance(schedule, Schedule) else {}
    return " ".join(f"{name}={value}" for name, value in shown.items())


def task_words(info: TaskInfo) -> str:
    """What follows the task's name. A function, or a task with its own step, shows little."""
    rows = [f"{info.rows:,} rows"] * bool(info.rows)
    return ", ".join(
        [*rows, f"predicting {info.target} ({info.problem})" if info.problem != "custom" else "its own loss"]
    )


def scored_on(info: TaskInfo) -> str:
    return "test" if info.tested else "validation"


def plan_words(plan: Plan) -> str:
    training = plan.training
    most, unit = (training.max_steps, "step") if training.max_steps else (training.epochs, "epoch")
    length = f"{training.steps:,} steps" if training.steps else f"up to {most:,} {unit}{'s' * (most != 1)}"
    runs = f"batches of {training.batch_size:,} for {length}"
    if not training.batch_size:
        runs = f"runs of {length if training.steps else 'the length that the function chooses'}"
    search = f"trials {plan.trials}" if plan.trials else f"budget {plan.budget:,}"
    search += f" (screening with {plan.race_steps:,} steps)" if plan.race_steps else ""
    runs += " of AdamW, and for as much time with the others" * plan.equal_time
    runs += f", at size {plan.size}" if plan.size else ""
    return f"splits {plan.splits}, {search}, seeds {plan.seeds}; {runs}"


def shrinking(plan: Plan, info: TaskInfo) -> str:
    """How to make a long study shorter."""
    ways = ["--minutes" if plan.budget else "a --budget in place of --trials"]
    ways.append("fewer --steps, with --for-steps for the real length" if plan.training.steps else "--steps or --epochs")
    ways += ["smaller --sizes, with --for-size for the real model"] * (not info.network)
    return f"To shrink it, give {'; or '.join(ways)}."


def marks(standing: Standing, verdict: Verdict) -> str:
    found = ["best" if standing is verdict.ranking[0] else "tied"] * standing.tied_with_best
    found += ["dropped"] * standing.dropped + [f"{standing.diverged:.0%} diverged"] * bool(standing.diverged)
    return ", ".join(found)


def why(study: Study, verdict: Verdict) -> str:
    """Say what validation favoured, whether its gain is established, and what else the reader should know."""
    if (choice := verdict.recommendation) is None:
        return NO_WINNER
    rows, is_repeated = scored_on(study.info), len(study.splits) > 1
    who = "The splits' picks score" if is_repeated else "It scores"
    over = choice.gain_over_adamw
    sentences = [
        _choice(choice, study),
        _gain(who, choice.gain, "Adam at its defaults"),
        _gain("That is", over, "tuned AdamW") if over and over.estimate else "",
        "So keep default Adam, or search more." * (not is_repeated and choice.gain.estimate < 0),
        _network(choice, verdict),
        _ties(verdict, rows, is_repeated),
        baseline_words(verdict),
        f"The intervals hold for this one {rows} set only." * (study.info.fixed_test or not is_repeated),
        "It also chose the settings, so the scores may flatter tuning; a test set would not." * (not study.info.tested),
    ]
    if not is_repeated and len(verdict.ranking) > 1:
        sentences.append("One search compares recipes. To compare optimizers, repeat it: give --trials and --splits.")
    return " ".join(filter(None, sentences))


def resolution_words(study: Study, verdict: Verdict) -> str:
    repeats = "--splits" if len(study.splits) > 1 else "--seeds"
    if not math.isfinite(verdict.resolution):
        return "One run of each recipe gives no intervals; more --seeds would."
    return f"This study could detect differences of about {verdict.resolution:.1%}; more {repeats} narrow that."


def effects_words(study: Study) -> str:
    """Which of the recommended optimizer's settings mattered."""
    ranked = sorted(study.effects.items(), key=lambda item: -item[1])
    if not ranked or not ranked[0][1]:
        return ""
    large = [
        f"{_SETTING_WORDS.get(key, key)} ({float(f'{100 * rise:.2g}'):g}%)"
        for key, rise in ranked
        if rise >= _NOTICEABLE * ranked[0][1]
    ]
    small = [_SETTING_WORDS.get(key, key) for key, _ in ranked[len(large) :]]
    rest = f", and little with {listing(small)}" if small else ""
    return f"Over the values that were tried, the modelled loss varies most with {listing(large)}{rest}."


def extrapolation_words(study: Study) -> str:
    """How far the recipe was carried, and whether it was checked there."""
    if not (found := study.extrapolation):
        return ""
    plan, parts = study.plan, []
    if plan.for_size:
        parts.append(f"from size {plan.size} to {plan.for_size}, where the model is {found.wider:.2g} times as wide")
    if plan.for_steps:
        parts.append(
            f"from {plan.training.steps:,} steps to {plan.for_steps:,}, which is {found.longer:.3g} times as long"
        )
    text = (
        f"The recipe is carried {', and '.join(parts)}. Its rates are {found.factor:.2f} times those of the scaling "
        "rules, by the measured trend. The scores and the ranking are those of the cheap version."
    )
    if not found.check:
        return f"{text} To try it there in three runs, repeat the study with --check."
    runs = listing([f"{figure(loss)} at {factor:g}" for factor, loss in zip(CHECKED, found.check, strict=True)])
    factor = checked_factor(found.check)
    outcome = "so it stands" if factor == 1 else f"so the recipe now has {factor:g} times those rates"
    outcome = outcome if math.isfinite(min(found.check)) else "so do not use it: every run diverged"
    return f"{text} There, the validation loss was {runs} times the carried rates, {outcome}."


def _choice(choice: Recommendation, study: Study) -> str:
    label, share = choice.candidate.label, f"{choice.picked} of {len(study.splits)} splits"
    if len(study.splits) == 1:
        seeds = f"{study.plan.seeds} fresh seed{'s' * (study.plan.seeds > 1)}"
        return (
            f"This recipe of {label} validated best on {seeds}." if choice.tuned else f"Nothing clearly beat {label}."
        )
    if choice.tuned:
        return f"The validation rows favour {label}, which was the pick of {share}."
    return f"On {share}, nothing clearly beat {label} at these untuned settings on the validation rows."


def _gain(who: str, gain: Interval, rival: str) -> str:
    if not any(gain):
        return f"{who} the same as {rival}."
    size = f"{abs(gain.estimate):.1%} {'better' if gain.estimate > 0 else 'worse'}"
    status = "is established" if gain.low > 0 or gain.high < 0 else "could be chance"
    interval = f" ({percent_range(gain)})" * math.isfinite(gain.low)
    return f"{who} {size} than {rival}{interval}, which {status}."


def _network(choice: Recommendation, verdict: Verdict) -> str:
    if not (choice.gain_over_plain and (own := verdict.network_gain)):
        return ""
    return (
        f"Against default Adam on a plain network the gain is {percent(choice.gain_over_plain.estimate)}: "
        f"{percent(own.estimate)} from the network ({percent_range(own)}), and the rest from the optimizer."
    )


def _ties(verdict: Verdict, rows: str, is_repeated: bool) -> str:
    """Only a repeated search speaks of optimizers."""
    tied = [standing for standing in verdict.ranking if standing.tied_with_best]
    field = sum(not math.isnan(standing.score) for standing in verdict.ranking)
    if field == 1:
        return ""
    if len(tied) == 1:
        label = tied[0].candidate.label
        claim = (
            f"{label} is ahead of all the others" if is_repeated else f"the recipe of {label} beats the other finalists"
        )
        return f"On the {rows} rows, {claim}."
    spread = tied[0].gain.estimate - tied[-1].gain.estimate
    spread = spread if is_repeated else abs(tied[-1].score - tied[0].score) / (abs(tied[0].score) or 1)
    who = f"the {field}" if len(tied) == field else f"the best {len(tied)} of the {field}"
    what = "optimizers" if is_repeated else "recipes"
    return f"The {rows} rows cannot tell {who} {what} apart; they lie within {spread:.1%}."


def baseline_words(verdict: Verdict) -> str:
    """Whether something that is not a network would do as well."""
    if not verdict.baseline_leads:
        return ""
    name, lead = max(verdict.baseline_leads.items(), key=lambda item: item[1].estimate)
    who = BASELINE_WORDS[name].capitalize()
    if lead.low > 0:
        return f"{who} beats every network here, by {lead.estimate:.1%}."
    if lead.estimate >= 0:
        return f"{who} scores {lead.estimate:.1%} better than any network here, which could be chance."
    return ""
