"""Time a few steps of a PyTorch model, to tell how long its runs will take."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from time import perf_counter
from typing import Any

import torch
from torch import nn

from schuss.compiler.tracing import trace
from schuss.engines.pytorch.batches import Rows, Stream
from schuss.engines.pytorch.examples import rows_in
from schuss.engines.pytorch.loop import Learner, TrainConfig, checked_part
from schuss.engines.pytorch.objective import Objective
from schuss.engines.pytorch.single import Single, needs_of, optimizer_for
from schuss.engines.pytorch.stack import Stack
from schuss.engines.third_party import ThirdParty
from schuss.optim.routing import routes
from schuss.rules.catalogue import find
from schuss.rules.rule import Rule
from schuss.tasks.runs import Run

_SPELL, _LONG_STEP = 0.3, 0.6  # seconds
_SAMPLE = 2**18  # weights
_FORWARD_SHARE = 1 / 3


def mean_seconds(work: Callable[[], Any], device: torch.device, spell: float = _SPELL, most: int = 200) -> float:
    started, count = perf_counter(), 0
    while count < most and (not count or perf_counter() - started < spell):
        work()
        count += 1
        if device.type != "cpu" and not count % 10:
            getattr(torch, device.type).synchronize()
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
    return (perf_counter() - started) / count


def update_timer(model: nn.Module) -> Callable[[Rule | ThirdParty], float]:
    """Give a function that tells what an optimizer's update adds to Adam's. Only matrix products add much."""
    matrices = [weight for weight, route in routes(model).items() if route and weight.requires_grad]
    shapes = sorted(((len(weight), weight[0].numel()) for weight in matrices), key=math.prod)
    total, shrinking = sum(map(math.prod, shapes)), 1.0
    if total > _SAMPLE:  # one typical matrix stands for all, and a smaller one for that
        shrinking = max(1.0, math.sqrt(math.prod(shapes[len(shapes) // 2]) / _SAMPLE))
        shapes = [tuple(max(2, round(length / shrinking)) for length in shapes[len(shapes) // 2])]  # type: ignore[list-item]
    device = matrices[0].device if matrices else None

    @cache
    def seconds(rule: Rule | ThirdParty) -> float:
        is_dear = isinstance(rule, ThirdParty) or "matmul" in trace(rule, rule.configure({}).flags, (3, 2)).step.ops
        if not device or not is_dear or any(needs_of(rule)):
            return 0.0
        weights = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

        def step() -> None:
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimizer.step()

        try:
            optimizer = optimizer_for(rule, {}, weights)
            step(), step()  # type: ignore[func-returns-value]
        except Exception:  # its runs will show that
            return 0.0
        # A product's work grows faster than its matrix.
        growth = shrinking if isinstance(rule, Rule) else 1
        return mean_seconds(step, device, 1.0, 10) * total / sum(map(math.prod, shapes)) * growth

    return seconds


def passes_of(rule: Rule | ThirdParty) -> int:
    """About how often a step computes the gradient."""
    return 2 if any(needs_of(rule)) else 1


def time_module(
    build: Callable[[], Objective], runs: Sequence[Run], configs: Sequence[TrainConfig], is_large: bool, stack: int
) -> tuple[float, list[float]]:
    """Return the first step's loss, and each run's seconds. A large model is timed on small batches."""
    started, config = perf_counter(), configs[0]
    objective = build()
    setup, wanted = perf_counter() - started, config.pace.batch_size
    device, parts, adam = objective.device, objective.spec.accumulate, (find("adam"), dict[str, Any]())
    if is_large:
        objective.spec = replace(objective.spec, accumulate=1)
    learner = Stack(objective, [adam] * stack) if stack > 1 else Single(objective, *adam)
    losses: list[torch.Tensor] = []

    def stepper(size: int, learner: Learner = learner) -> Callable[[], None]:
        batches = config.train.feed(replace(config.pace, batch_size=size), 0, device, False).batches
        each = learner.objective.spec.accumulate

        def step() -> None:
            batch = list(islice(batches, each)) if each > 1 else next(batches)
            losses.append(learner.step(batch, 1.0, False, False).loss)

        return step

    if is_large and not (isinstance(config.train, Stream) and not config.train.is_resizable):
        step, first = _extrapolated(stepper, wanted, device)
        step, setup, forward = step * parts, setup + first, _FORWARD_SHARE * step / wanted
    else:
        work = stepper(wanted)
        work()  # it compiles
        step = mean_seconds(work, device) * (parts if is_large else 1)
        forward = _forward_seconds(learner, config)

    @cache
    def step_of(rule: Rule | ThirdParty) -> float:
        """An optimizer that calls for gradients itself is timed on the task, once it has a history."""
        if not is_large and any(needs_of(rule)):
            with suppress(Exception):  # its runs will show that
                work = stepper(wanted, Single(build(), rule, {}))
                mean_seconds(work, device, 1.0, 100)
                return mean_seconds(work, device)
        return step * passes_of(rule) / stack + update(rule)

    def held_out(part: Any) -> int:
        return len(part) if isinstance(part, Rows) else part.evaluated(config.evaluation_size) * config.evaluation_size

    update, seconds = update_timer(objective.model), []
    for run, its in zip(runs, configs, strict=True):
        steps = its.pace.expected_steps if its.patience else its.pace.steps
        checks = -(-steps // its.pace.interval) if its.patience or its.observed else 0
        rows = checks * held_out(checked_part(its)) + (1 + run.final) * held_out(its.validation)
        seconds.append((setup + rows * forward) / stack + steps * step_of(run.rule))
    return float(losses[0].reshape(-1)[0]), seconds


def _extrapolated(
    stepper: Callable[[int], Callable[[], None]], wanted: int, device: torch.device
) -> tuple[float, float]:
    """A step's time, which grows linearly with its rows, and what the first step takes besides."""
    size = min(2, wanted)
    work = stepper(size)
    first = mean_seconds(work, device, most=1)  # it makes the optimizer's state
    found = [(size, mean_seconds(work, device))]
    first = max(0.0, first - found[0][1])
    while size < wanted and (len(found) < 2 or found[-1][1] < _LONG_STEP):
        size = min(wanted, size * (2 if found[-1][1] > _LONG_STEP else 8))
        found.append((size, mean_seconds(stepper(size), device)))
    if size == wanted:
        return found[-1][1], first
    (fewer, shorter), (_, longer) = found[-2:]
    return longer + (wanted - size) * max(longer - shorter, longer / 8) / (size - fewer), first


def _forward_seconds(learner: Any, config: TrainConfig) -> float:
    """For one row of the validation set."""
    device, started, rows = learner.objective.device, perf_counter(), 0
    with torch.no_grad(), learner.evaluation(()):
        for batch in config.validation.in_order(config.evaluation_size, device):
            learner.assess(batch).loss.sum().item()
            rows += rows_in(batch) if isinstance(config.validation, Rows) else config.evaluation_size
            if perf_counter() - started > _SPELL:
                break
    return (perf_counter() - started) / rows
