"""A rule's step on NumPy arrays, as a job that compiled code runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from schuss.compiler.arrays.interpreter import NUMPY, leaves
from schuss.compiler.backend import Target
from schuss.compiler.llvm.jobs import Job, worker
from schuss.compiler.llvm.step import LLVMStep
from schuss.compiler.tracing import Trace, seen_as, trace
from schuss.engines.compiled.records import UPDATE
from schuss.kernels.memory import address, aligned
from schuss.rules.rule import Rule
from schuss.rules.shapes import size_of


class Part(NamedTuple):
    """A tensor within a flat array of weights."""

    start: int
    sizes: tuple[int, ...]
    hidden: bool = False

    @property
    def stop(self) -> int:
        return self.start + int(np.prod(self.sizes))


class Update:
    """The optimizer of one run, on one thread. It keeps alive all that its record points to.

    Args:
        parts: The tensors, in order. Those that an elementwise rule treats alike are joined, with the gaps between.
        weights, gradients, evaluated: Flat arrays. The evaluation turns a copy of the weights in the last into
            the weights to evaluate.
    """

    def __init__(
        self,
        rule: Rule,
        settings: Mapping[str, Any],
        parts: Sequence[Part],
        weights: np.ndarray,
        gradients: np.ndarray,
        evaluated: np.ndarray,
    ) -> None:
        flags, numbers = rule.configure(settings)
        self.numbers, targets, averages = np.array([*numbers.values()]), [], []
        joined = _joined(
            [(part, trace(rule, flags, seen_as(rule, part.sizes, part.hidden), str(weights.dtype))) for part in parts]
        )
        for part, found in joined:
            lengths = found.lengths(seen_as(rule, part.sizes, part.hidden))
            weight = weights[part.start : part.stop].reshape(*lengths.values())
            targets.append(Target(found.step, lengths, self.numbers, weight, _started(found, lengths, numbers, weight)))
            if found.evaluate:
                averages.append(replace(targets[-1], program=found.evaluate, weight=evaluated[part.start : part.stop]))
        self.step, self.evaluation = LLVMStep(targets), LLVMStep(averages) if averages else None
        self.step.send(np.array([address(gradients[part.start :]) for part, _ in joined]))
        if self.evaluation:
            self.evaluation.send(np.zeros(len(averages), np.int64))
        self.rates = np.array([list(numbers).index(name) for name in rule.rates if name in numbers], np.int64)
        self.peaks = self.numbers.copy()
        jobs = (_job(self.step), _job(self.evaluation) if self.evaluation else 0)
        arrays = map(address, (self.numbers, self.peaks, self.rates))
        self.record = np.array([(worker().address, *jobs, *arrays, len(self.rates))], UPDATE)


def _joined(parts: list[tuple[Part, Trace]]) -> list[tuple[Part, Trace]]:
    joined = parts[:1]
    for part, found in parts[1:]:
        last, its = joined[-1]
        if found is its and len(found.step.shape) == 1 and found.is_elementwise:
            joined[-1] = Part(last.start, (part.stop - last.start,)), found
        else:
            joined.append((part, found))
    return joined


def _started(
    found: Trace, lengths: dict[str, int], numbers: dict[str, float], weight: np.ndarray
) -> dict[str, np.ndarray]:
    start, state = found.start, {}
    values = NUMPY.compute(start, lengths, leaves(start, lengths, numbers, weight), start.results.values())
    for name, value in zip(start.results, values, strict=True):
        sizes = [size_of([axis], lengths) for axis in start.state[name]]
        state[name] = aligned(int(np.prod(sizes)), start.precision).reshape(sizes) if sizes else np.zeros(())
        state[name][...] = value
    return state


def _job(step: LLVMStep) -> int:
    (job,) = step.jobs
    assert isinstance(job, Job)
    return job.address
