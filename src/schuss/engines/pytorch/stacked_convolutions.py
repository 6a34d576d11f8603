"""A stack's narrow convolutions on a GPU, in Triton.

Under vmap, a convolution becomes one with a group for each run, and cuDNN is slow on groups of a few channels. Here
each is a matrix product whose right operand, the patches of the images, is gathered as it is needed.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from schuss.engines.pytorch.convolutions import is_narrow

_PLACES, _TAPS = 128, 16  # a tile's sides: outputs' places in all images, and the kernel's taps in all channels
_WEIGHT_PLACES, _WEIGHT_TAPS, _STRETCH = 64, 32, 2048  # the same for the weights' gradient, and places for each block
_PRECISION = "tf32x3"


@triton.jit
def _patches(x, places, taps, count, channels, height, width, rows, columns, top, left):  # type: ignore[no-untyped-def]
    """[taps, places] of one run's images, with 0 beyond them."""
    out_height, out_width = height + 2 * top - rows + 1, width + 2 * left - columns + 1
    image, i, j = places // (out_height * out_width), places // out_width % out_height, places % out_width
    channel, di, dj = taps // (rows * columns), taps // columns % rows - top, taps % columns - left
    inside = (places < count)[None, :] & (channel < channels)[:, None]
    if top > 0 or left > 0:
        row, column = i[None, :] + di[:, None], j[None, :] + dj[:, None]
        inside &= (row >= 0) & (row < height) & (column >= 0) & (column < width)
    corners, offsets = (image * channels * height + i) * width + j, (channel * height + di) * width + dj
    return tl.load(x + corners[None, :] + offsets[:, None], inside, 0.0)


