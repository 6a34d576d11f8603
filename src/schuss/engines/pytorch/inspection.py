"""Try a user's task on one batch, to learn how its parts fit and to report mistakes before a study starts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from schuss.engines.pytorch.devices import CPU, reseed
from schuss.engines.pytorch.examples import Examples, Joined, divided, read
from schuss.engines.pytorch.objective import Objective, Passing, Recipe
from schuss.errors import InputError
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.task import Task
from schuss.tasks.tracebacks import described

_FEWEST_ROWS = 10
_TRIED_ROWS = 8


@dataclass(frozen=True, eq=False)
class Workload:
    """A task that is known to run."""

    recipe: Recipe
    examples: Examples
    rows: int
    test_rows: int
    """Of a fixed test set. They are numbered after the `rows`."""
    targets: np.ndarray | None
    """Of all rows, unless the head is "custom"."""
    width: int
    """The outputs for each row, unless the head is "custom"."""
    standard: bool
    """Whether the loss is plain log loss or mean squared error."""
    notes: tuple[str, ...]

    def example(self, device: torch.device = CPU, rows: int = _TRIED_ROWS) -> Any:
        return self.examples.take(_spread(self.rows, rows), device)

    def build(self, seed: int, device: torch.device) -> Objective:
        example = self.example(device)
        reseed(seed, device)
        return Objective(self.recipe if device == CPU else replace(self.recipe, accelerated=False), device, example)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turn what the user's code raises into one message with its traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the task's {part} raised an error:\n{described(error)}") from error


def inspect_task(task: Task, fingerprint: Fingerprint) -> Workload:
    """Call this in isolation. It adds all that the task's results depend on to the fingerprint."""
    fingerprint.add(task.model, task.loss, task.metric, task.schedule)
    single = all(parameter.dtype != torch.float64 for parameter in _new_model(task).parameters())
    with blaming("data"):
        train = read("train", task.train, single, fingerprint)
        parts = [train] if task.test is None else [train, read("test", task.test, single, fingerprint)]
    if train.rows < _FEWEST_ROWS:
        raise InputError(f"train has {train.rows} rows, and at least {_FEWEST_ROWS} are needed to split it")
    examples = train.examples if task.test is None else Joined(train.examples, parts[1].examples, train.rows)
    batch = examples.take(_spread(train.rows, _TRIED_ROWS), CPU)
    objective = _fitting(Recipe(task.model, task.loss, task.schedule), batch, fingerprint)
    with blaming("schedule"):
        if task.schedule and not float(task.schedule(0, 100)) >= 0:
            raise InputError("schedule(step, steps) must return a factor of at least 0")
    with blaming("model, on the test set,"), torch.no_grad():
        if task.test is not None:
            objective.eval()(examples.take(train.rows + _spread(parts[1].rows, _TRIED_ROWS), CPU))
    known = [part.targets for part in parts if part.targets is not None]
    targets = np.concatenate(known) if len(known) == len(parts) else None
    head, width, standard = _head(objective, batch, targets)
    recipe = replace(objective.recipe, head=head)
    if any(isinstance(module, nn.Conv2d) for module in objective.modules()) and _survives_acceleration(recipe, batch):
        recipe = replace(recipe, accelerated=True)
    unseeded = "the dataset draws random numbers that Schuss cannot seed, so results will not repeat exactly"
    notes = () if all(part.repeatable for part in parts) else (unseeded,)
    test_rows = sum(part.rows for part in parts[1:])
    return Workload(recipe, examples, train.rows, test_rows, targets, width, standard, notes)


def _spread(rows: int, count: int) -> np.ndarray:
    return np.arange(min(count, rows)) * rows // min(count, rows)


def _new_model(task: Task) -> nn.Module:
    with blaming("model function"):
        first, second = task.model(), task.model()
    if not isinstance(first, nn.Module):
        raise InputError(f"model() must return an nn.Module, but returned a {type(first).__name__}")
    trained = {parameter for parameter in first.parameters() if parameter.requires_grad}
    if not trained:
        raise InputError("the model has no parameter that requires a gradient, so there is nothing to optimize")
    if trained & set(second.parameters()) or set(first.buffers()) & set(second.buffers()):
        raise InputError(
            "model() returned the same weights twice, so each run would go on from the last; "
            "build the model inside the function, or return copy.deepcopy(model)"
        )
    return first


