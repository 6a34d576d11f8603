"""JAX as a library for functional steps: Optax's, and one of Keras's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from schuss.compiler.arrays.functional import Library


def _cond(holds: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """Outside `jit`, `lax.cond` would compile both sides anew at every step."""
    if isinstance(holds, jax.core.Tracer):
        return jax.lax.cond(holds, yes, no)
    return yes() if holds else no()


JAX = Library(jnp, jnp.asarray, _cond, partial(jnp.matmul, precision="highest"))
