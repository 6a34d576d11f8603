"""The recipes that one candidate may try on a task: their settings, their ranges, and where the search starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from schuss.errors import InputError
from schuss.rules.rule import Rule
from schuss.rules.spaces import Point, Range, setting_of, three_digits, value_at
from schuss.study import priors
from schuss.study.field import TIMESCALE, Entry
from schuss.study.priors import RATES, Prior
from schuss.study.records import Candidate
from schuss.tasks.info import TaskInfo
from schuss.tasks.runs import SCHEDULE_SPACE

_TIMESCALES, _CLIPS = Range(0.03, 100.0), Range(0.03, 100.0)
_FINE_TUNING = 0.1
_FEWEST_DECAYED = 840  # steps: a decay that acted within the few of a tiny table would outrun its learning
_AROUND = 1.0  # factors of 10: a rate's range reaches so far from its start, and the search so far beyond the range


@dataclass(frozen=True, eq=False)
class Recipes:
    """A recipe is given by its offsets: how far each setting's coordinate lies from the centre, which is the start.

    The centre depends on a run's length, so a short run with the same offsets stands for the same recipe.
    """

    candidate: Candidate
    steps: int
    """Of a full run, or what is expected of one that stops early."""
    centre: np.ndarray
    drift: np.ndarray
    """How the centre moves when a run is ten times as long."""
    bounds: np.ndarray
    """The lowest and the highest coordinates."""
    is_learnt: bool
    """Whether the centre is known from other tasks."""

    @property
    def keys(self) -> list[str]:
        return list(self.candidate.space)

    def within_bounds(self, offsets: np.ndarray) -> np.ndarray:
        return np.clip(offsets, *(self.bounds - self.centre))

    def point(self, offsets: np.ndarray, share: float = 1.0) -> Point:
        """The settings for a run of that share of the full length."""
        coordinates = np.clip(self.centre + self.drift * math.log10(share) + offsets, *self.bounds).tolist()
        spans = zip(self.candidate.space.items(), coordinates, strict=True)
        values = {key: _inside(span, span.value(at)) for (key, span), at in spans}
        given = self.candidate.given | values
        if TIMESCALE in given:
            rate = given.get("lr", self.candidate.defaults["lr"]) or 1
            values["weight_decay"] = three_digits(1 / (given[TIMESCALE] * share * self.steps * rate))
        return tuple((key, value) for key, value in values.items() if key != TIMESCALE)


def recipes_for(
    entry: Entry, info: TaskInfo, steps: int, is_fixed: bool, prior: Prior, trials: float, rows: float = math.inf
) -> Recipes:
    """Fit an optimizer's space and centre to a task whose runs take so many steps: exactly, or else about.

    With one trial the space is empty, so that the defaults run. `rows` are `priors.rows_to_overfit`.
    """
    candidate, given = entry.described(), dict(entry.given)
    if info.network and not is_fixed:
        steps = max(steps, _FEWEST_DECAYED)
    if info.clip and "clip" not in entry.modifiers:
        raise InputError(f"{entry.label} has a setting clip of its own, so it cannot take the task's; leave one out")
    if info.clip and "clip" in given:
        raise InputError(f"both the task and {entry.label} set clip; leave one out")
    takes_schedule = is_fixed and not info.scheduled and "schedule" in entry.modifiers
    if any(given.get(key) for key in SCHEDULE_SPACE) and not takes_schedule:
        cause = "the task has its own" if info.scheduled else "runs have no fixed length; give --steps"
        raise InputError(f"{entry.label} is given a schedule, but {cause}")

    own = {key: span for key, span in given.items() if isinstance(span, Range)}
    usual = _usual_space(entry, info, is_fixed, takes_schedule)
    space = {key: span for key, span in usual.items() if key not in given} | own
    if "weight_decay" in given:
        space.pop(TIMESCALE, None)
    is_built_in = bool(candidate.class_name and not candidate.module)
    learnt = prior.optimizers.get(candidate.name) if is_built_in else None
    space = {key: span for key, span in space.items() if trials >= (2 if learnt else span.from_trials) or key in own}
    named = {setting_of(key) for key in (*space, *given)}
    defaults = candidate.defaults | {name: value for name, value in entry.rule.defaults.items() if name in named}

    centre, drift, bounds = [], [], []
    for key, span in list(space.items()):
        is_known = (learnt is not None and key in learnt.centres) or key in (TIMESCALE, "clip", *SCHEDULE_SPACE)
        is_known = is_known and span.scale == usual.get(key, span).scale and priors.column_of(key) in prior.settings
        drift.append(prior.setting(key).drift * (is_known and is_fixed))
        if is_known:
            at = (learnt.centres if learnt else {}).get(key, prior.setting(key).centre)
            at += drift[-1] * math.log10(max(steps, priors.FEWEST_STEPS) / priors.STEPS)
            at += _for_the_model(candidate.name, key, info)
        elif key == "lr" and is_built_in:  # some defaults, such as SGD's, lie on the edge of what works
            at = span.coordinate(span.at(0.6))
        else:
            at = _default_coordinate(span, defaults, key)
        if key in RATES and is_built_in and span.scale == "log":
            at += priors.fewer_rows(candidate.name, info, rows)
        low, high = span.coordinate(span.low), span.coordinate(span.high)
        if key in RATES and key not in own and span.scale == "log":
            if is_known:
                low, high = min(low, at - _AROUND), max(high, at + _AROUND)
                space[key] = replace(span, low=span.rounded(10**low), high=span.rounded(10**high))
            low, high = low - _AROUND, high + _AROUND
        centre.append(min(max(at, low), high))
        bounds.append((low, high))
    fixed = {key: value for key, value in given.items() if key not in own}
    candidate = replace(candidate, space=space, defaults=defaults, given=fixed)
    return Recipes(candidate, steps, np.array(centre), np.array(drift), np.reshape(bounds, (-1, 2)).T, bool(learnt))


def plain_recipes(candidate: Candidate, trials: int) -> Recipes:
    """The candidate's own space, from its defaults. Nothing is assumed about the task."""
    candidate = replace(
        candidate, space={key: span for key, span in candidate.space.items() if span.from_trials <= trials}
    )
    centre = [_default_coordinate(span, candidate.defaults, key) for key, span in candidate.space.items()]
    bounds = [
        (span.coordinate(span.low) - _AROUND * (key == "lr"), span.coordinate(span.high) + _AROUND * (key == "lr"))
        for key, span in candidate.space.items()
    ]
    return Recipes(candidate, 1, np.array(centre), np.zeros(len(centre)), np.reshape(bounds, (-1, 2)).T, False)


