"""A whole run, from the first batch to the last evaluation, in one compiled call."""

import math
from typing import Any

import numpy as np
from numba import from_dtype, types

from schuss.engines.compiled.passes import LAYER, backward, forward, loss, transpose_matrices
from schuss.kernels import matrices
from schuss.kernels.compiling import compiled, inner, once
from schuss.kernels.machine import call_kernel, floats, flush_subnormals, restore_mode


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, np.int64) for name in names.split()]


RUN = np.dtype(
    [
        *_integers("head epochs batch_size patience training_rows validation_rows size"),
        # Addresses. `y` holds one batch's targets; the three sets of weights and the gradients have `size` floats.
        *_integers("training_x training_y validation_x validation_y y one weights gradients evaluated best"),
        ("random", np.uint64),
        *_integers("steps finished_epochs diverged"),  # the results
    ]
)

UPDATE = np.dtype(_integers("step step_record evaluate evaluate_record numbers size"))
"""One call of a rule's kernel: see `kernels.binding.Bound`."""

_FLOAT = 4  # bytes


@inner
def _copy(target: int, source: int, size: int) -> None:
    to, of = floats(target), floats(source)
    for i in range(size):
        to[i] = of[i]


@inner
def _shuffle(run: Any, order: Any) -> None:
    """Fisher and Yates's shuffle, drawing from SplitMix64 (Steele, Lea and Flood 2014)."""
    for i in range(1, len(order)):
        run.random += np.uint64(0x9E3779B97F4A7C15)
        bits = (run.random ^ run.random >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        j = (bits >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        order[i], order[j] = order[j], order[i]


@inner
def _train_epoch(run: Any, layers: Any, updates: Any, order: Any, cancelled: Any) -> float:
    """Return the mean loss, or stop at the first loss that is not finite."""
    total, width, x = 0.0, layers[0].inputs, layers[0].incoming
    for start in range(0, run.training_rows, run.batch_size):
        rows = min(run.batch_size, run.training_rows - start)
        for i in range(rows):
            row = order[start + i]
            _copy(x + i * width * _FLOAT, run.training_x + row * width * _FLOAT, width)
            floats(run.y)[i] = floats(run.training_y)[row]
        transpose_matrices(layers, run.weights)
        forward(layers, run.weights, x, rows)
        total += loss(layers[len(layers) - 1], run.head, run.y, rows)
        if cancelled[0] or not math.isfinite(total):
            return math.nan
        backward(layers, run.weights, run.gradients, run.one, rows)
        for at in range(len(updates)):
            update = updates[at]
            call_kernel(update.step, update.step_record, update.numbers, 0, update.size, 1)
        run.steps += 1
    return total / run.training_rows


@inner
def _validate(run: Any, layers: Any, updates: Any) -> float:
    _copy(run.evaluated, run.weights, run.size)
    for at in range(len(updates)):
        update = updates[at]
        if update.evaluate:
            call_kernel(update.evaluate, update.evaluate_record, update.numbers, 0, update.size, 0)
    transpose_matrices(layers, run.evaluated)
    total = 0.0
    for start in range(0, run.validation_rows, run.batch_size):
        rows = min(run.batch_size, run.validation_rows - start)
        forward(layers, run.evaluated, run.validation_x + start * layers[0].inputs * _FLOAT, rows)
        total += loss(layers[len(layers) - 1], run.head, run.validation_y + start * _FLOAT, rows)
    return total / run.validation_rows


def _train(runs: Any, layers: Any, updates: Any, order: Any, losses: Any, cancelled: Any) -> None:
    run, mode = runs[0], flush_subnormals()
    lowest, best_epoch = math.inf, 0
    for epoch in range(run.epochs):
        _shuffle(run, order)
        losses[0, epoch] = _train_epoch(run, layers, updates, order, cancelled)
        losses[1, epoch] = _validate(run, layers, updates)
        if not math.isfinite(losses[0, epoch] + losses[1, epoch]):
            run.diverged = 1
            break
        run.finished_epochs += 1
        if losses[1, epoch] < lowest:
            lowest, best_epoch = losses[1, epoch], epoch
            _copy(run.best, run.evaluated, run.size)
        elif epoch - best_epoch >= run.patience:
            break
    restore_mode(mode)


def _predict(layers: Any, weights: int, x: int, total_rows: int, batch_size: int, target: int) -> None:
    last = layers[len(layers) - 1]
    transpose_matrices(layers, weights)
    for start in range(0, total_rows, batch_size):
        rows = min(batch_size, total_rows - start)
        forward(layers, weights, x + start * layers[0].inputs * _FLOAT, rows)
        _copy(target + start * last.outputs * _FLOAT, last.outgoing, rows * last.outputs)


@once
def entry_points() -> tuple[Any, Any]:
    """Compile or load the functions that train and predict."""
    matrices.link("float32")
    runs, layers, updates = (from_dtype(dtype)[::1] for dtype in (RUN, LAYER, UPDATE))
    return (
        compiled(
            _train,
            types.void(runs, layers, updates, types.int64[::1], types.float64[:, ::1], types.int64[::1]),
        ),
        compiled(_predict, types.void(layers, *[types.int64] * 5)),
    )
