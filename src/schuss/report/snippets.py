"""The code that builds a recommended optimizer."""

from collections.abc import Mapping
from typing import Any

from schuss.rules.catalogue import CLASSES
from schuss.rules.rule import Rule


def pytorch_code(rule: Rule, params: Mapping[str, Any]) -> str:
    """One line, in which `model` is the user's module."""
    class_defaults = CLASSES[rule.class_name].defaults
    presets = {name: value for name, value in rule.defaults.items() if value != class_defaults[name]}
    arguments = "".join(f", {name}={value!r}" for name, value in (presets | dict(params)).items())
    weights = "model" if rule.matrices else "model.parameters()"
    return f"optimizer = schuss.optim.{rule.class_name}({weights}{arguments})"
