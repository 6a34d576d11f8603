"""Call a rule on symbols, to obtain its programs."""

import sysconfig
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from schuss.errors import InputError
from schuss.rules import ops
from schuss.rules.program import WEIGHT, Program, linearise
from schuss.rules.rule import Flags, Rule
from schuss.rules.settings import Slot
from schuss.rules.state import State
from schuss.rules.values import FLAT, Shape, Value, apply, lift

HALF_PRECISION = ("float16", "bfloat16")


class RuleError(InputError):
    """A rule cannot be compiled."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The programs of one rule with fixed flags. They share their numbers and their state."""

    start: Program
    """Gives the state before the first step."""
    step: Program
    evaluate: Program | None
    """Gives the weights to evaluate, where those are not the weights being trained."""


@lru_cache(maxsize=1024)
def record(rule: Rule, flags: Flags, shape: Shape = FLAT, dtype: str = "float32") -> Recording:
    """Record a rule for weights of one dtype, which it sees as a flat list or as a tall or wide matrix."""
    numbers: list[str] = []
    settings = {**rule.fixed, **{name: _symbols(flag, numbers) for name, flag in flags}}
    state = State(shape)

    def program(results: Mapping[str, Value]) -> Program:
        shapes = {name: value.shape for name, value in state.stored.items()}
        return Program(*linearise(results), shape, dtype, tuple(numbers), shapes)

    w = _exact_weights(state, shape, dtype)
    new = _call(rule, rule.update, w, Value("gradient", shape=shape), state, **settings)
    if dtype in HALF_PRECISION:
        state["residual"] = new - apply("narrow", new)
    start = program(state.starts)
    if any(node.op in ("gradient", "matmul", "sum") for node in start.nodes):
        raise RuleError(f"{rule.name}: state can start only from the weights and the settings")
    step = program({WEIGHT: new, **state.current})
    if rule.evaluate is None:
        return Recording(start, step, None)
    state.current = dict(state.stored)
    evaluate = program({WEIGHT: _call(rule, rule.evaluate, w, state, **settings)})
    if evaluate.state != step.state:
        raise RuleError(f"{rule.name}: its evaluation weights use state that its update does not keep")
    return Recording(start, step, evaluate)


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
