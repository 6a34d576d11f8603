"""The rules as the thesis ran them, which is not as it prints them. These readings were inferred from its tables."""

from functools import cache
from typing import Any

from schuss.rules import adam, histories, ops
from schuss.rules.catalogue import THESIS_FAMILY
from schuss.rules.definition import define
from schuss.rules.histories import History
from schuss.rules.rule import Rule
from schuss.rules.settings import NonNegative
from schuss.rules.state import State
from schuss.rules.values import Operand, Value

_HISTORIES = {
    "": histories.Square,
    "abs": histories.Abs,
    "lp": histories.Lp,
    "lada": histories.Lada,
    "exp": histories.Exp,
}


def _undamped_namsgrad(
    w: Value,
    g: Value,
    state: State,
    history: History,
    *,
    lr: NonNegative = 2e-3,
    betas: adam.Betas = (0.9, 0.999),
    eps: NonNegative = 1e-8,
) -> Value:
    """Experiment A adds the whole gradient to β1·m, not its share of 1 − β1."""
    m = betas[0] * adam.numerator(g, state, betas[0], "none") + g
    return w - lr * (m / adam.denominator(g, state, history, betas[1], eps, "none", amsgrad=True))


class _CappedExp(histories.Exp):
    """Experiment A keeps e^|g| within float64."""

    def add(self, v: Value, x: Value, keep: Operand, share: Operand) -> Value:
        return super().add(v, ops.minimum(abs(x), 700.0), keep, share)


@cache
def _on_rosenbrock(rule: Rule) -> Rule:
    prefix, _, base = rule.name.rpartition("-")
    if base == "namsgrad":
        return define(_undamped_namsgrad, rule.name, rule.class_name, history=_HISTORIES[prefix], space=rule.space)
    if rule.name == "exp-adam":
        return define(adam.adam, rule.name, rule.class_name, history=_CappedExp, space=rule.space)
    return rule


def reading(rule: Rule, experiment: str, correction: str | None = None) -> tuple[Rule, dict[str, Any]]:
    """Return the rule that an experiment runs, and its settings beyond Appendix A. Other rules stay as they are.

    A `correction` replaces the thesis's bias corrections, and with them experiment A's quirks.
    """
    if THESIS_FAMILY.get(rule.name) is not rule:
        return rule, {}
    settings: dict[str, Any] = {"momentum_decay": None, "bias_correction": "sqrt"}
    if experiment == "A":
        rule = rule if correction else _on_rosenbrock(rule)
        settings |= {"eps": 1e-8, "bias_correction": "none" if rule.name.endswith("amsgrad") else "constant"}
    elif experiment in "BCDE" and rule.name in ("lp-nadam", "lp-namsgrad"):
        settings["bias_correction"] = "exact"
    settings["bias_correction"] = correction or settings["bias_correction"]
    return rule, {name: value for name, value in settings.items() if name in rule.settings}
