"""An element's result depends on its own numbers alone, to the last bit."""

import numpy as np
import pytest
from stepping import Stepper

from schuss.kernels.binding import address, record_for
from schuss.kernels.kernel import kernel_for
from schuss.rules.catalogue import find
from schuss.rules.recording import record

RULES = ["adamw", "abs-adam", "abs-nadam", "lp-adam", "lada-adam", "exp-adam", "ademamix", "adadelta"]


def decay(name):
    decoupled = {"decoupled_weight_decay": True} if "decoupled_weight_decay" in find(name).settings else {}
    return {"weight_decay": 0.3, **decoupled}


@pytest.mark.parametrize("name", RULES)
def test_the_place_in_a_tensor_does_not_matter(name):
    weights, *gradients = np.random.default_rng(0).normal(size=(20, 7))
    copies = 55  # enough for the unrolled loop and for the rest after it
    stepper = Stepper(name, np.tile(weights, copies), "float32", **decay(name))
    for gradient in gradients:
        found = stepper.step(np.tile(gradient, copies)).reshape(copies, -1)
    np.testing.assert_array_equal(found, np.tile(found[0], (copies, 1)))


@pytest.mark.parametrize("name", RULES)
def test_float16_weights_and_their_residual_add_up_to_the_float32_weights(name):
    weights, *gradients = np.random.default_rng(0).normal(size=(20, 300)).astype(np.float16)
    single = Stepper(name, weights, "float32", **decay(name))
    flags, numbers = find(name).configure(decay(name))
    program = record(find(name), flags, dtype="float16").step
    state = {key: array.copy() for key, array in single.bound.state.items()} | {"residual": np.zeros(300, np.float32)}
    values, places = np.array([numbers[key] for key in program.numbers]), {key: address(state[key]) for key in state}
    for gradient in gradients:
        row = np.array(record_for(program, weights.shape, address(weights), address(gradient), 0, places))
        kernel_for(program).ctypes(address(row), address(values), 0, weights.size, 1)
        np.testing.assert_array_equal(weights + state["residual"], single.step(gradient))
