"""Every elementwise rule as an Optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

from schuss.errors import InputError, require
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


class Transformation(optax.GradientTransformation):
    evaluation: Callable[[RuleState, Any], Any]
    """`evaluation(state, params)` gives the weights to evaluate and to ship. For most rules they are `params`."""


def create(name: str | Rule, **settings: Any) -> Transformation:
    """Build an optimizer of `schuss list`, or your own rule, with its PyTorch class's settings.

    `lr` may be an Optax schedule. The updates include the learning rate and the sign, so this goes last in a chain.
    """
    schedule = settings.pop("lr") if callable(settings.get("lr")) else None
    rule = Portable(name, settings, jnp, jnp.asarray)

    def init(params: Any) -> RuleState:
        kept = jax.tree.map(lambda w: rule.run(rule.recording(str(w.dtype)).start, w)[1], params)
        return RuleState(jnp.zeros((), jnp.int32), kept)

    def update(gradients: Any, state: RuleState, params: Any = None) -> tuple[Any, RuleState]:
        if params is None:
            raise InputError("Schuss's rules need the weights: call update(gradients, state, params)")
        lr = schedule(state.count) if schedule else None
        both = jax.tree.map(
            lambda w, g, kept: rule.run(rule.recording(str(w.dtype)).step, w, g, kept, lr),
            params,
            gradients,
            state.kept,
        )
        updates = jax.tree.map(lambda w, result: result[0] - w, params, both)
        kept = jax.tree.map(lambda _, result: result[1], params, both)
        return updates, RuleState(optax.safe_increment(state.count), kept)

    def evaluation(state: RuleState, params: Any) -> Any:
        def of(w: Any, kept: dict[str, Any]) -> Any:
            program = rule.recording(str(w.dtype)).evaluate
            return jnp.where(state.count > 0, rule.run(program, w, None, kept)[0].astype(w.dtype), w) if program else w

        return jax.tree.map(of, params, state.kept)

    transformation = Transformation(init, update)
    transformation.evaluation = evaluation
    return transformation
