"""The ranges in which a rule's settings are searched."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from schuss.errors import InputError

_TINY = 1e-30


@dataclass(frozen=True)
class Range:
    """Values from `low` to `high`, spread evenly on a scale.

    The scale "one-minus" is logarithmic in 1 − x, for momenta and decays. With `--trials`, a setting is not varied
    unless there are at least `from_trials` of them: a small budget is better spent on fewer settings.
    """

    low: float
    high: float
    scale: Literal["log", "linear", "one-minus"] = "log"
    from_trials: int = 2

    def __post_init__(self) -> None:
        ends = {"log": (0, math.inf), "linear": (-math.inf, math.inf), "one-minus": (-math.inf, 1)}
        if self.scale not in ends:
            raise InputError(f"a Range's scale is one of {', '.join(ends)}, not {self.scale!r}")
        least, most = ends[self.scale]
        if not least < self.low <= self.high < most:
            raise InputError(
                f"a {self.scale} Range needs {least} < low <= high < {most}, not {self.low} and {self.high}"
            )

    def at(self, position: float) -> float:
        """Return the value at a position: `low` at 0, `high` at 1, and further out beyond them."""
        low, high = self.coordinate(self.low), self.coordinate(self.high)
        return self.value(low + position * (high - low))

    def coordinate(self, value: float) -> float:
        """Where a value lies on the scale. A logarithmic one counts factors of 10."""
        if self.scale == "linear":
            return value
        return math.log10(max(value, _TINY)) if self.scale == "log" else -math.log10(max(1 - value, _TINY))

    def value(self, coordinate: float) -> float:
        return coordinate if self.scale == "linear" else 10**coordinate if self.scale == "log" else 1 - 10**-coordinate

    def position(self, value: float) -> float:
        """The inverse of `at`."""
        low, high, found = map(self.coordinate, (self.low, self.high, value))
        return (found - low) / (high - low or 1)

    def rounded(self, value: float) -> float:
        return round(1 - three_digits(1 - value), 12) if self.scale == "one-minus" else three_digits(value)

    def times(self, factor: float) -> "Range":
        return replace(self, low=self.low * factor, high=self.high * factor)


def three_digits(value: float) -> float:
    """Settings are rounded, so that what is printed is exactly what was run."""
    return float(f"{value:.3g}")


type Space = Mapping[str, Range]
"""Ranges by setting. `"betas[0]"` names the first part of the setting `betas`."""

type Point = tuple[tuple[str, float], ...]
"""Values for the searched settings, under their names in the search space. The rest keep their defaults."""


def settings_at(defaults: Mapping[str, Any], point: Point) -> dict[str, Any]:
    """Return a point as keyword arguments."""
    settings: dict[str, Any] = {}
    for key, value in point:
        name, index = _parts(key)
        if index is None:
            settings[name] = value
        else:
            whole = settings.get(name, defaults[name])
            settings[name] = (*whole[:index], value, *whole[index + 1 :])
    return settings


def value_at(defaults: Mapping[str, Any], point: Point, key: str) -> float:
    """Return the value of one searched setting at a point."""
    name, index = _parts(key)
    values = dict(point)
    return values[key] if key in values else defaults[name] if index is None else defaults[name][index]


def setting_of(key: str) -> str:
    """Return the setting that a search space's key belongs to: "betas" for "betas[0]"."""
    return key.partition("[")[0]


def _parts(key: str) -> tuple[str, int | None]:
    name, bracket, index = key.rstrip("]").partition("[")
    return name, int(index) if bracket else None