def _fitting(recipe: Recipe, batch: Any, fingerprint: Fingerprint) -> Objective:
    """Find the first way of passing inputs and outputs with which a step works."""
    failures: list[Exception] = []
    several = isinstance(divided(batch)[0], tuple | dict)
    for passing, wants_logits in product(get_args(Passing) if several else ["spread"], (True, False)):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Using a target size")  # the loss would compare all pairs of rows
                reseed(0, CPU)
                objective = Objective(replace(recipe, passing=passing, wants_logits=wants_logits), CPU, batch)
                start = Fingerprint(objective.model)
                loss = objective(batch)[0]
        except Exception as error:
            failures.append(error)
            continue
        _check_loss(loss)
        with blaming("backward pass"):
            loss.backward()
        fingerprint.add(start.digest)
        fingerprint.modules |= start.modules
        return objective
    # Arguments that do not fit the model say least about what is wrong.
    telling = min(failures, key=lambda error: isinstance(error, TypeError) and "forward()" in str(error))
    with blaming("model or loss"):
        raise telling


def _check_loss(loss: Any) -> None:
    if not isinstance(loss, Tensor) or loss.ndim:
        found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise InputError(f"loss must return a tensor of one number, the mean over the batch, but returned {found}")
    if not loss.requires_grad:
        raise InputError("the loss does not depend on the model's weights; look for detach() or no_grad()")
    if not loss.isfinite():
        raise InputError(f"the loss is {loss.item()} before any training; check the data and the loss")


@torch.no_grad()
def _head(objective: Objective, batch: Any, targets: np.ndarray | None) -> tuple[str, int, bool]:
    """Return the kind of problem, the outputs a row, and whether the loss gives the standard loss's values."""
    with blaming("model, in evaluation mode,"):
        actual, logits = objective.eval()(batch)
    y = divided(batch)[1]
    if targets is None or not isinstance(logits, Tensor) or logits.ndim not in (1, 2) or len(logits) != len(y):
        return "custom", 0, False
    width, y = logits[0].numel(), y.reshape(-1)
    if width > 1 and (y.is_floating_point() or targets.min() < 0):
        return "custom", 0, False
    if width > 1 and targets.max() >= width:
        raise InputError(f"the targets go up to class {targets.max()}, but the model has only {width} outputs")

    def standard(head: str, outputs: Tensor) -> Tensor:
        if head == "multiclass":
            return functional.cross_entropy(outputs, y.long())
        loss = functional.mse_loss if head == "regression" else functional.binary_cross_entropy_with_logits
        return loss(outputs.reshape(-1), y.to(outputs.dtype))

    def matches(head: str) -> bool:
        # Near the initial weights all losses of classes look alike, so confident outputs are tried too.
        confident = 3 * torch.randn_like(logits)
        confident = confident.log_softmax(1) if width > 1 else confident
        try:
            pairs = [(actual, logits)]
            if objective.recipe.wants_logits:
                pairs.append((objective.loss(confident, divided(batch)[1]), confident))
            return all(torch.allclose(loss, standard(head, outputs), rtol=1e-4) for loss, outputs in pairs)
        except Exception:  # such as a loss that takes only probabilities
            return False

    if width > 1:
        return "multiclass", width, matches("multiclass")
    if not np.isin(targets, (0, 1)).all() or matches("regression"):
        return "regression", 1, matches("regression")
    return ("binary", 1, True) if matches("binary") else ("custom", 0, False)


def _survives_acceleration(recipe: Recipe, batch: Any) -> bool:
    """A model that calls `view` on a convolution's output, say, does not."""
    losses = []
    try:
        for accelerated in (False, True):
            reseed(0, CPU)
            objective = Objective(replace(recipe, accelerated=accelerated), CPU, batch)
            losses.append(objective.eval()(batch)[0])
        objective.train()(batch)[0].backward()
    except Exception:
        return False
    return torch.allclose(losses[0], losses[1], rtol=1e-4)
