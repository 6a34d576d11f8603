"""Runs of a user's own training function."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from schuss.engines.pytorch.devices import isolated
from schuss.engines.pytorch.objective import claim
from schuss.engines.pytorch.single import optimizer_for
from schuss.engines.pytorch.sizes import Sizes, trained_shapes
from schuss.engines.training import COLUMNS, STEP, TRAINING_LOSS, VALIDATION_LOSS, Curves, Pace, Training
from schuss.errors import InputError
from schuss.optim.recipes import weights_of
from schuss.rules.catalogue import find
from schuss.rules.rule import Rule
from schuss.tasks import pilots
from schuss.tasks.info import Cost, TaskInfo, tallied
from schuss.tasks.outcomes import unscored
from schuss.tasks.protocol import REVISION, Comparable, Pilot
from schuss.tasks.runs import SCHEDULE_SPACE, Outcome, Run
from schuss.user_code.fingerprints import Fingerprint
from schuss.user_code.process import torch_settings
from schuss.user_code.tracebacks import FAILURES, blaming, described

_TIMED, _WORTH_FINISHING = 2.0, 3.0  # seconds of a pilot
_RETURN = 'return the validation loss, or {"validation": ..., "test": ...}'


class _Stop(BaseException):
    """Ends the user's function early. It is no `Exception`, so that the function does not catch it."""


class RunContext:
    """What `train(run)` is given."""

    def __init__(self, run: Run, device: str, after_step: Callable[[Any], None] | None = None) -> None:
        self.seed = run.seed % 2**32
        """The generators of PyTorch, NumPy and `random` have been seeded with it."""
        self.device = torch.device(device)
        """Where to train."""
        self._run, self._after_step = run, after_step
        self._optimizers: list[Any] = []
        self._model: Any = None
        self._points: list[tuple[int, Any, Any]] = []
        self._grouped = self._scheduled = self._read_steps = self._read_size = False
        self._taken = 0

    @property
    def steps(self) -> int:
        """The optimizer's steps that this run is to take. While settings are screened, they may be fewer."""
        if self._run.training.steps is None:
            raise InputError("the function reads run.steps, so the comparison needs their number; give --steps")
        self._read_steps = True
        return self._run.training.steps

    @property
    def size(self) -> Any:
        """The model's size, in a comparison with `sizes`; else None."""
        self._read_size = True
        return self._run.size

    def optimizer(self, model: Any, *, groups: Any = None, schedule: bool = True) -> Any:
        """Build this run's optimizer.

        Args:
            model: A module, its parameters, or parameter groups. Muon needs the module to tell its weights apart.
            groups: A function that returns the module's parameter groups, as for `Task`.
            schedule: False if the function has a scheduler of its own, so that none is searched.
        """
        if not isinstance(model, nn.Module):
            model = list(model)
            groups = model if model and isinstance(model[0], Mapping) else groups
        settings = {name: value for name, value in self._run.settings.items() if schedule or name != "schedule"}
        optimizer = optimizer_for(self._run.rule, settings, model, groups)
        if not self._optimizers:
            claim((p for p in weights_of(optimizer) if p.requires_grad), "run.optimizer was given")
        if self._after_step or self._run.training.steps is None:
            optimizer.register_step_post_hook(self._count)
        self._optimizers.append(optimizer)
        self._model, self._grouped, self._scheduled = model, groups is not None, not schedule
        return optimizer

    def report(self, step: int, loss: Any = math.nan, *, training: Any = math.nan) -> None:
        """Add a point to the run's curves: the validation loss after so many steps, the training loss, or both."""
        held_out, own = (each.detach() if isinstance(each, Tensor) else each for each in (loss, training))
        self._points.append((int(step), held_out, own))

    def _count(self, optimizer: Any, *_: Any) -> None:
        self._taken += 1
        if self._after_step:
            self._after_step(optimizer)


