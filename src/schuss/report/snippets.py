"""The code that builds a recommended optimizer, and that trains as the study did. Users' text stays in strings."""

import re
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from schuss.report.templating import render
from schuss.report.words import figure
from schuss.rules.catalogue import CATALOGUE, CLASSES
from schuss.rules.schedule import Schedule
from schuss.study.budget import lasting
from schuss.study.records import Candidate, Study
from schuss.study.verdict import Standing


def pytorch_line(candidate: Candidate, params: Mapping[str, Any], grouped: bool = False) -> str:
    """One line with the whole recipe, in which `model` is the user's module and `groups` the task's function."""
    weights, settings = "model" if candidate.matrices or grouped else "model.parameters()", _printed(params)
    groups = {"groups": "groups"} if grouped else {}
    if candidate.module and not (grouped or {"clip", "schedule"} & params.keys()):
        return _call(_identifier(candidate.class_name), weights, candidate.fixed | settings)
    if candidate.module or not candidate.class_name or grouped:
        name = _identifier(candidate.class_name if candidate.module else candidate.name)
        name = f'"{candidate.name}"' if candidate.class_name and not candidate.module else name
        return _call("schuss.optim.create", f"{name}, {weights}", groups | candidate.fixed | settings)
    usual = CLASSES[candidate.class_name].defaults
    presets = {name: value for name, value in CATALOGUE[candidate.name].defaults.items() if value != usual[name]}
    return _call(f"schuss.optim.{candidate.class_name}", weights, settings | _printed(presets | dict(params)))


def keras_line(candidate: Candidate, params: Mapping[str, Any]) -> str | None:
    if candidate.module:
        return None
    rule = f'"{candidate.name}"' if candidate.class_name else _identifier(candidate.name)
    return _call("schuss.keras.Optimizer", rule, _printed(params))


def scripts(study: Study, choice: Standing) -> dict[str, str]:
    """By framework: for a table, all from reading it to predicting new rows; for any other task, its training."""
    candidate, info = choice.candidate, study.info
    values = {
        "candidate": candidate,
        "imported": _import(candidate),
        "training": study.plan.training,
        "pace": study.pace,
        "info": info,
    }
    line = pytorch_line(candidate, choice.params, info.grouped)
    lines = {"PyTorch": line, "Keras": keras_line(candidate, choice.params)}
    steps = study.steps_of(candidate, carried=True)
    if not info.network:
        values |= {"line": line, "steps": steps}
        templates = {"PyTorch": "loop", "Lightning": "lightning", "Trainer": "trainer"}
        return {name: render(f"{template}.py.jinja", **values) for name, template in templates.items()}
    if steps:
        values["training"] = training = lasting(study.plan.training, steps)
        values["pace"] = replace(training.pace(study.pace.rows), batch_size=study.pace.batch_size)
    first = study.splits[0].tuned[choice.position].outcomes
    values |= _data(study) | {
        "network": info.network,
        "problem": info.problem,
        "splits": len(study.splits),
        "score": figure(choice.score),
        "first": figure(fmean(outcome.test_score for outcome in first)),
    }
    return {name: render(f"{name.lower()}.py.jinja", line=line, **values) for name, line in lines.items() if line}


def _data(study: Study) -> dict[str, Any]:
    """The arguments of `prepare`, and what the reader has to supply. Early studies did not record them."""
    options = dict({"target": study.info.target} if study.source is None else study.source)
    source = _literal(options.pop("source")) if "source" in options else "table"
    if "bins" not in (study.info.network or {}):  # before format 4, the defaults were these
        options |= {"problem": "multiclass"} if study.info.problem == "multiclass" else {}
        options |= {} if {"group", "time"} & options.keys() else {"split_by": "random"}
    options |= {} if study.info.is_coded else {"bins": 0}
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


def _import(candidate: Candidate) -> str:
    if candidate.module not in ("", "__main__") and candidate.module.replace(".", "_").isidentifier():
        return f"from {candidate.module} import {_identifier(candidate.class_name)}"
    if candidate.module or not candidate.class_name:
        return f"# Import your own {_identifier(candidate.class_name or candidate.name)} here."
    return ""


def _call(function: str, first: str, settings: Mapping[str, str]) -> str:
    return f"optimizer = {function}({first}{''.join(f', {name}={value}' for name, value in settings.items())})"


def _printed(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: "schuss." * isinstance(value, Schedule) + repr(value) for name, value in params.items()}


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)
