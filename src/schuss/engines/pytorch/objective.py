"""A model with its loss, as one module that takes a batch."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from schuss.engines.pytorch.convolutions import accelerate
from schuss.engines.pytorch.dropout import accelerate_dropout
from schuss.engines.pytorch.examples import divided
from schuss.errors import InputError

Passing = Literal["spread", "value", "whole"]
Checkpoint = dict[str, Tensor]

_claimed: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """All that a run needs of a task besides its data: first what `Task` was given, then what was found out."""

    make: Callable[[], nn.Module]
    loss: Callable[[Any, Any], Tensor] | None
    schedule: Callable[[int, int], float] | None = None
    step: Callable[[nn.Module, Any], Tensor] | None = None
    groups: Callable[[nn.Module], Any] | None = None
    clip: float | None = None
    accumulate: int = 1
    autocast: torch.dtype | None = None

    head: str = "custom"
    """How outputs relate to targets: "binary" (one logit), "multiclass", "regression" (one value) or "custom"."""
    passing: Passing = "spread"
    """Whether several inputs become separate arguments, a dict's only value is the argument, or the inputs are."""
    wants_logits: bool = False
    """Whether the loss takes `outputs.logits`, and not the outputs that hold them."""
    needs_gradients: bool = False
    """Whether the loss differentiates something, and so cannot be evaluated under `no_grad`."""
    counts_targets: bool = False
    """Whether the loss is a cross-entropy over tokens, of which batches may have more or fewer."""
    accelerated: bool = False
    """Whether the model gives the same results with faster convolutions."""
    own_masks: bool = False
    """Whether dropout may use a faster generator, which neither a stack nor a plain loop can follow."""
    replayed: bool = False
    """Whether steps may be replayed as CUDA graphs."""


class Assessment(NamedTuple):
    """Of one batch. In a stack, each tensor but `weight` has a first axis of runs."""

    loss: Tensor
    hits: Tensor
    logits: Tensor | None
    """Unless the head is "custom"."""
    weight: Tensor | None
    """The tokens over which the loss is a mean. None stands for the batch's rows."""


class Objective(nn.Module):
    """A new model on a device. Its initial weights come from the CPU's global generator."""

    def __init__(self, spec: ModelSpec, device: torch.device, example: Any = None) -> None:
        super().__init__()
        self.spec, self.device, self.model = spec, device, spec.make()
        if not isinstance(self.model, nn.Module):
            raise InputError(f"model() must return an nn.Module, but returned a {type(self.model).__name__}")
        claim([*self.trained().values(), *self.model.buffers()], "model() returned")
        self.model.to(device)
        loss = copy.deepcopy(spec.loss).to(device) if isinstance(spec.loss, nn.Module) else spec.loss
        self.losses: tuple[Any] = (loss,)  # not a submodule: its weights are not trained
        if example is not None:
            self.materialise(example)
        if spec.accelerated:
            accelerate(self.model)
        if spec.own_masks:
            accelerate_dropout(self.model)
        self.train()

    def materialise(self, example: Any) -> None:
        """Give lazy layers their sizes."""
        if any(map(nn.parameter.is_lazy, self.parameters())):
            with torch.no_grad():
                self.eval()(example)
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
        if self.spec.head != "custom" or not isinstance(outputs, Tensor) or not outputs.is_cuda:
            return self.losses[0](outputs, target)
        # On a GPU, BCELoss meets a diverged run's NaN with an assertion that ends all CUDA work of the process.
        lost = outputs.isnan()
        return torch.where(lost.any(), torch.nan, self.losses[0](outputs.masked_fill(lost, 0), target))

    def outputs(self, inputs: Any) -> Any:
        if self.spec.passing == "whole" or not isinstance(inputs, tuple | Mapping):
            return self.model(inputs)
        if isinstance(inputs, tuple):
            return self.model(*inputs)
        return self.model(**inputs) if self.spec.passing == "spread" else self.model(*inputs.values())

    def forward(self, batch: Any, weighed: bool = False) -> tuple[Tensor, Any, Tensor | None]:
        """Return the mean loss, the outputs or their logits, and if asked for, the `weight` of an `Assessment`."""
        spec, counter = self.spec, TargetCounter() if weighed and self.spec.counts_targets else None
        if not (counter or spec.autocast or (spec.needs_gradients and not torch.is_grad_enabled())):
            return *self._loss_and_logits(batch), None
        with ExitStack() as contexts:
            if counter:
                contexts.enter_context(counter)
            if spec.autocast:
                contexts.enter_context(torch.autocast(self.device.type, spec.autocast, True, not spec.replayed))
            if spec.needs_gradients:
                contexts.enter_context(torch.enable_grad())
            return *self._loss_and_logits(batch), counter.count if counter else None

    def _loss_and_logits(self, batch: Any) -> tuple[Tensor, Any]:
        if self.spec.step:
            return self.spec.step(self.model, batch), None
        inputs, target = divided(batch)
        outputs = self.outputs(inputs)
        logits = outputs if isinstance(outputs, Tensor) else getattr(outputs, "logits", outputs)
        return self.loss(logits if self.spec.wants_logits else outputs, target), logits

    def assess(self, batch: Any) -> Assessment:
        loss, logits, weight = self(batch, True)
        kept = None if self.spec.head == "custom" else logits.detach()
        return Assessment(loss.detach(), self.hits(logits, batch, loss), kept, weight)

    def hits(self, logits: Any, batch: Any, loss: Tensor) -> Tensor:
        """How many rows are given their own class; NaN where there are no classes."""
        if self.spec.head not in ("binary", "multiclass"):
            return torch.full_like(loss, torch.nan)
        chosen = logits.argmax(-1) if self.spec.head == "multiclass" else logits.reshape(-1) > 0
        return (chosen == divided(batch)[1].reshape(-1)).sum()


class TargetCounter(TorchFunctionMode):
    """Counts the targets that the largest mean cross-entropy does not ignore."""

    count: Tensor | None = None
    _most = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = kwargs or {}  # these two functions pass on all but their first two arguments by name
        if function in (functional.cross_entropy, functional.nll_loss) and given["reduction"] == "mean":
            target = args[1]
            if not target.is_floating_point() and target.numel() > self._most:
                self.count, self._most = (target != given["ignore_index"]).sum(), target.numel()
        return function(*args, **given)


def claim(tensors: Iterable[Tensor], culprit: str) -> None:
    """Refuse the weights of an earlier run."""
    own = {id(tensor): tensor for tensor in tensors}
    if any(key in _claimed for key in own):
        raise InputError(
            f"{culprit} the same weights twice, so each run would go on from the last; "
            "build the model inside the function, or use copy.deepcopy(model)"
        )
    _claimed.update(own)
