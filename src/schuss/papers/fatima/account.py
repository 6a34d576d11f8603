"""Her experiment's results, as tables and figures."""

from collections.abc import Sequence
from typing import Any

from schuss.papers.columns import Column, cell, csv_row, flat_figures, number, provenance, side_by_side, with_spread
from schuss.papers.fatima.protocol import ACCURACIES, EPOCHS, NETWORK
from schuss.papers.records import Line, Measurement
from schuss.report.document import Bars, Chart, Charts, Document, Section, Series, Table

_COLUMNS = (
    Column("training_accuracy", "training %", ".2f"),
    Column("validation_accuracy", "validation %", ".2f"),
    Column("stuck", "stuck", ".0f"),
)
_WINDOW = (50, 101)
_MARGIN = 3.0  # points of accuracy
_INITS = {NETWORK.init: "her initial weights", "glorot": "Glorot's"}
_PRIVATE = (
    "The paper's other three tables (Toxicity, Workshop and Masters) are not public, so they cannot be reproduced. "
    "--data FILE --target COLUMN runs her protocol on any table with two classes."
)
_INFERRED = (
    "The paper gives no widths, scaling or seed for its split, and its code was not found: these were inferred. "
    "The optimizers have Keras's defaults."
)


def _is_hers(measurement: Measurement) -> bool:
    return number(measurement.lines[0].figures[ACCURACIES[0]].published) is not None


def _agrees(line: Line) -> bool:
    return all(abs(line.figures[name].value - line.figures[name].published) <= _MARGIN for name in ACCURACIES)


def entries(measurement: Measurement) -> list[dict[str, Any]]:
    return [
        {
            "optimizer": line.label,
            "published": [line.figures[name].published for name in ACCURACIES] if _is_hers(measurement) else None,
            "measured": [number(line.figures[name].value) for name in ACCURACIES],
            "params": line.params,
            "seeds": {init: flat_figures(lines[at], _COLUMNS) for init, lines in measurement.asides.items()},
            **provenance(measurement),
        }
        for at, line in enumerate(measurement.lines)
    ]


def document(measurements: Sequence[Measurement]) -> Document:
    [measurement] = measurements
    sets = {"first seed": measurement.lines, **measurement.asides}
    rows = [
        csv_row(measurement, line, _COLUMNS, init=name if name in _INITS else NETWORK.init) | {"runs": len(line.by_run)}
        for name, lines in sets.items()
        for line in lines
    ]
    sections = (_one_run(measurement), _many_seeds(measurement))
    title = f"Fatima 2020 on {measurement.key}"
    return Document(title, _headline(measurement), (_INFERRED, _PRIVATE), sections, {"fatima.csv": rows})


def _headline(measurement: Measurement) -> str:
    lines = measurement.lines
    if not _is_hers(measurement):
        best = max(lines, key=lambda line: line.figures["validation_accuracy"].value)
        return f"Fatima's paper does not have {measurement.key}; under her protocol, {best.label} validates best on it."
    if not measurement.full:
        return "These runs are shorter than Fatima's, so they cannot agree or disagree with her paper."
    return f"{sum(map(_agrees, lines))} of {len(lines)} results on {measurement.key} agree with Fatima's paper."


def _misses(measurement: Measurement) -> str:
    """With what the other seeds say about each."""
    found = []
    for line, seeds in zip(measurement.lines, measurement.asides[NETWORK.init], strict=True):
        if not _agrees(line):
            name = max(ACCURACIES, key=lambda name: abs(line.figures[name].value - line.figures[name].published))
            own, many = line.figures[name], seeds.figures[name]
            found.append(
                f"{line.label} has a {name.replace('_', ' ')} of {own.value:.1f}% against her {own.published:.1f}%, "
                f"and {with_spread(many.value, many.spread, '.1f')} over the seeds below"
            )
    return f" {'; '.join(found)}. Her figures are of one run each, so a seed's luck may explain a miss." * bool(found)


def _one_run(measurement: Measurement) -> Section:
    lines, hers = measurement.lines, _is_hers(measurement)
    judged, notes = hers and measurement.full, list(measurement.notes)
    if not measurement.full:
        notes.insert(0, f"NOT THE FULL PROTOCOL: {measurement.epochs:,} epochs in place of {EPOCHS:,}.")
    if judged:
        count = f"{sum(map(_agrees, lines))} of {len(lines)}"
        notes.insert(0, f"{count} are within three points of the paper on both accuracies.{_misses(measurement)}")
    headers = [header for column in _COLUMNS[:2] for header in (column.header, "paper")[: 1 + hers]]
    rows = [
        (
            line.label,
            *(text for name in ACCURACIES for text in side_by_side(line.figures[name], ".2f")[: 1 + hers]),
            *["yes" if _agrees(line) else "no"] * judged,
        )
        for line in lines
    ]
    names = [name.removesuffix("_accuracy") for name in ACCURACIES]
    bars = {name: [line.figures[each].value for line in lines] for name, each in zip(names, ACCURACIES, strict=True)}
    curves = [
        Chart(
            line.label,
            "epochs",
            "accuracy, %",
            {name: Series(line.epochs, line.curves[each]) for name, each in zip(names, ACCURACIES, strict=True)},
            window=_WINDOW,
        )
        for line in lines
    ]
    return Section(
        f"One run of {measurement.epochs:,} epochs for each optimizer",
        notes,
        [
            Table(("optimizer", *headers, *["agrees"] * judged), rows, companion="paper", verdict="agrees"),
            Charts("Accuracy in percent (her Figures 1 to 7)", curves, own_legend=True, small=True),
            Bars("Final accuracy in percent (her Figure 8)", [line.label for line in lines], bars),
        ],
    )


def _many_seeds(measurement: Measurement) -> Section:
    def cells(line: Line) -> list[str]:
        spreads = (with_spread(line.figures[name].value, line.figures[name].spread, ".1f") for name in ACCURACIES)
        return [*spreads, cell(line.figures["stuck"].value, ".0f")]

    headers = [
        f"{words}: {column.header}" if column is _COLUMNS[0] else column.header
        for words in _INITS.values()
        for column in _COLUMNS
    ]
    rows = [
        (lines[0].label, *(text for line in lines for text in cells(line)))
        for lines in zip(*(measurement.asides[init] for init in _INITS), strict=True)
    ]
    charts = [
        Chart(
            f"{column.header.capitalize()}, from {words}",
            "epochs",
            "accuracy, %",
            {line.label: Series(line.epochs, line.curves[column.figure]) for line in measurement.asides[init]},
            window=_WINDOW,
        )
        for column in _COLUMNS[:2]
        for init, words in _INITS.items()
    ]
    note = (
        "Means ± standard deviations, from her weights within ±0.05 and from Glorot's. "
        "Stuck counts the runs whose best checkpoint gives every validation row the same class, "
        "at about the loss of a constant."
    )
    blocks = (Table(("optimizer", *headers), rows), Charts("Mean accuracy", charts, own_legend=True))
    return Section(f"Seeds: {measurement.runs}, from each of two initialisations", [note], blocks)
