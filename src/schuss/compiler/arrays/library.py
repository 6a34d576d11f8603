"""PyTorch's matrix routines on batches: for the tensor code, and between the passes of the compiled back ends."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schuss.compiler.backend import Target
from schuss.compiler.lowering import Call, Place
from schuss.compiler.table import Column, Table, columns
from schuss.kernels.lanes import BYTES, has_bfloat16_products
from schuss.rules.shapes import ONE, Shape, size_of
from schuss.rules.values import SYMMETRIC

_BAND = 256
_LARGE_PRODUCT = 2**23  # multiplications


def is_large(target: Target) -> bool:
    return math.prod(target.lengths.values()) * min(target.lengths.values()) > _LARGE_PRODUCT


def is_coarse(target: Target) -> bool:
    """Whether what follows from `ops.coarse` is computed in bfloat16, on every back end."""
    if target.program.precision != "float32" or "coarse" not in target.program.ops:
        return False
    return target.weight.is_cuda or (target.weight.is_cpu and has_bfloat16_products() and is_large(target))


def decomposed(op: str, x: Tensor) -> Tensor:
    """No library decomposes half precision, and Apple's GPUs have few decompositions."""
    matrix = x.to("cpu" if x.is_mps else x.device, torch.promote_types(x.dtype, torch.float32))
    return (torch.linalg.qr(matrix).Q if op == "qr" else torch.linalg.eigh(matrix).eigenvectors).to(x.device)


def library_call(table: Table, batch: list[int], branch: int, call: Call, scratch: Any) -> Callable[[], None]:
    """Return a function that makes a call for those rows of a batch that take the branch."""
    (target, lowered), memory, rows = (
        table.rows[batch[0]],
        torch.as_tensor(scratch, device=scratch.device),
        np.array(batch),
    )

    def view(place: Place, shape: Shape) -> Tensor:
        words, dtype = table.words[batch[0]], lowered.dtype(place)
        start = words[Column.SCRATCH] + words[columns(lowered)[place]] - memory.data_ptr()
        own = memory[start : start + len(batch) * size_of(shape, target.lengths) * BYTES[dtype]]
        return own.view(getattr(torch, dtype)).view(len(batch), *(size_of([axis], target.lengths) for axis in shape))

    result = view(call.target, call.node.shape)
    operands = [
        view(place, shape).mT if transposed else view(place, shape) for place, shape, transposed in call.operands
    ]

    def run() -> None:
        taking = table.taking(branch, rows)
        if taking.all():
            _compute(call, result, operands)
        elif taking.any():
            chosen = np.flatnonzero(taking).tolist()
            result[chosen] = _compute(call, result[chosen], [each[chosen] for each in operands])

    return run


def _compute(call: Call, result: Tensor, operands: list[Tensor]) -> Tensor:
    op, _, shape, label = call.node
    if op == "sum":
        axes = [at for at, axis in enumerate(shape, 1) if axis == ONE]
        return torch.sum(operands[0], axes, True, dtype=result.dtype, out=result)
    if op != "matmul":
        return result.copy_(operands[0].mT if op == "transpose" else decomposed(op, operands[0]))
    a, b = (each.to(result.dtype) for each in operands)
    side = a.shape[1]
    if label != SYMMETRIC or side < 2 * _BAND or not a.is_cpu:  # only a CPU is slow enough for the symmetry to pay
        return torch.bmm(a, b, out=result)
    band = max(_BAND, side // 4)
    for left, right, own in zip(a, b, result, strict=True):  # a batched product would first copy its sliced operands
        for top in range(0, side, band):
            block = left[top : top + band] @ right[:, top:]
            own[top : top + band, top:] = block
            own[top + band :, top : top + band] = block[:, band:].T
    return result
