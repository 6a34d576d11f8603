"""The code that builds a recommended optimizer, and that trains as the study did. Users' text stays in strings."""

import re
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from schuss.report.templating import render
from schuss.report.words import figure
from schuss.rules.catalogue import CATALOGUE, CLASSES
from schuss.study.records import Contender, Study
from schuss.study.selection import pick
from schuss.study.verdict import Recommendation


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
    if contender.module:
        return None
    rule = f'"{contender.name}"' if contender.class_name else _identifier(contender.name)
    return _call("schuss.keras.Optimizer", rule, _printed(params))


def scripts(study: Study, choice: Recommendation) -> dict[str, str]:
    """By framework: for a table, all from reading it to predicting new rows; for any other task, the optimizer."""
    contender, about = choice.contender, study.about
    values = {
        "contender": contender,
        "imported": _import(contender),
        "training": study.plan.training,
        "pace": study.pace,
    }
    lines = {"PyTorch": pytorch_line(contender, choice.params), "Keras": keras_line(contender, choice.params)}
    if not about.network:
        return {"PyTorch": render("optimizer.py.jinja", line=lines["PyTorch"], **values)}
    scores = [fmean([outcome.test_score for outcome in pick(split).outcomes]) for split in study.splits]
    values |= _data(study) | {
        "network": about.network,
        "problem": about.problem,
        "about": about,
        "splits": len(scores),
        "score": figure(choice.score),
        "lowest": figure(min(scores)),
        "highest": figure(max(scores)),
    }
    return {name: render(f"{name.lower()}.py.jinja", line=line, **values) for name, line in lines.items() if line}


def _data(study: Study) -> dict[str, Any]:
    """The arguments of `prepare`, and what the reader has to supply. Early studies did not record them."""
    options = dict({"target": study.about.target} if study.source is None else study.source)
    source = _literal(options.pop("source")) if "source" in options else "table"
    options |= {"seed": study.plan.seed} if study.plan.seed else {}
    unnamed = "" if source != "table" else "`table` is what was compared."
    return {
        "arguments": ", ".join([source, *(f"{_identifier(name)}={_literal(each)}" for name, each in options.items())]),
        "unnamed": "`table` is what was compared. Add the options that read it." if study.source is None else unnamed,
    }


def _literal(value: Any) -> str:
    """Python for a plain value. `repr` escapes whatever could end a string or a line."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text


def _import(contender: Contender) -> str:
    if contender.module not in ("", "__main__") and contender.module.replace(".", "_").isidentifier():
        return f"from {contender.module} import {_identifier(contender.class_name)}"
    if contender.module or not contender.class_name:
        return f"# Import your own {_identifier(contender.class_name or contender.name)} here."
    return ""


def _call(function: str, first: str, settings: Mapping[str, str]) -> str:
    return f"optimizer = {function}({first}{''.join(f', {name}={value}' for name, value in settings.items())})"


def _printed(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: repr(value) for name, value in params.items()}


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)
