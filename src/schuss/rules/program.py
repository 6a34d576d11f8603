"""A rule after it has been recorded: a list of operations that every backend can run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from schuss.rules.values import Shape, Value

WEIGHT = "<weight>"
"""The key of the new weights among a program's results. The other keys name state."""


class Node(NamedTuple):
    """One operation. `args` are the positions of earlier nodes."""

    op: str
    args: tuple[int, ...]
    shape: Shape
    label: str | float


@dataclass(frozen=True, eq=False)
class Program:
    """Operations in the order of their use. Scalars are computed in float64, the rest in `precision`."""

    nodes: tuple[Node, ...]
    results: Mapping[str, int]
    shape: Shape
    dtype: str
    """How the weights and gradients are stored."""
    numbers: tuple[str, ...]
    """The names of the run-time settings, in the order in which they are passed."""
    state: Mapping[str, Shape]

    @property
    def precision(self) -> str:
        """The dtype of the arithmetic and of the state."""
        return "float64" if self.dtype == "float64" else "float32"

    @cached_property
    def digest(self) -> str:
        """Changes whenever the mathematics does, in whichever file it was written."""
        return sha256(repr(self).encode()).hexdigest()[:20]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def linearise(results: Mapping[str, Value]) -> tuple[tuple[Node, ...], dict[str, int]]:
    """List the operations that the results depend on, each once, and give the results' positions."""
    nodes: dict[Node, int] = {}
    positions: dict[int, int] = {}
    pending = list(reversed(list(results.values())))
    while pending:
        value = pending[-1]
        if missing := [arg for arg in value.args if id(arg) not in positions]:
            pending.extend(reversed(missing))
            continue
        node = Node(value.op, tuple(positions[id(arg)] for arg in value.args), value.shape, value.label)
        positions[id(pending.pop())] = nodes.setdefault(node, len(nodes))
    return tuple(nodes), {name: positions[id(value)] for name, value in results.items()}
