"""Call a rule on symbols, to obtain its programs."""

import sysconfig
import traceback
from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import prod
from pathlib import Path
from typing import Any

from schuss.compiler.program import MATRIX_ROUTINES, WEIGHT, Program, linearise
from schuss.errors import InputError
from schuss.rules import modifiers, ops
from schuss.rules.rule import Flags, Rule
from schuss.rules.settings import Slot
from schuss.rules.shapes import FLAT, SCALAR, Shape, axes_of
from schuss.rules.state import State
from schuss.rules.values import Value, apply, lift

HALF_PRECISION = ("float16", "bfloat16")


class RuleError(InputError):
    """A rule cannot be compiled."""


@dataclass(frozen=True)
class Trace:
    """The programs of one rule with fixed flags. They share their shape, their numbers and their state."""

    start: Program
    """Gives the state before the first step."""
    step: Program
    evaluate: Program | None
    """Gives the weights to evaluate, where those are not the weights being trained."""
    shared: tuple[str, ...]
    """The scalar state that belongs to the whole model."""

    @property
    def is_elementwise(self) -> bool:
        return all(program.is_elementwise for program in (self.start, self.step, self.evaluate) if program)

    def lengths(self, sizes: tuple[int, ...]) -> dict[str, int]:
        """The length of each of the programs' axes, for the sizes that were traced."""
        return dict(zip(self.step.shape, [prod(sizes)] if self.step.shape == FLAT else sizes, strict=True))


def seen_as(rule: Rule, sizes: tuple[int, ...], hidden: bool) -> tuple[int, ...]:
    """The sizes with which a tensor reaches a rule. A hidden convolution is a matrix of [outputs, the rest]."""
    if not rule.matrices:
        return sizes
    return (sizes[0], prod(sizes[1:])) if hidden and len(sizes) >= 2 else (prod(sizes),)


@lru_cache(maxsize=4096)
def trace(rule: Rule, flags: Flags, sizes: tuple[int, ...], dtype: str = "float32") -> Trace:
    """Trace a rule for weights of one dtype and size. Sizes that the rule treats alike give equal traces."""
    found = Context().run(_trace, rule, flags, axes_of(sizes), dtype)
    programs = [found.start, found.step, found.evaluate]
    if rule.matrices or not all(program.is_flat for program in programs if program):
        return _canonical(found)
    return _canonical(Trace(*(program and _flattened(program) for program in programs), found.shared))  # type: ignore[arg-type,call-arg]


def probe(rule: Rule, flags: Flags) -> Trace:
    """Trace a rule before its weights are known, so that a mistake shows early. It may need more than a vector."""
    try:
        return trace(rule, flags, (2,))
    except RuleError:
        if rule.matrices:
            raise
    return trace(rule, flags, (3, 2))


@cache
def _canonical(found: Trace) -> Trace:
    """The first of equal traces, so that what is worked out about it is worked out once."""
    return found


def _trace(rule: Rule, flags: Flags, shape: Shape, dtype: str) -> Trace:
    numbers: list[str] = []
    settings = {**rule.fixed, **{name: _symbols(flag, numbers) for name, flag in flags}}
    state, sums = State(shape), list[Value]()
    ops.MODEL_SUMS.set(sums)

    def program(results: Mapping[str, Value]) -> Program:
        shapes = {name: tuple(map(str, value.shape)) for name, value in state.stored.items()}
        return Program(*linearise(results), tuple(map(str, shape)), dtype, tuple(numbers), shapes)

    w = _exact_weights(state, shape, dtype)
    new = _call(rule, rule.update, w, Value("gradient", shape=shape), state, **settings)
    if dtype in HALF_PRECISION:
        state["residual"] = new - apply("narrow", new)
    start = program(state.starts)
    if any(node.op in {"gradient", "model_sum", *MATRIX_ROUTINES} for node in start.nodes):
        raise RuleError(f"{rule.name}: state can start only from the weights and the settings")
    # A tensor counts in a sum over the model even if only other tensors use it.
    step = program({WEIGHT: new, **state.current, **{f"<sum {each.label}>": each for each in sums}})
    if any(node.op == "mod" and at not in step.host for at, node in enumerate(step.nodes)):
        raise RuleError(f"{rule.name}: the period of `state.every` must follow from the settings and the step count")
    if not rule.averages(settings):
        return Trace(start, step, None, tuple(state.shared))
    state.current = dict(state.stored)
    shipped = _call(rule, rule.evaluate, w, state, **settings) if rule.evaluate else modifiers.average(w, state)
    evaluate = program({WEIGHT: shipped})
    if evaluate.state != step.state:
        raise RuleError(f"{rule.name}: its evaluation weights use state that its update does not keep")
    if any(node.op == "model_sum" for node in evaluate.nodes):
        raise RuleError(f"{rule.name}: its evaluation weights cannot depend on a sum over the model")
    return Trace(start, step, evaluate, tuple(state.shared))


def _flattened(program: Program) -> Program:
    """The same program for weights of any shape, which it is compiled for once."""

    def flat(shape: Shape) -> Shape:
        return FLAT if shape else SCALAR

    nodes = tuple(
        node._replace(shape=flat(node.shape), label=FLAT[0] if node.op == "length" else node.label)
        for node in program.nodes
    )
    return replace(program, nodes=nodes, shape=FLAT, state={name: flat(its) for name, its in program.state.items()})


def _symbols(flag: Any, numbers: list[str]) -> Any:
    if isinstance(flag, tuple):
        return tuple(_symbols(part, numbers) for part in flag)
    if isinstance(flag, Slot):
        numbers.append(flag.name)
        return Value("number", label=flag.name)
    return flag


def _exact_weights(state: State, shape: Shape, dtype: str) -> Value:
    """Half-precision weights get back what rounding took from them, so that small updates add up."""
    stored = Value("weight", shape=shape)
    if dtype not in HALF_PRECISION:
        return stored
    exact = stored + state["residual"]
    # A residual that no longer rounds away belongs to a weight that has since been overwritten.
    return ops.where(apply("narrow", exact) == stored, exact, stored)


def _call(rule: Rule, function: Callable[..., Value], w: Value, *args: Any, **settings: Any) -> Value:
    try:
        new = function(w, *args, **settings)
    except InputError:
        raise
    except Exception as error:
        raise RuleError(f"{rule.name} cannot be compiled: {error}\n{_culprit(error)}") from error
    if not isinstance(new, Value) or new.shape != w.shape:
        raise RuleError(f"{rule.name} must return the new weights, such as `w - lr * g`")
    return lift(new)


def _culprit(error: Exception) -> str:
    """Name the innermost line of the user's own code that led to an error."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    frame = (own or frames)[-1]
    return f"  {frame.filename}, line {frame.lineno}: {frame.line}"
