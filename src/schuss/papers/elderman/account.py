"""The results of the thesis's experiments, as tables and figures."""

import json
import math
from collections.abc import Sequence
from typing import Any

from schuss.papers.columns import Column, cell, csv_row, flat_figures, number, provenance, side_by_side, with_spread
from schuss.papers.elderman import figures
from schuss.papers.elderman.criteria import SLOWER, criteria, needed, tolerance
from schuss.papers.elderman.entrants import SELECTED
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.elderman.points import measured_points, points
from schuss.papers.elderman.standings import standings, standings_rows
from schuss.papers.elderman.statistics import target_cost
from schuss.papers.records import Line, Measurement
from schuss.report.document import Document, Section, Table
from schuss.report.words import listing, settings_words

_INTRODUCTION = (
    "Our figures come with their standard deviation between runs, and stand beside the thesis's. Its code was not "
    "found, and its equations as printed do not give its tables: the rules and set-ups that run here were inferred.",
    "The criteria of section 1.2: (1) fewer epochs to the target than every other optimizer, by two standard errors; "
    "(2) a test cost no higher than the others' mean; "
    f"(3) a step that takes at most {SLOWER:.0%} longer than the others' median.",
)
_SHOWN = ("adam", "lp-adam", "lada-adam", "nadam", "momentum")
_ANSWERS = {True: "yes", False: "no", None: "–"}
_FEW_RUNS = 10


def _columns(key: str) -> list[Column]:
    if not EXPERIMENTS[key].on_images:
        wins = [Column("wins", "fastest", ".0f")] * (key == "A")
        return [Column("steps", "steps", ",.0f"), Column("converged", "converged %", ".4g"), *wins]
    return [
        Column("training_loss", "training cost", ".6f" if key in "HI" else ".4f"),
        Column("training_accuracy", "training %", ".2f"),
        *[Column("perfect_epoch", "100% at", ".1f")] * (key in "HI"),
        Column("test_loss", "test cost", ".4f"),
        Column("test_accuracy", "test %", ".2f"),
    ]


def _places(measurement: Measurement) -> dict[str, int]:
    ranked_by = EXPERIMENTS[measurement.key].ranked_by
    scores = points({line.label: line.figures[ranked_by].value for line in measurement.lines}, "max")
    return {label: len(scores) + 1 - int(score) for label, score in scores.items()}


def _agrees(measurement: Measurement, line: Line) -> bool | None:
    """Fewer runs estimate the same figure, but other epochs or rules do not."""
    experiment = EXPERIMENTS[measurement.key]
    comparable = measurement.epochs == experiment.length.epochs and not measurement.bias_correction
    return tolerance(experiment).holds(line) if comparable else None


def entries(measurement: Measurement) -> list[dict[str, Any]]:
    """Without timings, so that they are the same for the same seed."""
    key, places, scores = measurement.key, _places(measurement), measured_points([measurement])
    return [
        {
            "optimizer": line.label,
            "published": number(figure.published),
            "measured": number(figure.value),
            "spread": number(figure.spread),
            "agrees": _agrees(measurement, line),
            "place": places[line.label],
            "points": scores[key].get(line.label),
            "params": line.params,
            "trials": line.trials,
            "diverged": line.diverged,
            "columns": flat_figures(line, _columns(key)),
            **provenance(measurement),
        }
        for line in measurement.lines
        for figure in [line.figures[EXPERIMENTS[key].ranked_by]]
    ]


def document(measurements: Sequence[Measurement]) -> Document:
    sections = [section for measurement in measurements for section in _sections(measurement)]
    files = {f"elderman-{each.key}.csv": [_csv_row(each, line) for line in each.lines] for each in measurements}
    scores = [section] if (section := standings(measurements)) else []
    if section:
        files["elderman-points.csv"] = standings_rows(section, measurements)
    newcomers = [
        line.label for each in measurements for line in each.lines if line.scored and line.label not in SELECTED
    ]
    judged = [each for one in measurements for each in _judgements(one)]
    headline = f"{sum(judged)} of {len(judged)} results agree with Elderman's thesis."
    if not judged:
        headline = "These runs are not those of Elderman's thesis, so they cannot agree or disagree with it."
    every = [*[_agreement(measurements)] * bool(judged and measurements[1:]), *scores, *sections]
    return Document("Elderman 2019", headline, _INTRODUCTION, every, files, shown=(*newcomers[:3], *_SHOWN))


def _judgements(measurement: Measurement) -> list[bool]:
    return [each for line in measurement.lines if (each := _agrees(measurement, line)) is not None]


def _agreement(measurements: Sequence[Measurement]) -> Section:
    rows = [
        (f"{each.key}. {experiment.title}", f"{sum(judged)} of {len(judged)}", tolerance(experiment).words, missed)
        for each in measurements
        for experiment, judged in [(EXPERIMENTS[each.key], _judgements(each))]
        for missed in [", ".join(line.label for line in _missed(each))]
        if judged
    ]
    headers = ("experiment", "agree", "which means", "do not agree")
    return Section("Agreement with the thesis", [], [Table(headers, rows, prose=headers[2:])])


def _missed(measurement: Measurement) -> list[Line]:
    return [line for line in measurement.lines if _agrees(measurement, line) is False]