class FunctionWorkload(Comparable):
    uses_pytorch = True

    def __init__(self, function: Callable[[RunContext], Any], name: str, seed: int, steps: int | None, source: str):
        self.function, self.settings = function, torch_settings()
        self.fingerprint = Fingerprint(REVISION, torch.__version__, seed, source, function, self.settings)
        self.cost = Cost(steps or 1, 0, 0, 0, 0, False, fixed_batch=True, shortens=bool(steps))
        words = ("loss", "loss", False, True, self.fingerprint.digest)
        self.info = TaskInfo(
            name, "loss", "custom", 0, (), {}, (), "the function's own", None, *words, is_function=True
        )

    def pace(self, training: Training) -> Pace:
        return Pace(0, 0, training.steps or 0, max(1, training.steps or 0))

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        return [self._outcome(run, device) for run in group]

    def _outcome(self, run: Run, device: str) -> Outcome:
        context, started = RunContext(run, device), perf_counter()
        try:
            validation, test = self._call(context)
        except FAILURES as error:
            return unscored(described(error))
        steps, seconds = run.training.steps or context._taken, perf_counter() - started
        if not math.isfinite(validation):
            return Outcome(steps, True, math.inf, seconds=seconds)
        if not run.final:
            return Outcome(steps, False, validation, seconds=seconds)
        curves = _curves([*context._points, (steps, validation, math.nan)])
        return Outcome(steps, False, validation, validation if test is None else test, seconds, curves=curves)

    def _call(self, context: RunContext) -> tuple[float, float | None]:
        with isolated(context.seed, context.device, self.settings):
            found = self.function(context)
        if not context._optimizers:
            raise InputError("the function never called run.optimizer(model), so every run would be the same")
        rule = context._run.rule
        if isinstance(rule, Rule) and any(each.averages and not each.has_evaluated for each in context._optimizers):
            raise InputError(
                f"{rule.name} is scored at averaged weights; validate within `with optimizer.evaluation(model):`"
            )
        scores = found if isinstance(found, Mapping) else {"validation": found}
        try:
            return _number(scores["validation"]), _number(scores["test"]) if "test" in scores else None
        except (KeyError, TypeError, ValueError, RuntimeError):
            raise InputError(f"the function returned {found!r:.80}; it must {_RETURN}") from None

    def pilot(self, runs: Sequence[Run], device: str = "cpu") -> Pilot:
        """Start a real run with a schedule, so that a clash with the function's own scheduler shows at once."""
        longest = max((run.training for run in runs), key=lambda training: training.steps or 0)
        run = Run(
            find("adam"),
            tuple((key, span.low) for key, span in SCHEDULE_SPACE.items()),
            0,
            0,
            False,
            longest,
            runs[0].size,
        )
        with blaming("the function"):
            timing = self._timed(run, device, warm_up=True)
            timing = timing if timing.is_done else self._timed(run, device, warm_up=False)
            context = timing.context
            if longest.steps and not context._read_steps:
                raise InputError("the function never reads run.steps; train for that many steps, or leave out --steps")
            if run.size is not None and not context._read_size:
                raise InputError("the function never reads run.size; build a model of that size, or leave out --sizes")
            weights = [weight for weight in weights_of(context._optimizers[0]) if weight.requires_grad]
            is_module = isinstance(context._model, nn.Module)
            module = context._model if is_module else nn.ParameterList(weights)
            update = pilots.update_timer(module)
            setup, step = timing.seconds()
            seconds = [
                setup
                + (each.training.steps or context._taken) * (step * pilots.passes_of(each.rule) + update(each.rule))
                for each in runs
            ]
        sizes, kind = Sizes(sum(map(torch.numel, weights))), type(context._model).__name__ if is_module else "model"
        model = f"a {kind} with {sizes.weights:,} trained weights"
        info = replace(self.info, model=model, grouped=context._grouped, scheduled=context._scheduled)
        info = replace(info, weights=tallied(trained_shapes(module)))
        return Pilot(timing.probe, seconds, info, 2 * sizes.run_bytes(0))

    def _timed(self, run: Run, device: str, warm_up: bool) -> "_Timing":
        timing = _Timing(run, device, warm_up)
        with suppress(_Stop):
            self._call(timing.context)
            timing.ended, timing.is_done = perf_counter(), True
        if not timing.context._taken:
            raise InputError("the function never called step() of the optimizer that run.optimizer gave it")
        return timing


class _Timing:
    """Stops a run once its steps have been timed. A first call imports and compiles, so a quick one is repeated."""

    def __init__(self, run: Run, device: str, warm_up: bool) -> None:
        self.context, self.steps, self.warm_up = RunContext(run, device, self._after_step), run.training.steps, warm_up
        self.started, self.marks, self.ended = perf_counter(), list[float](), 0.0
        self.probe, self.is_done = 0.0, False

    def _after_step(self, optimizer: Any) -> None:
        marks = self.marks
        if not marks:
            weights = weights_of(optimizer)
            self.probe = sum(float(weight.grad.norm()) for weight in weights if weight.grad is not None)
            if self.warm_up and not Sizes(sum(map(torch.numel, weights))).is_large:
                raise _Stop
            self.warm_up = False
        marks.append(perf_counter())
        taken = marks[-1] - marks[0]
        if self.steps and taken > _TIMED and taken * (self.steps - len(marks)) / (len(marks) - 1) > _WORTH_FINISHING:
            self.is_done = True
            raise _Stop

    def seconds(self) -> tuple[float, float]:
        """What a run takes besides its steps, and what a step takes."""
        step = (self.marks[-1] - self.marks[0]) / max(len(self.marks) - 1, 1)
        return max(0.0, (self.ended or self.marks[-1]) - self.started - step * len(self.marks)), step


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)


def _curves(points: Sequence[tuple[int, Any, Any]]) -> Curves:
    """Each curve is interpolated at the steps of the other."""
    steps = np.unique([point[0] for point in points])
    history = np.full((len(steps), COLUMNS), np.nan)
    history[:, STEP] = steps
    for column, at in ((VALIDATION_LOSS, 1), (TRAINING_LOSS, 2)):
        known = {point[0]: value for point in points if math.isfinite(value := float(point[at]))}
        if known:
            history[:, column] = np.interp(steps, *np.transpose(sorted(known.items())))
    return Curves.of(history)
