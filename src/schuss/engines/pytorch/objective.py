"""A model with its loss, as one module that takes a batch."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from schuss.engines.pytorch.convolutions import accelerate
from schuss.engines.pytorch.dropout import accelerate_dropout
from schuss.engines.pytorch.examples import divided

Passing = Literal["spread", "values", "whole"]
Checkpoint = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a run needs of a task besides its data."""

    make: Callable[[], nn.Module]
    loss: Callable[[Any, Any], Tensor]
    schedule: Callable[[int, int], float] | None = None
    head: str = "custom"
    """How outputs relate to targets: "binary" (one logit), "multiclass", "regression" (one value) or "custom"."""
    passing: Passing = "spread"
    """Whether several inputs become separate arguments, a dict's values do, or they stay one argument."""
    wants_logits: bool = False
    """Whether the loss takes `outputs.logits`, and not the outputs that hold them."""
    accelerated: bool = False
    """Whether the model gives the same results with faster convolutions."""
    own_masks: bool = False
    """Whether dropout may use a faster generator, which a stack cannot follow."""
    replayed: bool = False
    """Whether steps may be replayed as CUDA graphs."""


class Objective(nn.Module):
    """A new model on a device. Its initial weights come from the CPU's global generator."""

    def __init__(self, recipe: Recipe, device: torch.device, example: Any = None) -> None:
        super().__init__()
        self.recipe, self.model = recipe, recipe.make().to(device)
        loss = copy.deepcopy(recipe.loss).to(device) if isinstance(recipe.loss, nn.Module) else recipe.loss
        self.losses = (loss,)  # not a submodule: its weights are not trained
        if any(map(nn.parameter.is_lazy, self.parameters())):
            with torch.no_grad():
                self.eval().outputs(divided(example)[0])
        if recipe.accelerated:
            accelerate(self.model)
        if recipe.own_masks:
            accelerate_dropout(self.model)
        self.train()

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(module, _BatchNorm) for module in self.modules())

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def checkpoint(self) -> Checkpoint:
        return {name: tensor.detach().clone() for name, tensor in (*self.trained().items(), *self.named_buffers())}

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, parameter in self.trained().items():
            parameter.data.copy_(checkpoint[name])  # cuDNN wants a recurrent layer's weights to stay side by side
        for name, buffer in self.named_buffers():
            buffer.data = checkpoint.get(name, buffer.data).clone()

    def loss(self, outputs: Any, target: Any) -> Tensor:
        if self.recipe.head != "custom" or not isinstance(outputs, Tensor) or not outputs.is_cuda:
            return self.losses[0](outputs, target)
        # On a GPU, BCELoss meets a diverged run's NaN with an assertion that ends all CUDA work of the process.
        lost = outputs.isnan()
        return torch.where(lost.any(), torch.nan, self.losses[0](outputs.masked_fill(lost, 0), target))

    def outputs(self, inputs: Any) -> Any:
        if self.recipe.passing == "whole" or not isinstance(inputs, tuple | dict):
            return self.model(inputs)
        if isinstance(inputs, tuple):
            return self.model(*inputs)
        return self.model(**inputs) if self.recipe.passing == "spread" else self.model(*inputs.values())

    def forward(self, batch: Any) -> tuple[Tensor, Any]:
        """Return the mean loss and the outputs, or their logits if they have any."""
        inputs, target = divided(batch)
        outputs = self.outputs(inputs)
        logits = outputs if isinstance(outputs, Tensor) else getattr(outputs, "logits", outputs)
        return self.loss(logits if self.recipe.wants_logits else outputs, target), logits

    def hits(self, logits: Any, batch: Any, loss: Tensor) -> Tensor:
        """How many rows are given their own class; NaN where there are no classes."""
        if self.recipe.head not in ("binary", "multiclass"):
            return torch.full_like(loss, torch.nan)
        chosen = logits.argmax(-1) if self.recipe.head == "multiclass" else logits.reshape(-1) > 0
        return (chosen == divided(batch)[1].reshape(-1)).sum()
