"""A task as plain data: what it is, and what a step of it costs."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple


class Weights(NamedTuple):
    """Some trained tensors that are alike."""

    shape: tuple[int, ...]
    is_hidden: bool
    """Whether Muon takes them as matrices."""
    dtype: str
    tensors: int


def tallied(tensors: Iterable[tuple[tuple[int, ...], bool, str]]) -> tuple[Weights, ...]:
    return tuple(Weights(*kind, count) for kind, count in Counter(tensors).items())


@dataclass(frozen=True)
class TaskInfo:
    """A task, as plain data for the store and the report."""

    name: str
    target: str
    problem: str
    """ "binary", "multiclass" or "regression". Any other task counts as "custom"."""
    rows: int
    """0 if Schuss cannot count them."""
    classes: tuple[str, ...]
    columns: dict[str, str]
    notes: tuple[str, ...]
    model: str
    """In words."""
    network: dict[str, Any] | None
    """Of a table: `inputs` (on the first split), `hidden`, `outputs` and `init`; from format 4 also `dropout`, the
    `bins` of each number, and how many of the inputs are `plain`."""
    metric: str
    metric_words: str
    higher_is_better: bool
    fixed_test: bool
    """Whether all splits share one test set, so that intervals hold for that set only."""
    digest: str
    """Of everything besides the `Run` that an outcome depends on."""
    pretrained: bool = False
    """Whether the weights that are trained were trained before, and so need lower learning rates."""
    tested: bool = True
    """Whether there is a test set. If not, the final runs' scores are those of the validation set."""
    clip: float | None = None
    grouped: bool = False
    """Whether the task has parameter groups of its own."""
    scheduled: bool = False
    """Whether it has a schedule of its own."""
    is_function: bool = False
    """Whether the user's own code does the training."""
    weights: tuple[Weights, ...] = ()
    accumulate: int = 1
    chronological: bool = False
    """Whether each split trains on the past. Before format 4, only the option `time` shows that."""

    @property
    def is_coded(self) -> bool:
        """Whether it is a table whose numbers have a piecewise-linear code."""
        return bool(self.network and self.network.get("bins"))

    @property
    def width(self) -> float | None:
        """The inputs of a typical hidden weight's neuron, if there are hidden matrices."""
        hidden = [each for each in self.weights if each.is_hidden]
        shares = [each.tensors * math.prod(each.shape) for each in hidden]
        return math.exp(fmean([math.log(math.prod(each.shape[1:])) for each in hidden], shares)) if hidden else None


@dataclass(frozen=True)
class Cost:
    """What a step takes, judged from sizes alone."""

    training_rows: int
    weights: int
    """0 for a user's function, which does not show its sizes."""
    flops_per_row: int
    """Forward and backward."""
    operations: int
    """PyTorch's calls in a step, or the compiled network's layers."""
    batch_size: int
    """The task's natural default."""
    compiled: bool
    fixed_batch: bool = False
    """Whether the batch size is the user's, which a plan must keep."""
    shortens: bool = True
    """Whether a shorter run is still a whole one, with all of its schedule."""

    def step_seconds(self, batch_size: int) -> float:
        """Roughly, on one core. The constants are fixed, so that a plan is the same on every machine."""
        per_operation, per_weight, flops_a_second = (1e-7, 3e-10, 2e11) if self.compiled else (3e-6, 1e-9, 6e10)
        flops = min(batch_size, self.training_rows) * self.flops_per_row
        return self.operations * per_operation + self.weights * per_weight + flops / flops_a_second
