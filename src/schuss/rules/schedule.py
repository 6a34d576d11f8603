"""The learning rate's course over a run of known length."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from schuss.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """The rate rises linearly to `lr`, stays there, and falls linearly to 0.

    Args:
        steps: The optimizer's steps in the whole run.
        warmup: The share of them, at the start, in which the rate rises.
        decay: The share of them, at the end, in which it falls.
    """

    steps: int
    warmup: float = 0.0
    decay: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.steps, Real) or not self.steps >= 1 or self.steps % 1 != 0:
            raise InputError(f"a Schedule's steps must be a whole number from 1, not {self.steps!r}")
        object.__setattr__(self, "steps", int(self.steps))  # NumPy's numbers would not load from a checkpoint
        for name in ("warmup", "decay"):
            share = getattr(self, name)
            if not isinstance(share, Real) or not 0 <= share <= 1:
                raise InputError(f"a Schedule's {name} is a share of its steps, from 0 to 1, not {share!r}")
            object.__setattr__(self, name, float(share))

    def factor(self, done: Any, least: Callable[[Any, Any], Any] = min) -> Any:
        """The share of `lr` for the step that follows `done` steps. For arrays, `least` is their `minimum`."""
        factor = 1.0
        if self.warmup:
            factor = least((done + 1) / (self.warmup * self.steps), factor)
        if self.decay:
            factor = least((self.steps - least(done, self.steps)) / (self.decay * self.steps), factor)
        return factor
