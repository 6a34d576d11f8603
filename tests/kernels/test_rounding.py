"""An element's result depends on its own numbers alone, to the last bit."""

import numpy as np
import pytest
from stepping import Stepper

from schuss.compiler.backend import Target
from schuss.compiler.llvm.step import LLVMStep
from schuss.compiler.tracing import trace
from schuss.kernels.compiling import machine_function
from schuss.kernels.lanes import Lanes
from schuss.kernels.memory import address
from schuss.rules.catalogue import find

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
    found = trace(find(name), flags, weights.shape, "float16")
    state = {key: array.copy() for key, array in single.state.items()} | {"residual": np.zeros(300, np.float32)}
    step = LLVMStep([Target(found.step, found.lengths(weights.shape), np.array([*numbers.values()]), weights, state)])
    for gradient in gradients:
        step.send(np.array([address(gradient)]))
        step.launch()
        np.testing.assert_array_equal(weights + state["residual"], single.step(gradient))


def converted(array, dtype):
    source, target = array.dtype.name, np.empty(len(array), dtype)

    def write(builder, args):
        lanes = Lanes.filling(builder, "float32")
        lanes.sweep(
            args[2], lambda at, mask: lanes.store(lanes.load(args[0], at, mask, source), args[1], at, mask, dtype)
        )

    machine_function(f"{source}_to_{dtype}", 3, write).ctypes(address(array), address(target), len(array))
    return target


def test_float16_is_converted_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    # Each float16, each tie between two of them, and the neighbours of both, among all the exponents of float32.
    singles = (np.arange(2**20, dtype=np.uint32) << 12)[:, None] + np.array([0, 1, 0xFFF], np.uint32)
    for array, dtype in (halves, "float32"), (singles.ravel().view(np.float32), "float16"):
        with np.errstate(all="ignore"):
            found, expected = converted(array, dtype), array.astype(dtype)
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))