@triton.jit(do_not_specialize=["count", "x_stride"])
def _outputs(  # type: ignore[no-untyped-def]
    y, x, weight, bias, count, x_stride,
    OUT: tl.constexpr, IN: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, TOP: tl.constexpr, LEFT: tl.constexpr, AREA: tl.constexpr,
    CHANNELS: tl.constexpr, TAPS: tl.constexpr, PLACES: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    run, out = tl.program_id(1).to(tl.int64), tl.arange(0, CHANNELS)[:, None]
    places = tl.program_id(0) * PLACES + tl.arange(0, PLACES)
    sums = tl.full((CHANNELS, PLACES), 0.0, tl.float32)
    for first in range(0, IN * ROWS * COLUMNS, TAPS):
        taps = first + tl.arange(0, TAPS)
        patches = _patches(x + run * x_stride, places, taps, count, IN, HEIGHT, WIDTH, ROWS, COLUMNS, TOP, LEFT)
        real = (out < OUT) & (taps < IN * ROWS * COLUMNS)[None, :]
        weights = tl.load(weight + (run * OUT + out) * (IN * ROWS * COLUMNS) + taps[None, :], real, 0.0)
        sums = tl.dot(weights, patches, sums, input_precision=PRECISION)
    if bias is not None:
        sums += tl.load(bias + run * OUT + out, out < OUT, 0.0)
    at = (places // AREA * OUT * AREA + places % AREA)[None, :] + out * AREA
    tl.store(y + run * count * OUT + at, sums, (out < OUT) & (places < count)[None, :])


@triton.jit(do_not_specialize=["count", "x_stride"])
def _gradients(  # type: ignore[no-untyped-def]
    parts, x, error, count, x_stride,
    OUT: tl.constexpr, IN: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, TOP: tl.constexpr, LEFT: tl.constexpr, AREA: tl.constexpr,
    CHANNELS: tl.constexpr, TAPS: tl.constexpr, PLACES: tl.constexpr, STRETCH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Sum over one stretch of places. The tap after the last has inputs of 1, and gives the bias's gradient."""
    stretch, run, out = tl.program_id(1), tl.program_id(2).to(tl.int64), tl.arange(0, CHANNELS)[:, None]
    taps = tl.program_id(0) * TAPS + tl.arange(0, TAPS)
    sums = tl.full((CHANNELS, TAPS), 0.0, tl.float32)
    for first in range(0, STRETCH, PLACES):
        places = stretch * STRETCH + first + tl.arange(0, PLACES)
        patches = _patches(x + run * x_stride, places, taps, count, IN, HEIGHT, WIDTH, ROWS, COLUMNS, TOP, LEFT)
        patches = tl.where((taps == IN * ROWS * COLUMNS)[:, None], 1.0, patches)
        at = (places // AREA * OUT * AREA + places % AREA)[None, :] + out * AREA
        errors = tl.load(error + run * count * OUT + at, (out < OUT) & (places < count)[None, :], 0.0)
        sums = tl.dot(errors, tl.trans(patches), sums, input_precision=PRECISION)
    at = ((run * tl.num_programs(1) + stretch) * OUT + out) * (IN * ROWS * COLUMNS + 1) + taps[None, :]
    tl.store(parts + at, sums, (out < OUT) & (taps <= IN * ROWS * COLUMNS)[None, :])


def _geometry(x: Tensor, weight: Tensor, padding: tuple[int, int]) -> tuple[list[int], list[int]]:
    """The outputs' height and width, and the arguments that both kernels take after their tensors."""
    sides = [size + 2 * pad - span + 1 for size, pad, span in zip(x.shape[3:], padding, weight.shape[3:], strict=True)]
    area, channels = sides[0] * sides[1], max(16, triton.next_power_of_2(weight.shape[1]))
    sizes = [weight.shape[1], *x.shape[2:], *weight.shape[3:], *padding, area, channels]
    return sides, [x.shape[1] * area, x.stride(0), *sizes]


def _correlate(x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
    sides, sizes = _geometry(x, weight, padding)
    y = x.new_empty(len(weight), x.shape[1], weight.shape[1], *sides)
    _outputs[triton.cdiv(sizes[0], _PLACES), len(weight)](y, x, weight, bias, *sizes, _TAPS, _PLACES, _PRECISION)
    return y


class _OfAllRuns(torch.autograd.Function):
    """Each tensor has a first axis of runs, and is contiguous within a run."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
        context.save_for_backward(x, weight)
        context.padding = padding
        return _correlate(x, weight, bias, padding)

    @staticmethod
    @once_differentiable
    def backward(context: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), error, by_x = context.saved_tensors, error.contiguous(), None
        if context.needs_input_grad[0]:
            top, left = (span - 1 - pad for span, pad in zip(weight.shape[3:], context.padding, strict=True))
            by_x = _correlate(error, weight.transpose(1, 2).flip(3, 4).contiguous(), None, (top, left))
        (_, sizes), taps = _geometry(x, weight, context.padding), weight[0, 0].numel()
        parts = x.new_empty(len(weight), triton.cdiv(sizes[0], _STRETCH), weight.shape[1], taps + 1)
        grid = triton.cdiv(taps + 1, _WEIGHT_TAPS), parts.shape[1], len(weight)
        _gradients[grid](parts, x, error, *sizes, _WEIGHT_TAPS, _WEIGHT_PLACES, _STRETCH, _PRECISION)
        sums = parts.sum(1)
        return by_x, sums[..., :-1].view(weight.shape), sums[..., -1] if context.needs_input_grad[2] else None, None


class _Convolution(torch.autograd.Function):
    """What one run sees."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
        return torch.conv2d(x, weight, bias, padding=padding)  # a frozen layer on the inputs

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """Gradients flow through what `vmap` returns."""

    @staticmethod
    def vmap(info: Any, axes: Any, x: Tensor, weight: Tensor, bias: Any, padding: Any) -> tuple[Tensor, int]:
        def by_run(tensor: Tensor, axis: int | None) -> Tensor:
            shared = axis is None
            return tensor.contiguous().expand(info.batch_size, *tensor.shape) if shared else _first(tensor, axis)

        bias = None if bias is None else by_run(bias, axes[2]).contiguous()
        return _OfAllRuns.apply(by_run(x, axes[0]), by_run(weight, axes[1]).contiguous(), bias, padding), 0


def _first(tensor: Tensor, axis: Any) -> Tensor:
    return tensor.movedim(axis, 0).contiguous()


class StackedConvolutions(TorchFunctionMode):
    """While this is active, narrow convolutions under vmap take these kernels."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7 and is_narrow(*args[:2], *args[3:]):
            x, weight, bias, _, padding = args[:5]
            if all(pad < span for pad, span in zip(padding, weight.shape[2:], strict=True)) and x.numel() < 2**24:
                return _Convolution.apply(x, weight, bias, padding)
        return function(*args, **(kwargs or {}))
