"""Try a user's model on one batch, to learn how its parts fit and to report mistakes before a study starts."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from schuss.engines.pytorch.devices import CPU, reseed
from schuss.engines.pytorch.examples import divided, rows_in
from schuss.engines.pytorch.objective import ModelSpec, Objective, Passing, TargetCounter
from schuss.engines.pytorch.sizes import Sizes, measuring
from schuss.errors import InputError
from schuss.optim.recipes import parameter_groups, weights_of
from schuss.user_code.tracebacks import FAILURES, blaming

_ARITHMETIC = {"add", "sub", "mul", "div", "rsub", "__rsub__", "subtract", "multiply", "true_divide"}


def fit_call(objective: Objective, batch: Any) -> Sizes:
    """Find how the batch reaches the model and its outputs the loss, and put that in the objective's spec."""
    failures: list[BaseException] = []
    spec, inputs = objective.spec, divided(batch)[0]
    ways: list[Passing] = ["spread"]
    if isinstance(inputs, tuple | Mapping) and not spec.step:
        ways += ["value", "whole"] if isinstance(inputs, Mapping) and len(inputs) == 1 else ["whole"]
    for passing, wants_logits in product(ways, (True,) if spec.step else (True, False)):
        objective.spec = replace(spec, passing=passing, wants_logits=wants_logits)
        try:
            objective.materialise(batch)
            with (
                warnings.catch_warnings(),
                measuring(objective, rows_in(batch)) as sizes,
                _Broadcasts(objective.model, rows_in(batch)),
                TargetCounter() as counter,
            ):
                warnings.filterwarnings("error", "Using a target size")  # the loss would compare all pairs of rows
                loss = objective(batch)[0]
        except InputError:
            raise
        except FAILURES as error:
            failures.append(error)
            continue
        _check_loss(loss, objective)
        objective.spec = replace(objective.spec, counts_targets=counter.count is not None)
        return sizes[0]
    if isinstance(inputs, Mapping) and len(inputs) > 1 and not spec.step:
        _check_keywords(objective.model, inputs)
    # Arguments that do not fit the model say least about what is wrong.
    telling = min(failures, key=lambda error: isinstance(error, TypeError) and "forward()" in str(error))
    with blaming("the task's step" if spec.step else "the task's model or loss"):
        raise telling


def _check_keywords(model: nn.Module, inputs: Mapping[str, Any]) -> None:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(**inputs)
    except TypeError as error:
        if len(signature.parameters) > 1:
            raise InputError(
                f"the batch's keys ({', '.join(map(str, inputs))}) do not fit the model's forward"
                f"({', '.join(signature.parameters)}): {error}. Rename them, or give Task "
                "step=lambda model, batch: ... in place of loss="
            ) from None


class _Broadcasts(TorchFunctionMode):
    """Refuses arithmetic between a column of outputs and a row of targets, outside the model."""

    def __init__(self, model: nn.Module, rows: int) -> None:
        super().__init__()
        self.model, self.shapes, self.depth = model, {(rows, 1), (rows,)} if rows > 1 else None, 0

    def __enter__(self) -> Any:
        def count(change: int) -> Any:
            return lambda *_: setattr(self, "depth", self.depth + change)

        layers = [each for each in self.model.modules() if not isinstance(each, torch.jit.ScriptModule)]
        self.hooks = [each.register_forward_pre_hook(count(1)) for each in layers]
        self.hooks += [each.register_forward_hook(count(-1)) for each in layers]
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for hook in self.hooks:
            hook.remove()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        pair = [each for each in args[:2] if isinstance(each, Tensor)]
        if not self.depth and getattr(function, "__name__", "") in _ARITHMETIC:
            shapes = [tuple(each.shape) for each in pair]
            if {*shapes} == self.shapes and pair[0].requires_grad != pair[1].requires_grad:
                raise InputError(
                    f"the loss combines shapes {shapes[0]} and {shapes[1]}, which pairs every output with every "
                    "target; give both the same shape, as with outputs.squeeze(1). If all pairs are meant, "
                    "write targets[None, :]"
                )
        return function(*args, **kwargs or {})


