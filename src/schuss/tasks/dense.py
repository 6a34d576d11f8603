"""Runs of a dense network: Schuss's rules in the compiled engine, and other optimizers in PyTorch."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from schuss.data.tables import Encoded, Part, baseline_outputs, constant_outputs
from schuss.engines import compiled
from schuss.engines.compiled.sparse import share_of_time
from schuss.engines.networks import Dense, Layers
from schuss.engines.third_party import ThirdParty
from schuss.engines.training import Pace, Trained, Training
from schuss.tasks.info import Cost, TaskInfo, Weights, tallied
from schuss.tasks.metrics import METRICS, is_constant, selection_losses
from schuss.tasks.outcomes import failed, final_outcome, finite_or, optimism, score_of, trial_outcome
from schuss.tasks.protocol import Comparable, Pilot
from schuss.tasks.runs import Outcome, Run, Score
from schuss.tasks.seeds import derive_seed
from schuss.user_code.tracebacks import FAILURES, described

_CELLS_KEPT = 20_000_000  # splits of smaller tables are encoded once; of larger ones, two are held at a time
_TIMED_SECONDS = 0.05  # of a pilot's run, as judged from sizes
_MANY_INPUTS = 256  # with fewer, leaving out the zeros saves too little to plan for


class DenseWorkload(Comparable):
    """`encode(split)` gives a split's arrays. It holds the data, and must survive pickling.

    `network` gets the plain features, and those of the `forms` that have a size get their code too.
    """

    def __init__(
        self,
        info: TaskInfo,
        cost: Cost,
        encode: Callable[[int], Encoded],
        network: Dense,
        seed: int,
        schedule: Callable[[int, int], float] | None = None,
        forms: Mapping[float | None, tuple[Dense, TaskInfo]] | None = None,
    ) -> None:
        self._made_of, self._schedule = (info, cost, encode, network, seed, schedule, forms), schedule
        self.forms = {size: its for size, (_, its) in (forms or {}).items()}
        self._networks = {size: form for size, (form, _) in (forms or {None: (network, info)}).items()}
        self.info, self.cost, self.seed = info, cost, seed
        self._cancellation, self._lock = compiled.Cancellation(), threading.Lock()
        inputs = info.network["plain"] if info.network else 1  # images are not copied for a split
        kept = lru_cache(max(2, _CELLS_KEPT // (info.rows * inputs)))
        self._encoded = kept(encode)
        self._compressed = kept(lambda split, is_coded, size: compiled.compress(self._inputs(split, is_coded), size))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._made_of

    def pace(self, training: Training) -> Pace:
        return training.pace(self.cost.training_rows)

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        return [self._run_one(run) for run in group]

    def baselines(self, split: int, device: str = "cpu") -> dict[str, Score]:
        data = self.data(split)
        if self.info.fixed_test:  # on images, fitting the others would take longer than the comparison
            return {"constant": self._score(data, _outputs(data, None, data.test))}
        outputs = baseline_outputs(data, derive_seed(self.seed, "baselines", split))
        return {name: self._score(data, values) for name, values in outputs.items()}

    def pilot(self, runs: Sequence[Run], device: str = "cpu") -> Pilot:
        """Each optimizer's run is timed until it stops, or else for some of its steps."""
        training, seconds = runs[0].training, {}
        pace = self.pace(training)
        most = min(pace.steps, max(1, int(_TIMED_SECONDS / self.cost.step_seconds(pace.batch_size))))
        timed = replace(training, steps=most) if training.steps else replace(training, max_steps=most)
        for rule in dict.fromkeys(run.rule for run in runs):
            outcome = self._run_one(Run(rule, (), 0, 0, False, timed, next(iter(self.forms), None)))
            steps = training.steps or (outcome.steps if outcome.steps < most else max(most, pace.expected_steps))
            seconds[rule] = outcome.seconds * steps / max(outcome.steps, 1)
        return Pilot(0.0, [seconds[run.rule] for run in runs], self.info, 0)

    def cancel(self) -> None:
        self._cancellation.cancel()

    def data(self, split: int, size: float | None = None) -> Encoded:
        with self._lock:
            return self._inputs(split, size is not None)

    def _inputs(self, split: int, is_coded: bool) -> Encoded:
        return self._encoded(split).coded() if is_coded else self._encoded(split)

    def _run_one(self, run: Run) -> Outcome:
        if isinstance(run.rule, ThirdParty):
            return self._run_in_pytorch(run)
        with self._lock:
            compressed = self._compressed(run.split, run.size is not None, run.training.batch_size)
        train = partial(compiled.train, **self._options(run), compressed=compressed)
        return self._outcome(run, train(*self._arguments(run), cancellation=self._cancellation))

    def _run_in_pytorch(self, run: Run) -> Outcome:
        from schuss.engines.pytorch import dense

        arguments = self._arguments(run)
        try:
            trained = dense.train(*arguments, **self._options(run))
        except FAILURES as error:
            return self._outcome(run, failed(), described(error))
        return self._outcome(run, trained)

    def _arguments(self, run: Run) -> tuple[Any, ...]:
        data = self.data(run.split, run.size)
        layers = self._networks[run.size].initial_weights(data.train.x.shape[1], data.outputs, run.seed)
        return data, layers, run.rule, run.settings, run.training, run.seed

    def _options(self, run: Run) -> dict[str, Any]:
        return {"dropout": self._networks[run.size].dropout, "schedule": self._schedule, "observed": run.final}

    def _outcome(self, run: Run, trained: Trained, error: str | None = None) -> Outcome:
        data = self.data(run.split, run.size)
        outputs = _outputs(data, trained.weights, data.validation)
        losses = selection_losses(data.problem, outputs, data.validation.y)
        if self.info.network and not run.training.steps:
            losses += optimism(trained.history, len(losses))
        if not run.final:
            return trial_outcome(trained, losses, error)
        score = self._score(data, _outputs(data, trained.weights, data.test))
        constant = is_constant(data.problem, outputs, data.validation.y)
        return final_outcome(trained, losses, error, score, constant, data.target_scale**2)

    def _score(self, data: Encoded, outputs: np.ndarray) -> Score:
        # The shift of the target cancels in every metric.
        y = data.test.y.astype(np.float64)
        terms = METRICS[self.info.metric].terms(outputs * data.target_scale, y * data.target_scale)
        return score_of(terms, data.test_clusters)


