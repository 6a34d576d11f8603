"""A user's own PyTorch model, loss and data."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

from schuss.errors import InputError

_PRECISIONS = ("bfloat16", "float16")


@dataclass(frozen=True, eq=False)
class Task:
    """A PyTorch model to compare optimizers on.

    Args:
        model: A function that returns a new `nn.Module` each time. Schuss seeds it. Under `sizes`, it is given one.
        loss: `loss(outputs, targets)` returns the mean over a batch. A tuple's last part is the target, and the
            others are the model's arguments. A dict's target has the key "labels", "label", "targets", "target" or
            "y", and the others are keyword arguments.
        train: Examples: a tensor, a tuple or dict of tensors or arrays, or a `Dataset`. Or batches: a `DataLoader`,
            any other iterable, or a function `train(batch_size)` that draws one.
        test: A fixed test set. The intervals then hold for that set only.
        metric: The test score, by default the loss. A name such as "accuracy", or `metric(outputs, targets)` of
            all test rows at once; with `step`, `metric(model, batch)`, a mean over the batch. `(metric, "max")` or
            `(metric, "min")` says which way is better.
        schedule: `schedule(step, steps)` returns the factor on the learning rate at each of a run's steps, from 0.
        step: In place of `loss`: `step(model, batch)` returns a batch's mean loss. It may differentiate its inputs.
        validation: A fixed validation set. Without one, Schuss draws the validation rows from `train`, and the test
            rows too if there is no `test`. With one, no set is split.
        groups: `groups(model)` returns PyTorch's parameter groups. A group may set `lr_scale`, a factor on the
            learning rate, and any setting that it fixes is kept.
        clip: The largest norm of the whole gradient.
        accumulate: The batches in one step of the optimizer.
        autocast: `torch.bfloat16` or `torch.float16`, for mixed precision.
        pretrained: Whether the trained weights were trained before, and so need lower learning rates. By default
            that is judged from the weights.
    """

    model: Callable[..., Any]
    loss: Callable[[Any, Any], Any] | None = None
    train: Any = None
    test: Any = None
    metric: str | Callable[[Any, Any], Any] | tuple[Callable[[Any, Any], Any], str] | None = None
    schedule: Callable[[int, int], float] | None = None
    _: KW_ONLY
    step: Callable[[Any, Any], Any] | None = None
    validation: Any = None
    groups: Callable[[Any], Any] | None = None
    clip: float | None = None
    accumulate: int = 1
    autocast: Any = None
    pretrained: bool | None = None

    def __post_init__(self) -> None:
        if hasattr(self.model, "forward") and not isinstance(self.model, type):
            name = type(self.model).__name__
            raise InputError(f"model is a {name}, but every run needs a new one; pass model=lambda: {name}(...)")
        if not (_takes(self.model, 0) or _takes(self.model, 1)):
            raise InputError("model must be a function that returns a new nn.Module: without arguments, or of a size")
        if (self.loss is None) == (self.step is None):
            raise InputError("give Task one of loss=, a function of (outputs, targets), and step=, of (model, batch)")
        if isinstance(self.loss, type):
            raise InputError(f"loss is the class {self.loss.__name__}; pass loss={self.loss.__name__}()")
        if self.train is None:
            raise InputError("give Task its data, as train=")
        if isinstance(self.metric, tuple) and self.metric[1:] not in (("max",), ("min",)):
            raise InputError('a metric with a direction is (function, "max") or (function, "min")')
        metric = self.metric[0] if isinstance(self.metric, tuple) else self.metric
        factor = "a function of (step, steps) that returns a factor, such as lambda step, steps: 1 - step / steps"
        for name, function, arguments, words in (
            ("loss", self.loss, 2, "a function of (outputs, targets)"),
            ("step", self.step, 2, "a function of (model, batch) that returns the loss"),
            ("metric", None if isinstance(metric, str) else metric, 2, "a name, or a function of (outputs, targets)"),
            ("schedule", self.schedule, 2, factor),
            ("groups", self.groups, 1, "a function of the model that returns its parameter groups"),
        ):
            if function is not None:
                require_call(name, function, arguments, words)
        self._check_numbers()

    def _check_numbers(self) -> None:
        if self.clip is not None and (
            isinstance(self.clip, bool) or not (isinstance(self.clip, Real) and self.clip > 0)
        ):
            raise InputError(f"clip is the largest norm of the gradient, a number above 0, not {self.clip!r}")
        if not isinstance(self.accumulate, Integral) or self.accumulate < 1:
            raise InputError(f"accumulate is the number of batches in a step, from 1, not {self.accumulate!r}")
        if self.autocast is not None and self.precision not in _PRECISIONS:
            raise InputError(f"autocast is torch.bfloat16, torch.float16 or None, not {self.autocast!r}")
        if self.pretrained not in (None, True, False):
            raise InputError(f"pretrained is True, False or None, not {self.pretrained!r}")

    @property
    def precision(self) -> str:
        """The name of `autocast`'s dtype, if there is one."""
        return str(self.autocast or "").removeprefix("torch.")


def require_call(name: str, function: Any, arguments: int, words: str) -> None:
    if not _takes(function, arguments):
        raise InputError(f"{name} must be {words}")


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a built-in function, which has no signature
        pass
    return True
