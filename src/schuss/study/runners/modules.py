"""Runs of any PyTorch module."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from schuss.engines.compiled import Cancellation
from schuss.engines.pytorch import loop
from schuss.engines.pytorch.devices import CPU, choose_device, isolated, memory_of, reseed
from schuss.engines.pytorch.graphs import can_replay
from schuss.engines.pytorch.inspection import Workload, blaming, inspect_task
from schuss.engines.pytorch.objective import Objective
from schuss.engines.pytorch.pretrained import is_pretrained
from schuss.engines.pytorch.single import Single
from schuss.engines.pytorch.sizes import Sizes, can_stack, measure
from schuss.engines.pytorch.stack import Stack
from schuss.engines.training import Trained, Training
from schuss.rules.rule import Rule
from schuss.study.about import About, Cost
from schuss.study.runners.interface import REVISION
from schuss.study.runners.outcomes import failed, final_outcome, trial_outcome
from schuss.study.runners.scoring import Examiner, Scoring, scoring_for
from schuss.study.runners.workers import Workers, pack, unpack
from schuss.study.runs import Outcome, Run
from schuss.tasks import Task
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.images.pixels import whole_split
from schuss.tasks.tables.splits import Split, split_examples
from schuss.tasks.tracebacks import described

_SMALLEST_CPU_STACK = 8
_PRETRAINED = "The model is pretrained, so the learning rates that are searched are a tenth of the usual ones."


@dataclass(frozen=True, eq=False)
class Plan:
    """All that was found out about a task."""

    about: About
    workload: Workload
    scoring: Scoring
    sizes: Sizes
    stackable: bool
    batch_size: int
    seed: int
    device: torch.device
    dtype: torch.dtype
    """PyTorch's default, which a task's file may have set and a worker would not know."""
    modules: frozenset[str]
    """The user's own, which a worker on another machine cannot import."""
    whole: bool = False
    """Whether all rows but the fixed test set are trained on: see `whole_split`."""


