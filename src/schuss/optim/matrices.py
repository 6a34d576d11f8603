"""Which of a model's weights a matrix rule, such as Muon, treats as matrices."""

from typing import Any

import torch
from torch import nn

MARK = "use_muon"
"""A parameter group with this key set to False holds no hidden matrices."""


def hidden_matrices(model: nn.Module) -> list[torch.Tensor]:
    """The weights with two or more axes, but for embeddings and the output head.

    The head is what the model's `get_output_embeddings()` returns, or else the last such weight that it registered.
    """
    excluded: set[torch.Tensor] = set()
    weights: dict[torch.Tensor, None] = {}
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag | nn.LayerNorm | nn.RMSNorm):
            excluded.update(module.parameters(recurse=False))
        for name, weight in module.named_parameters(recurse=False):
            if weight.ndim >= 2 and "weight" in name:  # not a table of positions or a class token
                weights.pop(weight, None)  # a tied weight counts where it was seen last
                weights[weight] = None
    head = getattr(model, "get_output_embeddings", lambda: None)()
    excluded.update(list(weights)[-1:] if head is None else head.parameters())
    return [weight for weight in weights if weight not in excluded]


def marked_groups(model: nn.Module) -> list[dict[str, Any]]:
    """The model's hidden matrices, and the rest, as parameter groups."""
    hidden = set(hidden_matrices(model))
    groups = [
        {"params": [p for p in model.parameters() if (p in hidden) == mark], MARK: mark} for mark in (True, False)
    ]
    return [group for group in groups if group["params"]]
