"""Build a whole recipe: an optimizer with its settings, groups, clipping and schedule."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from schuss.errors import InputError
from schuss.optim import scheduling
from schuss.optim.base import RuleOptimizer
from schuss.optim.batch_norm import fresh_statistics
from schuss.optim.classes import optimizer_class
from schuss.optim.routing import MARK, routes
from schuss.rules.catalogue import CLASSES, find, is_built_in
from schuss.rules.rule import Rule
from schuss.rules.schedule import Schedule

Group = dict[str, Any]
SCALE = "lr_scale"


def create(name: str | Rule | type, params: Any, *, groups: Any = None, **settings: Any) -> Any:
    """Build any optimizer of `schuss list`, a rule of your own, or another library's class.

    Args:
        name: The optimizer. Another library's class gains `clip`, `schedule` and `evaluation`, as Schuss's have them.
        params: A module, its parameters, or parameter groups.
        groups: A function that returns the module's parameter groups, or those groups. A group may set `lr_scale`, a
            factor on the learning rate. Muon's groups are divided further, by what their weights are.
        **settings: In place of the defaults.
    """
    if isinstance(name, type) and not issubclass(name, RuleOptimizer):
        return _another_library_s(name, params, groups, settings)
    rule = name.rule if isinstance(name, type) else find(name)
    kind = name if isinstance(name, type) else optimizer_class(CLASSES[rule.class_name] if is_built_in(rule) else rule)
    if groups is not None:
        found = parameter_groups(params, groups, rule.matrices)
        params = [scaled(group, rule.defaults | settings, rule.rates) for group in found]
    return kind(params, **(settings if isinstance(name, type) else rule.defaults | settings))


def parameter_groups(model: Any, groups: Any, routed: bool) -> list[Group]:
    """Copies of the groups, with their weights in lists. With `routed`, one for each route that a group's take."""
    given = list(groups(model) if callable(groups) else groups)
    if not given or not all(isinstance(group, Mapping) and "params" in group for group in given):
        raise InputError('groups must give a list of dicts with the key "params", as PyTorch\'s optimizers take')
    found = routes(model) if routed and isinstance(model, nn.Module) else {}
    divided: list[Group] = []
    for group in given:
        weights = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        by_route: dict[Any, list[Any]] = {}
        for weight in weights:
            route = found.get(weight[1] if isinstance(weight, tuple) else weight, False) if found else None
            by_route.setdefault(group.get(MARK, route), []).append(weight)
        divided += [{**group, "params": own} | ({} if its is None else {MARK: its}) for its, own in by_route.items()]
    return divided


def scaled(group: Group, settings: Mapping[str, Any], rates: Iterable[str]) -> Group:
    """Turn a group's `lr_scale` into rates."""
    own = {key: value for key, value in group.items() if key != SCALE}
    if SCALE not in group:
        return own
    given = {name: group.get(name, settings.get(name)) for name in rates}
    return own | {name: rate * group[SCALE] for name, rate in given.items() if rate is not None}


def weights_of(optimizer: Any) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _another_library_s(kind: type, params: Any, groups: Any, settings: dict[str, Any]) -> Any:
    arguments = inspect.signature(kind).parameters
    clip = None if "clip" in arguments else settings.pop("clip", None)
    schedule = settings.pop("schedule") if isinstance(settings.get("schedule"), Schedule) else None
    if groups is not None:
        usual = {"lr": arguments["lr"].default} if "lr" in arguments else {}
        params = [scaled(group, usual | settings, ["lr"]) for group in parameter_groups(params, groups, False)]
    elif isinstance(params, nn.Module):
        params = [weight for weight in params.parameters() if weight.requires_grad]
    optimizer = kind(params, **settings)
    if clip is not None:
        optimizer.register_step_pre_hook(partial(_clip, clip))
    if schedule:
        for group in optimizer.param_groups:
            group["schedule"] = schedule
            scheduling.start(group, optimizer.param_groups)
        optimizer.register_step_pre_hook(partial(_in_each_group, partial(scheduling.before_step, optimizer)))
        optimizer.register_step_post_hook(partial(_in_each_group, scheduling.after_step))
        optimizer.register_state_dict_post_hook(_without_schedule)
        optimizer.register_load_state_dict_post_hook(partial(_in_each_group, partial(_set_schedule, schedule)))
    if _switches(optimizer):
        optimizer.train()
    optimizer.evaluation = partial(_evaluation, optimizer)
    return optimizer


def _clip(limit: float, optimizer: Any, args: Any, kwargs: Any) -> Any:
    """Clip the gradients that are there, and those that a closure will bring."""

    @torch.no_grad()
    def clip() -> None:
        gradients = [weight.grad for weight in weights_of(optimizer) if weight.grad is not None]
        norm = nn.utils.get_total_norm([each.coalesce().values() if each.is_sparse else each for each in gradients])
        factor = (limit / (norm + 1e-6)).clamp(max=1)
        for gradient in gradients:  # `clip_grad_norm_` refuses sparse ones
            gradient.mul_(factor.to(gradient.device))

    def closure() -> Any:
        loss = given()
        clip()
        return loss

    clip()
    given: Any = kwargs.get("closure", args[1] if len(args) > 1 else None)
    return given and (args[:1], kwargs | {"closure": closure})


def _in_each_group(act: Callable[[Group], Any], optimizer: Any, *_: Any) -> None:
    for group in optimizer.param_groups:
        act(group)


def _set_schedule(schedule: Schedule, group: Group) -> None:
    group["schedule"] = schedule


def _without_schedule(_: Any, checkpoint: dict[str, Any]) -> None:
    """So that it loads with `weights_only`. It keeps the schedule's position."""
    for group in checkpoint["param_groups"]:
        del group["schedule"]


def _switches(optimizer: Any) -> bool:
    return hasattr(optimizer, "train") and hasattr(optimizer, "eval")


@contextmanager
def _evaluation(optimizer: torch.optim.Optimizer, model: nn.Module, batches: Any = None) -> Iterator[None]:
    if not _switches(optimizer):
        yield
        return
    optimizer.eval()  # type: ignore[attr-defined]
    try:
        with fresh_statistics(model, batches):
            yield
    finally:
        optimizer.train()  # type: ignore[attr-defined]
