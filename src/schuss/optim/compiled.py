"""GPU tensors: each rule as one kernel from `torch.compile`.

The kernel takes flat arrays of any length, and the step's scalars as a tensor, so that neither a new shape nor a new
learning rate compiles anything. Small tensors are copied side by side and share a launch.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, fx

from schuss.optim import replay
from schuss.optim.tensors import Tracked
from schuss.rules import interpreter
from schuss.rules.program import WEIGHT, Node, Program
from schuss.rules.values import CONDITIONS

_SMALL = 2**17  # elements; copying this many costs less than a launch
_LARGEST_PACK = 2**22
_SHORTEST = 1024  # torch.compile treats very short lengths as constants

broken: set[str] = set()
"""The kinds of device for which compiling has failed."""


def is_available(device: torch.device) -> bool:
    return device.type == "cuda" and device.type not in broken and _has_triton()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


class CompiledStep:
    """Tensors that share a program, a parameter group and a device."""

    def __init__(self, tensors: Sequence[Tracked]) -> None:
        self.tensors, self.program = tensors, tensors[0].recording.step
        self.counters = [name for name, shape in self.program.state.items() if not shape]
        self.counts = [[tracked.state[name].numpy() for name in self.counters] for tracked in tensors]
        self.launches: dict[tuple[int, ...], list[_Launch]] = {}

    def __call__(self, gradients: Sequence[Tensor]) -> None:
        in_step = defaultdict(list)  # tensors that have missed steps have other scalars
        for at, counts in enumerate(self.counts):
            in_step[tuple(map(float, counts))].append(at)
        program, first, inputs = self.program, self.tensors[0], _scalar_inputs(self.program)
        for values, members in in_step.items():
            state = dict.fromkeys(program.state) | dict(zip(self.counters, values, strict=True))
            leaves = interpreter.leaves(program, first.settings.numbers, None, None, state)
            wanted = [*inputs, *(program.results[name] for name in self.counters)]
            found = interpreter.compute(program, leaves, wanted, interpreter.numpy_functions)
            scalars = torch.tensor(found[: len(inputs)], dtype=torch.float64, device="cpu")
            scalars = scalars.to(getattr(torch, program.precision)).to(first.weight.device, non_blocking=True)
            if tuple(members) not in self.launches:
                self.launches[tuple(members)] = [_Launch(self.tensors, pack) for pack in self._packs(members)]
            for launch in self.launches[tuple(members)]:
                launch(gradients, scalars)
            for at in members:
                for count, value in zip(self.counts[at], found[len(inputs) :], strict=True):
                    count[...] = value

    def _packs(self, members: list[int]) -> list[list[int]]:
        alone, packs, filled = [], [[]], 0  # type: list[list[int]], list[list[int]], int
        for at in members:
            if (size := self.tensors[at].weight.numel()) > _SMALL:
                alone.append([at])
                continue
            if filled + size > _LARGEST_PACK:
                packs.append([])
                filled = 0
            packs[-1].append(at)
            filled += size
        return [*alone, *filter(None, packs)]


class _Launch:
    """One large tensor in place, or several small ones through buffers."""

    def __init__(self, tensors: Sequence[Tracked], members: list[int]) -> None:
        self.members, self.program = members, tensors[members[0]].recording.step
        weights = [tensors[at].weight for at in members]
        state = [[tensors[at].state[name] for at in members] for name in _arrays(self.program)]
        self.homes = [weights, *state]
        # Inductor works on a copy of an input that is not aligned, and older versions do not copy it back.
        self.packed = weights[0].numel() <= _SMALL or any(homes[0].data_ptr() % 16 for homes in self.homes)
        if self.packed:
            offsets = [0, *accumulate(weight.numel() for weight in weights)]
            self.arrays = [homes[0].new_zeros(max(offsets[-1], _SHORTEST)) for homes in (*self.homes, weights)]
            self.views = [
                [array.as_strided(w.shape, w.stride(), offset) for w, offset in zip(weights, offsets, strict=False)]
                for array in self.arrays
            ]
        else:
            self.arrays = [_flat(homes[0]) for homes in self.homes]

    def __call__(self, gradients: Sequence[Tensor], scalars: Tensor) -> None:
        own = [gradients[at] for at in self.members]
        if not self.packed:
            _run(self.program, scalars, *self.arrays, _flat(own[0]))
            return
        for views, homes in zip(self.views, (*self.homes, own), strict=True):
            torch._foreach_copy_(views, homes)
        _run(self.program, scalars, *self.arrays)
        for views, homes in zip(self.views, self.homes, strict=False):
            torch._foreach_copy_(homes, views)


def _flat(dense: Tensor) -> Tensor:
    return dense.as_strided((dense.numel(),), (1,)).detach()  # torch.compile would guard on a view's base


def _run(program: Program, scalars: Tensor, *arrays: Tensor) -> None:
    plain, compiled = _functions(program, scalars.device)
    if scalars.device.type not in broken:
        try:
            return compiled(scalars, *arrays)
        except torch._dynamo.exc.TorchDynamoException as error:  # raised before anything has run
            broken.add(scalars.device.type)
            warnings.warn(
                f"torch.compile failed, so Schuss goes on with slower plain tensor code: {error}", stacklevel=2
            )
    return plain(scalars, *arrays)


def _expm1(x: Any) -> Any:
    """Inductor's CPU code takes exp(x) − 1, which loses all the digits of a small x. This uses its series there."""
    series = 1.0
    for k in range(10, 1, -1):
        series = 1 + x * series * (1 / k)
    return torch.where(torch.abs(x) < 0.125, x * series, torch.expm1(x))


