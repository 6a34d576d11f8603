"""The ranges in which a rule's settings are searched."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Range:
    """Values from `low` to `high`, spread evenly on a scale.

    The scale "one-minus" is logarithmic in 1 − x, for momenta and decays. A setting keeps its default unless
    the search has at least `from_trials` trials: a small budget is better spent on fewer settings.
    """

    low: float
    high: float
    scale: Literal["log", "linear", "one-minus"] = "log"
    from_trials: int = 2

    def at(self, position: float) -> float:
        """Return the value at a position: `low` at 0, `high` at 1, and further out beyond them."""
        if self.scale == "linear":
            return self.low + position * (self.high - self.low)
        if self.scale == "log":
            return self.low * (self.high / self.low) ** position
        return 1 - Range(1 - self.low, 1 - self.high).at(position)

    def rounded(self, value: float) -> float:
        """Keep three digits, so that what is printed is exactly what was run."""
        if self.scale == "one-minus":
            return round(1 - float(f"{1 - value:.3g}"), 12)
        return float(f"{value:.3g}")

    def times(self, factor: float) -> "Range":
        return replace(self, low=self.low * factor, high=self.high * factor)


Space: TypeAlias = Mapping[str, Range]
"""Ranges by setting. `"betas[0]"` names the first part of the setting `betas`."""
