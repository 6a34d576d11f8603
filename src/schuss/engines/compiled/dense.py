"""Train a dense network, and predict with it."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from schuss.data.images.pixels import Pixels
from schuss.data.tables import Encoded, Part
from schuss.data.tables.bins import Coded
from schuss.engines.compiled import loop
from schuss.engines.compiled.heads import HEADS
from schuss.engines.compiled.layout import layout_of
from schuss.engines.compiled.records import RUN
from schuss.engines.compiled.sparse import Inputs
from schuss.engines.compiled.updates import Update
from schuss.engines.networks import Layers
from schuss.engines.training import CALIBRATION_BATCHES, COLUMNS, Trained, Training
from schuss.kernels.memory import address, aligned
from schuss.rules.rule import Rule

_PREDICTION_BATCH = 128
_CONVERTED = 1024  # rows turned into floats at a time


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
    *,
    dropout: float = 0.0,
    observed: bool = False,
    sigmoid: bool = False,
    schedule: Callable[[int, int], float] | None = None,
    target_loss: float = 0.0,
    compressed: Inputs | None = None,
) -> Trained:
    """Train from the given layers. `seed` sets the order of the rows and the masks. The test rows are not read.

    The history of an `observed` run also has accuracies and statistics. Observing changes nothing else.
    With `sigmoid`, every layer ends in one, the last included. `schedule` is a `Task`'s. The run ends once its
    training loss is below `target_loss`. Without validation rows, the training loss stands in for theirs.
    `compressed` is what `compress` made of the data. It changes only the speed.
    """
    layout = layout_of(layers)
    weights = layout.flatten(layers)
    gradients, evaluated, best = (aligned(layout.size) for _ in range(3))
    update = Update(rule, settings, layout.parts(), weights, gradients, evaluated)
    pace = training.pace(len(data.train.y), bool(layout.batch_norms))
    compressed = compressed if len(layers) > 1 and not sigmoid else None  # the sparse layer ends in a ReLU
    table, _memory = layout.workspace(pace.batch_size, bool(dropout), sigmoid, bool(compressed))
    entry_point, started = loop.entry_points()[0], perf_counter()

    (training_x, training_y, order), (validation_x, validation_y, held_out) = map(_rows, (data.train, data.validation))
    if compressed:
        training_x, validation_x = (each.starts for each in compressed)
    arrays = {
        "training_x": training_x,
        "training_y": training_y,
        "validation_x": validation_x,
        "validation_y": validation_y,
        "y": aligned(pace.batch_size),
        "sums": aligned(loop.SUMS),
        "weights": weights,
        "gradients": gradients,
        "evaluated": evaluated,
        "best": best,
    }
    factors = [schedule(step, pace.steps) for step in range(pace.steps)] if schedule else 1.0
    own = rule.schedule(settings)
    if schedule or own:
        arrays["factors"] = (
            np.ones(pace.steps) * factors * (own.factor(np.arange(pace.steps), np.minimum) if own else 1)
        )
    calibrated = bool(layout.batch_norms and update.evaluation)
    fields = {
        "head": HEADS[data.problem],
        "last_step": pace.steps,
        "interval": pace.interval,
        "batch_size": pace.batch_size,
        "patience": training.patience,
        "epoch_rows": pace.rows,
        "size": layout.size,
        "trained_size": layout.trained_size,
        "weight_count": layout.weight_count,
        "seed": seed >> 2,
        "sampling": pace.sampling * observed,
        "calibration": min(CALIBRATION_BATCHES, pace.rows // pace.batch_size) * calibrated,
        "dropout": dropout,
        "target_loss": target_loss,
        "random": seed,
        **{name: address(array) for name, array in arrays.items()},
    }
    if isinstance(data.train.x, Pixels):
        fields |= {"pixel_scale": data.train.x.scale, "pixel_shift": data.train.x.shift}
    if isinstance(data.train.x, Coded):
        code, plain = data.train.x.code, data.train.x.plain.shape[1]
        fields |= {
            "spans": address(code.spans),
            "ramps": address(code.ramps),
            "numbers": len(code.spans),
            "plain": plain,
        }
    run = np.array([tuple(fields.get(name, 0) for name in RUN.fields or ())], RUN)
    history, checked = np.zeros((pace.validations, COLUMNS)), held_out[pace.checked(len(held_out))]
    cancelled = (cancellation or Cancellation()).flag
    with update.step.alone():
        entry_point(run, table, update.record, order, checked, history, cancelled)

    steps, validations, diverged = (int(run[name][0]) for name in ("steps", "validations", "diverged"))
    checkpoint = layout.layers(best) if validations else None
    return Trained(steps, bool(diverged), history[:validations].copy(), checkpoint, perf_counter() - started)


def predict(layers: Layers, x: np.ndarray | Coded | Pixels) -> np.ndarray:
    """Return the network's raw outputs, [rows, outputs]."""
    layout = layout_of(layers)
    weights = layout.flatten(layers)
    table, _memory = layout.workspace(_PREDICTION_BATCH)
    outputs = np.empty((len(x), layout.shapes[-1][0]), np.float32)
    for start in range(0, len(x), _CONVERTED):
        part, target = _floats(x[start : start + _CONVERTED]), address(outputs[start:])
        loop.entry_points()[1](table, address(weights), address(part), len(part), _PREDICTION_BATCH, target)
    return outputs


def _rows(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return inputs and targets, and which of their rows belong to the part."""
    if not isinstance(part.x, Pixels):
        return _floats(part.x.plain if isinstance(part.x, Coded) else part.x), _floats(part.y), np.arange(len(part.y))
    targets = np.zeros(len(part.x.values), np.float32)
    targets[part.x.rows] = part.y
    return np.ascontiguousarray(part.x.values), targets, part.x.rows.astype(np.int64)


def _floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)
