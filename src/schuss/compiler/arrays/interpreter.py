"""Run a program on the arrays of any library that has NumPy's function names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from schuss.compiler.program import Program
from schuss.rules.shapes import ONE, Shape, size_of

_HOST = (float, int)


def leaves(
    program: Program,
    lengths: Mapping[str, int],
    numbers: Mapping[str, Any],
    weight: Any = None,
    gradient: Any = None,
    state: Mapping[str, Any] | None = None,
) -> dict[int, Any]:
    """Return the values of the program's inputs and constants, by position."""
    sources: dict[str, Callable[[Any], Any]] = {
        "number": numbers.__getitem__,
        "length": lambda axis: float(size_of([axis], lengths)),
        "weight": lambda _: weight,
        "gradient": lambda _: gradient,
        "state": (state or {}).get,
    }
    return {
        at: sources[node.op](node.label) if node.op in sources else program.constant(at)
        for at, node in enumerate(program.nodes)
        if not node.args and node.op != "index"
    }


class Interpreter:
    """`namespace` is a module like NumPy, and `own` has the operations that it lacks or names otherwise.

    `array(x)` turns a number or an array into the library's, in the precision of the arithmetic.
    """

    def __init__(self, namespace: Any, array: Callable[[Any], Any], **own: Callable[..., Any]) -> None:
        self.namespace, self.array = namespace, array
        self.own: dict[str, Callable[..., Any]] = {
            "coarse": lambda x: x,
            "transpose": lambda x: namespace.swapaxes(x, -1, -2),
            "qr": lambda x: namespace.linalg.qr(x)[0],
            "eigh": lambda x: namespace.linalg.eigh(x)[1],
            **own,
        }

    def compute(
        self,
        program: Program,
        lengths: Mapping[str, int],
        known: Mapping[int, Any],
        wanted: Iterable[int],
        batch: tuple[int, ...] = (),
    ) -> list[Any]:
        """Return the wanted nodes' values. Intermediate arrays are dropped after their last use.

        With a `batch`, each array and each scalar that is not a Python number has that first axis.
        """
        wanted = list(wanted)
        needed, values = program.needed(wanted, known), dict(known)
        last_use = {arg: at for at in needed for arg in program.nodes[at].args} | dict.fromkeys(wanted, -1)
        for at in needed:
            op, args, shape, _ = program.nodes[at]
            operands = [values[arg] for arg in args]
            if not shape and all(isinstance(each, _HOST) for each in operands):
                with np.errstate(all="ignore"):  # whatever the library, these stay in float64
                    values[at] = np.asarray(NUMPY.function(op)(*operands)).item()
            elif op in ("index", "repeat", "reshape"):
                values[at] = self._shaped(op, operands, tuple(size_of([axis], lengths) for axis in shape), batch)
            elif op == "sum":
                values[at] = self.total(operands[0], shape, batch)
            else:
                if batch and shape:
                    operands = self.meeting(operands, [program.nodes[arg].shape for arg in args], len(shape))
                values[at] = self.function(op)(*operands)
            for arg in args:
                if last_use[arg] == at:
                    values.pop(arg, None)
        return [values[at] for at in wanted]

    def function(self, op: str) -> Callable[..., Any]:
        return self.own.get(op) or getattr(self.namespace, op)

    def total(self, x: Any, shape: Shape, batch: tuple[int, ...]) -> Any:
        """Sum an array down to a shape."""
        if shape:
            axes = tuple(at - len(shape) for at, axis in enumerate(shape) if axis == ONE)
            return self.namespace.sum(x, axis=axes, keepdims=True)
        return self.namespace.sum(x, axis=tuple(range(1, len(x.shape)))) if batch else self.namespace.sum(x)

    def meeting(self, operands: list[Any], shapes: list[Shape], rank: int) -> list[Any]:
        """Line a batch's scalars up with its arrays."""
        return [
            each if shape or isinstance(each, _HOST) else self.namespace.reshape(each, (-1, *[1] * rank))
            for each, shape in zip(operands, shapes, strict=True)
        ]

    def filled(self, value: Any, sizes: tuple[int, ...], batch: tuple[int, ...]) -> Any:
        """Repeat a number, a batch's scalars or an array until it has these sizes."""
        values = self.array(value)
        if batch and len(values.shape) == 1:
            values = self.namespace.reshape(values, (-1, *[1] * len(sizes)))
        return self.namespace.broadcast_to(values, (*batch, *sizes))

    def _shaped(self, op: str, operands: list[Any], sizes: tuple[int, ...], batch: tuple[int, ...]) -> Any:
        if op == "reshape":
            return self.namespace.reshape(operands[0], (*batch, *sizes))
        return self.filled(np.arange(max(sizes)).reshape(sizes) if op == "index" else operands[0], sizes, batch)


NUMPY = Interpreter(np, np.asarray)
