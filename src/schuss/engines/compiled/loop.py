"""A whole run, from the first batch to the last evaluation, in one compiled call."""

import math
from typing import Any

from numba import types

from schuss.compiler.llvm.jobs import call_job
from schuss.engines.compiled.batches import gather, shuffle
from schuss.engines.compiled.heads import hits, loss
from schuss.engines.compiled.passes import backward, forward, transpose_matrices
from schuss.engines.compiled.records import Layers, Run, Update
from schuss.engines.compiled.regularisers import MOMENTUM
from schuss.engines.compiled.vectors import copy
from schuss.engines.training import (
    COLUMNS,
    FIRST_STATISTIC,
    STEP,
    TRAINING_ACCURACY,
    TRAINING_LOSS,
    VALIDATION_ACCURACY,
    VALIDATION_LOSS,
)
from schuss.kernels import matrices
from schuss.kernels.calls import routine
from schuss.kernels.compiling import compiled, inner, once
from schuss.kernels.machine import FLOAT, doubles, floats, flush_subnormals, integers, restore_mode

_BLOCK = 256
SUMS = 3 * _BLOCK
"""The floats that the statistics need at `sums`."""

_INDICES, _RECORD = types.int64[::1], types.float64[::1]


@routine(types.void(Run, types.int64, _RECORD, types.int64))
def _add_moments(run: Any, values: int, record: Any, column: int) -> None:
    """Add the mean and standard deviation of the values, and of their sizes, to four columns."""
    # Sums in a fixed order do not vectorise; a block of separate sums does.
    sums, sizes, squares = floats(run.sums), floats(run.sums + _BLOCK * FLOAT), floats(run.sums + 2 * _BLOCK * FLOAT)
    width = min(_BLOCK, run.trained_size)
    for i in range(width):
        sums[i] = sizes[i] = squares[i] = 0
    for start in range(0, run.trained_size, _BLOCK):
        x = floats(values + start * FLOAT)
        for i in range(min(_BLOCK, run.trained_size - start)):
            sums[i] += x[i]
            sizes[i] += abs(x[i])
            squares[i] += x[i] * x[i]
    mean = size = square = 0.0
    for i in range(width):
        mean, size, square = mean + sums[i], size + sizes[i], square + squares[i]
    for at, first in enumerate((mean / run.weight_count, size / run.weight_count)):
        record[column + 2 * at] += first
        record[column + 2 * at + 1] += math.sqrt(max(square / run.weight_count - first * first, 0.0))


@inner
def _update_and_measure(run: Any, update: Any, record: Any) -> None:
    copy(run.evaluated, run.weights, run.trained_size)
    call_job(update.worker, update.step)
    change, weights = floats(run.evaluated), floats(run.weights)
    for i in range(run.trained_size):
        change[i] = weights[i] - change[i]
    _add_moments(run, run.gradients, record, FIRST_STATISTIC)
    _add_moments(run, run.evaluated, record, FIRST_STATISTIC + 4)


@routine(types.void(Run, Layers, Update, _INDICES, _RECORD, _INDICES))
def _train_interval(run: Any, layers: Any, update: Any, order: Any, record: Any, cancelled: Any) -> None:
    """Train up to the next validation, or stop at the first loss that is not finite."""
    total, right, seen, samples, last = 0.0, 0.0, 0, 0, layers[len(layers) - 1]
    for step in range(min(run.interval, run.last_step - run.steps)):
        if run.position == 0:
            run.random = shuffle(run.random, order)
        rows = min(run.batch_size, run.epoch_rows - run.position)
        gather(run, layers[0], run.training_x, run.training_y, order, run.position, rows)
        run.position = run.position + rows if run.position + rows < run.epoch_rows else 0
        transpose_matrices(layers, run.weights)
        forward(layers, run.weights, rows, MOMENTUM, run.dropout, run.seed + run.steps * len(layers))
        total, seen = total + loss(last, run.head, run.y, rows), seen + rows
        if cancelled[0] or not math.isfinite(total):
            total = math.nan
            break
        backward(layers, run.weights, run.gradients, rows)
        for at in range(update.rate_count if run.factors else 0):
            rate = integers(update.rates)[at]
            doubles(update.numbers)[rate] = doubles(update.peaks)[rate] * doubles(run.factors)[run.steps]
        if run.sampling:
            right += hits(last, run.head, run.y, rows)
        if run.sampling and step % run.sampling == 0:
            _update_and_measure(run, update, record)
            samples += 1
        else:
            call_job(update.worker, update.step)
        run.steps += 1
    record[STEP], record[TRAINING_LOSS], record[TRAINING_ACCURACY] = run.steps, total / seen, right / seen
    for column in range(FIRST_STATISTIC, COLUMNS):
        record[column] /= samples


