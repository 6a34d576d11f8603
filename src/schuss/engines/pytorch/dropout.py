"""Faster dropout on the CPU, where PyTorch draws its masks one number at a time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from schuss.engines.compiled.regularisers import fill_mask

_LARGE = 2**14  # below this many values there is little to gain


def accelerate_dropout(model: nn.Module) -> None:
    """Large masks then come from the compiled engine's generator, seeded from PyTorch's."""
    for module in model.modules():
        if type(module) is nn.Dropout and "forward" not in vars(module):
            module.forward = partial(_drop, module)  # type: ignore[method-assign]


def _drop(layer: Any, x: Tensor) -> Tensor:
    usual = layer.training and 0 < layer.p < 1 and not layer.inplace and not x.is_nested
    if not usual or x.dtype != torch.float32 or x.numel() < _LARGE:
        return nn.Dropout.forward(layer, x)
    mask = torch.empty_like(x)
    fill_mask(mask.as_strided([mask.numel()], [1]).numpy(), layer.p, int(torch.randint(2**62, ())))
    return x * mask
