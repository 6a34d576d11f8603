"""Every elementwise rule as an Optax transformation."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from schuss.errors import InputError, require
from schuss.rules.catalogue import CATALOGUE, find
from schuss.rules.portable import Portable
from schuss.rules.rule import Rule

require("optax", "schuss.optax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import optax  # noqa: E402


class RuleState(NamedTuple):
    count: Any
    kept: Any
    """For each parameter, the rule's state by name."""


class Transformation(optax.GradientTransformationExtraArgs):
    evaluation: Callable[[Any, Any], Any]
    """`evaluation(state, params)` gives the weights to evaluate and to ship. For most rules they are `params`.

    The state may be that of a chain or another wrapper around this transformation.
    """


_DEFAULT: Any = type("Default", (), {"__repr__": lambda _: "<the rule's default>"})()


def create(name: str | Rule, learning_rate: Any = _DEFAULT, **settings: Any) -> Transformation:
    """Build an optimizer of `schuss list`, or your own rule, with its PyTorch class's settings.

    The rate is `learning_rate` or `lr`, and may be an Optax schedule. Any number may be a JAX array, also a traced one.
    The updates include the learning rate and the sign, so this goes last in a chain.
    """
    if isinstance(settings.get("settings"), dict):  # how `inject_hyperparams` passes what the signature does not name
        settings |= settings.pop("settings")
    settings = {key: value for key, value in settings.items() if value is not _DEFAULT}
    if learning_rate is not _DEFAULT:
        if "lr" in settings:
            raise InputError("`lr` and `learning_rate` are the same setting; give one of them")
        settings["lr"] = learning_rate
    schedule = settings.pop("lr") if callable(settings.get("lr")) else None
    rule, arrays = _configured(find(name), settings)

    def init(params: Any) -> RuleState:
        def start(w: Any) -> dict[str, Any]:
            return rule.run(rule.recording(str(w.dtype)).start, w, changed=arrays)[1]

        kept = jax.tree.map(lambda w: start(jnp.asarray(w)), params)
        # Copies, because a buffer that is also a weight's cannot be donated to a jitted step.
        return RuleState(jnp.zeros((), jnp.int32), jax.tree.map(jnp.copy, kept))

    def update(gradients: Any, state: RuleState, params: Any = None, **_: Any) -> tuple[Any, RuleState]:
        if params is None:
            raise InputError("Schuss's rules need the weights: call update(gradients, state, params)")
        changed = arrays | ({"lr": schedule(state.count)} if schedule else {})
        tree: Any
        updates, tree = jax.tree.flatten(gradients, is_leaf=lambda g: g is None)
        weights, kept = tree.flatten_up_to(params), tree.flatten_up_to(state.kept)
        for at, g in enumerate(updates):
            if g is not None:
                w = jnp.asarray(weights[at])
                new, kept[at] = rule.run(rule.recording(str(w.dtype)).step, w, g, kept[at], changed)
                # The step to the rounded weight, since the state keeps what rounding took.
                updates[at] = new.astype(w.dtype).astype(jnp.result_type(w, g)) - w
        return tree.unflatten(updates), RuleState(optax.safe_increment(state.count), tree.unflatten(kept))

    def evaluation(state: Any, params: Any) -> Any:
        if rule.rule.evaluate is None:
            return params
        own = _own_part(state)

        def of(w: Any, kept: Any) -> Any:
            if not isinstance(kept, dict):  # masked out
                return w
            w = jnp.asarray(w)
            program = rule.recording(str(w.dtype)).evaluate
            assert program
            return jnp.where(own.count > 0, rule.run(program, w, None, kept, arrays)[0].astype(w.dtype), w)

        return jax.tree.map(of, params, own.kept)

    transformation = Transformation(init, update)
    transformation.evaluation = evaluation
    return transformation


def _naming_all_settings(signature: inspect.Signature) -> inspect.Signature:
    *named, rest = signature.parameters.values()
    settings = sorted({name for rule in CATALOGUE.values() for name in rule.settings})
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULT) for name in settings]
    return signature.replace(parameters=[*named, *keywords, rest])


# `optax.inject_hyperparams` injects only the arguments that a signature names.
create.__signature__ = _naming_all_settings(inspect.signature(create))  # type: ignore[attr-defined]


def _configured(rule: Rule, settings: dict[str, Any]) -> tuple[Portable, dict[str, Any]]:
    """Return the rule, and those of its numbers that are arrays.

    An array may be traced or changed later, so its value decides nothing: a momentum of 0 still has its state.
    """
    known = {key: value for key, value in settings.items() if not _holds(value, jax.core.Tracer)}
    flags: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    for key, value in settings.items():
        if _holds(value, jax.Array):
            if key not in rule.settings:
                rule.configure({key: value})  # refuses the name
            stand_in = jax.tree.map(lambda x: 1 if isinstance(x, jax.Array) else x, value)
            numbers: dict[str, float] = {}
            flags[key] = rule.settings[key].divide(key, stand_in, numbers, limited=False)
            if not numbers:
                raise InputError(f"{key} cannot be an array; with inject_hyperparams, name it in static_args")
            parts = {f"{key}[{i}]": x for i, x in enumerate(value)} if isinstance(value, tuple | list) else {key: value}
            arrays |= parts
    return Portable(rule, known, jnp, jnp.asarray, tuple(flags.items())), arrays


def _holds(value: Any, kind: type) -> bool:
    return any(isinstance(leaf, kind) for leaf in jax.tree.leaves(value))


def _own_part(state: Any) -> RuleState:
    leaves = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, RuleState))
    found = [leaf for leaf in leaves if isinstance(leaf, RuleState)]
    if len(found) != 1:
        raise InputError(f"the state holds {len(found)} of Schuss's rules; pass the part that belongs to this one")
    return found[0]
