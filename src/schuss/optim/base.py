"""The `torch.optim.Optimizer` that every rule's class derives from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd import profiler
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from schuss.errors import InputError
from schuss.optim import checkpoints
from schuss.optim.batch_norm import fresh_statistics
from schuss.optim.groups import GroupSettings
from schuss.optim.matrices import marked_groups
from schuss.optim.plan import Plan
from schuss.optim.steps import Backend, switch_to_evaluation
from schuss.optim.tensors import track
from schuss.rules.recording import record
from schuss.rules.rule import Rule

_GLOBAL_HOOKS = (_global_optimizer_pre_hooks, _global_optimizer_post_hooks)
_TRAINING_WEIGHTS = "training_weights"  # kept in the state, so that a checkpoint made while evaluating is whole


class RuleOptimizer(torch.optim.Optimizer):
    """Runs a rule on the fastest backend for each tensor."""

    rule: ClassVar[Rule]

    backend: Backend | None = None
    """Set this to prefer one backend for all tensors. By default each gets the fastest."""

    _plan: Plan | None = None
    _evaluating = False

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        if isinstance(params, nn.Module):
            params = marked_groups(params) if self.rule.matrices else params.parameters()
        self._check(defaults)
        super().__init__(params, defaults)

    def _check(self, group: dict[str, Any]) -> None:
        if group.get("differentiable"):
            raise InputError(f"{type(self).__name__} does not support differentiable=True; use torch.optim for that")
        record(self.rule, self.rule.configure({name: group[name] for name in self.rule.settings}).flags)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            self._check(self.defaults | param_group)
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. If a closure is given, it runs first and its loss is returned."""
        # PyTorch's wrapper for hooks and the profiler costs as much as a small model's whole update.
        hooks = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks or any(_GLOBAL_HOOKS)
        return self._observed_step(closure) if hooks or profiler._is_profiler_enabled else self._step(closure)

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._update()
        return loss

    _observed_step = torch.optim.Optimizer.profile_hook_step(_step)

    @torch.compiler.disable
    def _update(self) -> None:
        if self._evaluating:
            raise RuntimeError("the model holds its evaluation weights; call optimizer.train() before training on")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("Schuss counts steps on the CPU, so step() cannot be captured in a CUDA graph")
        plan = self._fitting_plan()
        if plan is None or plan.lacks_a_parameter():
            known = plan.parameters if plan else []
            self._plan = plan = None  # frees what only the old plan holds
            self._plan = plan = Plan(self.rule, self.param_groups, self.state, self.backend, known)
        plan.step()

    def _fitting_plan(self) -> Plan | None:
        return self._plan if self._plan and self._plan.fits(self.param_groups, self.state, self.backend) else None

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop all gradients, or with `set_to_none=False` fill them with zeros."""
        if not set_to_none or profiler._is_profiler_enabled or torch.compiler.is_compiling():
            return super().zero_grad(set_to_none)
        for group in self.param_groups:  # PyTorch's wrappers take far longer than this, on a small model
            for parameter in group["params"]:
                parameter.grad = None
        return None

    @property
    def backends(self) -> dict[Tensor, Backend]:
        """How the last step updated each parameter: "fused", "compiled" or "plain"."""
        return self._plan.last_backends() if self._plan else {}

    @contextmanager
    def evaluation(self, model: nn.Module, batches: Iterable[Any] | None = None) -> Iterator[None]:
        """Within this block the model holds the weights to evaluate and to ship. Most rules have no separate ones.

        Args:
            model: The module whose parameters are optimized.
            batches: Training batches from which batch-norm statistics are estimated for those weights: inputs,
                tuples that start with them, or dictionaries of keyword arguments.
        """
        if self.rule.evaluate is None:
            yield
            return
        nested = self._evaluating
        self.eval()
        try:
            with fresh_statistics(model, batches):
                yield
        finally:
            if not nested:
                self.train()

    @torch.no_grad()
    def eval(self) -> None:
        """Switch to the evaluation weights. Trainers call this; `evaluation` also handles batch norm."""
        if self.rule.evaluate is None or self._evaluating:
            return
        plan = self._fitting_plan()
        tensors = dict(zip(plan.parameters, plan.tensors, strict=True)) if plan else {}
        for group in self.param_groups:
            settings = GroupSettings(self.rule, group)
            for parameter in (p for p in group["params"] if p not in tensors and self.state.get(p) and p.numel()):
                tensors[parameter] = track(parameter, self.state[parameter], settings)
        for parameter, copy in [(parameter, parameter.clone()) for parameter in tensors]:
            self.state[parameter][_TRAINING_WEIGHTS], self._evaluating = copy, True
        switch_to_evaluation(list(tensors.values()), self.backend)
        torch.autograd.graph.increment_version(list(tensors))

    @torch.no_grad()
    def train(self) -> None:
        """Switch back to exactly the weights that were being trained."""
        if self._evaluating:
            for parameter, state in self.state.items():
                if _TRAINING_WEIGHTS in state:
                    parameter.copy_(state.pop(_TRAINING_WEIGHTS))
            self._evaluating = False

    def state_dict(self) -> dict[str, Any]:
        return checkpoints.stamp(self.rule, super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a checkpoint of this class, or of its namesake in `torch.optim`. The state is copied."""
        with self.register_load_state_dict_pre_hook(
            lambda _, checkpoint: checkpoints.prepare(self.rule, self.param_groups, checkpoint)
        ):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter, value in self.state.items():
            if isinstance(value, checkpoints.Sealed):
                self.state[parameter] = value.state
        self._plan, self._evaluating = None, any(_TRAINING_WEIGHTS in each for each in self.state.values())
