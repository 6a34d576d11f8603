"""Every built-in optimizer: its name, class, defaults, search space and source."""

import copyreg
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import cloudpickle

from schuss.errors import InputError, suggestion
from schuss.rules import (
    adafactor,
    adam,
    adaptive,
    ademamix,
    averaging,
    histories,
    lamb,
    lion,
    mars,
    modifiers,
    muon,
    prodigy,
    sgd,
    shampoo,
)
from schuss.rules.adam import Pooled
from schuss.rules.definition import class_name_for, define
from schuss.rules.histories import History, Square
from schuss.rules.rule import Rule, Update
from schuss.rules.spaces import Range, Space

_ADAM_RATES = Range(1e-4, 3e-2)
_SGD_RATES = Range(1e-3, 1.0)
_MOMENTUM = Range(0.5, 0.996, "one-minus", from_trials=24)
_ADAM_SPACE = {"lr": _ADAM_RATES, "betas[0]": _MOMENTUM, "betas[1]": Range(0.8, 0.999, "one-minus", from_trials=48)}
_SGD_SPACE = {"lr": _SGD_RATES, "momentum": _MOMENTUM}
_DECAY_SPACE = {"lr": _ADAM_RATES, "weight_decay": Range(0.005, 5.0, from_trials=8)}
_PRECONDITIONED_SPACE = {**_ADAM_SPACE, **_DECAY_SPACE, "lr": Range(3e-4, 5e-2)}
_DECOUPLED = {"decoupled_weight_decay": True}

_THESIS = "Elderman 2019"
_KINGMA = "Kingma and Ba 2014"


@dataclass(frozen=True)
class _Base:
    update: Update
    class_name: str
    space: Space
    summary: str
    reference: str
    fixed: dict[str, Any] = field(default_factory=dict)


# fmt: off
_BASES = {
    "adagrad": _Base(adaptive.adagrad, "Adagrad", {"lr": _SGD_RATES},
        "Divides by the root of the sum of squared gradients", "Duchi, Hazan and Singer 2011"),
    "adadelta": _Base(adaptive.adadelta, "Adadelta", {"lr": Range(0.1, 10.0)},
        "Scales by the ratio of past updates to past gradients", "Zeiler 2012"),
    "rmsprop": _Base(adaptive.rmsprop, "RMSprop", {"lr": _ADAM_RATES},
        "Divides by the root of the average squared gradient", "Tieleman and Hinton 2012"),
    "adam": _Base(adam.adam, "Adam", _ADAM_SPACE,
        "RMSprop with momentum and bias correction", _KINGMA),
    "nadam": _Base(adam.nadam, "NAdam", _ADAM_SPACE,
        "Adam with Nesterov momentum", "Dozat 2016", {"amsgrad": False}),
    "amsgrad": _Base(adam.adam, "AMSGrad", _ADAM_SPACE,
        "Adam whose denominator never shrinks", "Reddi, Kale and Kumar 2018", {"amsgrad": True}),
    "namsgrad": _Base(adam.nadam, "NAMSGrad", _ADAM_SPACE,
        "AMSGrad with Nesterov momentum", f"{_THESIS}, 2.2.2", {"amsgrad": True, "momentum_decay": None}),
}
# fmt: on


def variant(
    base: str,
    prefix: str,
    history: type[History],
    *,
    space: Space | None = None,
    rate_factor: float = 1.0,
    summary: str = "",
    reference: str = "",
) -> Rule:
    """Give one of the seven adaptive bases another history, under the name `prefix-base`.

    `space` adds the history's settings to the search, and `rate_factor` moves the range of learning rates.
    """
    if base not in _BASES:
        raise InputError(f'"{base}" takes no history; choose from {", ".join(_BASES)}')
    entry = _BASES[base]
    return define(
        entry.update,
        f"{prefix}-{base}",
        class_name_for(prefix) + entry.class_name,
        history=history,
        space={**entry.space, "lr": entry.space["lr"].times(rate_factor), **(space or {})},
        fixed={**entry.fixed, "centered": False},  # a variance needs squares
        summary=f"{entry.class_name} {summary or f'with the history {history.__name__}'}",
        reference=reference,
    )


