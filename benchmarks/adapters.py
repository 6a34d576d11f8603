"""The Optax and Keras adapters against those libraries' own optimizers: the first step, which compiles, and later ones.

python benchmarks/adapters.py [in_optax] [in_keras]
"""

import os

from targets import fastest, run_parts, seconds

os.environ.setdefault("KERAS_BACKEND", "jax")

import jax
import numpy as np
import optax
from shapes import dense

import schuss

WIDTHS = {"100-513-513-7": (100, 513, 513, 7), "30 layers of 7": (7,) * 31}


def report(targets, what, steps):
    first = {name: seconds(step) for name, step in steps.items()}
    later = fastest(steps, 20)
    for when, times, target in (("the first steps", first, 2), ("later steps", later, 1.2)):
        ours, theirs = times.values()
        targets.at_most(f"{what}, {when}: {ours * 1e3:.3g} ms, of the library's own", ours / theirs, target)


def in_optax(targets):
    def stepper(transformation, widths):
        gradients = [jax.random.normal(jax.random.key(0), shape) for shape in dense(*widths)]
        weights = jax.tree.map(jax.numpy.copy, gradients)
        carried = [weights, transformation.init(weights)]

        def update(weights, state, gradients):
            updates, state = transformation.update(gradients, state, weights)
            return optax.apply_updates(weights, updates), state

        update = jax.jit(update, donate_argnums=(0, 1))

        def steps():
            for _ in range(10):
                carried[:] = update(*carried, gradients)
            jax.block_until_ready(carried)

        return steps

    for model, widths in WIDTHS.items():
        both = {"Schuss": schuss.optax.create("adamw"), "Optax": optax.adamw(1e-3)}
        report(targets, f"Optax's AdamW on {model}", {name: stepper(each, widths) for name, each in both.items()})


def in_keras(targets):
    import keras

    def stepper(optimizer, widths):
        model = keras.Sequential([keras.Input(widths[:1]), *(keras.layers.Dense(n, "tanh") for n in widths[1:])])
        model.compile(optimizer, "mse")
        x, y = (np.random.default_rng(0).standard_normal((32, n), np.float32) for n in (widths[0], widths[-1]))
        return lambda: [model.train_on_batch(x, y) for _ in range(10)]

    stepper(keras.optimizers.SGD(), (2, 2))()
    for model, widths in WIDTHS.items():
        both = {"Schuss": schuss.keras.Optimizer("adamw"), "Keras": keras.optimizers.AdamW()}
        report(targets, f"Keras's AdamW on {model}", {name: stepper(each, widths) for name, each in both.items()})


if __name__ == "__main__":
    run_parts(in_optax, in_keras)
