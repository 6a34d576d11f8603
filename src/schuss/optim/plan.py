"""How an optimizer's tensors are updated. A plan holds raw addresses, so each step first checks that it still fits."""

from collections.abc import Iterable, Sequence
from gc import get_referents
from itertools import compress, pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from schuss.errors import InputError
from schuss.kernels.sharing import ABSENT
from schuss.kernels.surveying import UNLIKE, identity_check
from schuss.optim import replay, sparse
from schuss.optim.groups import GroupSettings
from schuss.optim.steps import Backend, KernelStep, backend_for
from schuss.optim.surveys import survey_of, watch_over
from schuss.optim.tensors import arranged, is_dense, is_like, recording_for, track
from schuss.rules.rule import Rule

_PARAMETERS = itemgetter("params")


class Plan:
    def __init__(
        self,
        rule: Rule,
        groups: Sequence[dict[str, Any]],
        state: dict[Tensor, dict[str, Any]],
        forced: Backend | None,
        known: Iterable[Tensor] = (),
    ) -> None:
        """Check every parameter that has a gradient, start its state, and choose its backend. No weight changes.

        The `known` parameters, which had a gradient before, are planned for too, so gradients may come and go.
        """
        self.settings, known = [GroupSettings(rule, group) for group in groups], set(known)
        owners = {p: settings for settings in self.settings for p in settings.group["params"]}  # a repeat counts once
        planned = [_is_active(p) or p in known for p in owners]
        self.parameters = list(compress(owners, planned))
        self.idle = [p for p, is_planned in zip(owners, planned, strict=True) if not is_planned]
        for parameter in self.parameters:
            recording_for(parameter, owners[parameter])
        _refuse_shared_memory(self.parameters)

        # These keep the memory alive, so that an equal address still means the same memory.
        self.tensors = [track(p, state[p], owners[p]) for p in self.parameters]
        self.backends = [backend_for(tracked, forced) for tracked in self.tensors]
        self.kernels = KernelStep(self.tensors, self.backends)
        self.forced, self.threads = forced, torch.get_num_threads()
        self.has_objects = identity_check(_objects(groups, state))
        kept = (state[p][name] for p, each in zip(self.parameters, self.tensors, strict=True) for name in each.state)
        self.has_moved = watch_over(self.parameters, list(kept))
        self.gradients = survey_of([tracked.weight for tracked in self.tensors])
        for at, (parameter, backend) in enumerate(zip(self.parameters, self.backends, strict=True)):
            # A survey does not see that a view is negated, which only a single number can be without other strides.
            if backend == "plain" or not parameter.ndim:
                self.gradients.give_up(at)
        self.apart: dict[int, Backend] = {}
        """The tensors that this step updates one by one."""

    def fits(self, groups: Sequence[dict[str, Any]], state: dict[Tensor, Any], forced: Backend | None) -> bool:
        """Whether nothing has changed but gradients and numbers. On small models this is most of a step."""
        return (
            self.has_objects(_objects(groups, state)) == 1
            and all(map(GroupSettings.refresh, self.settings))
            and forced == self.forced
            and torch.get_num_threads() == self.threads
            and not self.has_moved()
        )

    def lacks_a_parameter(self) -> bool:
        return any(map(_is_active, self.idle))

    def step(self) -> None:
        gradients: list[Any] = [p.grad for p in self.parameters]
        addresses, updated, self.apart = self.gradients.addresses, self.parameters, {}
        if self.gradients.misses(gradients):
            updated = list(compress(updated, (addresses != ABSENT).tolist()))
            for at in (addresses == UNLIKE).nonzero()[0].tolist():
                gradients[at] = self._arrange(at, gradients[at])  # the list keeps a copy alive
        self.kernels(addresses)
        for at, backend in self.apart.items():
            tracked, gradient = self.tensors[at], gradients[at].detach()
            if gradient.is_sparse:
                sparse.update(tracked, gradient, backend == "fused")
            else:
                replay.update(tracked.recording.step, tracked.settings.numbers, tracked.weight, gradient, tracked.state)
        torch.autograd.graph.increment_version(updated)

    def _arrange(self, at: int, gradient: Tensor) -> Tensor:
        """Make a gradient readable for its kernel, or else set its tensor apart for this step."""
        tracked, backend, addresses = self.tensors[at], self.backends[at], self.gradients.addresses
        if gradient.layout != torch.strided:
            self.gradients.give_up(at)
            if sparse.accepts(tracked, gradient):
                addresses[at], self.apart[at] = ABSENT, "fused" if backend == "fused" else "plain"
                return gradient
        gradient = arranged(gradient, tracked.weight)
        if backend != "plain" and is_like(gradient, tracked.weight):
            addresses[at] = gradient.data_ptr()
        else:
            addresses[at], self.apart[at] = ABSENT, "plain"
        return gradient

    def last_backends(self) -> dict[Tensor, Backend]:
        """Of the parameters that the last step updated."""
        together = compress(zip(self.parameters, self.backends, strict=True), self.gradients.addresses != ABSENT)
        return dict(together) | {self.parameters[at]: backend for at, backend in self.apart.items()}


def _is_active(parameter: Tensor) -> bool:
    return parameter.grad is not None and parameter.numel() > 0


def _objects(groups: Sequence[dict[str, Any]], state: dict[Tensor, Any]) -> list[Any]:
    """The groups, the parameters and the state: all that a user may swap for something else."""
    return get_referents(groups, *map(_PARAMETERS, groups), state, *state.values())  # thrice as fast as iterating


def _refuse_shared_memory(parameters: Sequence[Tensor]) -> None:
    spans = sorted((p.get_device(), p.data_ptr(), p.nbytes) for p in parameters if p.data_ptr() and is_dense(p))
    for (device, start, length), (next_device, next_start, _) in pairwise(spans):
        if device == next_device and next_start < start + length:
            raise InputError(
                "two parameters share memory, and would each be updated with half the gradient; "
                "tie them as one parameter (`b.weight = a.weight`)"
            )