def _misses(measurement: Measurement) -> str:
    """How far off each is, and whether the luck of our runs could account for that."""
    name = tolerance(EXPERIMENTS[measurement.key]).figure

    def miss(line: Line) -> str:
        own = line.figures[name]
        if not math.isfinite(own.value):
            return f"{line.label} has no result here"
        if name == "steps":
            return f"{line.label} takes {own.value:,.0f} steps against {own.published:,.0f}"
        return f"{line.label} reaches {own.value:.1f}% against {own.published:.1f}%"

    missed = _missed(measurement)
    near = [line.label for line in missed if abs((own := line.figures[name]).value - own.published) < 3 * own.error]
    text = f"Not in agreement: {'; '.join(map(miss, missed))}."
    if near:
        text += f" For {listing(near, len(near))}, that is within three standard errors of our runs, so it may be luck."
    if len(near) < len(missed):
        text += (
            f" {'The other misses' if near else 'Such a miss'} may come from a rule or a set-up that the thesis leaves"
            " open, and that was inferred."
        )
    return text


def _csv_row(measurement: Measurement, line: Line) -> dict[str, Any]:
    row = csv_row(measurement, line, _columns(measurement.key), agrees=_agrees(measurement, line), trials=line.trials)
    by_run = json.dumps(list(map(number, line.by_run))) if measurement.runs <= _FEW_RUNS else ""
    return row | {"by_run": by_run}


def _sections(measurement: Measurement) -> list[Section]:
    experiment = EXPERIMENTS[measurement.key]
    title = f"{experiment.key}. {experiment.title} (Table {experiment.table})"
    tables = [_results(measurement), *[_criteria(measurement)] * experiment.on_images]
    if not measurement.asides:
        return [
            Section(title, _notes(measurement), [*tables, *figures.curves(measurement.lines, experiment.on_images)])
        ]
    asides = (figures.norms, figures.counterexample, figures.imitations)
    return [
        Section(title, _notes(measurement), [*tables, *figures.rosenbrock_maps(measurement)]),
        *(each(measurement) for each in asides),
    ]


def _notes(measurement: Measurement) -> list[str]:
    experiment, lines = EXPERIMENTS[measurement.key], measurement.lines
    length = f"runs {measurement.runs}, epochs {measurement.epochs:,}"
    if (measurement.runs, measurement.epochs) != experiment.length:
        length += ", where the thesis has {} and {:,}".format(*experiment.length)
    notes = [f"{'The full protocol' if measurement.full else 'NOT THE FULL PROTOCOL'}: {length}."]
    if measurement.bias_correction:
        notes[0] += f' The bias correction is "{measurement.bias_correction}", not the thesis\'s.'
    if judged := _judgements(measurement):
        notes[0] += f" {sum(judged)} of {len(judged)} agree with the thesis: {tolerance(experiment).words}."
    if not all(judged):
        notes.append(_misses(measurement))
    if experiment.key == "A":
        notes.append("A run that fails counts with all its steps.")
    elif not experiment.on_images:
        notes.append(
            "Means are over the runs that converge."
            + " SGD and the Adadeltas get twice the epochs." * (experiment.key == "D" and measurement.full)
        )
    else:
        notes.append(
            f"Figures are the best points of the mean curves. Criterion 1's target is {target_cost(lines):.4g}, "
            "the median of the lowest training costs; a run that misses it counts as one epoch past the end."
        )
        notes.append(
            "Steps were timed as each run was made, so times compare only among runs made on an equally quiet machine."
            if any(math.isfinite(line.step_seconds) for line in lines)
            else "The runs were stacked into one model, so their steps have no times of their own."
        )
    if not experiment.on_images and len(lines) > 1 and measurement.runs > 1:
        notes.append(_first_criterion(measurement))
    if str(experiment.task).startswith("cifar"):
        notes.append("The test set is scored once an epoch, not every 20 batches as in the thesis.")
    if experiment.schedule:
        notes.append("The learning rate is divided by the root of the epoch, which the thesis does not print.")
    notes += [
        f"{line.label} was tuned here, in {line.trials} trials: {settings_words(line.params) or 'its defaults'}"
        for line in lines
        if line.trials
    ]
    if diverged := [f"{line.label} ({line.diverged})" for line in lines if line.diverged]:
        notes.append(f"Runs that diverged: {listing(diverged, len(diverged))}.")
    return notes


def _results(measurement: Measurement) -> Table:
    columns, places = _columns(measurement.key), _places(measurement)
    rows = [
        (
            line.label,
            str(places[line.label]),
            *(text for column in columns for text in side_by_side(line.figures[column.figure], column.form)),
            _ANSWERS[_agrees(measurement, line)],
        )
        for line in measurement.lines
    ]
    headers = ("optimizer", "place", *(text for column in columns for text in (column.header, "thesis")), "agrees")
    return Table(headers, rows, companion="thesis", verdict="agrees")


def _criteria(measurement: Measurement) -> Table:
    headers = ("optimizer", "epochs to the target", "1: fewest epochs", "2: test cost", "3: step time", "µs a step")
    rows = [
        (
            line.label,
            "never" if reached.value > measurement.epochs else with_spread(reached.value, reached.spread, ",.1f"),
            *(_ANSWERS[answer] for answer in criteria(line, measurement.lines)),
            cell(line.step_seconds * 1e6, ",.0f"),
        )
        for line in measurement.lines
        for reached in [needed(line)]
    ]
    return Table(headers, rows, title="The three criteria", folded=True)


def _first_criterion(measurement: Measurement) -> str:
    ahead = [line.label for line in measurement.lines if criteria(line, measurement.lines).fewer_epochs]
    return f"The first criterion is met by {ahead[0] if ahead else 'none'}; the others apply to F to P."