def _arrays(program: Program) -> list[str]:
    return [name for name, shape in program.state.items() if shape]


@cache
def _scalar_inputs(program: Program) -> list[int]:
    """The scalars that meet arrays. Constants are compiled in."""
    used = {arg for node in program.nodes if node.shape for arg in node.args}
    used |= {program.results[name] for name in _arrays(program)}
    return [at for at in sorted(used) if not program.nodes[at].shape and program.nodes[at].op != "constant"]


@cache
def _functions(program: Program, device: torch.device) -> tuple[Callable[..., None], Callable[..., None]]:
    """Return f(scalars, weight, *state, gradient), plain and compiled.

    Each has generated code of its own. A shared function would soon meet torch.compile's limit on recompiling.
    """
    graph = fx.Graph()
    tracer, working = fx.proxy.GraphAppendingTracer(graph), getattr(torch, program.precision)
    names = ["scalars", WEIGHT, *_arrays(program), "<gradient>"]
    scalars, *arrays = (fx.Proxy(graph.placeholder(f"input_{i}"), tracer) for i in range(len(names)))
    inputs: dict[str, Any] = dict(zip(names[1:], arrays, strict=True))
    known = interpreter.leaves(
        program,
        dict.fromkeys(program.numbers),
        inputs[WEIGHT].to(working),
        inputs["<gradient>"].to(working),
        dict.fromkeys(program.state) | inputs,
    )
    for i, at in enumerate(_scalar_inputs(program)):
        known[at] = scalars[i] != 0 if program.nodes[at].op in CONDITIONS else scalars[i]  # type: ignore[index]
    wanted, usual = names[1:-1], replay.tensor_functions(program.dtype, program.precision)

    def functions(node: Node) -> Callable[..., Any]:
        return _expm1 if node.op == "expm1" else usual(node)

    values = interpreter.compute(program, known, [program.results[name] for name in wanted], functions)
    aliased = replay.aliased_results(program)
    values = [value.clone() if name in aliased else value for name, value in zip(wanted, values, strict=True)]
    for name, value in zip(wanted, values, strict=True):
        (inputs[name].fill_ if isinstance(value, float) else inputs[name].copy_)(value)
    graph.output(None)
    function = fx.GraphModule(torch.nn.Module(), graph).forward
    return function, torch.compile(function, dynamic=True, fullgraph=True)
