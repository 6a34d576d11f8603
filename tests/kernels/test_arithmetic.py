"""The kernels' operations against NumPy's."""

import numpy as np
import pytest
from stepping import Stepper

from schuss.rules import ops
from schuss.rules.definition import define

RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e4, -1e4]
SIGNED = np.concatenate(
    [RANDOM.uniform(-80, 80, 2000), RANDOM.normal(size=2000) * 10.0 ** RANDOM.uniform(-30, 0, 2000)]
)
WIDE = np.concatenate([10.0 ** RANDOM.uniform(-37, 38, 2000), RANDOM.uniform(0.5, 2, 2000)])


def kernel_result(function, x, dtype, y=None):
    def update(w, g, state, lr=1.0, weight_decay=0.0):
        return function(w) if y is None else function(w, g)

    rule = define(update, "test", "Test", matrices=True)
    return Stepper(rule, x, dtype).step(0 if y is None else y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "x"), [("exp", SIGNED), ("expm1", SIGNED), ("log", WIDE), ("log1p", [*WIDE, *SIGNED]), ("sign", SIGNED)]
)
def test_functions_are_right_to_a_few_units_in_the_last_place(name, x, dtype):
    x = np.array([*x, *SPECIAL], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(kernel_result(getattr(ops, name), x, dtype), expected, rtol=5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda library, x, tiny, most: library.log(abs(x)),
        lambda library, x, tiny, most: library.log(library.maximum(x, tiny)),
        lambda library, x, tiny, most: library.log(library.maximum(library.minimum(x, most), tiny)),
        lambda library, x, tiny, most: library.log(library.minimum(library.maximum(x, tiny), -x)),
        lambda library, x, tiny, most: library.log(library.minimum(library.maximum(x, -1), 2)),
        lambda library, x, tiny, most: library.expm1(library.minimum(x, 88)),
        lambda library, x, tiny, most: library.expm1(library.minimum(x, 1000)),
        lambda library, x, tiny, most: library.expm1(library.maximum(x, 1)),
    ],
)
def test_a_known_range_leaves_out_no_special_case_that_can_occur(function, dtype):
    x, limits = np.array([*SPECIAL, *SIGNED, *WIDE, *SPECIAL], dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        expected = function(np, x.astype(np.longdouble), limits.tiny, limits.max).astype(dtype)
    found = kernel_result(lambda w: function(ops, w, ops.SMALLEST, ops.LARGEST), x, dtype)
    np.testing.assert_allclose(found, expected, rtol=5 * limits.eps)


@pytest.mark.parametrize("limit", [0.5, -np.inf, np.nan])
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_a_limit_that_is_known_only_at_run_time(name, limit):
    x = np.array([SPECIAL] * 32)
    found = kernel_result(lambda w, g: getattr(ops, name)(w, ops.total(g)), x, "float32", limit / x.size)
    np.testing.assert_array_equal(found, getattr(np, name)(x, limit))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.maximum, np.maximum),
        (ops.minimum, np.minimum),
        (lambda a, b: (a >= b) * 2 + (a != b) - (~(a < b) & ((a == 0) | (b > 0))), None),
        (lambda a, b: abs(a) ** b, None),
        (lambda a, b: a**3 - b / 4, None),
    ],
)
def test_operators_on_all_pairs_of_special_values(ours, theirs):
    a, b = (grid.ravel() for grid in np.meshgrid([0.0, 0.5, -2, np.inf, np.nan], [0.0, 0.5, -2, 3, np.nan]))
    with np.errstate(all="ignore"):
        expected = (theirs or ours)(a, b)
    np.testing.assert_allclose(kernel_result(ours, a, "float64", b), expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_products_and_transposes_of_every_size(dtype):
    def ours(a, b):
        return a @ (b.T @ a) + (a @ b.T) @ b + (a.T * 2).T + ops.total(a * b) + (a @ a.T) @ b + a @ (b.T @ b)

    random = np.random.default_rng(1)
    sizes = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 50, 64, 65, 100, 257, 300, 513]
    for rows, columns in [*zip(sizes, sizes, strict=True), *random.choice(sizes, (40, 2))]:
        # Small whole numbers make every sum exact, whatever its order.
        a, b = random.integers(-2, 3, (2, rows, columns)).astype(float)
        expected = a @ (b.T @ a) + (a @ b.T) @ b + a * 2 + (a * b).sum() + (a @ a.T) @ b + a @ (b.T @ b)
        np.testing.assert_array_equal(kernel_result(ours, a, dtype, b), expected)
