"""A step as plain tensor code, which runs on every device and on tensor subclasses such as DTensor.

Tensors of one size and program are stacked, and take each operation together.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from schuss.compiler.arrays.interpreter import NUMPY, Interpreter, leaves
from schuss.compiler.arrays.library import decomposed, is_coarse
from schuss.compiler.backend import ABSENT, Backend, Target
from schuss.compiler.lowering import branching
from schuss.compiler.program import WEIGHT, Program
from schuss.rules.shapes import Shape, size_of

_LARGEST_BATCH = 2**21  # elements
_VIEWS = ("weight", "state", "coarse", "transpose", "reshape", "repeat")
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
}


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is of no subclass that could compute in its own way, as DTensor does."""
    return type(tensor) in (Tensor, nn.Parameter)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "placements")


def scalar_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64  # Apple's GPUs have no float64


class TensorStep(Backend):
    """Targets lie on one device, in any layout. Nothing changes until a target's last round."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__(targets)
        self.device = targets[0].weight.device
        alike = defaultdict(list)
        for at, each in enumerate(targets):
            alike[each.program, *each.lengths.values(), is_ordinary(each.weight) or each].append(at)
        self.groups = []
        for members in alike.values():
            most = max(1, _LARGEST_BATCH // targets[members[0]].weight.numel())
            self.groups += [members[start : start + most] for start in range(0, len(members), most)]
        self.totals = torch.zeros(self.sums, dtype=scalar_dtype(self.device), device=self.device)
        self._batches: list[_Batch] = []

    def send(self, addresses: np.ndarray, gradients: Sequence[Any]) -> None:
        present = [[at for at in members if addresses[at] != ABSENT] for members in self.groups]
        self._batches = [
            batch
            for members in filter(None, present)
            for batch in _batches([self.targets[at] for at in members], [gradients[at] for at in members])
        ]
        if self.sums:
            self.totals.zero_()

    def run(self, round: int) -> None:
        for batch in self._batches:
            sums = branching(batch.targets[0].program).sums
            totals = {at: self.totals[number] for done in sums[:round] for number, at in done.items()}
            if round == len(sums):
                batch.finish(totals)
            elif round < len(sums):
                shares = batch.compute(totals, [batch.program.nodes[at].args[0] for at in sums[round].values()])
                for number, share in zip(sums[round], shares, strict=True):
                    self.totals[number] += share.sum() if torch.is_tensor(share) else share * batch.count
        if round == len(self.completed) - 1:
            self._batches = []  # they hold the gradients


def _batches(targets: list[Target], gradients: list[Any]) -> Iterator["_Batch"]:
    """Run the head for all, and divide them by the branch that it chooses."""
    program, lengths, plan = targets[0].program, targets[0].lengths, branching(targets[0].program)
    numbers = dict(zip(program.numbers, np.array([each.numbers for each in targets]).T, strict=True))
    scalars = {str(node.label) for at, node in enumerate(program.nodes) if node.op == "state" and at in program.host}
    counts = {name: np.array([each.state[name].view(-1)[0].item() for each in targets]) for name in scalars}
    with np.errstate(all="ignore"):
        found = NUMPY.compute(program, lengths, leaves(program, lengths, numbers, state=counts), program.host)
    host = {at: np.broadcast_to(value, len(targets)) for at, value in zip(program.host, found, strict=True)}
    outcomes = sum(
        (host[at] << digit for digit, at in enumerate(reversed(plan.conditions))), np.zeros(len(targets), int)
    )
    branches = np.array(plan.choices)[outcomes]
    for branch in np.unique(branches):
        chosen = np.flatnonzero(branches == branch)
        own = {at: values[chosen] for at, values in host.items()}
        yield _Batch(plan.programs[branch], [targets[at] for at in chosen], [gradients[at] for at in chosen], own)


class _Batch:
    def __init__(
        self, program: Program, targets: list[Target], gradients: list[Any], host: dict[int, np.ndarray]
    ) -> None:
        self.program, self.targets, self.gradients, self.host = program, targets, gradients, host
        self.counts, self.lengths = [each.count for each in targets], targets[0].lengths
        self.count, self.device = sum(self.counts), targets[0].weight.device
        self.batch = (self.count,) if self.count > 1 else ()
        self.as_they_lie = not self.batch and program.is_flat
        self.interpreter = _interpreter(program.dtype, program.precision, self.device, is_coarse(targets[0]))

    def compute(self, totals: dict[int, Tensor], wanted: list[int]) -> list[Any]:
        program, known = self.program, {at: total.expand(self.batch) for at, total in totals.items()}
        needed = program.needed(wanted, {*self.host, *known})
        for at in {*wanted, *(arg for each in needed for arg in program.nodes[each].args)} & self.host.keys():
            known[at] = self._scalar(self.host[at])
        for at in needed:
            op, _, shape, label = program.nodes[at]
            if op in ("weight", "gradient", "state"):
                known[at] = self._load(self.gradients if op == "gradient" else self._homes(str(label or WEIGHT)), shape)
        return self.interpreter.compute(program, self.lengths, known, wanted, self.batch)

    def finish(self, totals: dict[int, Tensor]) -> None:
        program, whole = self.program, self.targets[0].program
        results = {name: at for name, at in program.results.items() if name == WEIGHT or name in program.state}
        for name in whole.counters:
            for target, value in zip(self.targets, self.host[results.pop(name)], strict=True):
                target.state[name].fill_(value)
        results = {name: at for name, at in results.items() if program.nodes[at][::3] != ("state", name)}
        values = self.compute(totals, list(results.values()))
        # A view of an input, as in `state["last"] = w`, would be overwritten before its turn.
        views = [program.nodes[at].op in _VIEWS for at in results.values()]
        values = [
            value.clone() if is_view and torch.is_tensor(value) else value
            for value, is_view in zip(values, views, strict=True)
        ]
        for name, value in zip(results, values, strict=True):
            self._store(self._homes(name), value, program.state.get(name, program.shape))

    def _homes(self, name: str) -> list[Tensor]:
        return [each.weight if name == WEIGHT else each.state[name] for each in self.targets]

    def _sizes(self, shape: Shape) -> list[int]:
        return [size_of([axis], self.lengths) for axis in shape]

    def _scalar(self, values: np.ndarray) -> Any:
        if len(values) == 1 or (values == values[0]).all():
            return values[0].item()
        dtype = torch.bool if values.dtype == bool else scalar_dtype(self.device)
        return torch.tensor(np.repeat(values, self.counts), dtype=dtype, device=self.device)

    def _load(self, tensors: list[Tensor], shape: Shape) -> Tensor:
        dtype = getattr(torch, self.program.precision) if shape else scalar_dtype(self.device)
        if self.as_they_lie:
            return tensors[0].detach().to(dtype)
        # A rule that looks along axes needs all of a sharded tensor.
        whole = (each.full_tensor() if is_sharded(each) else each for each in map(Tensor.detach, tensors))  # type: ignore[attr-defined]
        parts = [
            each.reshape(*[-1] * len(self.batch), *self._sizes(shape)) if shape or self.batch else each
            for each in whole
        ]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype)

    def _store(self, homes: list[Tensor], value: Any, shape: Shape) -> None:
        if not torch.is_tensor(value):
            for home in homes:
                home.fill_(value)
        elif self.as_they_lie:
            homes[0].copy_(value) if value.ndim else homes[0].fill_(value)
        else:
            value = value.view(-1, *[1] * len(shape)) if self.batch and value.ndim == 1 else value
            value = value.expand((*self.batch, *self._sizes(shape)))
            parts = value.split(self.counts) if self.batch else [value]
            for home, part in zip(homes, parts, strict=True):
                home.copy_(_laid_like(home, part.reshape(home.shape)))


def _laid_like(home: Any, whole: Tensor) -> Tensor:
    if not is_sharded(home):
        return whole
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(whole, home.device_mesh).redistribute(placements=home.placements)


class _TensorInterpreter(Interpreter):
    def total(self, x: Any, shape: Shape, batch: tuple[int, ...]) -> Any:
        total = super().total(self.array(x), shape, batch)
        total = total.full_tensor() if is_sharded(total) else total
        return total if shape else total.to(scalar_dtype(total.device))

    def meeting(self, operands: list[Any], shapes: list[Shape], rank: int) -> list[Any]:
        """Unlike a single number, a batch of scalars would raise the arrays' precision."""
        dtypes = [
            each.dtype for each, shape in zip(operands, shapes, strict=True) if shape and each.is_floating_point()
        ]
        return [
            each
            if shape or not torch.is_tensor(each) or each.dtype == torch.bool
            else (each.to(dtypes[0]) if dtypes else self.array(each))
            for each, shape in zip(super().meeting(operands, shapes, rank), shapes, strict=True)
        ]


