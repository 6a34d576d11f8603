"""What is added to PyTorch's `state_dict`, and what is checked and undone when one is loaded."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from schuss.errors import InputError
from schuss.optim import scheduling
from schuss.optim.groups import GroupSettings
from schuss.optim.routing import MARK
from schuss.optim.tensors import fitted, view_of
from schuss.rules.rule import Rule
from schuss.rules.schedule import Schedule

FORMAT = 2
_STAMP = ("schuss_format", "schuss_class")
_POSITIONS = "schuss_positions"
_AS_IN_TORCH = {
    *("SGD", "Adagrad", "Adadelta", "RMSprop", "Adam", "AdamW", "AMSGrad", "NAdam", "Adamax"),
    *("Muon", "RAdam", "Adafactor"),
}
"""The classes whose state means what it does in `torch.optim`."""

Group = dict[str, Any]


@dataclass(frozen=True)
class Sealed:
    """Hides a parameter's state from PyTorch's loader, which would cast it to the parameter's dtype."""

    state: dict[str, Any]


class Origin(NamedTuple):
    """The parameters that an optimizer divided into groups itself, so that a checkpoint can divide them otherwise."""

    names: dict[Tensor, str]
    """In the order in which they were given."""
    hidden_in_format_1: tuple[Tensor, ...] = ()


def origin_of(model: nn.Module) -> Origin:
    """Format 1 does not say which weights were in which group. It had the routing that is repeated here."""
    excluded: set[Tensor] = set()
    weights: dict[Tensor, None] = {}
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag | nn.LayerNorm | nn.RMSNorm):
            excluded.update(module.parameters(recurse=False))
        for name, weight in module.named_parameters(recurse=False):
            if weight.ndim >= 2 and "weight" in name:
                weights.pop(weight, None)  # a tied weight counts where it was seen last
                weights[weight] = None
    head = getattr(model, "get_output_embeddings", lambda: None)()
    excluded.update(list(weights)[-1:] if head is None else head.parameters())
    names: dict[Tensor, str] = {weight: name for name, weight in model.named_parameters()}
    return Origin(names, tuple(weight for weight in weights if weight not in excluded))


def stamp(rule: Rule) -> Group:
    """The keys that every group has, also before it is saved: a flattened checkpoint keeps no others."""
    return dict(zip(_STAMP, (FORMAT, rule.class_name), strict=True))


def to_save(rule: Rule, groups: list[Group], origin: Origin | None, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Make PyTorch's `state_dict` of these groups load with `weights_only`, and add what their weights are."""
    positions = {weight: at for at, weight in enumerate(origin.names)} if origin else {}
    for group, saved in zip(groups, checkpoint["param_groups"], strict=True):
        if schedule := rule.schedule(group):
            saved["schedule"] = astuple(schedule)
        if positions and positions.keys() >= set(group["params"]):
            saved[_POSITIONS] = tuple(map(positions.get, group["params"]))
    return checkpoint


def regrouped(groups: list[Group], origin: Origin | None, saved_groups: list[Group]) -> list[Group]:
    """Return the optimizer's groups, divided as the checkpoint's were if both say how."""
    owners = {weight: group for group in groups for weight in group["params"]}
    order = list(origin.names if origin else groups[0]["params"])
    hidden = set(origin.hidden_in_format_1 if origin else ())
    parts = []
    for saved in saved_groups:
        if _POSITIONS in saved:
            parts.append([order[at] for at in saved[_POSITIONS] if at < len(order)])
        elif origin and MARK not in saved and len(saved_groups) == 1:
            parts.append(order)
        elif origin and saved.get(_STAMP[0]) == 1 and sum(map(len, parts)) < len(order):
            parts.append([weight for weight in order if (weight in hidden) == saved.get(MARK)])
    parts += [group["params"] for group in groups if set(order).isdisjoint(group["params"])]  # added later
    is_whole = sorted(id(weight) for part in parts for weight in part) == sorted(map(id, owners))
    if not is_whole or list(map(len, parts)) != [len(saved["params"]) for saved in saved_groups]:
        return groups
    return [(owners[part[0]] if part else groups[0]) | {"params": part} for part in parts]


def to_load(rule: Rule, groups: list[Group], checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a checked and complete copy of a checkpoint, for the optimizer that has these groups."""
    saved_groups, state = [], dict(checkpoint["state"])
    if [len(group["params"]) for group in groups] != [len(group["params"]) for group in checkpoint["param_groups"]]:
        return checkpoint  # PyTorch's loader reports this
    for group, saved in zip(groups, checkpoint["param_groups"], strict=True):
        _check_origin(rule, *map(saved.get, _STAMP))
        unsaved = {name: group[name] for name in rule.settings}  # PyTorch's checkpoints lack Schuss's own settings
        fixed = {name: value for name, value in rule.fixed.items() if name in group}
        if rule.schedule(group) and "schedule" not in saved:
            fixed |= {name: group[name] for name in ("lr", *scheduling.KEYS) if name in group}
        saved = unsaved | {key: value for key, value in saved.items() if key != _POSITIONS} | fixed | stamp(rule)
        if isinstance(schedule := rule.schedule(saved), tuple | list):
            saved["schedule"] = Schedule(*schedule)
        settings = GroupSettings(rule, saved)
        for parameter, key in zip(group["params"], saved["params"], strict=True):
            if key in state:
                state[key] = Sealed(_copy_of(checkpoint["state"][key], parameter, settings))
        saved_groups.append(saved)
    return {"state": state, "param_groups": saved_groups}


def _check_origin(rule: Rule, version: int | None, class_name: str | None) -> None:
    if (version or 0) > FORMAT:
        raise InputError(f"this checkpoint has format {version}, which needs a newer Schuss")
    like_torch = class_name is None or class_name in _AS_IN_TORCH
    if class_name != rule.class_name and not (like_torch and rule.class_name in _AS_IN_TORCH):
        raise InputError(f"this checkpoint is of {class_name or 'another library'}, not of Schuss's {rule.class_name}")


def _copy_of(saved: dict[str, Any], parameter: Tensor, settings: GroupSettings) -> dict[str, Any]:
    view = view_of(parameter, settings)
    shapes, saved = view.trace.step.state, {name: value for name, value in saved.items() if value is not None}
    optional = {"step", "residual", "average"} if settings.rule.evaluate is None else {"step", "residual"}
    missing, foreign = (a.keys() - b.keys() - optional for a, b in ((shapes, saved), (saved, shapes)))
    if missing and foreign:
        raise InputError(
            f"this checkpoint keeps {sorted(foreign)}, where {settings.rule.class_name} needs {sorted(missing)}"
        )
    if saved and "step" in shapes:
        saved.setdefault("step", 1)  # PyTorch's SGD only shows that a step was taken

    def copy(name: str, value: Any) -> Any:
        if name in shapes:
            return fitted(value, parameter, view, name, copy=True)
        return value.clone() if isinstance(value, Tensor) else value

    return {name: copy(name, value) for name, value in saved.items()}
