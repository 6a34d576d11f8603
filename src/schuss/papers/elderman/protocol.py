"""Carry out one experiment of the thesis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, get_args

import numpy as np

from schuss.data.surfaces import Surface
from schuss.errors import InputError, require
from schuss.papers.courses import courses_of
from schuss.papers.elderman import illustrations, statistics
from schuss.papers.elderman.entrants import Choice, Entrant
from schuss.papers.elderman.experiments import Experiment, Length
from schuss.papers.elderman.imitation import imitations
from schuss.papers.elderman.tuning import tuned, usual_trials
from schuss.papers.laboratory import Bench, Laboratory, to_the_end
from schuss.papers.records import Line, Measurement
from schuss.rules.adam import BiasCorrection
from schuss.tasks.image_catalogue import BATCH_SIZE
from schuss.tasks.images import asks_for_gpu
from schuss.tasks.runs import Run


@dataclass(frozen=True)
class Wishes:
    choice: Choice
    tune: bool = False
    trials: int | None = None
    bias_correction: str | None = None
    device: str | None = None

    @property
    def flags(self) -> dict[str, Any]:
        given = {"tune": self.tune, "trials": self.trials, "bias-correction": self.bias_correction}
        return {"optimizers": self.choice.words, **given, "device": self.device}


def check(experiments: Sequence[Experiment], wishes: Wishes) -> None:
    """Find now what would otherwise stop the work hours later."""
    if wishes.bias_correction not in (None, *(kinds := get_args(BiasCorrection))):
        raise InputError(f'no bias correction "{wishes.bias_correction}"; choose from {", ".join(kinds)}')
    for experiment in experiments:
        wishes.choice.entrants(experiment, wishes.tune)
    on_gpu = asks_for_gpu(wishes.device)
    if keys := [each.key for each in experiments if "cnn" in str(each.task) or (on_gpu and each.on_images)]:
        require("torch", f"experiment {keys[0]}" + " on a GPU" * on_gpu)
        from schuss.engines.pytorch.devices import choose_devices

        choose_devices(wishes.device)


def measure(laboratory: Laboratory, experiment: Experiment, wishes: Wishes) -> Measurement:
    options, entrants = laboratory.options, wishes.choice.entrants(experiment, wishes.tune, wishes.bias_correction)
    length = Length(options.runs or experiment.length.runs, options.epochs or experiment.length.epochs)
    tuning, trials = experiment.tuning_for(length), wishes.trials or usual_trials(experiment)
    untuned = sum(entrant.point is None for entrant in entrants)
    laboratory.say(
        f"{experiment.key}. {experiment.title}: optimizers {len(entrants)}, runs {length.runs}, "
        f"epochs {length.epochs:,}" + (f"; first {trials} trials for {untuned} of them." if untuned else ".")
    )
    workload, task = experiment.workload(wishes.device), experiment.task
    work = len(entrants) * length.runs * length.epochs + untuned * trials * tuning.runs * tuning.epochs
    with laboratory.bench(workload, work, wishes.device) as bench:
        entrants = tuned(bench, experiment, entrants, tuning, trials)
        sets = [_runs(bench, experiment, entrant, length) for entrant in entrants]
        pairs = list(zip(entrants, _lines(bench, experiment, entrants, sets, length.epochs), strict=True))
    measurement = Measurement(
        experiment.key,
        *length,
        full=length == experiment.length and not wishes.bias_correction,
        command=options.command("elderman", experiment.key, **wishes.flags),
        hardware=laboratory.hardware(bench.cache.executor.device),
        lines=tuple(line.beside(experiment.published.get(entrant.name, {})) for entrant, line in pairs),
        bias_correction=wishes.bias_correction,
    )
    if not isinstance(task, Surface):
        return measurement
    settings = [(entrant.label, entrant.rule, line.params) for entrant, line in pairs]
    asides = {
        "paths": illustrations.paths(laboratory, settings, length.epochs),
        **{name: illustrations.norms(laboratory, name, length.runs) for name in ("constant", "exact")},
        "counterexample": illustrations.counterexample(laboratory),
        "imitation": imitations(),
    }
    return replace(measurement, asides=asides, starts=np.array([task.start_for(run.seed) for run in sets[0]]))


def _runs(bench: Bench, experiment: Experiment, entrant: Entrant, length: Length) -> list[Run]:
    training = to_the_end(experiment.epochs_for(entrant.name, length), BATCH_SIZE)
    observed = not isinstance(experiment.task, Surface)  # there it would keep every path
    return bench.runs(entrant.rule, entrant.whole_point, training, length.runs, observed=observed)


def _lines(
    bench: Bench, experiment: Experiment, entrants: Sequence[Entrant], sets: Sequence[Sequence[Run]], epochs: int
) -> list[Line]:
    outcomes = bench.finish(sets)
    lines = [
        Line(
            each.label,
            runs[0].settings,
            {},
            diverged=sum(o.diverged for o in ends),
            trials=each.trials,
            scored=each.scored,
        )
        for each, runs, ends in zip(entrants, sets, outcomes, strict=True)
    ]
    if isinstance(experiment.task, Surface):
        return statistics.with_wins(list(map(statistics.with_steps, lines, outcomes, repeat(epochs))), epochs)
    courses = [courses_of(bench, runs) for runs in sets]
    lines = list(map(statistics.with_curves, lines, courses))
    if experiment.on_images:
        stacked = len(bench.cache.workload.groups([runs[0] for runs in sets], bench.cache.executor.device)) < len(sets)
        timed = lines if stacked else list(map(statistics.with_time, lines, outcomes))
        return statistics.with_costs(timed, courses, epochs)
    return list(map(statistics.with_steps, lines, outcomes))