@routine(types.void(Run, Layers, Update, _INDICES, _INDICES, _RECORD))
def _validate(run: Any, layers: Any, update: Any, order: Any, checked: Any, record: Any) -> None:
    copy(run.evaluated, run.weights, run.size)
    if update.evaluation:
        call_job(update.worker, update.evaluation)
    transpose_matrices(layers, run.evaluated)
    for batch in range(run.calibration):
        gather(run, layers[0], run.training_x, run.training_y, order, batch * run.batch_size, run.batch_size)
        forward(layers, run.evaluated, run.batch_size, 1 / (batch + 1), 0.0, 0)
    total, right, last = 0.0, 0.0, layers[len(layers) - 1]
    for start in range(0, len(checked), run.batch_size):
        rows = min(run.batch_size, len(checked) - start)
        gather(run, layers[0], run.validation_x, run.validation_y, checked, start, rows)
        forward(layers, run.evaluated, rows, 0.0, 0.0, 0)
        total += loss(last, run.head, run.y, rows)
        if run.sampling:
            right += hits(last, run.head, run.y, rows)
    record[VALIDATION_LOSS], record[VALIDATION_ACCURACY] = total / len(checked), right / len(checked)


def _train(runs: Any, layers: Any, updates: Any, order: Any, checked: Any, history: Any, cancelled: Any) -> None:
    run, update, mode = runs[0], updates[0], flush_subnormals()
    lowest, best = math.inf, 0
    for at in range(len(history)):
        record = history[at]
        _train_interval(run, layers, update, order, record, cancelled)
        if not len(checked):
            record[VALIDATION_LOSS] = record[TRAINING_LOSS]
        elif math.isfinite(record[TRAINING_LOSS]):
            _validate(run, layers, update, order, checked, record)
        if not math.isfinite(record[TRAINING_LOSS] + record[VALIDATION_LOSS]):
            run.diverged = 1
            break
        run.validations += 1
        if record[VALIDATION_LOSS] < lowest:
            lowest, best = record[VALIDATION_LOSS], at
            copy(run.best, run.evaluated if len(checked) else run.weights, run.size)
        elif at - best >= run.patience:
            break
        if record[TRAINING_LOSS] < run.target_loss:
            break
    restore_mode(mode)


def _predict(layers: Any, weights: int, x: int, total_rows: int, batch_size: int, target: int) -> None:
    first, last = layers[0], layers[len(layers) - 1]
    transpose_matrices(layers, weights)
    for start in range(0, total_rows, batch_size):
        rows = min(batch_size, total_rows - start)
        copy(first.incoming, x + start * first.inputs * FLOAT, rows * first.inputs)
        forward(layers, weights, rows, 0.0, 0.0, 0)
        copy(target + start * last.outputs * FLOAT, last.outgoing, rows * last.outputs)


@once
def entry_points() -> tuple[Any, Any]:
    """Compile or load the functions that train and predict."""
    matrices.link("float32")
    for each in (gather, forward, backward, loss, hits, _add_moments, _train_interval, _validate):
        each.link()
    return (
        compiled(
            _train, types.void(Run[::1], Layers, Update[::1], _INDICES, _INDICES, types.float64[:, ::1], _INDICES)
        ),
        compiled(_predict, types.void(Layers, *[types.int64] * 5)),
    )
