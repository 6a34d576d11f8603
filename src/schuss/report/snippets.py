"""The code that builds a recommended optimizer, and that trains as the study did. No user's text enters it."""

import re
from collections.abc import Mapping
from typing import Any

from schuss.report.templating import render
from schuss.rules.catalogue import CATALOGUE, CLASSES
from schuss.study.records import Contender, Study
from schuss.study.verdict import Recommendation, Standing


def pytorch_line(contender: Contender, params: Mapping[str, Any]) -> str:
    """One line, in which `model` is the user's module."""
    weights, settings = "model" if contender.matrices else "model.parameters()", _printed(params)
    if contender.module:
        return _call(_identifier(contender.class_name), weights, contender.fixed | settings)
    if not contender.class_name:
        return _call("schuss.optim.create", f"{_identifier(contender.name)}, {weights}", settings)
    usual = CLASSES[contender.class_name].defaults
    presets = {name: value for name, value in CATALOGUE[contender.name].defaults.items() if value != usual[name]}
    return _call(f"schuss.optim.{contender.class_name}", weights, settings | _printed(presets | dict(params)))


def keras_line(contender: Contender, params: Mapping[str, Any]) -> str | None:
    if contender.module or contender.matrices:
        return None
    rule = f'"{contender.name}"' if contender.class_name else _identifier(contender.name)
    return _call("schuss.keras.Optimizer", rule, _printed(params))


def scripts(study: Study, choice: Recommendation | Standing) -> dict[str, str]:
    """By framework: for a table, the whole network and stopping rule; for any other task, the optimizer."""
    contender, network = choice.contender, study.about.network
    lines = {"PyTorch": pytorch_line(contender, choice.params), "Keras": keras_line(contender, choice.params)}
    values = {
        "contender": contender,
        "network": network,
        "problem": study.about.problem,
        "training": study.plan.training,
        "pace": study.pace,
    }
    return {
        framework: render(f"{framework.lower()}.py.jinja", line=line, **values)
        for framework, line in lines.items()
        if line and (network or framework == "PyTorch")
    }


def _call(function: str, first: str, settings: Mapping[str, str]) -> str:
    return f"optimizer = {function}({first}{''.join(f', {name}={value}' for name, value in settings.items())})"


def _printed(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: repr(value) for name, value in params.items()}


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)
