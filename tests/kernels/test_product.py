"""The matrix product, called directly, at sizes for which it copies blocks and at sizes for which it does not."""

import numpy as np
import pytest

from schuss.kernels.lanes import has_bfloat16_products
from schuss.kernels.matrices import linked
from schuss.kernels.memory import address

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def multiply(c, a, b, bias=0, gate=0, upper=0):
    """The operands may be views with any strides, but B's rows must be contiguous."""
    a_strides, b_stride = (stride // a.itemsize for stride in a.strides), b.strides[0] // b.itemsize
    arguments = (address(c), address(a), *a_strides, address(b), b_stride, *c.shape, len(b), bias, gate, upper)
    linked("matmul", c.dtype.name).ctypes(*arguments)
    return c


def spread(matrix, stride):
    """The same matrix with its rows so many elements apart, and NaN between them."""
    wide = np.full((len(matrix), stride), np.nan, matrix.dtype)
    wide[:, : matrix.shape[1]] = matrix
    return wide[:, : matrix.shape[1]]


@pytest.mark.parametrize(
    ("m", "n", "k"), [(8, 1, 64), (67, 193, 129), (130, 401, 300), (63, 512, 257), (65, 1100, 1001)]
)
def test_any_strides_give_the_bits_of_one_row_at_a_time(m, n, k, dtype):
    random = np.random.default_rng(0)
    a, b, bias, gate = (random.normal(size=shape).astype(dtype) for shape in [(m, k), (k, n), n, (m, n)])
    expected = np.empty((m, n), dtype)
    for row in range(m):
        multiply(expected[row : row + 1], a[row : row + 1], b, address(bias), address(gate[row]))
    exact = (a.astype(float) @ b + bias) * (gate > 0)
    np.testing.assert_allclose(expected, exact, rtol=0, atol=2 * k * np.finfo(dtype).eps)
    for left in (a, spread(a.T, 512).T, spread(a.T, m + 1).T, np.repeat(a, 2, axis=1)[:, ::2]):
        for right in (b, spread(b, 2048)):
            c = np.full((m + 1, n), np.nan, dtype)
            np.testing.assert_array_equal(multiply(c[:m], left, right, address(bias), address(gate)), expected)
            assert np.isnan(c[m]).all()


@pytest.mark.parametrize("rows_at_once", [64, 192, 1024])
@pytest.mark.parametrize(("side", "stride"), [(70, 70), (70, 512), (403, 403), (403, 512), (512, 512)])
def test_a_symmetric_product_in_ranges_of_rows(side, stride, rows_at_once, dtype):
    b = spread(np.random.default_rng(0).integers(-2, 3, (150, side)).astype(dtype), stride)
    for a in (b.T, b.T.copy()):
        c = np.full((side, side), np.nan, dtype)
        for top in range(0, side, rows_at_once):
            rows = slice(top, top + rows_at_once)
            multiply(c[rows], a[rows], b, upper=1 + top)
            assert np.isnan(c[rows.stop :]).all()
        assert np.isnan(c[np.tril_indices(side, -64)]).all()
        linked("mirror", dtype).ctypes(address(c), side)
        np.testing.assert_array_equal(c, a @ b)


@pytest.mark.skipif(not has_bfloat16_products(), reason="needs AVX-512's bfloat16")
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (9, 17, 3), (67, 193, 129), (65, 1100, 2002)])
def test_a_product_of_pairs_is_that_of_the_operands_in_bfloat16(m, n, k, dtype):
    random, half = np.random.default_rng(0), (k + 1) // 2
    a, b = (random.integers(-9, 10, shape).astype("float32") for shape in [(m, k), (k, n)])
    left, right, c = (np.full(shape, np.nan, "float32") for shape in [(m, half), (half, n), (m, n)])
    a_off, b_off = a * np.float32(1.001), b * np.float32(0.999)  # bfloat16 rounds these back
    linked("pair", "float32").ctypes(address(left), address(a_off), m, k, half)
    linked("pair", "float32").ctypes(address(right), address(b_off), 1, k * n, half * n)
    linked("paired_matmul", "float32").ctypes(
        address(c), address(left), half, 1, address(right), n, m, n, half, 0, 0, 0
    )
    np.testing.assert_array_equal(c, a.astype(dtype) @ b.astype(dtype))
