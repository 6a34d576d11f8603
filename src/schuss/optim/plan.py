"""How an optimizer's tensors are updated. A plan holds raw addresses, so each step first checks that it still fits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise
from operator import attrgetter, is_, itemgetter
from typing import Any, Literal

import torch
from torch import Tensor

from schuss.errors import InputError
from schuss.optim import compiled, fused, replay
from schuss.optim.groups import GroupSettings
from schuss.optim.tensors import Tracked, as_real, is_dense, recording_for, track
from schuss.rules.rule import Rule
from schuss.rules.values import FLAT

Backend = Literal["fused", "compiled", "plain"]

_DESCRIBE = attrgetter("dtype", "nbytes", "is_cpu")


class Plan:
    def __init__(
        self,
        rule: Rule,
        groups: Sequence[dict[str, Any]],
        state: dict[Tensor, dict[str, Any]],
        forced: Backend | None,
    ) -> None:
        """Check every parameter that has a gradient, start its state, and choose its backend. No weight changes."""
        self.settings = [GroupSettings(rule, group) for group in groups]
        owners = {p: settings for settings in self.settings for p in settings.group["params"]}  # a repeat counts once
        self.parameters = [p for p in owners if p.grad is not None and p.numel()]
        self.needs_conversion = any(_is_unusual(p.grad) for p in self.parameters)
        gradients = self.gradients()
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            recording_for(parameter, owners[parameter])
            if gradient.shape != as_real(parameter).shape:
                raise InputError(f"a parameter of shape {tuple(parameter.shape)} has a gradient of another shape")
        _refuse_shared_memory(self.parameters)

        # These keep the memory alive, so that an equal address still means the same memory.
        self.tensors = [track(p, state[p], owners[p]) for p in self.parameters]
        self.backends = [_backend(*pair, forced) for pair in zip(self.tensors, gradients, strict=True)]
        batches = defaultdict(list)
        for at, (tracked, backend) in enumerate(zip(self.tensors, self.backends, strict=True)):
            batches[backend, tracked.weight.device].append(at)
        self.steps = [
            (_STEPS[backend]([self.tensors[at] for at in members]), members)
            for (backend, _), members in batches.items()
        ]
        self.forced, self.threads = forced, torch.get_num_threads()
        self.listed = [p for group in groups for p in group["params"]]
        self.kinds = [type(p.grad) for p in self.listed]
        self.all_take_part = len(self.listed) == len(self.parameters) and not self.needs_conversion
        self.objects = _objects(groups, state)
        kept = (
            state[p][name] for p, tracked in zip(self.parameters, self.tensors, strict=True) for name in tracked.state
        )
        self.addressed = [*self.parameters, *kept]
        self.memory = self._memory(gradients)

    def gradients(self) -> list[Any]:
        gradients: list[Any] = [p.grad for p in self.parameters]
        return [as_real(g.to_dense()) for g in gradients] if self.needs_conversion else gradients

    def try_step(self, groups: Sequence[dict[str, Any]], state: dict[Tensor, Any], forced: Backend | None) -> bool:
        """Take a step, unless something has changed that needs a new plan. On small models this is most of a step."""
        objects, gradients = _objects(groups, state), [p.grad for p in self.listed]
        if not (
            len(objects) == len(self.objects)
            and all(map(is_, objects, self.objects))
            and list(map(type, gradients)) == self.kinds
            and all(map(GroupSettings.refresh, self.settings))
            and (forced, torch.get_num_threads()) == (self.forced, self.threads)
        ):
            return False
        used: list[Any] = gradients if self.all_take_part else self.gradients()
        try:
            if self._memory(used) != self.memory:
                return False
        except RuntimeError:  # a gradient has turned sparse
            return False
        self.step(used)
        return True

    def step(self, gradients: list[Tensor]) -> None:
        for step, members in self.steps:
            step(gradients if len(self.steps) == 1 else [gradients[at] for at in members])
        torch.autograd.graph.increment_version(self.parameters)

    def _memory(self, gradients: list[Tensor]) -> list[Any]:
        both = self.parameters + gradients
        return [*map(Tensor.data_ptr, self.addressed), *map(Tensor.stride, both), *map(_DESCRIBE, both)]


def _objects(groups: Sequence[dict[str, Any]], state: dict[Tensor, Any]) -> list[Any]:
    """The groups, the parameters and the state: all that a user may swap for something else."""
    parameters, kept = map(itemgetter("params"), groups), map(dict.values, state.values())
    return [*groups, *chain.from_iterable(parameters), *state, *chain.from_iterable(kept)]


def _is_unusual(gradient: Any) -> bool:
    return gradient.layout != torch.strided or gradient.is_complex()


def _backend(tracked: Tracked, gradient: Tensor, forced: Backend | None) -> Backend:
    if forced != "plain" and compiled.is_available(gradient.device):
        return "compiled" if tracked.recording.step.shape == FLAT and fused.lies_flat(tracked, gradient) else "plain"
    return "fused" if forced != "plain" and fused.accepts(tracked, gradient) else "plain"


def _plain_step(tensors: Sequence[Tracked], gradients: Sequence[Tensor]) -> None:
    for tracked, gradient in zip(tensors, gradients, strict=True):
        replay.update(
            tracked.recording.step, tracked.settings.numbers, tracked.weight, gradient.detach(), tracked.state
        )


_STEPS: dict[Backend, Callable[[Sequence[Tracked]], Callable[[Sequence[Tensor]], None]]] = {
    "fused": fused.FusedStep,
    "compiled": compiled.CompiledStep,
    "plain": lambda tensors: partial(_plain_step, tensors),
}


def _refuse_shared_memory(parameters: Sequence[Tensor]) -> None:
    spans = sorted((str(p.device), p.data_ptr(), p.nbytes) for p in parameters if p.data_ptr() and is_dense(p))
    for (device, start, length), (next_device, next_start, _) in pairwise(spans):
        if device == next_device and next_start < start + length:
            raise InputError(
                "two parameters share memory, and would each be updated with half the gradient; "
                "tie them as one parameter (`b.weight = a.weight`)"
            )
