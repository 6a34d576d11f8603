"""The optimizers that enter a comparison."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from schuss.compiler.tracing import RuleError, probe, trace
from schuss.engines.third_party import ThirdParty, lbfgs
from schuss.errors import InputError, visible
from schuss.rules.catalogue import CATALOGUE, THESIS_FAMILY, find, is_built_in
from schuss.rules.rule import Rule
from schuss.rules.schedule import Schedule
from schuss.rules.spaces import Point, Range, setting_of, settings_at
from schuss.study.records import Candidate
from schuss.tasks.runs import SCHEDULE_SPACE
from schuss.user_code.files import REFERENCE, load_object

_ALWAYS = ("adamw", "muon", "normuon", "lp-adam", "lada-adam")

TIMESCALE = "decay_timescale"
"""The time in which decoupled decay acts, 1 / (lr × weight_decay), as a share of the run."""

_GROUPS: dict[str, Iterable[str]] = {"thesis": THESIS_FAMILY, "all": CATALOGUE}
_RARER_SIZES = ((10**6, 2), (5, 4, 3, 3))  # a very long axis, and a convolution

type Optimizer = Rule | ThirdParty


@dataclass(frozen=True)
class Entry:
    """An optimizer under the label that the results show."""

    label: str
    rule: Optimizer
    given: tuple[tuple[str, Any], ...] = ()
    """What `search` was given: a `Range` or a value, under the keys of a space."""

    @property
    def fixed(self) -> Point:
        return tuple((key, value) for key, value in self.given if not isinstance(value, Range) and key != TIMESCALE)

    @property
    def has_timescale(self) -> bool:
        rule = self.rule
        return (
            isinstance(rule, Rule) and "weight_decay" in rule.space and bool(rule.fixed.get("decoupled_weight_decay"))
        )

    @property
    def searches_line(self) -> bool:
        return bool(self.rule.defaults.get("line_search_fn"))

    @property
    def modifiers(self) -> Set[str]:
        """Which of `clip` and `schedule` Schuss can add. L-BFGS has a line search in place of a schedule."""
        rule = getattr(self.rule.cls, "rule", self.rule) if isinstance(self.rule, ThirdParty) else self.rule
        if isinstance(rule, Rule):
            return rule.modifiers
        has_rate = "lr" in self.rule.defaults and not self.searches_line
        return {"clip", *["schedule"] * has_rate} - self.rule.defaults.keys()

    def described(self) -> Candidate:
        rule = self.rule
        searched = {setting_of(key) for key in ("lr", *rule.space)}
        defaults = {name: value for name, value in rule.defaults.items() if name in searched}
        if isinstance(rule, ThirdParty):
            home, fixed = rule.cls.__module__, {name: _printed(value) for name, value in rule.fixed.items()}
            averaged = hasattr(rule.cls, "eval")
            return Candidate(
                self.label, rule.name, defaults, dict(rule.space), rule.cls.__name__, home, fixed, averaged
            )
        return Candidate(
            self.label,
            rule.name,
            defaults,
            dict(rule.space),
            rule.class_name if is_built_in(rule) else "",
            averaged=rule.averages(rule.defaults),
            matrices=rule.matrices,
        )


def search(optimizer: str | Rule, /, **settings: Any) -> Entry:
    """Enter an optimizer in a comparison with ranges or values of your own. Its other settings are searched as usual.

    Args:
        optimizer: A name from `schuss list`, or a rule of your own.
        **settings: A `Range` is searched, also as a part of `betas`, and any other value is fixed. Besides the
            optimizer's settings, these may be the schedule's shares `warmup` and `decay`, a whole `schedule` or None,
            and in place of `weight_decay` the `decay_timescale`: 1 / (lr × weight_decay) as a share of the run.
    """
    entry = _entry(optimizer)
    if not isinstance(rule := entry.rule, Rule):
        raise InputError(f"search takes Schuss's optimizers; give {rule.name} its ranges with schuss.ThirdParty")
    given: dict[str, Any] = {}
    for name, value in settings.items():
        if name == "schedule" and name in rule.modifiers:
            if not isinstance(value, Schedule | None):
                raise InputError(f"schedule is a schuss.Schedule or None, not {value!r:.60}")
            given |= zip(SCHEDULE_SPACE, (value.warmup, value.decay) if value else (0.0, 0.0), strict=True)
        elif isinstance(value, tuple | list) and isinstance(default := rule.defaults.get(name), tuple):
            if len(value) != len(default):
                raise InputError(f"{name} has {len(default)} parts, not {len(value)}")
            given |= {f"{name}[{at}]": part for at, part in enumerate(value)}
        else:
            given[f"schedule.{name}" if name in ("warmup", "decay") and name not in rule.settings else name] = value
    given = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
    for key in (key for key, value in given.items() if not isinstance(value, Range | int | float | str | None)):
        raise InputError(f"{key} takes a plain value or a schuss.Range(low, high), not {given[key]!r:.60}")
    if TIMESCALE in given and (not entry.has_timescale or "weight_decay" in given):
        raise InputError(f"{TIMESCALE} stands in for a decoupled weight_decay, so {rule.name} cannot take it here")
    for end in ("low", "high"):
        values = {key: getattr(value, end) if isinstance(value, Range) else value for key, value in given.items()}
        if not isinstance(timescale := values.pop(TIMESCALE, 1), int | float) or not timescale > 0:
            raise InputError(f"{TIMESCALE} is a share of the run, above 0, not {timescale!r}")
        Schedule(1, *(values.pop(key, 0.0) for key in SCHEDULE_SPACE))
        rule.configure(settings_at(rule.defaults, tuple(values.items())))
    return replace(entry, given=tuple(given.items()))


def built_in(candidate: Candidate) -> Optimizer | None:
    """The optimizer of a stored study, unless it was the user's own."""
    if candidate.module:
        return (
            lbfgs() if candidate.name == "lbfgs" and candidate.fixed == Entry("", lbfgs()).described().fixed else None
        )
    return find(candidate.name) if candidate.class_name else None


