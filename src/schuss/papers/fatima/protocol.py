"""Her seven runs, and then the same over many seeds and from a sound initialisation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schuss.data.tables import Table
from schuss.engines.networks import Dense
from schuss.papers.courses import Courses, courses_of
from schuss.papers.fatima.defaults import KERAS
from schuss.papers.fatima.rows import encoded
from schuss.papers.laboratory import Laboratory, to_the_end
from schuss.papers.printed import printed
from schuss.papers.records import Figure, Line, Measurement
from schuss.tasks.protocol import Device, Workload
from schuss.tasks.runs import Outcome
from schuss.tasks.tables import given_split_workload

EPOCHS, BATCH_SIZE, SEEDS = 1000, 8, 20
NETWORK = Dense((16,) * 5, "small-uniform")
ACCURACIES = ("training_accuracy", "validation_accuracy")

Results = dict[str, tuple[list[Outcome], Courses]]


def measure(laboratory: Laboratory, table: Table, key: str, command: str, is_hers: bool) -> Measurement:
    """The main lines have the first seed alone, as the paper has one run."""
    seeds, epochs = laboratory.options.runs or SEEDS, laboratory.options.epochs or EPOCHS
    data, results = encoded(table), {}
    for init in (NETWORK.init, "glorot"):
        laboratory.say(f"{key}, {init} initial weights: optimizers {len(KERAS)}, seeds {seeds}, epochs {epochs:,}.")
        workload = given_split_workload(table, data, replace(NETWORK, init=init))
        results[init] = train(laboratory, workload, seeds, epochs)
    published = printed("fatima", "titanic", key) if is_hers else {}
    lines = tuple(line.beside(published.get(line.label, {})) for line in _lines(results[NETWORK.init], 1))
    rates = (100 * max(part.y.mean(), 1 - part.y.mean()) for part in (data.train, data.validation))
    notes = (
        f'{table.rows:,} rows; {len(data.train.y):,} train {workload.info.model} to predict "{table.target_name}".',
        "The commoner class alone scores {:.2f}% on the training rows and {:.2f}% on the others.".format(*rates),
        *table.notes,
    )
    asides = {init: _lines(found, seeds) for init, found in results.items()}
    return Measurement(
        key, seeds, epochs, epochs == EPOCHS, command, laboratory.hardware(Device()), lines, asides, notes=notes
    )


def train(laboratory: Laboratory, workload: Workload, seeds: int, epochs: int) -> Results:
    with laboratory.bench(workload, len(KERAS) * seeds * epochs) as bench:
        training = to_the_end(epochs, BATCH_SIZE)
        sets = [bench.runs(rule, tuple(settings.items()), training, seeds) for rule, settings in KERAS.values()]
        finished = zip(KERAS, sets, bench.finish(sets), strict=True)
        return {name: (outcomes, courses_of(bench, runs)) for name, runs, outcomes in finished}


def _lines(results: Results, seeds: int) -> tuple[Line, ...]:
    return tuple(_line(name, outcomes[:seeds], courses) for name, (outcomes, courses) in results.items())


def _line(name: str, outcomes: Sequence[Outcome], courses: Courses) -> Line:
    accuracies = {each: courses.values[each][: len(outcomes)] for each in ACCURACIES}
    figures = {each: Figure.of(values[:, -1]) for each, values in accuracies.items()}
    return Line(
        name,
        KERAS[name][1],
        figures | {"stuck": Figure(float(np.sum([outcome.constant_prediction for outcome in outcomes])))},
        tuple(accuracies["validation_accuracy"][:, -1]),
        sum(outcome.diverged for outcome in outcomes),
        epochs=tuple(courses.epochs),
        curves={each: values.mean(axis=0) for each, values in accuracies.items()},
    )
