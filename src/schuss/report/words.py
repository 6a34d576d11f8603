"""The verdict and the plan in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

from schuss.rules.schedule import Schedule
from schuss.study.budget import Plan
from schuss.study.intervals import Interval
from schuss.study.records import Study
from schuss.study.verdict import Recommendation, Verdict
from schuss.tasks.info import TaskInfo

BASELINE_WORDS = {"constant": "a constant prediction", "linear": "a linear model", "boosting": "gradient boosting"}
NO_WINNER = "Every run diverged or failed, so there is no winner. Try other optimizers, or more --trials."


def percent(gain: float) -> str:
    return f"{gain:+.1%}" if abs(gain) < 10 else f"{gain:+.2g}×"


def percent_range(gain: Interval) -> str:
    return f"{percent(gain.low)} to {percent(gain.high)}"


def figure(score: float) -> str:
    return f"{score:#.4g}".rstrip(".")


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{float(f'{seconds * 1000:.2g}'):g} ms"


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
    race = f" (raced over {plan.race_steps:,} steps, the best {plan.survivors} in full)" if plan.race_steps else ""
    length = f"{training.steps:,} steps" if training.steps else f"up to {most:,} {unit}{'s' * (most != 1)}"
    runs = f"batches of {training.batch_size:,} for {length}"
    if not training.batch_size:
        runs = f"runs of {length if training.steps else 'the length that the function chooses'}"
    return f"splits {plan.splits}, trials {plan.trials}{race}, seeds {plan.seeds}; {runs}"


def why(study: Study, verdict: Verdict) -> str:
    """Say what validation favoured, whether its gain is established, and what else the reader should know."""
    if verdict.recommendation is None:
        return NO_WINNER
    rows = scored_on(study.info)
    sentences = [
        _choice(verdict.recommendation, len(study.splits)),
        _gain(verdict.recommendation.gain),
        _ties(verdict, rows),
    ]
    fixed = f"The intervals hold for this one {rows} set only." if study.info.fixed_test else ""
    if not study.info.tested:
        fixed += " It also chose the settings, so the scores may flatter tuning; a test set would not."
    return " ".join(filter(None, [*sentences, baseline_words(verdict), fixed]))


def resolution_words(verdict: Verdict) -> str:
    return f"This study could detect differences of about {verdict.resolution:.1%}; more --splits narrow that."


def _choice(choice: Recommendation, splits: int) -> str:
    label, share = choice.candidate.label, f"{choice.picked} of {splits} splits"
    if choice.tuned:
        return f"The validation rows favour {label}, which was the pick of {share}."
    return f"On {share}, nothing clearly beat {label} at these untuned settings on the validation rows."


def _gain(gain: Interval) -> str:
    if not any(gain):
        return "The splits' picks score the same as Adam at its defaults."
    size = f"{abs(gain.estimate):.1%} {'better' if gain.estimate > 0 else 'worse'}"
    status = "is established" if gain.low > 0 or gain.high < 0 else "could be chance"
    return f"The splits' picks score {size} than Adam at its defaults ({percent_range(gain)}), which {status}."


def _ties(verdict: Verdict, rows: str) -> str:
    tied, field = [standing for standing in verdict.ranking if standing.tied_with_best], len(verdict.ranking)
    if field == 1:
        return ""
    if len(tied) == 1:
        return f"On the {rows} rows, {tied[0].candidate.label} is ahead of all the others."
    spread = tied[0].gain.estimate - tied[-1].gain.estimate
    who = f"the {field}" if len(tied) == field else f"the best {len(tied)} of the {field}"
    return f"The {rows} rows cannot tell {who} optimizers apart; they lie within {spread:.1%}."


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
