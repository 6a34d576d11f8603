"""What every back end is given, and what it does with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from schuss.compiler.lowering import branching
from schuss.compiler.program import Program

ABSENT = -1
"""Given as the address of a gradient, this leaves its tensor and its state as they are."""


@dataclass(frozen=True, eq=False)
class Target:
    """A tensor that a program updates in place. Its arrays are NumPy's or PyTorch's."""

    program: Program
    lengths: Mapping[str, int]
    """Of the program's axes."""
    numbers: np.ndarray
    """The settings in the program's order. They are read anew at each step."""
    weight: Any
    state: Mapping[str, Any]
    count: int = 1
    """Above 1, the first axis of the weight and of all its state counts matrices that are updated apart."""


class Backend:
    """The step of some targets, planned once."""

    totals: Any
    """An array of the sums over these targets, by number. Whoever joins back ends completes them between rounds."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        plans = [branching(program).sums for program in {target.program for target in targets}]
        self.completed = [sorted(set().union(*sums)) for sums in zip_longest(*plans, fillvalue=())] + [[]]
        """The numbers of the sums over the model that each round completes."""
        self.sums = 1 + max(chain(*self.completed), default=-1)

    def send(self, addresses: np.ndarray, gradients: Sequence[Any]) -> None:
        """Begin a step. Takes each target's gradient and its address, or `ABSENT`; a back end reads one of the two."""
        raise NotImplementedError

    def run(self, round: int) -> None:
        raise NotImplementedError

    def once(self) -> None:
        """Run programs that read no gradient."""
        self.send(np.zeros(len(self.targets), np.int64), [None] * len(self.targets))
        self.launch()

    def launch(self) -> None:
        """Run all rounds."""
        for round in range(len(self.completed)):
            self.run(round)
