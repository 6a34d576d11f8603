"""The `torch.optim.Optimizer` that every rule's class derives from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd import profiler
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from schuss.compiler.dispatch import BackendName
from schuss.compiler.tracing import probe
from schuss.errors import InputError
from schuss.optim import checkpoints, scheduling
from schuss.optim.batch_norm import fresh_statistics
from schuss.optim.plan import Plan
from schuss.optim.routing import MARK, routed_groups
from schuss.rules.rule import OTHER_RATE, Rule

_GLOBAL_HOOKS = (_global_optimizer_pre_hooks, _global_optimizer_post_hooks)
_TRAINING_WEIGHTS = "training_weights"  # kept in the state, so that a checkpoint made while evaluating is whole


class RuleOptimizer(torch.optim.Optimizer):
    """Runs a rule on the fastest backend for each tensor."""

    rule: ClassVar[Rule]

    backend: BackendName | None = None
    """Set this to prefer one backend for all tensors. By default each gets the fastest."""

    _plan: Plan | None = None
    _origin: checkpoints.Origin | None = None
    _mode: dict[str, bool]
    """It changes in place, since Lightning's wrapper reads the optimizer's attributes but sets its own."""

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        if isinstance(params, nn.Module) and self.rule.matrices:
            self._origin, params = checkpoints.origin_of(params), routed_groups(params)
        elif isinstance(params, nn.Module):
            params = params.parameters()
        # PyTorch's AdamW shows this in its groups, and code that serves Adam too reads it there.
        defaults = defaults | {
            name: self.rule.fixed[name] for name in self.rule.fixed.keys() & {"decoupled_weight_decay"}
        }
        self._check(defaults)
        self._mode = {"evaluating": False}
        super().__init__(params, self._plain(defaults))

    def _check(self, group: dict[str, Any]) -> None:
        name = type(self).__name__
        if group.get("differentiable"):
            raise InputError(f"{name} does not support differentiable=True; use torch.optim for that")
        if not group.get("decoupled_weight_decay", True) and "decoupled_weight_decay" in self.rule.fixed:
            raise InputError(f"{name} always decouples its weight decay, so decoupled_weight_decay cannot be False")
        if group.get(MARK, True) not in (True, False, "stacked"):
            raise InputError(f'{MARK} must be True, False or "stacked", but is {group[MARK]!r}')
        probe(self.rule, self.rule.configure({name: group[name] for name in self.rule.settings}).flags)

    def _plain(self, group: dict[str, Any]) -> dict[str, Any]:
        """A configuration library's list would not load from a checkpoint."""
        lists = (name for name, setting in self.rule.settings.items() if isinstance(setting.default, tuple))
        return group | {
            name: tuple(group[name]) for name in lists if not isinstance(group.get(name), str | list | None)
        }

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            self._check(self.defaults | param_group)
            param_group.update(self._plain(param_group), **checkpoints.stamp(self.rule))
        super().add_param_group(param_group)
        added = [param_group]
        if OTHER_RATE in self.rule.rates and param_group[OTHER_RATE] is not None:
            self._origin = self._origin or checkpoints.Origin(dict.fromkeys(param_group["params"], ""))
            self.param_groups[-1:] = added = self._by_rate(param_group)
        for group in filter(self.rule.schedule, added):
            scheduling.start(group, self.param_groups)

    def _by_rate(self, group: dict[str, Any]) -> list[dict[str, Any]]:
        """Give what is no hidden matrix a group whose `lr` is the other rate, since schedulers know only that key."""
        hidden, groups = [bool(group.get(MARK, True)) and each.ndim >= 2 for each in group["params"]], []
        for kind in sorted(set(hidden), reverse=True) or [True]:
            lists = {key: group[key] for key in group.keys() & {"params", "param_names"}}
            own = {
                key: [each for each, its in zip(whole, hidden, strict=True) if its == kind]
                for key, whole in lists.items()
            }
            groups.append(group | own | {OTHER_RATE: None} | ({} if kind else {"lr": group[OTHER_RATE], MARK: False}))
        return groups

    def __repr__(self) -> str:
        if not self.rule.matrices:
            return super().__repr__()
        names, routed = self._origin.names if self._origin else {}, defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"]:
                route = group.get(MARK, True) if weight.ndim >= 2 else False
                routed[route].append(f"{names.get(weight, '')} {list(weight.shape)}".lstrip())
        titles = {True: "Hidden matrices", "stacked": "Stacks of hidden matrices", False: "Other weights"}
        lines = [f"{title}: {', '.join(routed[route])}\n" for route, title in titles.items() if route in routed]
        return f"{super().__repr__()[:-1]}\n{''.join(lines)})"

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
        if self._mode["evaluating"]:
            raise RuntimeError("the model holds its evaluation weights; call optimizer.train() before training on")
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("Schuss counts steps on the CPU, so step() cannot be captured in a CUDA graph")
        scheduled = []
        for group in self.param_groups:
            if group.get("schedule") and self.rule.schedule(group) and scheduling.before_step(self, group):
                scheduled.append(group)
        self._fitting_plan().step()
        for group in scheduled:
            scheduling.after_step(group)

    def _fitting_plan(self) -> Plan:
        plan = self._plan
        if plan is None or not plan.fits(self.param_groups, self.state, self.backend):
            self._plan = plan = None  # frees what only the old plan holds
        if plan is None or plan.lacks_a_parameter():
            known = plan.parameters if plan else []
            self._plan = plan = None
            self._plan = plan = Plan(self.rule, self.param_groups, self.state, self.backend, known)
        return plan

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop all gradients, or with `set_to_none=False` fill them with zeros."""
        if not set_to_none or profiler._is_profiler_enabled or torch.compiler.is_compiling():
            return super().zero_grad(set_to_none)
        for group in self.param_groups:  # PyTorch's wrappers take far longer than this, on a small model
            for parameter in group["params"]:
                parameter.grad = None
        return None

    @property
    def backends(self) -> dict[Tensor, BackendName]:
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
        if not self.averages:
            yield
            return
        nested = self._mode["evaluating"]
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
        if not self.averages or self._mode["evaluating"]:
            return
        self._mode["has evaluated"] = True
        plan = self._plan
        if plan is None or not plan.fits(self.param_groups, self.state, self.backend):
            # A parameter that has a gradient but has taken no step has no average.
            self._plan = plan = Plan(self.rule, self.param_groups, self.state, self.backend, starts=False)
        averaged = [p for p, its in zip(plan.parameters, plan.traces, strict=True) if its.evaluate]
        for parameter, copy in [(parameter, parameter.clone()) for parameter in averaged]:
            self.state[parameter][_TRAINING_WEIGHTS], self._mode["evaluating"] = copy, True
        plan.evaluate()
        torch.autograd.graph.increment_version(averaged)

    @torch.no_grad()
    def train(self) -> None:
        """Switch back to exactly the weights that were being trained."""
        if self._mode["evaluating"]:
            for parameter, state in self._states():
                if _TRAINING_WEIGHTS in state:
                    parameter.copy_(state.pop(_TRAINING_WEIGHTS))
            self._mode["evaluating"] = False

    @property
    def averages(self) -> bool:
        """Whether the weights to evaluate differ from those being trained."""
        return any(map(self.rule.averages, self.param_groups))

    @property
    def has_evaluated(self) -> bool:
        """Whether the model has ever been given separate evaluation weights."""
        return self._mode.get("has evaluated", False)

    def _states(self) -> list[tuple[Tensor, Any]]:
        """Users may keep other values in `state` too."""
        return [(key, value) for key, value in self.state.items() if isinstance(key, Tensor)]

    def state_dict(self) -> dict[str, Any]:
        def complete(_: Any, checkpoint: dict[str, Any]) -> dict[str, Any]:
            return checkpoints.to_save(self.rule, self.param_groups, self._origin, checkpoint)

        with self.register_state_dict_post_hook(complete, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a checkpoint of this class, or of its namesake in `torch.optim`. The state is copied."""

        def prepare(_: Any, checkpoint: dict[str, Any]) -> dict[str, Any]:
            groups = self.param_groups
            groups = (
                checkpoints.regrouped(groups, self._origin, checkpoint["param_groups"])
                if self.rule.matrices
                else groups
            )
            prepared, self.param_groups = checkpoints.to_load(self.rule, groups, checkpoint), groups
            return prepared

        with self.register_load_state_dict_pre_hook(prepare):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_origin": self._origin}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter, value in self._states():
            if isinstance(value, checkpoints.Sealed):
                self.state[parameter] = value.state
        for group in (self.defaults, *self.param_groups):  # a pickled optimizer lacks the settings added since
            group.update({name: value for name, value in self.rule.defaults.items() if name not in group})
        self._plan, self._mode = None, getattr(self, "_mode", {})
        self._mode["evaluating"] = any(_TRAINING_WEIGHTS in each for _, each in self._states())
