"""The optimizers of a stack's runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from schuss.compiler.backend import Target
from schuss.compiler.dispatch import evaluation_of, kernels_for, step_of
from schuss.compiler.lowering import branching
from schuss.compiler.program import Program
from schuss.engines.pytorch.graphs import Graphs
from schuss.optim.groups import GroupSettings
from schuss.optim.recipes import Group, scaled
from schuss.optim.tensors import track, view_of
from schuss.rules.rule import Rule

Entry = tuple[Rule, Mapping[str, Any]]


class _Cell(NamedTuple):
    """One weight of one run."""

    weight: int
    run: int
    target: Target
    evaluate: Program | None


class Updates:
    """Every tensor here has a first axis of runs. The steps are those of `schuss.optim`."""

    def __init__(self, entries: Sequence[Entry], weights: Sequence[Tensor], groups: Sequence[Group]) -> None:
        """The groups' "params" are positions among the weights."""
        self._cells: list[_Cell] = []
        self._rates: dict[GroupSettings, dict[str, float]] = {}
        self._factor, self._done = 1.0, 0
        # A rule's own clipping is a sum over the model, for which each run would need a step of its own.
        clips = [
            given.get("clip") if "clip" in rule.modifiers and not any("clip" in group for group in groups) else None
            for rule, given in entries
        ]
        self._limits = torch.tensor([each or torch.inf for each in clips]).to(weights[0]) if any(clips) else None
        for (run, (rule, given)), group in product(enumerate(entries), groups):
            usual = {**rule.defaults, **given, **({"clip": None} if clips[run] else {})}
            settings = GroupSettings(rule, usual | scaled(group, usual, rule.rates))
            self._rates[settings] = {name: settings.group[name] for name in rule.rates if settings.group[name]}
            for at in (at for at in group["params"] if weights[at].numel()):
                own = weights[at][run]
                self._cells.append(_Cell(at, run, track(own, {}, settings), view_of(own, settings).trace.evaluate))
        self._is_scheduled = any(rule.schedule(given) for rule, given in entries)
        self._bind(weights)

    def _bind(self, weights: Sequence[Tensor]) -> None:
        averaged = [(at, run, target, program) for at, run, target, program in self._cells if program]
        self._weights, self._evaluated = weights, [w.clone() for w in weights] if averaged else weights
        self._averaging = evaluation_of(
            [replace(target, weight=self._evaluated[at][run], program=program) for at, run, target, program in averaged]
        )
        # A sum over the model is a run's own. All runs that take none share one step.
        summing = {cell.run for cell in self._cells if branching(cell.target.program).sums}
        together = defaultdict(list)
        for cell in self._cells:
            together[cell.run if cell.run in summing else None].append(cell)
        backend, self._steps = kernels_for(weights[0].device), []
        for cells in together.values():
            targets = [replace(cell.target, weight=weights[cell.weight][cell.run]) for cell in cells]
            self._steps.append((step_of(targets, [backend] * len(targets)), cells))
        branches = any(branching(cell.target.program).conditions for cell in self._cells)
        self._graphs = Graphs(backend == "compiled" and weights[0].is_cuda and not branches)
        self._gradients: Sequence[Any] = [None]
        self._clipped = [] if self._limits is None else [torch.zeros_like(weight) for weight in weights]
        self._trained = sorted({cell.weight for cell in self._cells})

    def step(self, gradients: Sequence[Tensor], factor: float) -> None:
        if factor != self._factor or self._is_scheduled:
            for settings, rates in self._rates.items():
                schedule = settings.rule.schedule(settings.group)
                share = factor * schedule.factor(self._done) if schedule else factor
                settings.group.update((name, rate * share) for name, rate in rates.items())
                settings.refresh()
        self._factor, self._done = factor, self._done + 1
        gradients = gradients if self._limits is None else self._clip(gradients, self._limits)
        if not all(map(is_, gradients, self._gradients)):  # a graph gives the same tensors at every step
            self._gradients, rows = gradients, [gradient.unbind() for gradient in gradients]
            parts = [[rows[cell.weight][cell.run] for cell in cells] for _, cells in self._steps]
            self._sent = [(np.array([each.data_ptr() for each in part], np.int64), part) for part in parts]
        for (step, _), sent in zip(self._steps, self._sent, strict=True):
            step.send(*sent)
        self._graphs.call(self._launch, {})

    def evaluate(self) -> Sequence[Tensor]:
        """Return the weights to evaluate. They are the same tensors until runs are dropped."""
        if self._evaluated is not self._weights:
            torch._foreach_copy_(list(self._evaluated), list(self._weights))
            self._averaging.once()
        return self._evaluated

    def keep(self, places: np.ndarray, weights: Sequence[Tensor]) -> None:
        """Go on with some of the runs, whose weights have moved."""
        moved = {run: at for at, run in enumerate(places.tolist())}
        self._cells = [
            cell._replace(
                run=moved[cell.run], target=replace(cell.target, weight=weights[cell.weight][moved[cell.run]])
            )
            for cell in self._cells
            if cell.run in moved
        ]
        self._limits = None if self._limits is None else self._limits[places]
        self._bind(weights)

    def _clip(self, gradients: Sequence[Tensor], limits: Tensor) -> Sequence[Tensor]:
        norms = torch.cat([gradients[at].view(len(limits), -1) for at in self._trained], 1).norm(dim=1)
        factors = torch.where(limits.isinf(), 1.0, (limits / (norms + 1e-6)).clamp(max=1))
        for gradient, clipped in zip(gradients, self._clipped, strict=True):
            torch.mul(gradient, factors.view(-1, *[1] * (gradient.ndim - 1)), out=clipped)
        return self._clipped

    def _launch(self, _: Any) -> None:
        for step, _cells in self._steps:
            step.launch()
