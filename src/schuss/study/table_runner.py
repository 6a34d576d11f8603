"""Runs on a table, with the compiled engine."""

import threading
from dataclasses import replace
from functools import lru_cache

import numpy as np

from schuss.engines import compiled
from schuss.engines.training import Training
from schuss.study.metrics import Metric, selection_losses
from schuss.study.protocol import derive_seed
from schuss.study.runs import Outcome, Run, settings_at
from schuss.tasks.networks import Dense
from schuss.tasks.tables import Encoded, Table, baseline_outputs, constant_outputs, draw_split, encode

_BLOCKS = 32
_CELLS_KEPT = 20_000_000  # splits of smaller tables are encoded once; of larger ones, two are held at a time


class TableRunner:
    def __init__(self, table: Table, network: Dense, training: Training, metric: Metric, seed: int) -> None:
        self.table, self.network, self.training, self.metric, self.seed = (
            table,
            network,
            training,
            metric,
            seed,
        )
        self._cancellation, self._lock = compiled.Cancellation(), threading.Lock()
        self._encoded = lru_cache(max(2, _CELLS_KEPT // (table.rows * len(table.columns))))(self._encode)

    def run(self, run: Run) -> Outcome:
        data = self.data(run.split)
        layers = self.network.initial_weights(data.train.x.shape[1], data.outputs, run.seed)
        settings = settings_at(run.rule, run.point)
        trained = compiled.train(data, layers, run.rule, settings, self.training, run.seed, self._cancellation)

        def outputs(x: np.ndarray) -> np.ndarray:
            if trained.weights is None:
                return np.tile(constant_outputs(data), (len(x), 1))
            predicted = compiled.predict(trained.weights, x).astype(np.float64)
            return np.where(np.isfinite(predicted).all(axis=1, keepdims=True), predicted, constant_outputs(data))

        losses = selection_losses(data.problem, outputs(data.validation.x), data.validation.y)
        outcome = Outcome(trained.steps, trained.diverged, float(losses.mean()))
        if not run.final:
            return outcome
        blocks = tuple(float(block.mean()) for block in np.array_split(losses, min(_BLOCKS, len(losses))))
        return replace(outcome, validation_blocks=blocks, test_score=self._score(data, outputs(data.test.x)))

    def baselines(self, split: int) -> dict[str, float]:
        data = self.data(split)
        outputs = baseline_outputs(data, derive_seed(self.seed, "baselines", split))
        return {name: self._score(data, values) for name, values in outputs.items()}

    def cancel(self) -> None:
        self._cancellation.cancel()

    def data(self, split: int) -> Encoded:
        with self._lock:
            return self._encoded(split)

    def _encode(self, split: int) -> Encoded:
        return encode(self.table, draw_split(self.table, self.seed, split))

    def _score(self, data: Encoded, outputs: np.ndarray) -> float:
        # The shift of the target cancels in every metric.
        y = data.test.y.astype(np.float64)
        return float(self.metric.score(outputs * data.target_scale, y * data.target_scale))