@cache
def _interpreter(dtype: str, precision: str, device: torch.device, coarse: bool) -> Interpreter:
    stored, working = getattr(torch, dtype), getattr(torch, precision)

    def array(x: Any) -> Tensor:
        return x.to(working) if torch.is_tensor(x) else torch.tensor(x, dtype=working, device=device)

    def where(condition: Any, yes: Any, no: Any) -> Any:
        if isinstance(condition, bool):
            like = max((each for each in (yes, no) if torch.is_tensor(each)), key=Tensor.dim)
            condition = torch.full_like(like, condition, dtype=torch.bool)
        if isinstance(yes, float) and isinstance(no, float):  # two numbers would give the default dtype
            yes = torch.full_like(condition, yes, dtype=working if condition.ndim else scalar_dtype(device))
        return torch.where(condition, yes, no)

    return _TensorInterpreter(
        torch,
        array,
        **_OPERATORS,
        maximum=partial(_extreme, torch.maximum, "min"),
        minimum=partial(_extreme, torch.minimum, "max"),
        where=where,
        narrow=lambda x: x.to(stored).to(working),
        coarse=lambda x: x.bfloat16() if coarse else x,
        matmul=lambda a, b: a @ b if a.dtype == b.dtype else array(a) @ array(b),
        qr=partial(decomposed, "qr"),
        eigh=partial(decomposed, "eigh"),
    )


def _extreme(of_tensors: Callable[..., Any], bound: str, a: Any, b: Any) -> Any:
    a, b = (b, a) if isinstance(a, float) else (a, b)
    if not isinstance(b, float) and not is_sharded(a) and not is_sharded(b):
        return of_tensors(a, b)
    if not isinstance(b, float):  # PyTorch 2.6's DTensor has no maximum or minimum
        return torch.where((a < b if bound == "min" else a > b) | b.isnan(), b, a)
    overflows = isinstance(a, Tensor) and abs(b) > torch.finfo(a.dtype).max  # which clamping refuses
    return a.clamp(**{bound: b * math.inf if overflows else b})