def _usual_space(entry: Entry, info: TaskInfo, is_fixed: bool, takes_schedule: bool) -> dict[str, Range]:
    """A pretrained model gets lower rates. A third party's range stays, since it may be meant for this very model."""
    rule, space = entry.rule, dict(entry.rule.space)
    if isinstance(rule, Rule):
        space |= dict.fromkeys(rule.rates[1:], space["lr"])
        space |= {key: space[key].times(_FINE_TUNING) for key in rule.rates if info.pretrained}
        if entry.has_timescale:
            del space["weight_decay"]
            space[TIMESCALE] = _TIMESCALES
    space |= SCHEDULE_SPACE if takes_schedule else {}
    if is_fixed and "clip" in entry.modifiers and not (info.clip or info.network or entry.searches_line):
        space["clip"] = _CLIPS
    return space


def _for_the_model(optimizer: str, key: str, info: TaskInfo) -> float:
    """What a model's width and its pretraining add to a centre. Decay must not wipe out what was learnt before."""
    if key == TIMESCALE:
        return math.inf if info.pretrained else 0.0
    is_lowered = info.pretrained and key in RATES and optimizer != "prodigy"
    wider = 0.0 if info.is_coded else priors.wider(info.width)  # a code's many inputs are small
    return priors.width_exponent(optimizer, key) * wider + math.log10(_FINE_TUNING) * is_lowered


def _default_coordinate(span: Range, defaults: Mapping[str, object], key: str) -> float:
    """The nearest to the default within the range, or without a default the middle."""
    default = value_at(defaults, (), key) if setting_of(key) in defaults else None
    return span.coordinate(min(max(default, span.low), span.high) if isinstance(default, int | float) else span.at(0.5))


def _inside(span: Range, value: float) -> float:
    """Rounded, but not out of the range."""
    rounded = span.rounded(value)
    return min(max(rounded, span.low), span.high) if -1e-9 < span.position(value) < 1 + 1e-9 else rounded


def given_point(candidate: Candidate) -> Point:
    """What `search` fixed. A fixed timescale is left out, since every point holds the decay that it gave."""
    return tuple((key, value) for key, value in candidate.given.items() if key != TIMESCALE)


def typical_point(candidate: Candidate, points: Sequence[Point]) -> Point:
    """The median of each setting that varied, and of the learning rate."""
    keys = dict.fromkeys(key for point in points for key, _ in point)
    found = {"lr": candidate.defaults["lr"]} if "lr" in candidate.defaults else {}
    for key in keys:
        values = [value_at(candidate.defaults, point, key) for point in points]
        middle = median(values)
        span = candidate.space.get(key)
        found[key] = middle if middle in values else span.rounded(middle) if span else three_digits(middle)
    return tuple(found.items())
