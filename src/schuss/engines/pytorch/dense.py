"""The compiled engine's dense networks in PyTorch, for optimizers that are not rules."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from schuss.data.tables import Encoded
from schuss.data.tables.bins import Coded
from schuss.engines.networks import Dense, Layers
from schuss.engines.pytorch import loop
from schuss.engines.pytorch.batches import Rows
from schuss.engines.pytorch.devices import CPU, isolated
from schuss.engines.pytorch.examples import Held
from schuss.engines.pytorch.objective import ModelSpec, Objective
from schuss.engines.pytorch.single import Single
from schuss.engines.third_party import ThirdParty
from schuss.engines.training import Trained, Training

_LOSSES = {
    "binary": lambda outputs, y: functional.binary_cross_entropy_with_logits(outputs[:, 0], y),
    "multiclass": lambda outputs, y: functional.cross_entropy(outputs, y.long()),
    "regression": lambda outputs, y: functional.mse_loss(outputs[:, 0], y),
}


def train(
    data: Encoded,
    layers: Layers,
    rule: ThirdParty,
    settings: Mapping[str, Any],
    training: Training,
    seed: int,
    *,
    dropout: float = 0.0,
    observed: bool = False,
    schedule: Callable[[int, int], float] | None = None,
) -> Trained:
    """Do what `compiled.train` does, from the same weights and on the same batches."""
    arrays = ((part.x[:] if isinstance(part.x, Coded) else part.x, part.y) for part in (data.train, data.validation))
    parts = (Rows(Held((x, y)), np.arange(len(y))) for x, y in arrays)
    with isolated(seed):
        spec = ModelSpec(lambda: _module(layers, dropout), _LOSSES[data.problem], schedule, head=data.problem)
        objective = Objective(spec, CPU)
        pace = training.pace(len(data.train.y), objective.has_batch_norm)
        config = loop.TrainConfig(
            next(parts), next(parts), pace, training.patience, seed, observed, 4 * pace.batch_size
        )
        [trained] = loop.train(Single(objective, rule, settings), config)
    if trained.weights is None:
        return trained
    objective.restore(trained.weights)
    best = iter(_tensors(objective.model))
    return replace(trained, weights=[tuple(next(best).numpy() for _ in layer) for layer in layers])


def image_network(network: Dense, inputs: int, outputs: int) -> nn.Module:
    """It has the initial weights that the compiled engine gives a run with the current seed."""
    layers = network.initial_weights(inputs, outputs, torch.initial_seed())
    return nn.Sequential(nn.Flatten(), *_module(layers, network.dropout).children())


def _module(layers: Layers, dropout: float) -> nn.Module:
    model = nn.Sequential()
    for at, (matrix, _, *norm) in enumerate(layers, 1):
        model.append(nn.Linear(matrix.shape[1], len(matrix)))
        if at < len(layers):
            model.extend(
                [nn.ReLU(), *[nn.BatchNorm1d(len(matrix))] * bool(norm), *[nn.Dropout(dropout)] * bool(dropout)]
            )
    for tensor, array in zip(_tensors(model), (array for layer in layers for array in layer), strict=True):
        tensor.copy_(torch.from_numpy(array))
    return model


def _tensors(model: nn.Module) -> list[torch.Tensor]:
    """In the order of `Layers`."""
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
