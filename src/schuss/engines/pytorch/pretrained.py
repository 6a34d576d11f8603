"""Whether a model starts from weights that were trained before."""

from statistics import median
from typing import TypeVar

import torch
from torch import Tensor, nn

_NARROWEST, _WIDEST, _MOST_MATRICES = 32, 256, 32
# The median is at most 1 in new models, and 1.26 to 1.41 in a published BERT, MiniLM, DINOv2 and ResNet-50.
_TRAINED = 1.1

Rows = TypeVar("Rows", Tensor, list[Tensor])


def is_pretrained(model: nn.Module) -> bool:
    """Judge by the matrices that will be trained: a new head or adapter on a frozen model is not pretrained."""
    trained = (weight for weight in model.parameters() if weight.requires_grad and weight.ndim > 1)
    matrices = [each for each in (weight.detach().flatten(1) for weight in trained) if min(each.shape) >= _NARROWEST]
    return bool(matrices) and median(map(_structure, _thinned(matrices, _MOST_MATRICES))) > _TRAINED


def _structure(matrix: Tensor) -> float:
    """The largest singular value, over that of as much noise (Marchenko and Pastur 1967). Training raises it."""
    sample = _thinned(_thinned(matrix, _WIDEST).T, _WIDEST).real.double()
    sample = sample - sample.mean()
    noise = float(sample.std()) * sum(side**0.5 for side in sample.shape)
    return float(torch.linalg.matrix_norm(sample, 2)) / noise if noise > 0 else 0.0


def _thinned[Rows: (Tensor, list[Tensor])](rows: Rows, most: int) -> Rows:
    return rows[:: -(-len(rows) // most)]
