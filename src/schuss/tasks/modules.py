"""Runs of a `Task`: any PyTorch module, in Schuss's training loop."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from schuss.engines.pytorch import loop
from schuss.engines.pytorch.batches import Batches, Rows, Stream
from schuss.engines.pytorch.devices import CPU, aside, isolated, reseed
from schuss.engines.pytorch.graphs import can_replay
from schuss.engines.pytorch.objective import ModelSpec, Objective
from schuss.engines.pytorch.pretrained import is_pretrained
from schuss.engines.pytorch.single import Single
from schuss.engines.pytorch.sizes import LARGE, Sizes, can_stack, trained_shapes
from schuss.engines.pytorch.stack import Stack
from schuss.engines.training import Pace, Trained, Training
from schuss.errors import InputError
from schuss.rules.rule import Rule
from schuss.tasks import inspection, pilots
from schuss.tasks.info import Cost, TaskInfo, tallied
from schuss.tasks.outcomes import failed, final_outcome, trial_outcome, unscored
from schuss.tasks.protocol import REVISION, Comparable, Device, Pilot
from schuss.tasks.runs import Outcome, Run, Score
from schuss.tasks.scoring import Evaluator, Scoring, scoring_for
from schuss.tasks.sets import Data, Sets, first_batch, read_data, targets_in, with_blocks
from schuss.tasks.task import Task
from schuss.user_code.fingerprints import Fingerprint
from schuss.user_code.process import torch_settings
from schuss.user_code.tracebacks import FAILURES, blaming, described

_SMALLEST_CPU_STACK = 8
_TRIED_ROWS, _TRIED_STEPS = 7, 3
_HELD_OUT_ROWS = 10_000
_PRETRAINED = "The model is pretrained, so the learning rates that are searched are a tenth of the usual ones."
_UNSHORTENED = "The schedule counts steps of its own, so no run is shortened. --steps sets their length."


@dataclass(eq=False)
class ModuleWorkload(Comparable):
    spec: ModelSpec
    data: Data
    scoring: Scoring
    sizes: Sizes
    info: TaskInfo
    cost: Cost
    seed: int
    settings: dict[str, Any]
    """PyTorch's own, as they were when the task was made."""
    fingerprint: Fingerprint | None = None
    _stackable: dict[str, bool] = field(default_factory=dict)

    uses_pytorch = True

    @property
    def parameter_groups(self) -> Any:
        return self.spec.groups

    @property
    def run_bytes(self) -> int:  # type: ignore[override]
        return self.sizes.run_bytes(self.cost.batch_size)

    def pace(self, training: Training, train: Batches | None = None) -> Pace:
        """A step takes `accumulate` batches. Schuss makes no batch of one row, unless all are to be."""
        parts, size = self.spec.accumulate, training.batch_size
        rows = len(train) if isinstance(train, Rows) else self.cost.training_rows * parts
        if isinstance(self.data.train, Stream):
            return replace(training.pace(-(-rows // parts)), batch_size=size)
        pace = training.pace(rows, self.sizes.has_batch_norm or size > 1)
        return (
            pace
            if parts == 1
            else replace(training.pace(-(-rows // parts)), rows=pace.rows, batch_size=pace.batch_size)
        )

    def groups(self, runs: Sequence[Run], device: Device) -> list[list[Run]]:
        """Runs stack if they share their split, seed and training."""
        alike: dict[Any, list[Run]] = defaultdict(list)
        for run in runs:
            alike[_shared(run) if self._may_stack(run) else run].append(run)
        return [group for members in alike.values() for group in self._cut(members, device)]

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        first, place = group[0], torch.device(device)
        if len(group) > 1 and not all(_shared(run) == _shared(first) and self._may_stack(run) for run in group):
            return [outcome for run in group for outcome in self.train([run], device)]
        with isolated(first.seed, place, self.settings):
            try:
                return self.attempt(group, place)
            except FAILURES as error:
                if len(group) == 1:
                    return [self._failure(first, place, described(error))]
        # Halving finds a run that raises, and also a stack that fits the memory.
        return [*self.train(group[: len(group) // 2], device), *self.train(group[len(group) // 2 :], device)]

    def baselines(self, split: int, device: str = "cpu") -> dict[str, Score]:
        if not self.scoring.standard:
            return {}
        with isolated(0, place := torch.device(device), self.settings), blaming("the task's metric"):
            score = self._evaluator(split, Training(batch_size=self.cost.batch_size), place).score(None)
        return {"constant": score} if math.isfinite(score.value) else {}

    def pilot(self, runs: Sequence[Run], device: str = "cpu") -> Pilot:
        with isolated(0, place := torch.device(device), self.settings), blaming("the task"):
            stages = {key: self.config(run) for key, run in {_shared(run): run for run in runs}.items()}
            configs = [stages[_shared(run)] for run in runs]
            size = self.sizes.stack_size(configs[0].pace.batch_size, place.type, 2**33)
            stack = min(size, 2 * len(runs)) if size > 1 and self.can_stack(place.type) else 1
            probe, seconds = pilots.time_module(
                lambda: self.build(0, place, stack > 1), runs, configs, self.sizes.is_large, stack
            )
        return Pilot(probe, seconds, self.info, self.run_bytes)

    def sets(self, split: int, training: Training) -> Sets:
        """Held-out rows are thinned where scoring all of them would outweigh a run of fixed length."""
        sets = self.data.split(self.seed, split, self.spec.head in ("binary", "multiclass"))
        most = max(_HELD_OUT_ROWS, (training.steps or 0) * training.batch_size * self.spec.accumulate)
        thinned = {
            part: part.spread(most)
            if isinstance(part, Rows) and (training.steps or isinstance(part.rows, range))
            else part
            for part in sets[1:]
        }
        return Sets(sets.train, thinned[sets.validation], thinned[sets.test])

    def config(self, run: Run, sets: Sets | None = None) -> loop.TrainConfig:
        training, sets = run.training, sets or self.sets(run.split, run.training)
        pace, patience = self.pace(training, sets.train), None if training.steps else training.patience
        size = self._evaluation_size(training, sets.validation)
        return loop.TrainConfig(sets.train, sets.validation, pace, patience, run.seed, run.final, size)

    def build(self, seed: int, device: torch.device, stacked: bool = False) -> Objective:
        spec = self.spec
        if stacked or device != CPU:
            spec = replace(spec, accelerated=False, own_masks=False)
        spec = replace(spec, replayed=self.replays(spec, device))
        reseed(seed, device)
        objective = Objective(spec, device)
        if any(map(nn.parameter.is_lazy, objective.parameters())):
            objective.materialise(first_batch(self.data.train, 2, device))
        return objective

    def replays(self, spec: ModelSpec, device: torch.device) -> bool:
        if device.type != "cuda" or self.sizes.is_large or spec.accumulate > 1 or spec.autocast == torch.float16:
            return False
        batch = first_batch(self.data.train, _TRIED_ROWS, device)
        return can_replay(Objective(spec, device, batch), batch)

    def can_stack(self, kind: str) -> bool:
        if kind not in self._stackable:
            with isolated(0, CPU, self.settings), blaming("the task"):
                train = self.data.train
                some = train.spread(_TRIED_ROWS * _TRIED_STEPS) if isinstance(train, Rows) else train
                batches = list(islice(some.in_order(_TRIED_ROWS, CPU), _TRIED_STEPS))
                self._stackable[kind] = can_stack(lambda: self.build(0, CPU, True), batches, kind == "cpu")
        return self._stackable[kind]

    def attempt(self, group: Sequence[Run], device: torch.device) -> list[Outcome]:
        """Train a run, or some as one stack. Call this in isolation."""
        first, entries = group[0], [(run.rule, run.settings) for run in group]
        evaluator = self._evaluator(first.split, first.training, device)
        objective = self.build(first.seed, device, len(group) > 1)
        learner = Stack(objective, entries) if len(group) > 1 else Single(objective, *entries[0])  # type: ignore[arg-type]
        trained = loop.train(learner, self.config(first, evaluator.sets))
        return [self._outcome(run, each, objective, evaluator) for run, each in zip(group, trained, strict=True)]

    def _may_stack(self, run: Run) -> bool:
        return isinstance(run.rule, Rule) and not (run.rule.averages(run.settings) and self.sizes.has_batch_norm)

    def _cut(self, members: list[Run], device: Device) -> Iterator[list[Run]]:
        size = self.sizes.stack_size(members[0].training.batch_size, device.kind, device.memory)
        size = size if size > 1 and len(members) > 1 and self.can_stack(device.kind) else 1
        members = sorted(members, key=lambda run: run.rule.name)
        for start in range(0, len(members), size):
            group = members[start : start + size]
            if device.kind == "cpu" and len(group) < _SMALLEST_CPU_STACK:
                yield from ([run] for run in group)
            else:
                yield group

    def _evaluation_size(self, training: Training, part: Batches) -> int:
        """Without a backward pass, memory holds more rows. A step's loss may depend on the size of its batch."""
        own = getattr(getattr(part, "data", None), "batch_size", None)
        return own or training.batch_size * (4 if isinstance(part, Rows) and not self.spec.step else 1)

    def _evaluator(self, split: int, training: Training, device: torch.device) -> Evaluator:
        sets = self.sets(split, training)
        sizes = (self._evaluation_size(training, part) for part in sets[1:])
        build, ordered = partial(self.build, 0, device), 0 if self.data.gap is None else self.info.rows
        return Evaluator(
            self.scoring, self.spec.head, sets, next(sizes), next(sizes), build, self.info.fixed_test, ordered
        )

    def _outcome(self, run: Run, trained: Trained, objective: Objective, evaluator: Evaluator) -> Outcome:
        if trained.weights is not None:
            objective.restore(trained.weights)
            outcome = self._judged(run, trained, objective, evaluator)
            may_lack_score = not run.final or self.scoring.name == "auc"  # test rows of one class have no AUC
            if math.isfinite(outcome.validation_loss) and (math.isfinite(outcome.test_score) or may_lack_score):
                return outcome
        return self._untrained(run, replace(trained, diverged=True, weights=None, evaluation=None), evaluator)

    def _failure(self, run: Run, device: torch.device, error: str) -> Outcome:
        try:
            return replace(
                self._untrained(run, failed(), self._evaluator(run.split, run.training, device)), error=error
            )
        except FAILURES:  # the same error again, most likely
            return unscored(error)

    def _untrained(self, run: Run, trained: Trained, evaluator: Evaluator) -> Outcome:
        """A run without a checkpoint scores as the constant prediction, or else as an untrained model."""
        return self._judged(run, trained, None if self.scoring.standard else evaluator.build(), evaluator)

    def _judged(self, run: Run, trained: Trained, objective: Objective | None, evaluator: Evaluator) -> Outcome:
        losses, weights, constant = evaluator.validate(objective, trained.evaluation)
        if not run.final:
            return trial_outcome(trained, losses, None, weights)
        score = evaluator.score(objective, trained.evaluation)
        return final_outcome(trained, losses, None, score, constant, weights=weights)


def _shared(run: Run) -> tuple[Any, ...]:
    return run.split, run.seed, run.training, run.final


def module_workload(
    task: Task,
    name: str,
    metric: str | None,
    seed: int,
    steps: int | None = None,
    batch_size: int | None = None,
    split_by: str | None = None,
    source: str = "",
) -> ModuleWorkload:
    """Check a task, and work out how to run it. `source` is the digest of the file that it comes from."""
    settings, fingerprint = torch_settings(), Fingerprint(REVISION, torch.__version__, seed, source)
    with isolated(0, CPU, settings):
        given = (task.schedule, task.step, task.groups, task.clip and float(task.clip), int(task.accumulate))
        with blaming("the task's model function"):
            objective = Objective(ModelSpec(task.model, task.loss, *given), CPU)
            is_large = sum(_count(weight) for weight in objective.parameters()) >= LARGE
            if not is_large:
                Objective(objective.spec, CPU)  # refuses a function that returns the same model again
        if not objective.trained():
            raise InputError("the model has no parameter that requires a gradient, so there is nothing to optimize")
        with blaming("the task's data"):
            single = all(weight.dtype != torch.float64 for weight in objective.parameters())
            data = read_data(task, single, steps and steps * task.accumulate)
            size = _batch_size(data, batch_size, steps)
            batches = [first_batch(part, 2 if is_large else _TRIED_ROWS) for part in data.parts()]
        fingerprint.add(objective.model)
        with blaming("the task's model"):
            sizes = inspection.fit_call(objective, batches[0])
            pretrained = is_pretrained(objective.model) if task.pretrained is None else bool(task.pretrained)
        inspection.check_recipe(objective)
        scoring = _scoring(objective, task, metric, data, batches)
        spec, has_classes = objective.spec, objective.spec.head in ("binary", "multiclass")
        if not is_large and any(isinstance(module, nn.Conv2d) for module in objective.modules()):
            spec = replace(spec, accelerated=inspection.survives_acceleration(spec, batches[0]))
        with blaming("the task's data"):
            data = with_blocks(data, split_by, has_classes)
            train = data.split(seed, 0, has_classes).train
        shortens = not task.schedule or inspection.shrinks(task.schedule)
    spec = replace(spec, autocast=getattr(torch, task.precision) if task.precision else None)
    fingerprint.add(spec, data.parts(), data.gap, scoring, pretrained, settings)
    fingerprint.close()

    rows = len(train) if isinstance(train, Rows) else (train.count(size) or (steps or 0) * task.accumulate) * size
    flops, operations = (each * task.accumulate for each in (sizes.flops_per_row, sizes.operations))
    is_fixed = bool(data.batch_size) or isinstance(train, Stream)
    cost = Cost(-(-rows // task.accumulate), sizes.weights, flops, operations, size, False, is_fixed, shortens)
    classes = {"binary": 2, "multiclass": scoring.width}.get(spec.head, 0)
    info = TaskInfo(
        name=name,
        target="target",
        problem="binary" if classes == 2 else spec.head,
        rows=sum(map(len, data.parts())) if all(isinstance(part, Rows) for part in data.parts()) else 0,  # type: ignore[arg-type]
        classes=tuple(map(str, range(classes))),
        columns={},
        notes=data.notes + (_PRETRAINED,) * pretrained + (_UNSHORTENED,) * (not shortens and not steps),
        model=f"a {type(objective.model).__name__} with {sizes.weights:,} trained weights",
        network=None,
        metric=scoring.name,
        metric_words=scoring.words,
        higher_is_better=scoring.higher_is_better,
        fixed_test=task.test is not None or task.validation is not None,
        digest=fingerprint.digest,
        pretrained=pretrained,
        tested=task.test is not None or task.validation is None,
        clip=spec.clip,
        grouped=bool(task.groups),
        scheduled=bool(task.schedule),
        accumulate=spec.accumulate,
        weights=tallied(trained_shapes(objective.model)),
    )
    workload = ModuleWorkload(spec, data, scoring, sizes, info, cost, seed, settings, fingerprint)
    if isinstance(train, Rows) and not task.step and not (sizes.stack_size(1, "cpu") > 1 and workload.can_stack("cpu")):
        workload.spec = replace(spec, own_masks=True)
    return workload


def _count(weight: torch.Tensor) -> int:
    return 0 if nn.parameter.is_lazy(weight) else weight.numel()


def _batch_size(data: Data, wanted: int | None, steps: int | None) -> int:
    train, size = data.train, wanted or data.batch_size or Training.batch_size
    if isinstance(train, Stream) and not train.is_resizable and size != data.batch_size:
        raise InputError(f"train makes its own batches, of {data.batch_size} rows; leave out --batch-size")
    if isinstance(train, Stream) and not steps and train.count(size) is None:
        raise InputError("train has no length, so it has no epochs; give the length of a run with --steps")
    return size


def _scoring(objective: Objective, task: Task, metric: str | None, data: Data, batches: list[Any]) -> Scoring:
    """Also puts the kind of problem in the objective's spec."""
    names = ["training", *["validation"] * (task.validation is not None), *["test"] * (task.test is not None)]
    tried = list(zip(names, batches, strict=True))[task.validation is not None :]
    with aside(0, CPU):
        (loss, logits), *_ = [inspection.evaluated(objective, batch, name) for name, batch in tried]
    known: list[Any] = [None] if task.step else [targets_in(part) for part in data.parts()]
    targets = None if any(each is None for each in known) else np.concatenate(known)
    head, width, standard = inspection.head_of(objective, tried[0][1], loss, logits, targets)
    objective.spec = replace(
        objective.spec, head=head, counts_targets=objective.spec.counts_targets and head == "custom"
    )
    return scoring_for(objective, data.train, metric or task.metric, width, standard)
