"""The thesis's single runs on test functions: Appendix B, Figures 3.1 and 9.1, and eq. 2.44."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from schuss.data.surfaces import REDDI, REDDI_SLOPE, ROSENBROCK, Surface
from schuss.engines.compiled.descent import replay
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.laboratory import Laboratory, to_the_end
from schuss.papers.records import Figure, Line
from schuss.rules import adam
from schuss.rules.catalogue import find
from schuss.rules.definition import define
from schuss.rules.rule import Rule
from schuss.rules.state import State
from schuss.rules.values import Value
from schuss.tasks.convergence import SurfaceWorkload

START = (1.9, 2.8)
REDDI_SETTINGS = {"lr": 0.01, "betas": (0.0, 1 / (1 + REDDI_SLOPE**2)), "bias_correction": "none"}
REDDI_STEPS = 3000
_FIGURE_3_1 = {1: 2102, 2: 784, 3: 584}  # steps, by norm
_FIRST_STEPS = 50

Setting = tuple[str, Rule, Mapping[str, Any]]


def paths(laboratory: Laboratory, settings: Sequence[Setting], limit: int) -> tuple[Line, ...]:
    """Down Rosenbrock's function, from the thesis's start."""
    return _traced(laboratory, replace(ROSENBROCK, start=START), settings, limit)


def norms(laboratory: Laboratory, correction: str, starts: int) -> tuple[Line, ...]:
    """Adam with three norms, from one start and from many. The thesis gives no rate, so Adam's in A serves."""
    rule, limit = find("lp-adam"), EXPERIMENTS["A"].length.epochs
    common = {**EXPERIMENTS["A"].parameters["adam"], "bias_correction": correction}
    lines = paths(laboratory, [(f"ℓ{p}", rule, common | {"p": float(p)}) for p in _FIGURE_3_1], limit)
    with laboratory.bench(SurfaceWorkload(ROSENBROCK)) as bench:
        training = to_the_end(limit, 1)
        sets = [bench.runs(rule, tuple(line.params.items()), training, starts, observed=False) for line in lines]
        medians = [Figure(float(np.median([outcome.steps for outcome in each]))) for each in bench.finish(sets)]
    return tuple(
        replace(_first_steps(line, rule), figures=line.figures | {"median": median}).beside({"steps": steps})
        for line, median, steps in zip(lines, medians, _FIGURE_3_1.values(), strict=True)
    )


def counterexample(laboratory: Laboratory) -> tuple[Line, ...]:
    """With the momentum and decay of Reddi, Kale and Kumar's first theorem, and a constant rate."""
    names = ("adam", "amsgrad", "abs-adam", "lp-adam", "lada-adam", "exp-adam")
    return _traced(laboratory, REDDI, [(name, find(name), REDDI_SETTINGS) for name in names], REDDI_STEPS)


def _traced(laboratory: Laboratory, surface: Surface, settings: Sequence[Setting], limit: int) -> tuple[Line, ...]:
    lines = []
    with laboratory.bench(SurfaceWorkload(surface)) as bench:
        sets = [bench.runs(rule, tuple(values.items()), to_the_end(limit, 1), 1) for _, rule, values in settings]
        for (label, _, values), [run], [outcome] in zip(settings, sets, bench.finish(sets), strict=True):
            curves = bench.cache.curves(run)
            assert curves is not None
            figures = {"steps": Figure(outcome.steps), "converged": Figure(100 * outcome.converged)}
            lines.append(Line(label, dict(values), figures, epochs=tuple(curves.steps), path=curves.path))
    return tuple(lines)


def _numerator(
    w: Value, g: Value, state: State, *, lr: float = 1.0, correction: adam.BiasCorrection = "exact"
) -> Value:
    return w - lr * adam.numerator(g, state, 0.9, correction)


_NUMERATOR = define(_numerator, "numerator", "Numerator")


def _first_steps(line: Line, rule: Rule) -> Line:
    """Figure 9.1. The numerator and the whole step come from the rule itself, and their ratio is the denominator."""
    assert line.path is not None
    path = line.path[: _FIRST_STEPS + 1]
    gradients = ROSENBROCK.gradients(path[:-1])
    m = replay(_NUMERATOR, {"correction": line.params["bias_correction"]}, gradients)
    measures = {
        "|g|": gradients,
        "|Δw|": np.diff(path, axis=0),
        "|m̂|": m,
        "root of v̂": m / replay(rule, line.params | {"lr": 1.0}, gradients),
    }
    return replace(line, curves={name: abs(values).mean(axis=1) for name, values in measures.items()})
