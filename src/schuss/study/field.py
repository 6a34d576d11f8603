"""The optimizers that enter a comparison."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from schuss.compiler.tracing import RuleError, probe, trace
from schuss.engines.third_party import ThirdParty, lbfgs
from schuss.errors import InputError, visible
from schuss.rules.catalogue import CATALOGUE, THESIS_FAMILY, find, is_built_in
from schuss.rules.rule import Rule
from schuss.rules.spaces import setting_of, settings_at
from schuss.study.records import Candidate
from schuss.user_code.files import REFERENCE, load_object

_FATIMA = ("sgd", "rmsprop", "adagrad", "adadelta", "adam", "adamax", "nadam")
DEFAULT_FIELD = (*_FATIMA, "nesterov", "lp-adam", "lada-adam", "adamw", "adamw-ema", "muon", "schedule-free")
_GROUPS: dict[str, Iterable[str]] = {"default": DEFAULT_FIELD, "thesis": THESIS_FAMILY, "all": CATALOGUE}
_RARER_SIZES = ((10**6, 2), (5, 4, 3, 3))  # a very long axis, and a convolution

Optimizer: TypeAlias = Rule | ThirdParty


@dataclass(frozen=True)
class Entry:
    """An optimizer under the label that the results show."""

    label: str
    rule: Optimizer

    @property
    def modifiers(self) -> Set[str]:
        """Which of `clip` and `schedule` Schuss can add. L-BFGS has a line search in place of a schedule."""
        rule = getattr(self.rule.cls, "rule", self.rule) if isinstance(self.rule, ThirdParty) else self.rule
        if isinstance(rule, Rule):
            return rule.modifiers
        has_rate = "lr" in self.rule.defaults and not self.rule.defaults.get("line_search_fn")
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


def field_of(optimizers: Any) -> tuple[Entry, ...]:
    """Read one optimizer, several, or a mapping from labels to them. A repeated entry counts once."""
    if optimizers is None or isinstance(optimizers, str):
        optimizers = ("default" if optimizers is None else optimizers).split(",")
    if isinstance(optimizers, Mapping):
        entries = [Entry(str(label), _optimizer(item)) for label, item in optimizers.items()]
    else:
        items = optimizers if isinstance(optimizers, Iterable) else [optimizers]
        entries = [entry for item in items for entry in _entries(item)]
    field: dict[str, Entry] = {}
    for entry in entries:
        if re.search(r"[\ud800-\udfff]", entry.label):  # what bytes that are no text become on the command line
            raise InputError(f'the label "{visible(entry.label)}" is not valid text; give the optimizer another')
        if field.setdefault(entry.label, entry) != entry:
            raise InputError(f'the label "{entry.label}" is given to two optimizers; each needs its own')
    if not field:
        raise InputError("no optimizers were given; name some, such as adam,muon")
    return tuple(field.values())


def _entries(item: Any) -> Iterator[Entry]:
    label, names = "", [item]
    if isinstance(item, str):
        label, equals, name = (part.strip() for part in item.rpartition("="))
        if equals and not label:
            raise InputError(f'"{item}" has no label; write LABEL=NAME')
        names = [name] if label else list(_GROUPS.get(name.lower(), filter(None, [name])))
    for rule in map(_optimizer, names):
        yield Entry(label or rule.name, rule)


def _optimizer(item: Any) -> Optimizer:
    if isinstance(item, str) and item.lower() == "lbfgs":
        return lbfgs()
    if isinstance(item, str):
        item = load_object(*file.groups()) if (file := REFERENCE.fullmatch(item)) else find(item.lower())
    if isinstance(item, type) and isinstance(getattr(item, "rule", None), Rule):  # a class of schuss.optim
        return item.rule  # type: ignore[attr-defined]
    if isinstance(item, type):
        return ThirdParty(item)
    if not isinstance(item, Optimizer):
        raise InputError(f"an optimizer is a name, a rule, a class or a schuss.ThirdParty, not {item!r:.60}")
    return item
