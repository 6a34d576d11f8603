"""What a rule remembers between steps."""

from collections.abc import Iterable

from schuss.rules.shapes import SCALAR, Shape, broadcast, normal
from schuss.rules.values import Operand, Value, apply, lift


class State:
    """A rule's memory for one tensor of weights. `state["name"]` holds one number a weight and starts at 0."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.stored: dict[str, Value] = {}
        self.starts: dict[str, Value] = {}
        self.current: dict[str, Value] = {}
        self.shared: list[str] = []

    def declare(
        self,
        name: str,
        start: Operand = 0.0,
        *,
        shape: Iterable[str | int] | None = None,
        scalar: bool = False,
        shared: bool = False,
    ) -> Value:
        """Return `state[name]`, which starts at `start`: a number, or an expression in the weights.

        Args:
            shape: Axes of `w.shape`, or 1, in place of the weights' shape.
            scalar: Whether it is one number for the whole tensor.
            shared: Whether it is one number for the whole model, which every tensor must update alike.
        """
        if name not in self.current:
            shape = SCALAR if scalar or shared else self._shape if shape is None else normal(shape)
            self.stored[name] = Value("state", shape=shape, label=name)
            self.starts[name] = self._at_start(self._fitting(name, start))
            self.current[name] = self.stored[name]
            self.shared += [name] * shared
        return self.current[name]

    @property
    def step(self) -> Value:
        """The number of this step, t, which starts at 1."""
        if "step" not in self.current:
            self["step"] = self.declare("step", scalar=True) + 1
        return self["step"]

    def every(self, steps: Operand) -> Value:
        """A condition for `ops.where`, which holds at step 1 and then once in so many steps."""
        return apply("mod", self.step - 1, steps) == 0

    def __getitem__(self, name: str) -> Value:
        return self.declare(name)

    def __setitem__(self, name: str, value: Operand) -> None:
        self.declare(name)
        self.current[name] = self._fitting(name, value)

    def _at_start(self, value: Value) -> Value:
        """An expression before the first step, when all other state is at its start too."""
        if value.op == "state":
            return self.starts[str(value.label)]
        return Value(value.op, tuple(map(self._at_start, value.args)), value.shape, value.label)

    def _fitting(self, name: str, operand: Operand) -> Value:
        value, shape = lift(operand), self.stored[name].shape
        if broadcast((value.shape, shape)) != shape:
            raise TypeError(f'state "{name}" has the shape {shape} and cannot hold {value.shape}')
        return value
