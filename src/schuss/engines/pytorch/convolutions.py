"""Faster convolutional layers on the CPU, with the same weights and, within rounding, the same results."""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from schuss.engines.pytorch import correlations
from schuss.kernels import matrices

_NARROW, _MOST_CHANNELS = 16, 32  # with more channels, PyTorch's own convolution fills its vectors


def accelerate(model: nn.Module) -> None:
    """Change how the model's layers lay out their outputs. The weights keep their layout, as optimizers expect."""
    layers = {nn.Conv2d: _convolve, nn.MaxPool2d: _pool, nn.BatchNorm2d: _normalise}
    for module in model.modules():
        if type(module) in layers and "forward" not in vars(module):
            module.forward = partial(layers[type(module)], module)
    for chain in [module for module in model.modules() if type(module) is nn.Sequential]:
        for at in range(len(chain) - 1):
            if (type(chain[at]), type(chain[at + 1])) == (nn.ReLU, nn.MaxPool2d):  # the same, on fewer values
                chain[at], chain[at + 1] = chain[at + 1], nn.ReLU()


def is_narrow(x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    """Whether these arguments of `conv2d` ask for a plain convolution of few channels."""
    if x.ndim != 4 or not x.numel() or (stride, dilation, groups) != ((1, 1), (1, 1), 1) or type(padding) is not tuple:
        return False
    fits = len(padding) == 2 and all(size >= span for size, span in zip(x.shape[2:], weight.shape[2:], strict=True))
    single = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled(x.device.type)
    return fits and single and x.shape[1] == weight.shape[1] < _NARROW and len(weight) <= _MOST_CHANNELS


def _convolve(layer: Any, x: Tensor) -> Tensor:
    arguments = layer.weight, layer.stride, layer.padding, layer.dilation, layer.groups
    if layer.padding_mode != "zeros" or not is_narrow(x, *arguments):
        return nn.Conv2d.forward(layer, x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x)
    return _Convolution.apply(x, layer.weight, layer.bias, layer.padding).permute(3, 0, 1, 2)


def _pool(layer: Any, x: Tensor) -> Any:
    if x.ndim != 4 or x.stride(0) != 1 or layer.return_indices:
        return nn.MaxPool2d.forward(layer, x)
    return nn.MaxPool2d.forward(layer, x.transpose(0, 1)).transpose(0, 1)  # to PyTorch, this is channels-last


def _normalise(layer: Any, x: Tensor) -> Tensor:
    if x.ndim != 4 or x.stride(0) != 1:
        return nn.BatchNorm2d.forward(layer, x)
    rows, channels, height, width = x.shape
    one_image = x.permute(1, 2, 3, 0).reshape(1, channels, height, width * rows)
    if layer.training and layer.affine and layer.track_running_stats and layer.momentum and x[:, 0].numel() > 1:
        normalised = _Normalisation.apply(one_image, layer.weight, layer.bias, layer)
    else:
        normalised = nn.BatchNorm2d.forward(layer, one_image)
    return normalised.view(channels, height, width, rows).permute(3, 0, 1, 2)


class _Normalisation(torch.autograd.Function):
    """Batch norm of one contiguous image. PyTorch's own sums its statistics one number at a time."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Any) -> Tensor:
        values = x.view(len(weight), -1)
        mean, count = values.mean(1), values.shape[1]
        centred = values - mean[:, None]
        variance = torch.stack([row @ row for row in centred]) / count
        scale = (variance + layer.eps).rsqrt()
        layer.num_batches_tracked += 1
        layer.running_mean.lerp_(mean, layer.momentum)
        layer.running_var.lerp_(variance * (count / (count - 1)), layer.momentum)
        context.save_for_backward(x, weight, mean, scale)
        context.eps = layer.eps
        return centred.mul_((scale * weight)[:, None]).add_(bias[:, None]).view(x.shape)

    @staticmethod
    @once_differentiable
    def backward(context: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, *statistics), wanted = context.saved_tensors, context.needs_input_grad[:3]
        arguments = error.contiguous(), x, weight, None, None, *statistics, True, context.eps, wanted
        return *torch.ops.aten.native_batch_norm_backward(*arguments), None


class _Convolution(torch.autograd.Function):
    """Takes [batch, channels, height, width] in any layout, and gives [channels, height, width, batch]."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
        images, weight = _padded(_batch_last(x), *padding), weight.contiguous()
        context.save_for_backward(images, weight)
        context.padding = padding
        return _outputs(images, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), error = context.saved_tensors, _batch_last(error.permute(3, 0, 1, 2))
        by_x = by_weight = None
        if context.needs_input_grad[0]:
            by_x, (top, left) = torch.zeros_like(images), context.padding
            correlations.routines().errors.ctypes(*_arguments(error, by_x, weight))
            by_x = by_x[:, top : by_x.shape[1] - top, left : by_x.shape[2] - left].permute(3, 0, 1, 2)
        if context.needs_input_grad[1]:
            sums = weight.new_zeros(*weight.shape, correlations.LANES)
            correlations.routines().gradients.ctypes(*_arguments(error, images, sums))
            by_weight = sums.sum(-1)
        return by_x, by_weight, error.sum((1, 2, 3)) if context.needs_input_grad[2] else None, None


def _batch_last(x: Tensor) -> Tensor:
    if not x.is_contiguous():
        return x.permute(1, 2, 3, 0).contiguous()
    transposed, transpose = x.new_empty(*x.shape[1:], len(x)), matrices.linked("transpose", "float32")
    transpose.ctypes(transposed.data_ptr(), len(x), x.data_ptr(), len(x), x[0].numel())
    return transposed


def _padded(images: Tensor, rows: int, columns: int) -> Tensor:
    return functional.pad(images, (0, 0, columns, columns, rows, rows)).contiguous() if rows or columns else images


def _outputs(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    height, width = (size - kernel + 1 for size, kernel in zip(images.shape[1:3], weight.shape[2:], strict=True))
    y = images.new_empty(len(weight), height, width, images.shape[3])
    bias = weight.new_zeros(len(weight)) if bias is None else bias.contiguous()
    correlations.routines().outputs.ctypes(*_arguments(y, images, weight), bias.data_ptr())
    return y


def _arguments(y: Tensor, images: Tensor, weight: Tensor) -> tuple[int, ...]:
    offsets = _offsets(images.shape, weight.shape[2:4])
    addresses = (tensor.data_ptr() for tensor in (y, images, weight, offsets))
    return *addresses, len(y), offsets.numel(), y.shape[1], y.shape[2:].numel(), images.shape[2:].numel()


@lru_cache(64)
def _offsets(shape: torch.Size, kernel: torch.Size) -> Tensor:
    """Where each of a kernel's taps lies for the first output. The cache keeps the tensor alive while it is used."""
    places = torch.arange(shape[:3].numel()).view(shape[:3]) * shape[3]
    return places[:, : kernel[0], : kernel[1]].contiguous()
