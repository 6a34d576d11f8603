"""Attach a rule's kernels to weights that lie in NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from schuss.kernels import stages
from schuss.kernels.kernel import kernel_for
from schuss.rules import interpreter
from schuss.rules.program import Program
from schuss.rules.recording import Recording

_LINE = 64  # bytes in a cache line


def aligned(size: int, dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    length = size * np.dtype(dtype).itemsize
    memory = np.zeros(length + _LINE, np.uint8)
    skip = -address(memory) % _LINE
    return memory[skip : skip + length].view(dtype)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def record_for(
    program: Program, shape: Sequence[int], weight: int, gradient: int, scratch: int, state: Mapping[str, int]
) -> list[int]:
    """Return the record that tells a kernel where a tensor and its state lie, in the order of `kernel.Field`."""
    rows, size = shape[0] if shape else 1, prod(shape)
    return [weight, gradient, size, rows, size // max(rows, 1), scratch, *map(state.__getitem__, program.state)]


@dataclass(frozen=True)
class Bound:
    """A rule's kernels and state for one array of weights. It keeps alive all that its records point to."""

    step: int
    step_record: np.ndarray
    evaluate: int
    """The kernel that turns a copy of the weights into those to evaluate, or 0 if they are the same."""
    evaluate_record: np.ndarray
    numbers: np.ndarray
    size: int
    state: dict[str, np.ndarray]
    memory: tuple[np.ndarray, ...]


def bind(
    recording: Recording,
    numbers: Mapping[str, float],
    weight: np.ndarray,
    gradient: np.ndarray,
    copy: np.ndarray,
) -> Bound:
    """Start a rule's state for contiguous weights. The evaluation kernel works on `copy`."""
    program = recording.step
    values = np.array([numbers[name] for name in program.numbers])
    _, starts = interpreter.run(recording.start, interpreter.leaves(recording.start, numbers, weight))
    state = {}
    for name, shape in program.state.items():
        state[name] = aligned(weight.size, program.precision).reshape(weight.shape) if shape else np.zeros(())
        state[name][...] = starts[name]
    programs = filter(None, (program, recording.evaluate))
    scratch = aligned(
        max(stages.plan(p).scratch_size(len(weight), weight.size // len(weight)) for p in programs),
        weight.dtype,
    )
    rest = (address(gradient), address(scratch), {name: address(array) for name, array in state.items()})
    return Bound(
        kernel_for(program).address,
        np.array(record_for(program, weight.shape, address(weight), *rest)),
        kernel_for(recording.evaluate).address if recording.evaluate else 0,
        np.array(record_for(program, weight.shape, address(copy), *rest)),
        values,
        weight.size,
        state,
        (weight, gradient, copy, scratch),
    )