def _check_loss(loss: Any, objective: Objective) -> None:
    name = "step" if objective.spec.step else "loss"
    if not isinstance(loss, Tensor) or loss.ndim:
        found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise InputError(f"{name} must return a tensor of one number, the mean over the batch, but returned {found}")
    if not loss.requires_grad:
        raise InputError("the loss does not depend on the model's weights; look for detach() or no_grad()")
    if not loss.isfinite():
        raise InputError(f"the loss is {loss.item()} before any training; check the data and the loss")
    own, module = set(objective.parameters()), objective.losses[0]
    names: dict[Any, str] = (
        {weight: key for key, weight in module.named_parameters()} if isinstance(module, nn.Module) else {}
    )
    for leaf in _leaves(loss):
        if leaf not in own and (isinstance(leaf, nn.Parameter) or not leaf.ndim):
            which = f'"{names[leaf]}"' if leaf in names else f"of shape {tuple(leaf.shape)}"
            raise InputError(
                f"the loss depends on a parameter {which} that is not the model's, and would never be trained. "
                "To train it, make it part of the model and give Task step=; else call requires_grad_(False) on it"
            )


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    waiting, seen = [loss.grad_fn], set[Any]()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def check_recipe(objective: Objective) -> None:
    spec, own = objective.spec, set(objective.parameters())
    with blaming("the task's schedule"):
        if spec.schedule and not float(spec.schedule(0, 100)) >= 0:
            raise InputError("schedule(step, steps) must return a factor of at least 0")
    if not spec.groups:
        return
    with blaming("the task's groups"):
        groups = parameter_groups(objective.model, spec.groups, False)
        weights = weights_of(torch.optim.SGD(groups))
    if not own >= set(weights):
        raise InputError("groups(model) must return the parameters of the model that it is given, but has others")
    if missing := [name for name, weight in objective.trained().items() if weight not in set(weights)][:1]:
        raise InputError(
            f'groups(model) leaves out "{missing[0].removeprefix("model.")}"; put it in a group, '
            "or freeze it with requires_grad_(False)"
        )
    if all("lr" in group for group in parameter_groups(objective.model, spec.groups, False)):
        raise InputError('every group fixes "lr", so no rate can be tuned; set "lr_scale", a factor on it, instead')


def shrinks(schedule: Any) -> bool:
    """Whether a schedule keeps its shape in a shorter run. One with a warm-up of 2,000 steps does not."""
    shares = (0.1, 0.3, 0.5, 0.7, 0.9)
    with blaming("the task's schedule"):
        short, long = (np.array([float(schedule(int(at * n), n)) for at in shares]) for n in (200, 20_000))
    return bool(np.abs(short - long).max() <= 0.1 * long.max())


def evaluated(objective: Objective, batch: Any, name: str) -> tuple[Tensor, Any]:
    """The loss and the logits in evaluation mode. It notes in the spec if that needs gradients."""
    with blaming(f"the task's model, on the {name} set,"), torch.no_grad():
        try:
            return objective.eval()(batch)[:2]
        except RuntimeError:
            if objective.spec.needs_gradients:
                raise
        objective.spec = replace(objective.spec, needs_gradients=True)
        return objective(batch)[:2]


@torch.no_grad()
def head_of(
    objective: Objective, batch: Any, actual: Tensor, logits: Any, targets: np.ndarray | None
) -> tuple[str, int, bool]:
    """Return the kind of problem, the outputs a row, and whether the loss gives the standard loss's values."""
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
            if objective.spec.wants_logits:
                pairs.append((objective.loss(confident, divided(batch)[1]), confident))
            return all(torch.allclose(loss, standard(head, outputs), rtol=1e-4) for loss, outputs in pairs)
        except Exception:  # such as a loss that takes only probabilities
            return False

    if width > 1:
        return "multiclass", width, matches("multiclass")
    if not np.isin(targets, (0, 1)).all() or matches("regression"):
        return "regression", 1, matches("regression")
    return ("binary", 1, True) if matches("binary") else ("custom", 0, False)


def survives_acceleration(spec: ModelSpec, batch: Any) -> bool:
    """A model that calls `view` on a convolution's output, say, does not."""
    losses = []
    try:
        for accelerated in (False, True):
            reseed(0, CPU)
            objective = Objective(replace(spec, accelerated=accelerated), CPU, batch)
            losses.append(objective.eval()(batch)[0])
        objective.train()(batch)[0].backward()
    except Exception:
        return False
    return torch.allclose(losses[0], losses[1], rtol=1e-4)