def _printed(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else repr(value)


def digest_of(rule: Optimizer) -> str:
    """Changes whenever an optimizer's mathematics or defaults do. A rule that cannot be compiled fails here."""
    if isinstance(rule, ThirdParty):
        return rule.digest
    flags, numbers = rule.configure({})
    traces = [probe(rule, flags), *(trace(rule, flags, sizes) for sizes in ((3, 2), (2, 3)))]
    for sizes in () if rule.matrices else _RARER_SIZES:
        with suppress(RuleError):  # that is reported if the model has such a tensor
            traces.append(trace(rule, flags, sizes))
    traces = traces if rule.matrices else list(dict.fromkeys(traces))
    # Searching can switch on a part of the rule, such as momentum, that its defaults leave out.
    far = settings_at(rule.defaults, tuple((key, span.high) for key, span in rule.space.items()))
    traces.append(probe(rule, rule.configure(far).flags))
    programs = [program.digest for each in traces for program in (each.start, each.step, each.evaluate) if program]
    return repr((programs, numbers))


def default_field(is_own: bool = False, is_fixed: bool = False) -> tuple[str, ...]:
    """The optimizers that won most in the survey, with AdamW and the thesis's best variants.

    Averaged weights take the place of a schedule where runs have no fixed length. On Schuss's own small networks a
    preconditioner costs many times the rest of a step, and gains little.
    """
    averaging = ("adamw-ema", "schedule-free")
    return _ALWAYS + (("soap", "kl-soap", "shampoo", *averaging[: not is_fixed]) if is_own else (*averaging, "mars"))


def field_of(optimizers: Any, default: Iterable[str] = default_field()) -> tuple[Entry, ...]:
    """Read one optimizer, several, or a mapping from labels to them. A repeated entry counts once."""
    if optimizers is None or isinstance(optimizers, str):
        optimizers = ("default" if optimizers is None else optimizers).split(",")
    if isinstance(optimizers, Mapping):
        entries = [replace(_entry(item), label=str(label)) for label, item in optimizers.items()]
    else:
        items = optimizers if isinstance(optimizers, Iterable) else [optimizers]
        entries = [entry for item in items for entry in _entries(item, _GROUPS | {"default": default})]
    field: dict[str, Entry] = {}
    for entry in entries:
        if re.search(r"[\ud800-\udfff]", entry.label):  # what bytes that are no text become on the command line
            raise InputError(f'the label "{visible(entry.label)}" is not valid text; give the optimizer another')
        if field.setdefault(entry.label, entry) != entry:
            raise InputError(f'the label "{entry.label}" is given to two optimizers; each needs its own')
    if not field:
        raise InputError("no optimizers were given; name some, such as adam,muon")
    return tuple(field.values())


def _entries(item: Any, groups: Mapping[str, Iterable[str]]) -> Iterator[Entry]:
    label, names = "", [item]
    if isinstance(item, str):
        label, equals, name = (part.strip() for part in item.rpartition("="))
        if equals and not label:
            raise InputError(f'"{item}" has no label; write LABEL=NAME')
        names = [name] if label else list(groups.get(name.lower(), filter(None, [name])))
    for entry in map(_entry, names):
        yield replace(entry, label=label or entry.label)


def _entry(item: Any) -> Entry:
    if isinstance(item, str) and (file := REFERENCE.fullmatch(item)):
        item = load_object(*file.groups())
    if isinstance(item, Entry):
        return item
    rule = _optimizer(item)
    return Entry(rule.name, rule)


def _optimizer(item: Any) -> Optimizer:
    if isinstance(item, str):
        return lbfgs() if item.lower() == "lbfgs" else find(item.lower())
    if isinstance(item, type) and isinstance(getattr(item, "rule", None), Rule):  # a class of schuss.optim
        return item.rule  # type: ignore[attr-defined]
    if isinstance(item, type):
        return ThirdParty(item)
    if not isinstance(item, Rule | ThirdParty):
        raise InputError(f"an optimizer is a name, a rule, a class, a schuss.search or a ThirdParty, not {item!r:.60}")
    return item
