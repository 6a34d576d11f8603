"""A rule after it has been traced: a list of operations that every back end can run."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from schuss.rules.shapes import SCALAR, Shape, merged
from schuss.rules.values import Value

WEIGHT = "<weight>"
"""The key of the new weights among a program's results. The other keys name state, or a sum over the model."""

DECOMPOSITIONS = frozenset({"eigh", "qr"})
MATRIX_ROUTINES = DECOMPOSITIONS | {"matmul", "transpose"}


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

    @cached_property
    def is_flat(self) -> bool:
        """Whether it is indifferent to the weights' axes and order. It may still sum over them."""
        return all(shape in (SCALAR, self.shape) for shape in self.state.values()) and all(
            shape in (SCALAR, self.shape)
            and op not in MATRIX_ROUTINES
            and (op != "length" or label == merged(self.shape))
            for op, _, shape, label in self.nodes
        )

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether it treats each weight alone, so that tensors may be joined or cut."""
        return self.is_flat and self.ops.isdisjoint(("sum", "length", "model_sum"))

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(node.op for node in self.nodes)

    @cached_property
    def host(self) -> frozenset[int]:
        """The scalars that follow from settings, lengths and step counts, and so are known before any array is read."""
        measured: set[int] = set()  # they depend on an array, perhaps through the state that an earlier step left
        while True:
            count = len(measured)
            for at, (op, args, shape, label) in enumerate(self.nodes):
                sources = [self.results.get(str(label))] if op == "state" else args
                if shape or op == "model_sum" or measured.intersection(sources):
                    measured.add(at)
            if len(measured) == count:
                return frozenset(range(len(self.nodes))) - measured

    @cached_property
    def counters(self) -> tuple[str, ...]:
        """The state that is such a scalar. It stays on the CPU."""
        return tuple(name for name, shape in self.state.items() if not shape and self.results.get(name) in self.host)

    def constant(self, at: int) -> float | None:
        """The value of a node that is a fixed number."""
        op, limits = self.nodes[at].op, np.finfo(self.precision)
        known = {"largest": limits.max, "smallest": limits.tiny, "epsilon": limits.eps}
        return float(known.get(op, self.nodes[at].label)) if op == "constant" or op in known else None

    def needed(self, wanted: Iterable[int], given: Container[int] = ()) -> list[int]:
        """The nodes that must be computed for the wanted ones, in order, if some are given."""
        found = set(wanted)
        for at in reversed(range(len(self.nodes))):
            if at in found and at not in given:
                found.update(self.nodes[at].args)
        return sorted(at for at in found if at not in given)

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
        args, label = tuple(positions[id(arg)] for arg in value.args), value.label
        # `str` drops an axis's size, which a program must not depend on.
        node = Node(value.op, args, tuple(map(str, value.shape)), str(label) if isinstance(label, str) else label)
        positions[id(pending.pop())] = nodes.setdefault(node, len(nodes))
    return tuple(nodes), {name: positions[id(value)] for name, value in results.items()}