# fmt: off
def _thesis_family() -> Iterator[Rule]:
    yield define(sgd.sgd, "sgd", "SGD", space={"lr": _SGD_RATES},
        summary="Stochastic gradient descent", reference="Robbins and Monro 1951")
    yield define(sgd.sgd, "momentum", "SGD", space=_SGD_SPACE, defaults={"momentum": 0.9},
        summary="SGD with momentum", reference="Polyak 1964")
    yield define(sgd.sgd, "nesterov", "SGD", space=_SGD_SPACE, defaults={"momentum": 0.9, "nesterov": True},
        summary="SGD with Nesterov momentum", reference="Sutskever et al. 2013")
    yield define(sgd.handbrake, "handbrake", "Handbrake", space=_SGD_SPACE,
        summary="Momentum that is dropped when the gradient turns", reference=f"{_THESIS}, 3.1")
    for name, base in _BASES.items():
        yield define(base.update, name, base.class_name, history=Square, space=base.space, fixed=base.fixed,
            summary=base.summary, reference=base.reference)
        yield variant(name, "abs", histories.Abs, rate_factor=10,
            summary="collecting |g|", reference=f"{_THESIS}, 3.2.1")
        yield variant(name, "lp", histories.Lp, space={"p": Range(1.0, 4.0, "linear", from_trials=8)},
            summary="with a p-norm", reference=f"{_THESIS}, 3.2.2")
        yield variant(name, "lada", histories.Lada, space={"p": Range(1.5, 4.0, "linear", from_trials=8)},
            summary="with a norm that adapts to each weight", reference=f"{_THESIS}, 3.2.3")
        yield variant(name, "exp", histories.Exp,
            summary="collecting exp|g|", reference=f"{_THESIS}, 3.2.4")
    yield define(adam.adamax, "adamax", "Adamax", space=_ADAM_SPACE, fixed={"nesterov": False},
        summary="Adam with the maximum norm", reference=_KINGMA)
    yield define(adam.adamax, "nadamax", "NAdamax", space=_ADAM_SPACE, fixed={"nesterov": True},
        summary="Adamax with Nesterov momentum", reference="Dozat 2016")


