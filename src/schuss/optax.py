"""Every rule as an Optax transformation."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from schuss.compiler.arrays.functional import Functional, Tensor, View
from schuss.compiler.arrays.layouts import Route, usual_route
from schuss.compiler.program import WEIGHT
from schuss.errors import InputError, require
from schuss.rules.catalogue import CATALOGUE, find
from schuss.rules.rule import Rule

require("optax", "schuss.optax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import optax  # noqa: E402

from schuss.compiler.arrays.jax import JAX  # noqa: E402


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


def create(name: str | Rule, learning_rate: Any = _DEFAULT, *, routes: Any = None, **settings: Any) -> Transformation:
    """Build an optimizer of `schuss list`, or your own rule, with its PyTorch class's settings.

    The rate is `learning_rate` or `lr`, and may be an Optax schedule. Any number may be a JAX array, also a traced one.
    The updates include the learning rate and the sign, so this goes last in a chain.

    `routes` tells a rule such as Muon which weights are hidden matrices. It is a mask like `default_routes(params)`,
    or a function that makes one from the params.
    """
    if isinstance(settings.get("settings"), dict):  # how `inject_hyperparams` passes what the signature does not name
        settings |= settings.pop("settings")
    settings = {key: value for key, value in settings.items() if value is not _DEFAULT}
    if learning_rate is not _DEFAULT:
        if "lr" in settings:
            raise InputError("`lr` and `learning_rate` are the same setting; give one of them")
        settings["lr"] = learning_rate
    found = find(name)
    if routes is not None and not found.matrices:
        raise InputError(f"{found.name} treats all weights alike, and takes no routes")
    schedules = {key: settings[key] for key in found.rates if callable(settings.get(key))}
    rule, arrays = _configured(found, settings | dict.fromkeys(schedules, 1.0))

    def viewer(params: Any) -> Callable[[Any, Any], View]:
        route = _router(params, routes) if found.matrices else lambda _: False
        return lambda path, w: rule.view(jnp.shape(w), str(jnp.asarray(w).dtype), route(path))

    def rates(count: Any) -> dict[str, Any]:
        return rule.scheduled(arrays | {key: schedule(count) for key, schedule in schedules.items()}, count)

    def init(params: Any) -> RuleState:
        count, view = jnp.zeros((), jnp.int32), viewer(params)
        changed = rates(count)
        kept = jax.tree_util.tree_map_with_path(lambda path, w: rule.start(Tensor(view(path, w), w), changed), params)
        # Copies, because a buffer that is also a weight's cannot be donated to a jitted step.
        return RuleState(count, jax.tree.map(jnp.copy, kept))

    def update(gradients: Any, state: RuleState, params: Any = None, **_: Any) -> tuple[Any, RuleState]:
        if params is None:
            raise InputError("Schuss's rules need the weights: call update(gradients, state, params)")
        tree: Any
        named, tree = jax.tree_util.tree_flatten_with_path(gradients, is_leaf=lambda g: g is None)
        weights, kept, view = tree.flatten_up_to(params), tree.flatten_up_to(state.kept), viewer(params)
        updates = [g for _, g in named]
        tensors = {
            at: Tensor(view(path, weights[at]), jnp.asarray(weights[at]), g, kept[at])
            for at, (path, g) in enumerate(named)
            if g is not None or (kept[at] and isinstance(weights[at], jax.Array | np.ndarray))
        }
        for at, new in zip(tensors, rule.step(list(tensors.values()), rates(state.count)), strict=True):
            if WEIGHT in new:
                w = tensors[at].weight
                # The step to the rounded weight, since the state keeps what rounding took.
                updates[at] = new.pop(WEIGHT).astype(w.dtype).astype(jnp.result_type(w, updates[at])) - w
            kept[at] = kept[at] | new
        return tree.unflatten(updates), RuleState(optax.safe_increment(state.count), tree.unflatten(kept))

    def evaluation(state: Any, params: Any) -> Any:
        if not found.averages(settings):
            return params
        own, view = _own_part(state), viewer(params)

        def of(path: Any, w: Any, kept: Any) -> Any:
            if not isinstance(kept, dict):  # masked out
                return w
            w = jnp.asarray(w)
            averaged = rule.evaluate(Tensor(view(path, w), w, None, kept), rates(own.count))
            return jnp.where(own.count > 0, averaged.astype(w.dtype), w)

        return jax.tree_util.tree_map_with_path(of, params, own.kept)

    transformation = Transformation(init, update)
    transformation.evaluation = evaluation
    return transformation


def default_routes(params: Any) -> Any:
    """The mask of hidden matrices: all weights with two axes or more, unless their names say otherwise.

    It leaves out embeddings, biases and norms, but cannot tell which matrix is the output layer.
    """
    return jax.tree_util.tree_map_with_path(lambda path, w: usual_route(_name(path), jnp.shape(w)), params)


def _router(params: Any, routes: Any) -> Callable[[Any], Route]:
    """Routes are looked up by path, so that the whole model's mask also serves within `optax.masked`."""
    mask = default_routes(params) if routes is None else routes(params) if callable(routes) else routes
    by_path = dict(jax.tree_util.tree_leaves_with_path(mask))

    def route(path: Any) -> Route:
        if path not in by_path or isinstance(by_path[path], jax.Array):
            raise InputError(
                f'routes needs a plain value for "{_name(path)}"; give it the structure of the params, '
                "and with inject_hyperparams, name it in static_args"
            )
        return by_path[path]

    return route


def _name(path: Any) -> str:
    """A path as "layer/kernel". Flax's NNX wraps each array in a variable, whose `.value` it is."""
    return "/".join(re.findall(r"[^.\[\]']+", jax.tree_util.keystr(path).removesuffix(".value")))


def _naming_all_settings(signature: inspect.Signature) -> inspect.Signature:
    *named, rest = signature.parameters.values()
    settings = sorted({name for rule in CATALOGUE.values() for name in rule.settings})
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULT) for name in settings]
    return signature.replace(parameters=[*named, *keywords, rest])


# `optax.inject_hyperparams` injects only the arguments that a signature names.
create.__signature__ = _naming_all_settings(inspect.signature(create))  # type: ignore[attr-defined]


def _configured(rule: Rule, settings: dict[str, Any]) -> tuple[Functional, dict[str, Any]]:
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
    return Functional(rule, known, JAX, tuple(flags.items())), arrays


def _holds(value: Any, kind: type) -> bool:
    return any(isinstance(leaf, kind) for leaf in jax.tree.leaves(value))


def _own_part(state: Any) -> RuleState:
    leaves = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, RuleState))
    found = [leaf for leaf in leaves if isinstance(leaf, RuleState)]
    if len(found) != 1:
        raise InputError(f"the state holds {len(found)} of Schuss's rules; pass the part that belongs to this one")
    return found[0]
