"""One rule's program, replayed on the weights of many runs at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from schuss.optim.replay import tensor_functions
from schuss.rules import interpreter
from schuss.rules.program import Node, Program
from schuss.rules.recording import Recording


def _functions(node: Node) -> Callable[..., Any]:
    """Arrays are float32 [runs, rows, columns], and scalars float64 [runs, 1, 1] until they meet an array."""
    if node.op == "sum":
        return lambda x: x.sum((1, 2), keepdim=True).double()
    if node.op == "transpose":
        return lambda x: x.mT
    if not node.shape:
        return tensor_functions("float64", "float64")(node)
    function = tensor_functions("float32", "float32")(node)
    return lambda *args: function(*(x.float() if getattr(x, "dtype", None) == torch.float64 else x for x in args))


class Bloc:
    """The state of the runs that share a rule and its flags, for one matrix or for all other weights."""

    def __init__(self, recording: Recording, numbers: Sequence[Mapping[str, float]], weights: Tensor) -> None:
        def column(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float64, device=weights.device).reshape(-1, 1, 1)

        self.recording = recording
        self.state: dict[str, Any] = {}
        self.numbers: dict[str, Any] = {}
        for name in numbers[0]:
            values = [each[name] for each in numbers]
            self.numbers[name] = values[0] if len(set(values)) == 1 else column(values)
        self._store(self._run(recording.start, self.numbers, weights, None)[1], weights)

    def step(self, weights: Tensor, gradients: Tensor, factor: float) -> None:
        numbers = self.numbers if factor == 1 else self.numbers | {"lr": self.numbers["lr"] * factor}
        new, state = self._run(self.recording.step, numbers, weights, gradients)
        self._store(state, weights)
        weights.copy_(new)

    def evaluate(self, weights: Tensor) -> None:
        """Turn a copy of the weights into those to evaluate."""
        if self.recording.evaluate:
            weights.copy_(self._run(self.recording.evaluate, self.numbers, weights, None)[0])

    def keep(self, places: Tensor) -> None:
        for values in (self.numbers, self.state):
            values |= {name: value[places] for name, value in values.items() if isinstance(value, Tensor)}

    def _store(self, state: Mapping[str, Any], weights: Tensor) -> None:
        """A scalar that all runs share, such as the step, stays a Python number and costs the device nothing."""
        for name, value in state.items():
            if self.recording.step.state[name] and (getattr(value, "shape", ()) != weights.shape or value._is_view()):
                value = torch.zeros_like(weights).add_(value)  # a view could be of the weights, which will change
            self.state[name] = value

    def _run(self, program: Program, numbers: Any, weights: Tensor, gradients: Tensor | None) -> tuple[Any, Any]:
        one = weights[0] if len(program.shape) == 2 else weights[0, 0]
        leaves = interpreter.leaves(program, numbers, one, gradients, self.state)
        leaves |= {at: weights for at in leaves if program.nodes[at].op == "weight"}
        return interpreter.run(program, leaves, _functions)