def _leaders() -> Iterator[Rule]:
    yield define(adam.adam, "adamw", "AdamW", history=Square,
        space={**_ADAM_SPACE, **_DECAY_SPACE}, defaults={"weight_decay": 1e-2}, fixed=_DECOUPLED,
        summary="Adam with decoupled weight decay", reference="Loshchilov and Hutter 2019")
    yield define(averaging.adam_ema, "adamw-ema", "AdamWEMA", history=Square, evaluate=modifiers.average,
        space={**_ADAM_SPACE, **_DECAY_SPACE, "ema_decay": Range(0.9, 0.999, "one-minus", from_trials=24)},
        defaults={"weight_decay": 1e-2}, fixed=_DECOUPLED,
        summary="AdamW, evaluated at a moving average of its weights", reference="Polyak and Juditsky 1992")
    yield define(muon.muon, "muon", "Muon", matrices=True,
        space={**_DECAY_SPACE, "momentum": _MOMENTUM}, defaults={"weight_decay": 0.1}, fixed=_DECOUPLED,
        summary="Orthogonalised momentum for hidden matrices, AdamW for the rest", reference="Jordan et al. 2024")
    yield define(averaging.schedule_free, "schedule-free", "ScheduleFree", history=Square,
        evaluate=averaging.schedule_free_weights, space={**_ADAM_SPACE, **_DECAY_SPACE},
        summary="AdamW with averaging in place of a schedule", reference="Defazio et al. 2024")
    yield define(lion.lion, "lion", "Lion",
        space={"lr": _ADAM_RATES.times(0.1), "weight_decay": _DECAY_SPACE["weight_decay"].times(10)}, fixed=_DECOUPLED,
        summary="Steps by the sign of its momentum", reference="Chen et al. 2023")
    yield define(ademamix.ademamix, "ademamix", "AdEMAMix", history=Square,
        space={**_ADAM_SPACE, **_DECAY_SPACE}, fixed=_DECOUPLED,
        summary="AdamW with a second, much slower momentum", reference="Pagliardini, Ablin and Grangier 2024")
    yield define(shampoo.soap, "soap", "SOAP", history=Pooled,
        space=_PRECONDITIONED_SPACE, defaults={"weight_decay": 1e-2}, fixed=_DECOUPLED,
        summary="AdamW in the eigenbases of Shampoo's factors", reference="Vyas et al. 2024")
    yield define(shampoo.kl_soap, "kl-soap", "KLSOAP", history=Pooled,
        space={**_PRECONDITIONED_SPACE, "lr": Range(1e-4, 5e-2)}, defaults={"weight_decay": 1e-2}, fixed=_DECOUPLED,
        summary="SOAP whose factors are fitted jointly, by KL divergence", reference="Lin et al. 2025")
    yield define(shampoo.shampoo, "shampoo", "Shampoo", history=Pooled, space=_PRECONDITIONED_SPACE, fixed=_DECOUPLED,
        summary="A matrix preconditioner for each axis, with the length of AdamW's step",
        reference="Gupta, Koren and Singer 2018; Shi et al. 2023")
    yield define(muon.normuon, "normuon", "NorMuon", history=Pooled, matrices=True,
        space={**_DECAY_SPACE, "momentum": _MOMENTUM}, fixed=_DECOUPLED,
        summary="Muon with an adaptive rate for each neuron", reference="Li et al. 2025")
    yield define(mars.mars, "mars", "MARS", history=Pooled, space={**_ADAM_SPACE, **_DECAY_SPACE}, fixed=_DECOUPLED,
        summary="AdamW with variance reduction", reference="Yuan et al. 2024")
    yield define(prodigy.prodigy, "prodigy", "Prodigy", history=Pooled,
        space={**_ADAM_SPACE, **_DECAY_SPACE, "lr": Range(0.3, 3.0)},
        summary="AdamW that estimates its own learning rate", reference="Mishchenko and Defazio 2024")
    yield define(adafactor.adafactor, "adafactor", "Adafactor", history=Pooled,
        space={**_DECAY_SPACE, "lr": Range(1e-3, 0.3)},
        summary="RMSprop that keeps only a row and a column for each matrix", reference="Shazeer and Stern 2018")
    yield define(lamb.lamb, "lamb", "LAMB", history=Pooled,
        space={**_ADAM_SPACE, "lr": Range(1e-3, 0.3), "weight_decay": Range(1e-3, 1.0, from_trials=8)},
        summary="AdamW with steps in proportion to each tensor's norm", reference="You et al. 2020")
    yield define(adam.radam, "radam", "RAdam", history=Square, space={**_ADAM_SPACE, "lr": Range(3e-4, 1e-1)},
        summary="Adam with a warm-up that follows from its variance", reference="Liu et al. 2020")
# fmt: on


THESIS_FAMILY = {rule.name: rule for rule in _thesis_family()}
CATALOGUE = THESIS_FAMILY | {rule.name: rule for rule in _leaders()}

CLASSES = {rule.class_name: rule for rule in reversed(CATALOGUE.values())}
"""The rule that gives each class its defaults. Later rules of the same class are presets of it."""


def find(name: str | Rule) -> Rule:
    """Return the built-in rule of that name. A rule is returned as it is."""
    if isinstance(name, Rule):
        return name
    if name not in CATALOGUE:
        hint = suggestion(str(name), CATALOGUE) or "."
        raise InputError(f'no optimizer "{name}"{hint} `schuss list` shows them all.')
    return CATALOGUE[name]


def is_built_in(rule: object) -> bool:
    return isinstance(rule, Rule) and CATALOGUE.get(rule.name) is rule


def _pickled(rule: Rule) -> tuple[Any, ...]:
    """A built-in rule is pickled by name, and a user's with its code."""
    if is_built_in(rule):
        return find, (rule.name,)
    return _unpickled, (cloudpickle.dumps(vars(rule)),)


@cache
def _unpickled(fields: bytes) -> Rule:
    return Rule(**cloudpickle.loads(fields))


copyreg.pickle(Rule, _pickled)
