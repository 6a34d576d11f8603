"""Descend a test function, in float64.

Under a rule that treats each weight alone, all starts are laid end to end and one call of its kernel steps them all.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numba import types

from schuss.compiler.llvm.jobs import call_job
from schuss.compiler.tracing import trace
from schuss.data.surfaces import Surface
from schuss.engines.compiled import records
from schuss.engines.compiled.dense import Cancellation
from schuss.engines.compiled.updates import Part, Update
from schuss.kernels.calls import by_address
from schuss.kernels.compiling import c_function, compiled, inner, once
from schuss.kernels.machine import flush_subnormals, integers, restore_mode
from schuss.kernels.memory import address
from schuss.rules.rule import Rule

_DOUBLE = 8  # bytes
_WEIGHTS, _GRADIENTS, _EVALUATED = range(3)


@dataclass(frozen=True)
class Descents:
    """One value for each start."""

    steps: np.ndarray
    values: np.ndarray
    """The last; not finite if the run diverged."""
    path: np.ndarray
    """Of a traced run: [steps + 1, coordinates]."""
    seconds: float


def descend(
    surface: Surface,
    starts: np.ndarray,
    rule: Rule,
    settings: Mapping[str, Any],
    limit: int,
    cancellation: Cancellation | None = None,
    traced: bool = False,
) -> Descents:
    """Step from each start until its value is below the target, or `limit` times. Only a lone start can be traced."""
    count, size = starts.shape
    if count > 1 and not trace(rule, rule.configure(settings).flags, (size,), "float64").is_elementwise:
        each = [descend(surface, start[None], rule, settings, limit, cancellation) for start in starts]
        steps, values = np.concatenate([its.steps for its in each]), np.concatenate([its.values for its in each])
        return Descents(steps, values, each[0].path, sum(its.seconds for its in each))
    points = np.zeros((3, count, size))
    points[_WEIGHTS] = starts
    update = Update(rule, settings, [Part(0, (starts.size,))], *points.reshape(3, -1))
    # What must move when a run's place is given to another, and where the kernels read how many weights are left.
    state = update.step.targets[0].state.values() if count > 1 else ()
    moving = np.array([address(array) for array in (*points, *state) if array.ndim])
    listings = [each.listings[0] for each in (update.step, update.evaluation) if each and count > 1]
    lengths = np.array([word for listing in listings for word in listing.sizes()], np.int64)
    steps, values, path = np.zeros(count, np.int64), np.zeros(count), np.zeros(((limit + 1) * traced, size))
    task = (_compiled(surface.function).address, np.array(surface.box), surface.target, limit)
    runs = (update.record, lengths, points, moving, np.arange(count))
    entry_point, started = _entry_point(), perf_counter()
    with update.step.alone():
        entry_point(*task, *runs, steps, values, path, (cancellation or Cancellation()).flag)
    return Descents(steps, values, path[: steps[0] + 1], perf_counter() - started)


def replay(rule: Rule, settings: Mapping[str, Any], gradients: np.ndarray) -> np.ndarray:
    """Return the update that a rule makes of each of these gradients, [steps, weights], which ignore its steps."""
    weights, gradient, copy = np.zeros((3, gradients.shape[1]))
    update = Update(rule, settings, [Part(0, weights.shape)], weights, gradient, copy)
    path = np.zeros((len(gradients) + 1, len(weights)))
    for t, gradient[:] in enumerate(gradients, 1):
        update.step.launch()
        path[t] = weights
    return np.diff(path, axis=0)


_call = by_address(types.float64(*[types.int64] * 3))
"""Calls the test function at an address, so that the loop is compiled once for all of them."""


@inner
def _move(moving: Any, target: int, source: int, size: int) -> None:
    for at in range(len(moving)):
        bits = integers(moving[at])
        for j in range(size):
            bits[target * size + j] = bits[source * size + j]


def _descend(
    function: int,
    box: Any,
    target: float,
    limit: int,
    updates: Any,
    lengths: Any,
    points: Any,
    moving: Any,
    owners: Any,
    steps: Any,
    values: Any,
    path: Any,
    cancelled: Any,
) -> None:
    update, active, size, mode = updates[0], len(owners), len(box), flush_subnormals()
    for t in range(limit + 1):
        shown = _EVALUATED if update.evaluation and t else _WEIGHTS
        if shown == _EVALUATED:
            for i in range(active):
                for j in range(size):
                    points[_EVALUATED, i, j] = points[_WEIGHTS, i, j]
            call_job(update.worker, update.evaluation)
        for j in range(size if len(path) else 0):
            path[t, j] = points[shown, 0, j]
        for i in range(active - 1, -1, -1):
            offset = i * size * _DOUBLE
            value = _call(function, t + 1, moving[shown] + offset, moving[_GRADIENTS] + offset)
            if shown == _EVALUATED:
                _call(function, t + 1, moving[_WEIGHTS] + offset, moving[_GRADIENTS] + offset)
            if value < target or not math.isfinite(value) or t == limit:
                active -= 1
                steps[owners[i]], values[owners[i]], owners[i] = t, value, owners[active]
                _move(moving, i, active, size)
        if not active or cancelled[0]:
            break
        for at in range(len(lengths)):
            integers(lengths[at])[0] = active * size
        call_job(update.worker, update.step)
        for j in range(size):
            low, high = box[j, 0], box[j, 1]
            for i in range(active):
                x = points[_WEIGHTS, i, j]
                points[_WEIGHTS, i, j] = low if x < low else high if x > high else x  # NaN stays
    restore_mode(mode)


@once
def _compiled(function: Any) -> Any:
    return c_function(function, types.float64(types.int64, *[types.CPointer(types.float64)] * 2))


@once
def _entry_point() -> Any:
    whole, real = types.int64, types.float64
    task = (whole, real[:, ::1], real, whole)
    state = (records.Update[::1], whole[::1], real[:, :, ::1], whole[::1], whole[::1])
    return compiled(_descend, types.void(*task, *state, whole[::1], real[::1], real[:, ::1], whole[::1]))