def _outputs(data: Encoded, layers: Layers | None, part: Part) -> np.ndarray:
    if layers is None:
        return np.tile(constant_outputs(data), (len(part.y), 1))
    return finite_or(constant_outputs(data), compiled.predict(layers, part.x))


def dense_weights(data: Encoded, network: Dense) -> tuple[Weights, ...]:
    widths = [data.train.x.shape[1], *network.hidden, data.outputs]
    matrices = [((b, a), at < len(network.hidden)) for at, (a, b) in enumerate(pairwise(widths))]
    vectors = [((width,), False) for width in (*widths[1:], *network.hidden[: network.batch_norms] * 2)]
    return tallied((shape, is_hidden, "float32") for shape, is_hidden in [*matrices, *vectors])


def dense_cost(data: Encoded, network: Dense, batch_size: int) -> Cost:
    widths = np.array([data.train.x.shape[1], *network.hidden, data.outputs])
    products = widths[:-1] * widths[1:]
    weights = sum(each.tensors * prod(each.shape) for each in dense_weights(data, network))
    flops = 6 * products.sum() - 2 * products[0]  # nothing flows back into the inputs
    if network.hidden and widths[0] > _MANY_INPUTS:  # a tenth stays, for what the sparse layer does to every weight
        flops -= 4 * products[0] * max(0.0, 0.9 - share_of_time(data.train.x))
    return Cost(len(data.train.y), int(weights), int(flops), len(products), batch_size, True)
