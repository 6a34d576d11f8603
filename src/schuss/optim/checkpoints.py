"""What is added to PyTorch's `state_dict`, and what is checked and undone when one is loaded."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from schuss.errors import InputError
from schuss.optim.groups import GroupSettings
from schuss.optim.tensors import fitted, recording_for, scalar_state
from schuss.rules.rule import Rule

FORMAT = 1
_STAMP = ("schuss_format", "schuss_class")
_AS_IN_TORCH = {"SGD", "Adagrad", "Adadelta", "RMSprop", "Adam", "AdamW", "AMSGrad", "NAdam", "Adamax", "Muon"}
"""The classes whose state means what it does in `torch.optim`."""


@dataclass(frozen=True)
class Sealed:
    """Hides a parameter's state from PyTorch's loader, which would cast it to the parameter's dtype."""

    state: dict[str, Any]


def stamp(rule: Rule, checkpoint: dict[str, Any]) -> dict[str, Any]:
    for group in checkpoint["param_groups"]:
        group.update(zip(_STAMP, (FORMAT, rule.class_name), strict=True))
    return checkpoint


def prepare(rule: Rule, groups: list[dict[str, Any]], checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a checked and complete copy of a checkpoint, for the optimizer that has these groups."""
    saved_groups, state = [], dict(checkpoint["state"])
    if [len(group["params"]) for group in groups] != [len(group["params"]) for group in checkpoint["param_groups"]]:
        return checkpoint  # PyTorch's loader reports this
    for group, saved in zip(groups, checkpoint["param_groups"], strict=True):
        _check_origin(rule, *map(saved.get, _STAMP))
        unsaved = {name: group[name] for name in rule.settings}  # PyTorch's checkpoints lack Schuss's own settings
        saved = unsaved | {key: value for key, value in saved.items() if key not in _STAMP}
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
    shapes = recording_for(parameter, settings).step.state
    saved = {name: value for name, value in saved.items() if value is not None}
    missing, foreign = (a.keys() - b.keys() - {"step", "residual"} for a, b in ((shapes, saved), (saved, shapes)))
    if missing and foreign:
        raise InputError(
            f"this checkpoint keeps {sorted(foreign)}, where {settings.rule.class_name} needs {sorted(missing)}"
        )
    if saved and "step" in shapes:
        saved.setdefault("step", 1)  # PyTorch's SGD only shows that a step was taken

    def copy(name: str, value: Any) -> Any:
        if shapes.get(name):
            return fitted(value, parameter, name, copy=True)
        if name in shapes:
            return scalar_state(value)
        return value.clone() if isinstance(value, Tensor) else value

    return {name: copy(name, value) for name, value in saved.items()}
