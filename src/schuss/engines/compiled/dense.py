"""Train a dense network, and predict with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from schuss.engines.compiled import loop
from schuss.engines.compiled.layout import Layers, layout_of
from schuss.engines.compiled.passes import HEADS
from schuss.engines.training import Trained, Training
from schuss.kernels.binding import address, aligned, bind
from schuss.rules.recording import record
from schuss.rules.rule import Rule
from schuss.rules.values import FLAT, matrix_shape
from schuss.tasks.tables import Encoded

_ONE = np.ones(1, np.float32)
_PREDICTION_BATCH = 128


class Cancellation:
    """Stops running compiled code, which a signal does not reach. A cancelled run's result is meaningless."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int64)

    def cancel(self) -> None:
        self.flag[0] = 1


def train(
    data: Encoded,
    layers: Layers,
    rule: Rule,
    settings: Mapping[str, Any],
    training: Training,
    seed: int,
    cancellation: Cancellation | None = None,
) -> Trained:
    """Train from the given layers. `seed` sets the order of the rows. The test rows are not read."""
    flags, numbers = rule.configure(settings)
    layout = layout_of(layers)
    weights = layout.flatten(layers)
    gradients, evaluated, best = (aligned(layout.size) for _ in range(3))
    bound = [
        bind(record(rule, flags, matrix_shape(*w.shape) if w.ndim == 2 else FLAT), numbers, w, g, copy)
        for w, g, copy in zip(
            *(layout.tensors(flat, rule.matrices) for flat in (weights, gradients, evaluated)), strict=True
        )
    ]
    updates = [
        (b.step, address(b.step_record), b.evaluate, address(b.evaluate_record), address(b.numbers), b.size)
        for b in bound
    ]

    rows = len(data.train.y)
    batch_size = min(training.batch_size, rows)
    table, _memory = layout.workspace(batch_size)
    arrays = {
        "training_x": _floats(data.train.x),
        "training_y": _floats(data.train.y),
        "validation_x": _floats(data.validation.x),
        "validation_y": _floats(data.validation.y),
        "y": aligned(batch_size),
        "one": _ONE,
        "weights": weights,
        "gradients": gradients,
        "evaluated": evaluated,
        "best": best,
    }
    fields = {
        "head": HEADS[data.problem],
        "epochs": training.epochs,
        "batch_size": batch_size,
        "patience": training.patience,
        "training_rows": rows,
        "validation_rows": len(data.validation.y),
        "size": layout.size,
        "random": seed,
        **{name: address(array) for name, array in arrays.items()},
    }
    run = np.array([tuple(fields.get(name, 0) for name in loop.RUN.fields or ())], loop.RUN)
    losses = np.empty((2, training.epochs))
    cancelled = (cancellation or Cancellation()).flag
    loop.entry_points()[0](run, table, np.array(updates, loop.UPDATE), np.arange(rows), losses, cancelled)

    steps, epochs, diverged = (int(run[name][0]) for name in ("steps", "finished_epochs", "diverged"))
    training_losses, validation_losses = losses[:, :epochs].copy()
    return Trained(steps, bool(diverged), training_losses, validation_losses, layout.layers(best) if epochs else None)


def predict(layers: Layers, x: np.ndarray) -> np.ndarray:
    """Return the network's raw outputs, [rows, outputs]."""
    layout, x = layout_of(layers), _floats(x)
    weights = layout.flatten(layers)
    table, _memory = layout.workspace(_PREDICTION_BATCH)
    outputs = np.empty((len(x), layout.shapes[-1][0]), np.float32)
    loop.entry_points()[1](table, address(weights), address(x), len(x), _PREDICTION_BATCH, address(outputs))
    return outputs


def _floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)
