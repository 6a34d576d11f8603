"""Factors on the learning rate, in the form that a `Task` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InverseRoot:
    """Divides the rate by the root of the period's number, which starts at 1."""

    period: int
    """In steps."""

    def __call__(self, step: int, steps: int) -> float:
        return (1 + step // self.period) ** -0.5
