"""Give a rule its class, with `torch.optim`'s arguments."""

import inspect
from functools import cache
from itertools import takewhile
from typing import Any

from schuss.optim.base import RuleOptimizer
from schuss.optim.documentation import documentation
from schuss.rules.catalogue import is_built_in
from schuss.rules.rule import Rule

_SWITCHES = {"foreach": None, "fused": None, "capturable": False, "differentiable": False}
"""Taken so that code for `torch.optim` runs unchanged. The backend is chosen for each tensor."""

_POSITIONAL = {
    "SGD": "lr momentum dampening weight_decay nesterov",
    "Handbrake": "lr momentum",
    "Adagrad": "lr lr_decay weight_decay initial_accumulator_value eps foreach",
    "Adadelta": "lr rho eps weight_decay foreach",
    "RMSprop": "lr alpha eps weight_decay momentum centered capturable foreach maximize differentiable",
    "NAdam": "lr betas eps weight_decay momentum_decay decoupled_weight_decay",
    "Adamax": "lr betas eps weight_decay foreach",
    "RAdam": "lr betas eps weight_decay decoupled_weight_decay",
    "Adafactor": "lr beta2_decay eps d weight_decay",
    "SOAP": "lr betas shampoo_beta eps weight_decay precondition_frequency",
    "Prodigy": "lr betas beta3 eps weight_decay decouple use_bias_correction safeguard_warmup d0 d_coef growth_rate",
    "NorMuon": "lr weight_decay momentum beta2",
    "Muon": "lr weight_decay momentum nesterov ns_coefficients eps ns_steps adjust_lr_fn",
    "": "lr betas eps weight_decay amsgrad",
}
"""PyTorch's or the authors' order of arguments, by the ending of a class's name. The other arguments are keywords."""


def signature_for(rule: Rule) -> inspect.Signature:
    defaults, kind = rule.defaults | _SWITCHES, inspect.Parameter
    order = next(names.split() for ending, names in _POSITIONAL.items() if rule.class_name.endswith(ending))
    positional = list(takewhile(defaults.__contains__, order))
    return inspect.Signature(
        [
            *(kind(name, kind.POSITIONAL_OR_KEYWORD) for name in ("self", "params")),
            *(kind(name, kind.POSITIONAL_OR_KEYWORD, default=defaults[name]) for name in positional),
            *(
                kind(name, kind.KEYWORD_ONLY, default=value)
                for name, value in defaults.items()
                if name not in positional
            ),
        ]
    )


@cache
def optimizer_class(rule: Rule) -> type[RuleOptimizer]:
    """Return the `torch.optim.Optimizer` subclass that runs a rule."""
    signature = signature_for(rule)

    def __init__(self: RuleOptimizer, *args: Any, **kwargs: Any) -> None:
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{rule.class_name}() {error}") from None
        bound.apply_defaults()
        _, (_, params), *defaults = bound.arguments.items()
        RuleOptimizer.__init__(self, params, dict(defaults))

    def __reduce_ex__(self: RuleOptimizer, protocol: Any) -> Any:
        # A user's class has no name that pickle could look up, but its rule can be pickled.
        if type(self) is optimizer_class(rule) and not is_built_in(rule):
            return _blank, (rule,), self.__getstate__()
        return object.__reduce_ex__(self, protocol)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    members = {"__init__": __init__, "__reduce_ex__": __reduce_ex__, "__module__": "schuss.optim", "rule": rule}
    return type(rule.class_name, (RuleOptimizer,), members | {"__doc__": documentation(rule)})


def _blank(rule: Rule) -> RuleOptimizer:
    return object.__new__(optimizer_class(rule))
