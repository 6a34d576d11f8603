"""One rule's program, replayed on a weight of many runs at once, for what a GPU has no kernel for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from schuss.optim.replay import aliased_results, assign, tensor_functions
from schuss.rules import interpreter
from schuss.rules.program import WEIGHT, Node, Program
from schuss.rules.recording import Recording


def _functions(node: Node) -> Callable[..., Any]:
    """Arrays are float32 [runs, rows, columns], and scalars float64 [runs, 1, 1] until they meet an array."""
    if node.op == "sum":
        return lambda x: x.sum((1, 2), keepdim=True).double()
    if not node.shape:
        return tensor_functions("float64", "float64")(node)
    function = tensor_functions("float32", "float32")(node)
    return lambda *args: function(*(x.float() if getattr(x, "dtype", None) == torch.float64 else x for x in args))


class Bloc:
    """Runs that share a rule and its flags. All that changes is on the device, so a step can be captured."""

    def __init__(self, recording: Recording, numbers: Sequence[Mapping[str, float]], weights: Tensor) -> None:
        def column(values: list[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64, device=weights.device).reshape(-1, 1, 1)

        self.recording = recording
        self.numbers: dict[str, Any] = {}
        for name in numbers[0]:
            values = [each[name] for each in numbers]
            self.numbers[name] = values[0] if len(set(values)) == 1 else column(values)
        self.state = {
            name: torch.empty_like(self._matrices(weights)) if shape else column([0.0] * len(weights))
            for name, shape in recording.step.state.items()
        }
        self._run(recording.start, self.numbers, weights, None)

    def step(self, weights: Tensor, gradients: Tensor, factor: Tensor) -> None:
        numbers = self.numbers | {"lr": self.numbers["lr"] * factor} if "lr" in self.numbers else self.numbers
        self._run(self.recording.step, numbers, weights, self._matrices(gradients))

    def evaluate(self, weights: Tensor) -> None:
        """Turn a copy of the weights into those to evaluate."""
        if self.recording.evaluate:
            self._run(self.recording.evaluate, self.numbers, weights, None)

    def keep(self, places: Tensor) -> None:
        for values in (self.numbers, self.state):
            values |= {name: value[places] for name, value in values.items() if isinstance(value, Tensor)}

    def _matrices(self, tensors: Tensor) -> Tensor:
        return tensors.view(len(tensors), tensors.shape[1] if len(self.recording.step.shape) == 2 else 1, -1)

    def _run(self, program: Program, numbers: Any, weights: Tensor, gradients: Tensor | None) -> None:
        weights = self._matrices(weights)
        one = weights[0] if len(program.shape) == 2 else weights[0, 0]
        leaves = interpreter.leaves(program, numbers, one, gradients, self.state)
        leaves |= {at: weights for at in leaves if program.nodes[at].op == "weight"}
        found = interpreter.compute(program, leaves, program.results.values(), _functions)
        results = dict(zip(program.results, found, strict=True))
        counters = [name for name, at in program.results.items() if program.nodes[at].op == "state"]
        results |= {name: results[name].clone() for name in {*aliased_results(program), *counters}}
        for name, value in results.items():
            assign(weights if name == WEIGHT else self.state[name], value)
