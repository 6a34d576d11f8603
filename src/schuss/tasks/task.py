"""A user's own PyTorch model, loss and data."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from schuss.errors import InputError
from schuss.tasks.user_files import run_file


@dataclass(frozen=True, eq=False)
class Task:
    """A PyTorch model to compare optimizers on.

    Args:
        model: A function that returns a new `nn.Module` each time. Schuss seeds it.
        loss: `loss(outputs, targets)` returns the mean over a batch.
        train: A tuple or dict of tensors or arrays, or a map-style `Dataset` of tuples or dicts. A tuple's last
            part is the target, and the others are the model's arguments. A dict's target has the key "labels",
            "label", "targets", "target" or "y", and the others are keyword arguments. Schuss draws the validation
            rows from it, and the test rows too if there is no `test`.
        test: A fixed test set in the same form. The intervals then hold for that set only.
        metric: The test score, by default the loss. A name such as "accuracy", or `metric(outputs, targets)` of
            all test rows at once. `(metric, "max")` or `(metric, "min")` says which way is better; otherwise it
            is the way in which the metric moves when the loss falls.
        schedule: `schedule(step, steps)` returns the factor on the learning rate at each of a run's steps, from 0.
    """

    model: Callable[[], Any]
    loss: Callable[[Any, Any], Any]
    train: Any
    test: Any = None
    metric: str | Callable[[Any, Any], Any] | tuple[Callable[[Any, Any], Any], str] | None = None
    schedule: Callable[[int, int], float] | None = None

    def __post_init__(self) -> None:
        if hasattr(self.model, "forward") and not isinstance(self.model, type):
            name = type(self.model).__name__
            raise InputError(f"model is a {name}, but every run needs a new one; pass model=lambda: {name}(...)")
        _require_call("model", self.model, 0, "a function without arguments that returns a new nn.Module")
        if isinstance(self.loss, type):
            raise InputError(f"loss is the class {self.loss.__name__}; pass loss={self.loss.__name__}()")
        _require_call("loss", self.loss, 2, "a function of (outputs, targets)")
        if isinstance(self.metric, tuple) and self.metric[1:] not in (("max",), ("min",)):
            raise InputError('a metric with a direction is (function, "max") or (function, "min")')
        if not isinstance(self.metric, str | None):
            function = self.metric[0] if isinstance(self.metric, tuple) else self.metric
            _require_call("metric", function, 2, "a name, or a function of (outputs, targets)")
        if self.schedule is not None:
            words = "a function of (step, steps) that returns a factor, such as lambda step, steps: 1 - step / steps"
            _require_call("schedule", self.schedule, 2, words)


def _require_call(name: str, function: Any, arguments: int, words: str) -> None:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        raise InputError(f"{name} must be {words}") from None
    except ValueError:  # a built-in function, which has no signature
        pass


def load_task(path: Path, name: str) -> Task:
    """Return the task of that name in a Python file, or without a name its only task."""
    names = run_file(path)
    tasks = [key for key, value in names.items() if isinstance(value, Task)]
    if not name and len(tasks) == 1:
        name = tasks[0]
    if name not in tasks:
        found = f'"{name}" in {path} is a {type(names[name]).__name__}, not a schuss.Task' if name in names else ""
        advice = f"name one of {', '.join(tasks)}" if tasks else "define one with task = schuss.Task(...)"
        raise InputError(f"{found or f'no task {name!r} in {path}'}; {advice}, as in {path}:{(tasks or ['task'])[0]}")
    return names[name]
