"""How an optimizer's tensors are updated. A plan holds raw addresses, so each step first checks that it still fits."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from gc import get_referents
from itertools import compress, pairwise
from operator import getitem, itemgetter
from typing import Any

import torch
from torch import Tensor

from schuss.compiler.arrays.pytorch import is_ordinary, is_sharded
from schuss.compiler.backend import ABSENT, Backend, Target
from schuss.compiler.dispatch import BackendName, backend_for, evaluation_of, has_memory, is_dense, kernels_for, step_of
from schuss.errors import InputError
from schuss.optim import sparse
from schuss.optim.groups import GroupSettings
from schuss.optim.surveys import UNLIKE, identity_check, survey_of, watch_over
from schuss.optim.tensors import arranged, is_like, track, view_of
from schuss.rules.rule import Rule

_PARAMETERS = itemgetter("params")


class Plan:
    def __init__(
        self,
        rule: Rule,
        groups: Sequence[dict[str, Any]],
        state: dict[Tensor, dict[str, Any]],
        preferred: BackendName | None,
        known: Iterable[Tensor] = (),
        starts: bool = True,
    ) -> None:
        """Check every parameter that has a gradient, start its state, and choose its back end. No weight changes.

        Parameters that have state or are `known` had a gradient before. They are planned for too, so gradients may
        come and go. Without `starts`, only they are.
        """
        self.settings, known = [GroupSettings(rule, group) for group in groups], set(known)
        owners = {p: settings for settings in self.settings for p in settings.group["params"]}  # a repeat counts once
        begun = {p for p, settings in owners.items() if _has_stepped(p, state.get(p), settings)}
        planned = [p.numel() > 0 and ((starts and p.grad is not None) or p in known or p in begun) for p in owners]
        self.parameters = list(compress(owners, planned))
        self.idle = [p for p, is_planned in zip(owners, planned, strict=True) if not is_planned]
        self.traces = [view_of(parameter, owners[parameter]).trace for parameter in self.parameters]
        _check_memory(self.parameters)

        # These keep the memory alive, so that an equal address still means the same memory.
        self.targets = [track(p, state[p], owners[p]) for p in self.parameters]
        self.shared = {name for each in set(self.traces) for name in each.shared}
        self._share([p in begun for p in self.parameters])
        self.backends = [backend_for(target, preferred) for target in self.targets]
        if preferred != "plain":
            _announce_slow_paths(
                rule, [each for each, its in zip(self.targets, self.backends, strict=True) if its == "plain"]
            )
        self._steps = {tuple[int, ...](): step_of(self.targets, self.backends)}
        self._evaluation: Backend | None = None
        self._owners = owners

        self.preferred, self.threads = preferred, torch.get_num_threads()
        self._sizes = _sizes(groups)
        self._homes = [state[p] for p, target in zip(self.parameters, self.targets, strict=True) for _ in target.state]
        self._names = [name for target in self.targets for name in target.state]
        self.has_objects = identity_check(self._objects(groups, state))
        self.has_moved = watch_over(self.parameters, list(map(getitem, self._homes, self._names)))
        self.gradients = survey_of([target.weight for target in self.targets])
        for at in (at for at, backend in enumerate(self.backends) if backend == "plain"):
            self.gradients.give_up(at)
        self.apart: dict[int, BackendName] = {}
        """The tensors that this step does not give to their usual back end."""

    def fits(self, groups: Sequence[dict[str, Any]], state: dict[Tensor, Any], preferred: BackendName | None) -> bool:
        """Whether nothing has changed but gradients and numbers. On small models this is most of a step."""
        try:
            return (
                self.has_objects(self._objects(groups, state)) == 1
                and (len(groups) == 1 or _sizes(groups) == self._sizes)
                and all(map(GroupSettings.refresh, self.settings))
                and preferred == self.preferred
                and torch.get_num_threads() == self.threads
                and not self.has_moved()
            )
        except KeyError:  # a piece of state was removed
            return False

    def _objects(self, groups: Sequence[dict[str, Any]], state: dict[Tensor, Any]) -> list[Any]:
        """The groups, the parameters and the state: all that a user may swap for something else."""
        objects = get_referents(groups, *map(_PARAMETERS, groups), state)  # thrice as fast as iterating
        objects += map(getitem, self._homes, self._names)
        return objects

    def lacks_a_parameter(self) -> bool:
        return any(p.grad is not None and p.numel() > 0 for p in self.idle) if self.idle else False

    def step(self) -> None:
        gradients: list[Any] = [p.grad for p in self.parameters]
        addresses, updated, step = self.gradients.addresses, self.parameters, self._steps[()]
        self.apart = {}
        # A survey does not see that a view is negated.
        if self.gradients.misses(gradients) or any(map(Tensor.is_neg, gradients)):
            present = (addresses != ABSENT).tolist()
            updated = list(compress(updated, present))
            for at in compress(range(len(present)), present):
                if addresses[at] == UNLIKE or gradients[at].is_neg():
                    gradients[at] = self._arrange(at, gradients[at])  # the list keeps a copy alive
            step = self._step_without(tuple(at for at in self.apart if addresses[at] != ABSENT))
        step.send(addresses, gradients)
        step.launch()
        for at in self.apart:
            if addresses[at] == ABSENT:
                sparse.update(self.targets[at], gradients[at], self.apart[at])
        if self.shared and len(updated) < len(self.parameters):
            self._share((addresses != ABSENT).tolist())
        torch.autograd.graph.increment_version(updated)

    def _arrange(self, at: int, gradient: Tensor) -> Tensor:
        """Make a gradient readable for its kernel, or else set its tensor apart for this step."""
        target, backend, addresses = self.targets[at], self.backends[at], self.gradients.addresses
        if gradient.layout != torch.strided:
            self.gradients.give_up(at)
            if sparse.accepts(target, self._owners[self.parameters[at]], gradient):
                addresses[at], self.apart[at] = ABSENT, "fused" if backend == "fused" else "plain"
                return gradient
        gradient = arranged(gradient, target.weight)
        addresses[at] = gradient.data_ptr() if backend != "plain" and is_like(gradient, target.weight) else 0
        if backend != "plain" and not addresses[at]:
            self.apart[at] = "plain"
        return gradient

    def _step_without(self, plain: tuple[int, ...]) -> Backend:
        """The step in which these tensors take tensor code. Only the last such step is kept."""
        if plain not in self._steps:
            backends = ["plain" if at in self.apart else its for at, its in enumerate(self.backends)]
            self._steps = {(): self._steps[()], plain: step_of(self.targets, backends)}
        return self._steps[plain]

    def _share(self, current: list[bool]) -> None:
        """Give the whole model's state to the tensors that have missed a step."""
        for name in self.shared:
            copies = [
                (each.state[name], is_current)
                for each, is_current in zip(self.targets, current, strict=True)
                if name in each.state
            ]
            source = next((copy for copy, is_current in copies if is_current), None)
            for copy, is_current in copies:
                if source is not None and not is_current:
                    copy.copy_(source.view(-1)[0])

    def evaluate(self) -> None:
        """Overwrite the weights with those that their rule evaluates."""
        if self._evaluation is None:
            pairs = zip(self.targets, self.traces, strict=True)
            self._evaluation = evaluation_of(
                [replace(target, program=its.evaluate) for target, its in pairs if its.evaluate], self.preferred
            )
        self._evaluation.once()

    def last_backends(self) -> dict[Tensor, BackendName]:
        """Of the parameters that the last step updated."""
        together = compress(zip(self.parameters, self.backends, strict=True), self.gradients.addresses != ABSENT)
        return dict(together) | {self.parameters[at]: backend for at, backend in self.apart.items()}