class ModuleRunner:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.about, self._cancellation = plan, plan.about, Cancellation()
        self._split = lru_cache(4)(self._draw)
        self._workers = Workers(self._run_here)
        split, sizes = self._split(0), plan.sizes
        rows = len(split.train), len(split.validation)
        self.cost = Cost(*rows, sizes.weights, sizes.flops_per_row, sizes.operations, plan.batch_size, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, pack(self.plan, self.plan.modules)

    def groups(self, runs: Sequence[Run], workers: int) -> list[list[Run]]:
        """Runs stack if they share their split, seed and training. `workers` has no say, so it changes no result."""
        alike: dict[Any, list[Run]] = defaultdict(list)
        for run in runs:
            alike[(run.split, run.seed, run.training, run.final) if self._stacks(run) else run].append(run)
        return [group for members in alike.values() for group in self._cut(members)]

    def concurrency(self, jobs: int) -> int:
        if self.plan.device != CPU:
            return 1
        return max(1, min(jobs, memory_of(CPU) // self.plan.sizes.run_bytes(self.plan.batch_size)))

    def session(self) -> AbstractContextManager[None]:
        return self._workers.open()

    def run(self, group: Sequence[Run]) -> list[Outcome]:
        return self._workers.run(group) if self.plan.device == CPU else self._run_here(group)

    def baselines(self, split: int) -> dict[str, float]:
        if not self.plan.workload.standard:
            return {}
        examiner = self._examiner(split, Training(batch_size=self.plan.batch_size), 0, False)
        turn = isolated(0, self.plan.device, self.plan.dtype) if self.plan.scoring.function else nullcontext()
        with turn, blaming("metric"):
            score = examiner.score(None, self._split(split).test)
        return {"constant": score} if math.isfinite(score) else {}

    def cancel(self) -> None:
        self._cancellation.cancel()
        self._workers.stop()

    def _draw(self, index: int) -> Split:
        workload = self.plan.workload
        if self.plan.whole:
            return whole_split(workload.rows, workload.test_rows)
        classes = workload.targets is not None and workload.recipe.head in ("binary", "multiclass")
        labels = np.asarray(workload.targets)[: workload.rows].astype(int) if classes else None
        return split_examples(workload.rows, labels, workload.test_rows, self.plan.seed, index)

    def _stacks(self, run: Run) -> bool:
        if not self.plan.stackable or not isinstance(run.rule, Rule):
            return False
        return not (run.rule.averages(run.settings) and self.plan.sizes.has_batch_norm)

    def _cut(self, members: list[Run]) -> Iterator[list[Run]]:
        size = self.plan.sizes.stack_size(members[0].training.batch_size, self.plan.device)
        members = sorted(members, key=lambda run: run.rule.name)
        for start in range(0, len(members), size):
            group = members[start : start + size]
            if self.plan.device == CPU and len(group) < _SMALLEST_CPU_STACK:
                yield from ([run] for run in group)
            else:
                yield group

    def _examiner(self, split: int, training: Training, seed: int, observed: bool) -> Examiner:
        plan, rows = self.plan, self._split(split)
        common = (training, seed, observed, plan.device, self._cancellation)
        return Examiner(
            plan.workload, plan.scoring, loop.Lesson(plan.workload.examples, rows.train, rows.validation, *common)
        )

    def _run_here(self, group: Sequence[Run]) -> list[Outcome]:
        first = group[0]
        shared = all(replace(run, rule=first.rule, point=first.point) == first and self._stacks(run) for run in group)
        if len(group) > 1 and not shared:
            return [outcome for run in group for outcome in self._run_here([run])]
        examiner = self._examiner(first.split, first.training, first.seed, first.final)
        with isolated(first.seed, self.plan.device, self.plan.dtype):
            try:
                return self._attempt(group, examiner)
            except Exception as error:
                if len(group) == 1:
                    return [self._failure(first, examiner, described(error))]
        return self._split_up(group)

    def _split_up(self, group: Sequence[Run]) -> list[Outcome]:
        """Halving finds a run that raises, and also a stack that fits the memory."""
        return [*self._run_here(group[: len(group) // 2]), *self._run_here(group[len(group) // 2 :])]

    def _attempt(self, group: Sequence[Run], examiner: Examiner) -> list[Outcome]:
        entries: list[Any] = [(run.rule, run.settings) for run in group]
        workload = self.plan.workload
        if len(group) > 1:
            workload = replace(workload, recipe=replace(workload.recipe, accelerated=False))
        objective = workload.build(group[0].seed, self.plan.device)
        learner = Stack(objective, entries) if len(group) > 1 else Single(objective, *entries[0])
        trained = loop.train(learner, examiner.lesson)
        if examiner.lesson.cancelled:
            return [Outcome(0, True, math.inf)] * len(group)
        return [self._outcome(run, each, objective, examiner) for run, each in zip(group, trained, strict=True)]

    def _outcome(self, run: Run, trained: Trained, objective: Objective, examiner: Examiner) -> Outcome:
        if trained.weights is not None:
            objective.restore(trained.weights)
            outcome = self._judged(run, trained, objective, examiner)
            if math.isfinite(outcome.validation_loss) and (math.isfinite(outcome.test_score) or not run.final):
                return outcome
        return self._judged(
            run, replace(trained, diverged=True, weights=None, outputs=None), self._untrained(), examiner
        )

    def _failure(self, run: Run, examiner: Examiner, error: str) -> Outcome:
        try:
            return replace(self._judged(run, failed(), self._untrained(), examiner), error=error)
        except Exception:  # the same error again, most likely
            return Outcome(0, True, math.inf, error=error)

    def _untrained(self) -> Objective | None:
        """What a run without a checkpoint scores as: the constant prediction, or else an untrained model."""
        return None if self.plan.workload.standard else self.plan.workload.build(0, self.plan.device)

    def _judged(self, run: Run, trained: Trained, objective: Objective | None, examiner: Examiner) -> Outcome:
        reseed(run.seed, self.plan.device)
        losses, constant = examiner.validate(objective, trained.outputs)
        if not run.final:
            return trial_outcome(trained, losses, None)
        return final_outcome(trained, losses, None, examiner.score(objective, self._split(run.split).test), constant)


def _rebuilt(payload: bytes, arrays: Sequence[np.ndarray]) -> ModuleRunner:
    return ModuleRunner(unpack(payload, arrays))


def plan_for(task: Task, name: str, metric: str | None, seed: int, device_name: str | None) -> Plan:
    """Check a task, and work out how to run it."""
    device, fingerprint = choose_device(device_name), Fingerprint(REVISION, torch.__version__, seed)
    with isolated(0, device, dtype := torch.get_default_dtype()):
        workload = inspect_task(task, fingerprint)
        scoring = scoring_for(workload, metric or task.metric)
        with blaming("model"):
            sizes, pretrained = measure(workload), is_pretrained(workload.build(0, CPU))
            replayed = device.type == "cuda" and can_replay(workload.build(0, device), workload.example(device))
        stackable = sizes.stack_size(1, device) > 1 and can_stack(workload, device)
    recipe = replace(workload.recipe, own_masks=device == CPU and not stackable, replayed=replayed)
    workload = replace(workload, recipe=recipe)
    fingerprint.add(scoring.name, device.type)
    head = workload.recipe.head
    classes = {"binary": 2, "multiclass": workload.width}.get(head, 0)
    about = About(
        name=name,
        target="target",
        problem="binary" if classes == 2 else head,
        rows=workload.rows + workload.test_rows,
        classes=tuple(map(str, range(classes))),
        columns={},
        notes=workload.notes + (_PRETRAINED,) * pretrained,
        model=f"a {sizes.name} with {sizes.weights:,} trained weights",
        network=None,
        metric=scoring.name,
        metric_words=scoring.words,
        higher_is_better=scoring.higher_is_better,
        fixed_test=task.test is not None,
        digest=fingerprint.digest,
        pretrained=pretrained,
    )
    modules = frozenset(fingerprint.modules)
    return Plan(about, workload, scoring, sizes, stackable, Training.batch_size, seed, device, dtype, modules)
