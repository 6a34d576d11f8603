"""The checks that every rule should pass, for authors of new ones."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from schuss.compiler.dispatch import BackendName
from schuss.errors import InputError
from schuss.optim.base import RuleOptimizer
from schuss.optim.recipes import create
from schuss.rules.catalogue import find
from schuss.rules.rule import Rule
from schuss.rules.spaces import settings_at

_SHAPES = ((37,), (9, 20), (20, 9))


class ConformanceError(AssertionError):
    """A rule fails a check. The message lists every failure."""


def check(rule: Rule | str) -> None:
    """Raise `ConformanceError` unless the rule, at its defaults, is sound in every precision and on both CPU backends.

    Raises:
        InputError: If the rule cannot be compiled. The message names the line.
    """
    rule = find(rule)
    _Bench(rule)
    if failures := [failure for each in _CHECKS for failure in each(rule)]:
        raise ConformanceError("\n  ".join([f"{rule.name} fails:", *failures]))


class _Bench:
    """A vector, a wide matrix and a tall one, under one optimizer."""

    def __init__(self, rule: Rule, dtype: torch.dtype = torch.float32, backend: BackendName = "fused", **settings: Any):
        self.random = torch.Generator().manual_seed(0)
        self.weights = [self.noise(shape).bfloat16().to(dtype) for shape in _SHAPES]
        self.start = self.flat()
        self.optimizer: RuleOptimizer = create(rule, self.weights, **settings)
        self.optimizer.backend = backend

    def noise(self, shape: Any) -> Tensor:
        return torch.randn(shape, generator=self.random, dtype=torch.float32)

    def flat(self) -> Tensor:
        return torch.cat([weight.flatten() for weight in self.weights]).double()

    def run(self, steps: int, gradient: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Return how far the evaluation weights are from the start, after steps with noisy or given gradients."""
        for _ in range(steps):
            for weight in self.weights:
                value = gradient(weight) if gradient else (self.noise(weight.shape) + 0.5).bfloat16()
                weight.grad = value.to(weight.dtype)
            self.optimizer.step()
        with self.optimizer.evaluation(torch.nn.Module()):
            return self.flat() - self.start


def _differ(a: Tensor, b: Tensor, tolerance: float) -> bool:
    return not (a - b).norm() <= tolerance * b.norm()


def _descends(rule: Rule) -> Iterator[str]:
    bench = _Bench(rule)
    if not (bench.start + bench.run(100, torch.clone)).norm() < bench.start.norm():
        yield "it does not descend on a bowl; the rule returns the new weights, as in `w - lr * g`"


def _rests(rule: Rule) -> Iterator[str]:
    if not _Bench(rule, weight_decay=0.0).run(5, torch.zeros_like).abs().max() < 1e-6:
        yield "a zero gradient moves the weights or makes them NaN; does a denominator lack an eps?"
    if not _Bench(rule, lr=0.0).run(5).abs().max() < 1e-6:
        yield "it moves the weights at lr=0, where many schedules start"


def _shows_nan(rule: Rule) -> Iterator[str]:
    if not _Bench(rule).run(1, lambda weight: weight * torch.nan).isnan().all():
        yield "it hides a NaN gradient; `ops.where` drops NaN unless the chosen branch holds it"


def _keeps_its_precision(rule: Rule) -> Iterator[str]:
    exact = _Bench(rule, torch.float64).run(50)
    if _differ(_Bench(rule, torch.float64, "plain").run(50), exact, 1e-8):
        yield "its kernel and its tensor code differ by more than rounding; it may be numerically unstable"
    if _differ(_Bench(rule).run(50), exact, 1e-2):
        yield "float32 does not follow float64"
    for scale in (1e-20, 1e-7, 1e9, 1e20):
        if not _Bench(rule, weight_decay=0.0).run(5, _constant(scale)).isfinite().all():
            yield f"gradients of {scale:g} give weights that are not finite in float32"


def _constant(value: float) -> Callable[[Tensor], Tensor]:
    return lambda weight: torch.full_like(weight, value)


def _resumes(rule: Rule) -> Iterator[str]:
    bench = _Bench(rule, torch.bfloat16)
    bench.run(7)
    other = copy.deepcopy(bench)
    other.optimizer = create(rule, other.weights)
    other.optimizer.load_state_dict(bench.optimizer.state_dict())
    if not bench.run(7).equal(other.run(7)):
        yield "it does not go on identically from a checkpoint in bfloat16"


def _can_be_searched(rule: Rule) -> Iterator[str]:
    for key, span in rule.space.items():
        for value in (span.low, span.high):
            try:
                _Bench(rule, **settings_at(rule.defaults, ((key, value),)))
            except InputError as error:
                yield f"its search space holds a setting that it refuses: {error}"


_CHECKS = (_descends, _rests, _shows_nan, _keeps_its_precision, _resumes, _can_be_searched)
