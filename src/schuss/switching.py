"""Switching between training and evaluation weights, for trainers that have hooks where a loop has a block."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.hooks import RemovableHandle

from schuss.errors import InputError
from schuss.optim.base import RuleOptimizer

_STATISTICS = "training_statistics"  # kept in the optimizer's first group, which every trainer saves and restores


class Switch:
    """Each method may be called in either mode. The mode is the optimizer's, so a checkpoint restores it."""

    def __init__(self, batches: Iterable[Any] | None) -> None:
        self._batches = None if batches is None else list(batches)
        self._model = nn.Module()
        self._optimizers: list[RuleOptimizer] = []
        self._hook: RemovableHandle | None = None

    def attach(self, model: nn.Module, optimizers: Iterable[Any]) -> None:
        self._model = model
        self._optimizers = [o for o in map(_unwrapped, optimizers) if isinstance(o, RuleOptimizer) and o.averages]
        if self._batches is None and self._statistics():
            raise InputError(
                "the model's batch-norm statistics belong to the training weights; pass some training batches, as in "
                "`AveragedWeights(batches)`, or `batches=()` to keep them"
            )

    def eval(self) -> None:
        self._unhook()
        self._eval()

    @torch.no_grad()
    def _eval(self, *_: Any) -> None:
        for optimizer in self._optimizers:
            optimizer.eval()
        statistics = self._statistics()
        if statistics and _STATISTICS not in self._optimizers[0].param_groups[0]:
            with self._optimizers[0].evaluation(self._model, self._batches):
                fresh = [each.clone() for each in statistics]
            self._optimizers[0].param_groups[0][_STATISTICS] = [each.clone() for each in statistics]
            self._set_statistics(fresh)

    def eval_if_saved(self) -> None:
        """Between two steps: switch only if the weights are read, since switching at every step would be slow."""
        if self._optimizers and not self._hook:
            self._hook = self._model.register_state_dict_pre_hook(self._eval)

    def train(self) -> None:
        self._unhook()
        for optimizer in self._optimizers:
            optimizer.train()
            if _STATISTICS in optimizer.param_groups[0]:
                self._set_statistics(optimizer.param_groups[0].pop(_STATISTICS))

    def _unhook(self) -> None:
        if self._hook:
            self._hook.remove()
            self._hook = None

    def _statistics(self) -> list[Tensor]:
        modules = self._model.modules() if self._optimizers else ()
        return [buffer for module in modules if isinstance(module, _BatchNorm) for buffer in module.buffers()]

    @torch.no_grad()
    def _set_statistics(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self._statistics(), values, strict=True):
            buffer.copy_(value)


def _unwrapped(optimizer: Any) -> Any:
    """Accelerate wraps the optimizer, once more each time that training starts."""
    return _unwrapped(optimizer.optimizer) if hasattr(optimizer, "optimizer") else optimizer
