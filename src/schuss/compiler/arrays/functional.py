"""A whole model's step as a pure function of any array library's arrays, for the Keras and Optax adapters.

Matrices of one size and program are stacked, so that they are compiled and decomposed together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from itertools import accumulate, pairwise
from typing import Any

from schuss.compiler.arrays.interpreter import Interpreter, leaves
from schuss.compiler.arrays.layouts import Layout, Route, layout_of
from schuss.compiler.lowering import branching
from schuss.compiler.program import WEIGHT, Program
from schuss.compiler.tracing import Trace, probe, trace
from schuss.errors import InputError
from schuss.rules.rule import Flags, Rule
from schuss.rules.shapes import SCALAR, Shape, size_of

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Library:
    namespace: Any
    """It has NumPy's function names."""
    cast: Callable[[Any, str], Any]
    """Converts an array or a number to a dtype."""
    cond: Callable[[Any, Callable[[], Any], Callable[[], Any]], Any]
    """Calls one of two functions, also in compiled code."""
    matmul: Callable[[Any, Any], Any]
    """At the full precision of its operands."""


@dataclass(frozen=True)
class View:
    """A rule's programs for one tensor."""

    trace: Trace
    layout: Layout

    @property
    def is_flat(self) -> bool:
        """Whether the programs take the tensor as it lies. Otherwise its state has the rule's axes."""
        programs = (self.trace.start, self.trace.step, self.trace.evaluate)
        return not self.layout.stack and all(program.is_flat for program in programs if program)

    @property
    def state(self) -> dict[str, tuple[int, ...]]:
        """The state's shapes by name."""
        return {name: (*self.layout.stack, *self.sizes(shape)) for name, shape in self.trace.step.state.items()}

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        if shape and self.is_flat:
            return self.layout.shape
        return tuple(size_of([axis], self.trace.lengths(self.layout.sizes)) for axis in shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    view: View
    weight: Any
    gradient: Any = None
    state: Mapping[str, Any] = field(default_factory=dict)
    decays: bool = True


class Functional:
    """A configured rule. Its methods take `changed` numbers, which may be arrays, in place of the settings'.

    `flags` replaces those of the settings whose numbers are always given in that way.
    """

    def __init__(self, rule: Rule, settings: Mapping[str, Any], library: Library, flags: Flags = ()) -> None:
        self.rule, self.settings, self.library = rule, dict(settings), library
        fixed, self.numbers = rule.configure(settings)
        self.flags = tuple(dict(fixed + flags).items())
        probe(rule, self.flags)

    def view(self, shape: Sequence[int], dtype: str, route: Route) -> View:
        if "float" not in dtype:
            raise InputError(f"{self.rule.name} cannot optimize weights of dtype {dtype}")
        layout = layout_of(self.rule, tuple(shape), route)
        return View(trace(self.rule, self.flags, layout.sizes, dtype), layout)

    def scheduled(self, changed: Arrays, done: Any) -> Arrays:
        """The changed numbers, and the rates that the settings' `Schedule` gives after so many steps."""
        if not (schedule := self.rule.schedule(self.settings)):
            return changed
        factor = schedule.factor(self.library.cast(done, "float32"), self.library.namespace.minimum)
        rates = {name: rate for name, rate in (self.numbers | changed).items() if name in self.rule.rates}
        return changed | {name: self.library.namespace.multiply(rate, factor) for name, rate in rates.items()}

    def start(self, tensor: Tensor, changed: Arrays) -> Arrays:
        """The state before the first step."""
        return _Batch(self, tensor.view.trace.start, [tensor], changed).finish()[0]

    def evaluate(self, tensor: Tensor, changed: Arrays) -> Any:
        """The weights to evaluate, under a rule that averages."""
        assert tensor.view.trace.evaluate
        return _Batch(self, tensor.view.trace.evaluate, [tensor], changed).finish()[0][WEIGHT]

    def step(self, tensors: Sequence[Tensor], changed: Arrays) -> list[Arrays]:
        """Each tensor's new state, and under `WEIGHT` its weights, in the precision of the arithmetic.

        A tensor without a gradient gets only the state that belongs to the whole model.
        """
        alike = defaultdict(list)
        for each in tensors:
            if each.gradient is not None:
                alike[each if each.view.is_flat else (each.view.trace, each.view.layout.sizes, each.decays)].append(
                    each
                )
        batches = [_Batch(self, members[0].view.trace.step, members, changed) for members in alike.values()]
        for round in range(max((len(batch.plan.sums) for batch in batches), default=0)):
            shares = defaultdict(list)
            for batch in batches:
                for number, share in batch.shares(round).items():
                    shares[number].append(share)
            totals = {number: reduce(self.library.namespace.add, parts) for number, parts in shares.items()}
            for batch in batches:
                batch.receive(round, totals)
        new = {each: its for batch in batches for each, its in zip(batch.tensors, batch.finish(), strict=True)}
        shared = {name: its[name] for each, its in new.items() for name in each.view.trace.shared}
        return [new.get(each) or self._sharing(each.view, shared) for each in tensors]

    def _sharing(self, view: View, shared: Arrays) -> Arrays:
        xp, precision = self.library.namespace, view.trace.step.precision
        return {
            name: xp.broadcast_to(self.library.cast(xp.ravel(shared[name])[0], precision), view.layout.stack)
            for name in view.trace.shared
            if name in shared
        }


class _Batch:
    """One flat tensor as it lies, or any others along a first axis."""

    def __init__(self, owner: Functional, program: Program, tensors: list[Tensor], changed: Arrays) -> None:
        self.library, self.xp, self.tensors, self.view = (
            owner.library,
            owner.library.namespace,
            tensors,
            tensors[0].view,
        )
        self.program, self.plan, self.lengths = (
            program,
            branching(program),
            self.view.trace.lengths(self.view.layout.sizes),
        )
        self.interpreter = _interpreter(self.library, program.dtype, program.precision)
        self.counts = [math.prod(each.view.layout.stack) for each in tensors]
        self.batch = () if self.view.is_flat else (sum(self.counts),)

        numbers = owner.numbers | {name: self.interpreter.array(value) for name, value in changed.items()}
        numbers |= {} if tensors[0].decays else {"weight_decay": 0.0}
        state = {
            name: self._joined([each.state[name] for each in tensors], program.state[name]) for name in tensors[0].state
        }
        weight = self._seen([each.weight for each in tensors])
        gradient = None if tensors[0].gradient is None else self._seen([each.gradient for each in tensors])
        self.known = leaves(program, self.lengths, numbers, weight, gradient, state)
        for at, power in _complements(program):
            base, exponent = self._compute(program, program.nodes[power].args)
            if isinstance(base, float) and 0 < base < 1 and not isinstance(exponent, float):
                self.known[at] = -self.xp.expm1(exponent * math.log(base))

    def shares(self, round: int) -> dict[int, Any]:
        """Its parts of the sums over the model that a round completes, by their numbers."""
        sums = self._sums(round)
        found = self._branched(
            lambda program: [program.nodes[at].args[0] for at in sums.values()], [SCALAR] * len(sums)
        )
        return {number: self.xp.sum(share) for number, share in zip(sums, found, strict=True)}

    def receive(self, round: int, totals: Mapping[int, Any]) -> None:
        self.known |= {at: self.interpreter.array(totals[number]) for number, at in self._sums(round).items()}

    def finish(self) -> list[Arrays]:
        homes = {**self.program.state, WEIGHT: self.program.shape}
        shapes = {name: shape for name, shape in homes.items() if name in self.program.results}
        found = self._branched(lambda program: [program.results[name] for name in shapes], list(shapes.values()))
        results = dict(zip(shapes, found, strict=True))
        if not self.batch:
            return [results]
        return [
            {name: self._laid(each.view, name, value[start:end]) for name, value in results.items()}
            for each, (start, end) in zip(self.tensors, pairwise(accumulate(self.counts, initial=0)), strict=True)
        ]

    def _sums(self, round: int) -> dict[int, int]:
        return self.plan.sums[round] if round < len(self.plan.sums) else {}

    def _compute(self, program: Program, wanted: Sequence[int]) -> list[Any]:
        return self.interpreter.compute(program, self.lengths, self.known, wanted, self.batch)

    def _branched(self, wanted: Callable[[Program], list[int]], shapes: list[Shape]) -> list[Any]:
        """Compute some nodes, with only the branches that a tensor takes.

        Tensors that have missed steps take other branches than the rest, so each branch has a conditional of its own.
        """
        xp, plan, sizes = self.xp, self.plan, list(map(self.view.sizes, shapes))

        def filled(values: Sequence[Any]) -> list[Any]:
            return [self.interpreter.filled(value, its, self.batch) for value, its in zip(values, sizes, strict=True)]

        def merged(program: Program, takes: Any, others: list[Any]) -> list[Any]:
            own = filled(self._compute(program, wanted(program)))
            masks = (xp.reshape(takes, (-1, *[1] * len(its))) for its in sizes)
            return list(map(xp.where, masks, own, others)) if self.batch != (1,) else own

        if not plan.conditions or set(plan.conditions).isdisjoint(
            self.program.needed(wanted(self.program), self.known)
        ):
            return filled(self._compute(self.program, wanted(self.program)))
        digits = map(self.interpreter.array, self._compute(self.program, plan.conditions))
        outcome = reduce(lambda high, low: 2 * high + low, digits)
        found = filled([0.0] * len(shapes))
        for branch, program in enumerate(plan.programs):
            takes = reduce(
                xp.logical_or, (xp.equal(outcome, at) for at, its in enumerate(plan.choices) if its == branch)
            )
            found = self.library.cond(xp.any(takes), partial(merged, program, takes, found), partial(list, found))
        return found

    def _joined(self, arrays: list[Any], shape: Shape) -> Any:
        if not self.batch:
            return self.interpreter.array(arrays[0])
        parts = [
            self.xp.reshape(self.interpreter.array(each), (count, *self.view.sizes(shape)))
            for each, count in zip(arrays, self.counts, strict=True)
        ]
        return self.xp.concatenate(parts) if len(parts) > 1 else parts[0]

    def _seen(self, arrays: list[Any]) -> Any:
        """Weights or gradients with the rule's axes."""
        turned = [
            self.xp.swapaxes(self.xp.reshape(array, (count, *each.view.layout.sizes[::-1])), 1, 2)
            if self.batch and each.view.layout.transposed
            else array
            for array, each, count in zip(arrays, self.tensors, self.counts, strict=True)
        ]
        return self._joined(turned, self.program.shape)

    def _laid(self, view: View, name: str, value: Any) -> Any:
        if name != WEIGHT:
            return self.xp.reshape(value, view.state[name])
        return self.xp.reshape(self.xp.swapaxes(value, 1, 2) if view.layout.transposed else value, view.layout.shape)


@cache
def _interpreter(library: Library, dtype: str, precision: str) -> Interpreter:
    def array(x: Any) -> Any:
        return library.cast(x, precision)

    return Interpreter(library.namespace, array, narrow=lambda x: array(library.cast(x, dtype)), matmul=library.matmul)


@cache
def _complements(program: Program) -> list[tuple[int, int]]:
    """The nodes that are 1 − β^t, and their powers. Subtracting in float32 would lose half of the digits."""
    return [
        (at, args[1])
        for at, (op, args, _, _) in enumerate(program.nodes)
        if op == "subtract"
        and at in program.host
        and program.constant(args[0]) == 1
        and program.nodes[args[1]].op == "power"
    ]
