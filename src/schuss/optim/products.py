"""A matrix rule's products as PyTorch calls, with as little work around them as possible."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from schuss.rules.program import Node, Program
from schuss.rules.values import SYMMETRIC

_BAND = 256


@cache
def with_addmm(program: Program) -> Program:
    """Turn each β·X + α·(A @ B) into one operation."""
    nodes = program.nodes

    def factors(at: int) -> list[int]:
        """A matrix, and the scalar that it is multiplied by if there is one."""
        scaled = nodes[at].op == "multiply" and not all(nodes[arg].shape for arg in nodes[at].args)
        return sorted(nodes[at].args, key=lambda arg: not nodes[arg].shape) if scaled else [at]

    def fused(node: Node) -> Node:
        if node.op != "add" or len(node.shape) != 2:
            return node
        addend, (product, *alpha) = map(factors, node.args)
        if len(addend) != 2 or not nodes[addend[0]].shape or nodes[product].op != "matmul":
            return node
        return Node("addmm", (*nodes[product].args, *addend, *alpha), node.shape, nodes[product].label)

    return replace(program, nodes=tuple(map(fused, nodes)))


def product(node: Node, a: Tensor, b: Tensor, addend: Tensor | None = None, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """Of two matrices, or of two stacks of them."""
    # Only a CPU's products are slow enough for the symmetry to pay.
    if node.label == SYMMETRIC and a.shape[-2] >= 2 * _BAND and a.is_cpu and type(a) is Tensor:
        result = _symmetric_product(a, b)
    elif addend is None or isinstance(beta, Tensor) or isinstance(alpha, Tensor):
        result = a @ b
    else:
        return (torch.addmm if a.ndim == 2 else torch.baddbmm)(addend, a, b, beta=beta, alpha=alpha)
    return result if addend is None else result.mul_(alpha).add_(addend * beta)


def _symmetric_product(a: Tensor, b: Tensor) -> Tensor:
    """Compute bands from the diagonal on, and mirror them."""
    side = a.shape[-2]
    result, band = a.new_empty(*a.shape[:-1], side), max(_BAND, side // 4)
    for top in range(0, side, band):
        block = a[..., top : top + band, :] @ b[..., top:]
        result[..., top : top + band, top:] = block
        result[..., top + band :, top : top + band] = block[..., band:].mT
    return result
