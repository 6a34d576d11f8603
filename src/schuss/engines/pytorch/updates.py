"""The optimizers of a stack's runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from schuss.engines.pytorch.blocs import Bloc
from schuss.engines.pytorch.graphs import Graphs
from schuss.optim import compiled
from schuss.optim.groups import GroupSettings
from schuss.optim.matrices import MARK
from schuss.optim.steps import KernelStep
from schuss.optim.tensors import Tracked, recording_for, track
from schuss.rules.rule import Rule
from schuss.rules.values import FLAT

Entry = tuple[Rule, Mapping[str, Any]]


class _Cell(NamedTuple):
    """One weight of one run, which a kernel updates."""

    weight: int
    run: int
    tracked: Tracked


class _Area(NamedTuple):
    """One weight of neighbouring runs, which tensor code updates."""

    weight: int
    runs: slice
    bloc: Bloc


def _has_kernel(device: torch.device, is_matrix: bool) -> bool:
    return device.type == "cpu" or (not is_matrix and compiled.is_available(device))


def _addresses(tensors: Iterable[Tensor]) -> np.ndarray:
    return np.array([tensor.data_ptr() for tensor in tensors], np.int64)


class Updates:
    """Every tensor here has a first axis of runs. The kernels are those of `schuss.optim`."""

    def __init__(self, entries: Sequence[Entry], weights: Sequence[Tensor], hidden: Sequence[bool]) -> None:
        self._device = weights[0].device
        self._factor, self._device_factor = 1.0, torch.ones((), dtype=torch.float64, device=self._device)
        self._cells: list[_Cell] = []
        self._areas: list[_Area] = []
        self._rates: dict[GroupSettings, float] = {}
        configured = [(rule, rule.configure(settings).flags) for rule, settings in entries]
        for (rule, _), members in groupby(range(len(entries)), configured.__getitem__):
            runs = list(members)
            for mark in {mark and rule.matrices for mark in hidden}:
                settings = [GroupSettings(rule, {**rule.defaults, **entries[run][1], MARK: mark}) for run in runs]
                self._rates |= {each: each.group.get("lr", 0.0) for each in settings}
                for at in (at for at, its in enumerate(hidden) if (its and rule.matrices) == mark):
                    self._start(at, weights[at], runs, settings)
        self._bind(weights)

    def _bind(self, weights: Sequence[Tensor]) -> None:
        recordings = [*(cell.tracked.recording for cell in self._cells), *(area.bloc.recording for area in self._areas)]
        averaged = any(recording.evaluate for recording in recordings)
        self._weights, self._evaluated = weights, [w.clone() for w in weights] if averaged else weights
        self._gradients: Sequence[Any] = [None]
        self._graphs = Graphs(self._device.type == "cuda")
        self._step = self._kernels([replace(c.tracked, weight=weights[c.weight][c.run]) for c in self._cells])
        self._averages = [
            replace(tracked, weight=self._evaluated[at][run], recording=replace(tracked.recording, step=program))
            for at, run, tracked in self._cells
            if (program := tracked.recording.evaluate)
        ]
        self._averaging = self._kernels(self._averages)

    def step(self, gradients: Sequence[Tensor], factor: float) -> None:
        if factor != self._factor:
            self._factor = factor
            self._device_factor.fill_(factor)
            for settings, rate in self._rates.items():
                settings.group["lr"] = rate * factor
                settings.refresh()
        if not all(map(is_, gradients, self._gradients)):  # a graph gives the same tensors at every step
            self._gradients, rows = gradients, [gradient.unbind() for gradient in gradients]
            self._addresses = _addresses(rows[cell.weight][cell.run] for cell in self._cells)
        if isinstance(self._step, compiled.CompiledStep):
            self._step.send(self._addresses)
        elif self._step:
            self._step(self._addresses)
        if self._areas or isinstance(self._step, compiled.CompiledStep):
            parts = {at: gradients[area.weight][area.runs] for at, area in enumerate(self._areas)}
            self._graphs.call(self._on_device, parts)

    def evaluate(self) -> Sequence[Tensor]:
        """Return the weights to evaluate. They are the same tensors until runs are dropped."""
        if self._evaluated is not self._weights:
            torch._foreach_copy_(list(self._evaluated), list(self._weights))
            if self._averaging:
                self._averaging(_addresses(tracked.weight for tracked in self._averages))
            for area in self._areas:
                area.bloc.evaluate(self._evaluated[area.weight][area.runs])
        return self._evaluated

    def keep(self, places: np.ndarray, weights: Sequence[Tensor]) -> None:
        """Go on with some of the runs, whose weights have moved."""
        moved = {run: at for at, run in enumerate(places.tolist())}
        self._cells = [cell._replace(run=moved[cell.run]) for cell in self._cells if cell.run in moved]
        areas, self._areas = self._areas, []
        for area in areas:
            start, stop = np.searchsorted(places, [area.runs.start, area.runs.stop]).tolist()
            if stop > start:
                area.bloc.keep(torch.from_numpy(places[start:stop] - area.runs.start).to(self._device))
                self._areas.append(area._replace(runs=slice(start, stop)))
        self._bind(weights)

    def _start(self, at: int, weights: Tensor, runs: list[int], settings: list[GroupSettings]) -> None:
        recording, span = recording_for(weights[0], settings[0]), slice(runs[0], runs[-1] + 1)
        if not weights.numel():
            return
        if _has_kernel(self._device, recording.step.shape != FLAT):
            self._cells += [
                _Cell(at, run, track(weights[run], {}, its)) for run, its in zip(runs, settings, strict=True)
            ]
        else:
            self._areas.append(_Area(at, span, Bloc(recording, [each.numbers for each in settings], weights[span])))

    def _kernels(self, tensors: list[Tracked]) -> Any:
        if not tensors:
            return None
        is_compiled = compiled.is_available(self._device)
        return compiled.CompiledStep(tensors) if is_compiled else KernelStep(tensors, ["fused"] * len(tensors))

    def _on_device(self, gradients: Mapping[int, Tensor]) -> None:
        if isinstance(self._step, compiled.CompiledStep):
            self._step.launch()
        for at, area in enumerate(self._areas):
            area.bloc.step(self._weights[area.weight][area.runs], gradients[at], self._device_factor)