def _has_stepped(parameter: Tensor, state: dict[str, Any] | None, settings: GroupSettings) -> bool:
    """Users may keep values of their own in the state."""
    return bool(state and state.keys() & view_of(parameter, settings).trace.step.state.keys())


def _sizes(groups: Sequence[dict[str, Any]]) -> list[int]:
    return list(map(len, map(_PARAMETERS, groups)))


def _announce_slow_paths(rule: Rule, plain: list[Target]) -> None:
    """Warn of tensors that take tensor code on a device that has kernels, or that must be gathered."""
    for target in plain:
        weight = target.weight
        if is_sharded(weight) and not target.program.is_flat:
            cause = "gathers sharded tensors, and updates them whole on every process"
        elif is_ordinary(weight) and kernels_for(weight.device) != "plain":
            cause = f"takes slower tensor code for a parameter of shape {tuple(weight.shape)}, as it is not contiguous"
        else:
            continue
        warnings.warn(f"{rule.class_name} {cause}", stacklevel=2)
        return


def _check_memory(parameters: Sequence[Tensor]) -> None:
    dense = [p for p in parameters if is_ordinary(p) and (p.is_cpu or p.is_cuda or p.is_mps) and is_dense(p)]
    if not all(map(has_memory, dense)):
        raise InputError("a parameter has no memory to update; was its storage freed?")
    spans = sorted((p.get_device(), p.data_ptr(), p.nbytes) for p in dense)
    for (device, start, length), (next_device, next_start, _) in pairwise(spans):
        if device == next_device and next_start < start + length:
            raise InputError(
                "two parameters share memory, and would each be updated with half the gradient; "
                "tie them as one parameter (`b.weight = a.weight`)"
            )
