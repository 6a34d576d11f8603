"""A rule's settings: read from its signature, checked, and divided into flags and numbers.

Flags (booleans, strings, None and counts) specialise a rule when it is recorded. Numbers are passed at every
step, so changing one never compiles anything.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Integral
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from schuss.errors import InputError
from schuss.rules.schedule import Schedule


@dataclass(frozen=True)
class Limit:
    """The values that a number may take."""

    words: str
    allows: Callable[[float], bool]


OFF_AT_ZERO = "off at zero"
"""Marks a number that the rule receives as None when it is 0, so that its state need not exist."""

NonNegative = Annotated[float, Limit("at least 0", lambda x: x >= 0)]
Positive = Annotated[float, Limit("above 0", lambda x: x > 0)]
Decay = Annotated[float, Limit("at least 0 and below 1", lambda x: 0 <= x < 1)]
Share = Annotated[float, Limit("from 0 to 1", lambda x: 0 <= x <= 1)]
Switch = Annotated[float | None, Limit("at least 0", lambda x: x >= 0), OFF_AT_ZERO]


@dataclass(frozen=True)
class Slot:
    """Stands for a number among a rule's flags."""

    name: str


@dataclass(frozen=True)
class Setting:
    """One keyword argument of a rule."""

    default: Any
    hint: Any

    def divide(self, name: str, value: Any, numbers: dict[str, float], limited: bool = True) -> Any:
        """Check a value, add its numbers to `numbers`, and return it with a `Slot` in the place of each.

        A scheduler's values are not `limited`: rounding can take a learning rate just below 0.
        """
        if not limited and self._is_plain_number and type(value) is float:  # the usual case, at every step
            numbers[name] = value
            return Slot(name)
        return _divide(name, value, self.hint, numbers, limited)

    @cached_property
    def _is_plain_number(self) -> bool:
        kinds, marks = _unwrap(self.hint)
        return kinds[0] is float and OFF_AT_ZERO not in marks


def settings_of(function: Callable[..., Any]) -> dict[str, Setting]:
    """Return the settings of a rule or a history: its parameters that have a default."""
    return {
        name: Setting(p.default, _hint_for(p.default) if p.annotation is p.empty else p.annotation)
        for name, p in inspect.signature(function, eval_str=True).parameters.items()
        if p.default is not p.empty
    }


def _hint_for(default: Any) -> Any:
    if isinstance(default, tuple | list):
        return tuple[*map(_hint_for, default)]  # type: ignore[misc]
    if default is None:
        return float | None
    # `warmup=0` may later be given 0.5, so only the annotation `int` makes a count.
    return type(default) if isinstance(default, bool | str) else float


def _divide(name: str, value: Any, hint: Any, numbers: dict[str, float], limited: bool) -> Any:
    kinds, marks = _unwrap(hint)
    kind = kinds[0]
    if value is None and NoneType in kinds:
        return None
    if isinstance(value, str):
        kind = next((each for each in kinds if get_origin(each) is Literal), kind)
    if kind is Schedule:  # it changes the rate from outside, and so needs no program of its own
        _require(isinstance(value, Schedule), name, value, "a schuss.Schedule")
        return None
    if get_origin(kind) is tuple:
        hints = get_args(kind)
        _require(_length(value) == len(hints), name, value, f"{len(hints)} numbers")
        return tuple(_divide(f"{name}[{i}]", value[i], part, numbers, limited) for i, part in enumerate(hints))
    if get_origin(kind) is Literal:
        _require(value in get_args(kind), name, value, "one of " + ", ".join(map(repr, get_args(kind))))
        return value
    if kind is bool:
        _require(value in (True, False), name, value, "True or False")
        return bool(value)
    if kind not in (int, float):
        return value
    _require(kind is float or isinstance(value, Integral), name, value, "a whole number")
    number = _as_number(value)
    _require(math.isfinite(number), name, value, "a finite number")
    for limit in marks:
        if limited and isinstance(limit, Limit):
            _require(limit.allows(number), name, value, limit.words)
    if kind is int:
        return int(value)
    if number == 0 and OFF_AT_ZERO in marks:
        return None
    numbers[name] = number
    return Slot(name)


@cache
def _unwrap(hint: Any) -> tuple[list[Any], list[Any]]:
    """Return the alternatives that a hint allows, and its annotations."""
    marks: list[Any] = []

    def alternatives(hint: Any) -> Iterator[Any]:
        if get_origin(hint) is Annotated:
            marks.extend(hint.__metadata__)
            yield from alternatives(hint.__origin__)
        elif get_origin(hint) in (Union, UnionType):
            for part in get_args(hint):
                yield from alternatives(part)
        else:
            yield hint

    return list(alternatives(hint)), marks


def _length(value: Any) -> int | None:
    """Of a tuple, a list, an array, or a configuration library's list."""
    try:
        return None if isinstance(value, str | Mapping | Set) else len(value)
    except TypeError:
        return None


def _as_number(value: Any) -> float:
    """Return a number or a one-element tensor as a float, and anything else as NaN."""
    try:
        return math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, RuntimeError):
        return math.nan


def _require(holds: bool, name: str, value: Any, words: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {words}, but is {value!r}")
