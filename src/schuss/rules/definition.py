"""Turn an update function into a `Rule`, adding what all rules share."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, overload

from schuss.errors import InputError
from schuss.rules import modifiers
from schuss.rules.histories import History
from schuss.rules.rule import OTHER_RATE, Rule, Update
from schuss.rules.settings import Setting, settings_of
from schuss.rules.shapes import FLAT
from schuss.rules.spaces import Range, Space, setting_of
from schuss.rules.state import State
from schuss.rules.values import Value


def define(
    update: Update,
    name: str,
    class_name: str,
    *,
    space: Space | None = None,
    history: type[History] | None = None,
    evaluate: Callable[..., Value] | None = None,
    matrices: bool = False,
    defaults: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    summary: str = "",
    reference: str = "",
) -> Rule:
    """Build a rule from `update(w, g, state, **settings)`, or `update(w, g, state, history, **settings)`.

    Every rule gains the settings of `modifiers`, but for those that it has itself.
    Unless `space` says otherwise, the learning rate is searched from a tenth of its default to 30 times it.
    """
    own = settings_of(update)
    if "lr" not in own or not isinstance(own["lr"].default, Real) or own["lr"].default <= 0:
        raise InputError(f"{name} needs a setting `lr` with a default above 0, such as `lr=1e-3`")
    of_history = settings_of(history) if history else {}
    of_evaluate = settings_of(evaluate) if evaluate else {}
    added = modifiers.settings_for({*own, *of_history, *of_evaluate}, evaluate is not None)
    has_other_rate = matrices and OTHER_RATE in own and own[OTHER_RATE].default is None

    def whole_update(w: Value, g: Value, state: State, **settings: Any) -> Value:
        if has_other_rate and w.shape == FLAT and settings[OTHER_RATE] is not None:
            settings["lr"] = settings[OTHER_RATE]

        def bare(w: Value, g: Value) -> Value:
            if history is None:
                return update(w, g, state, **_part(settings, own))
            collector = history(g, state, **_part(settings, of_history))
            return update(w, collector.bound(g), state, collector, **_part(settings, own))

        return modifiers.modified(bare, w, g, state, settings["lr"], **_part(settings, added))

    def whole_evaluate(w: Value, state: State, **settings: Any) -> Value:
        assert evaluate is not None
        return evaluate(w, state, **_part(settings, of_evaluate))

    settings = {**own, **of_history, **added}
    for key, default in (defaults or {}).items():
        settings[key] = replace(settings[key], default=default)
    space = {"lr": Range(settings["lr"].default / 10, settings["lr"].default * 30), **(space or {})}
    for key in space:
        if setting_of(key) not in settings:
            raise InputError(f'the search space of {name} names "{key}", which is not one of its settings')
        if not isinstance(space[key], Range):
            raise InputError(f'the search space of {name} needs a schuss.Range(low, high) for "{key}"')
    fixed = fixed or {}
    return Rule(
        name,
        class_name,
        whole_update,
        {key: setting for key, setting in settings.items() if key not in fixed},
        space,
        summary,
        reference,
        whole_evaluate if evaluate else None,
        matrices,
        fixed,
        frozenset(added),
        ("lr", OTHER_RATE) if has_other_rate else ("lr",),
    )


@overload
def rule(update: Update, /) -> Rule: ...
@overload
def rule(
    *, space: Space | None = None, evaluate: Callable[..., Value] | None = None, matrices: bool = False
) -> Callable[[Update], Rule]: ...
def rule(update: Update | None = None, /, **options: Any) -> Any:
    """Decorate `update(w, g, state, *, lr=..., ...)`, which returns the new weights, to make it an optimizer.

    Args:
        space: The `Range` in which each setting is searched.
        evaluate: `evaluate(w, state, ...)` gives the weights to evaluate, if those are not w.
        matrices: Whether to treat hidden matrices apart, as Muon does. They then reach `update` with two axes, and
            all other weights with one. Otherwise each tensor has its own axes.
    """
    if update is None:
        return lambda update: rule(update, **options)
    name = update.__name__.strip("_").replace("_", "-")
    summary = (inspect.getdoc(update) or "").partition("\n")[0].rstrip(".")
    return define(update, name, class_name_for(name), summary=summary, **options)


def class_name_for(name: str) -> str:
    return name.title().replace("-", "")


def _part(settings: Mapping[str, Any], names: Mapping[str, Setting]) -> dict[str, Any]:
    return {name: settings[name] for name in names}
