"""What a rule remembers between steps."""

from schuss.rules.values import SCALAR, Operand, Shape, Value, lift


class State:
    """A rule's memory for one tensor of weights. `state["name"]` holds one number a weight and starts at 0."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.stored: dict[str, Value] = {}
        self.starts: dict[str, Value] = {}
        self.current: dict[str, Value] = {}

    def declare(self, name: str, start: Operand = 0.0, *, scalar: bool = False) -> Value:
        """Return `state[name]`, which starts at `start`: a number, or an expression in the weights.

        With `scalar`, it is one number for the whole tensor.
        """
        if name not in self.current:
            self.stored[name] = Value("state", shape=SCALAR if scalar else self._shape, label=name)
            self.starts[name] = self._at_start(self._fitting(name, start))
            self.current[name] = self.stored[name]
        return self.current[name]

    @property
    def step(self) -> Value:
        """The number of this step, t, which starts at 1."""
        if "step" not in self.current:
            self["step"] = self.declare("step", scalar=True) + 1
        return self["step"]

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
        if value.shape not in (SCALAR, shape):
            raise TypeError(f'state "{name}" has the shape {shape} and cannot hold {value.shape}')
        return value
