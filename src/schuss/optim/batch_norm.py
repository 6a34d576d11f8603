"""Batch-norm statistics for weights other than those that were trained."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from schuss.errors import InputError


@contextmanager
def fresh_statistics(model: nn.Module, batches: Iterable[Any] | None) -> Iterator[None]:
    """Estimate the running statistics from the batches, and put the old ones back afterwards."""
    layers = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.track_running_stats]
    if layers and batches is None:
        raise InputError(
            "the model's batch-norm statistics belong to the training weights; pass some training batches, as in "
            "`optimizer.evaluation(model, batches)`, or `batches=()` to keep them"
        )
    buffers = [(buffer, buffer.clone()) for layer in layers for buffer in layer.buffers()]
    try:
        if layers:
            _estimate(model, layers, batches)
        yield
    finally:
        for buffer, old in buffers:
            buffer.copy_(old)


@torch.no_grad()
def _estimate(model: nn.Module, layers: list[_BatchNorm], batches: Any) -> None:
    modes, momenta = {module: module.training for module in model.modules()}, [layer.momentum for layer in layers]
    device = next(layers[0].buffers()).device
    try:
        model.eval()  # dropout is off when the statistics are used
        for count, batch in enumerate(batches, 1):
            for layer in layers:
                layer.training, layer.momentum = True, 1 / count
            if isinstance(batch, Mapping):
                model(**{key: value.to(device) if torch.is_tensor(value) else value for key, value in batch.items()})
            else:
                model((batch[0] if isinstance(batch, tuple | list) else batch).to(device))
    finally:
        for module, mode in modes.items():
            module.training = mode
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
