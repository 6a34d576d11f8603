"""A `Document` in the terminal, as one HTML page that needs nothing else, and as CSV files."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.measure import Measurement

from schuss.errors import visible
from schuss.report.charts import shortened
from schuss.report.console import plain_table
from schuss.report.document import Chart, Charts, Document, Maps, Section, Table
from schuss.report.files import write
from schuss.report.page import COLOURS, DASHES, Style
from schuss.report.spreadsheets import csv_text
from schuss.report.templating import plotly_script, render
from schuss.study.store import PAGE

_MAP_SIZE = 400
_UNBOUNDED = 10_000


def show(document: Document, screen: Console) -> None:
    """Figures are on the page only."""
    for text in (document.title, *document.notes):
        screen.print(visible(text))
    for section in document.sections:
        screen.print(f"\n{visible(section.title)}", style="bold")
        for note in section.notes:
            screen.print(visible(note))
        for block in section.blocks:
            if isinstance(block, Table):
                _show_table(block, range(1, len(block.headers)), screen)


def _show_table(block: Table, columns: range, screen: Console) -> None:
    """A table that is too wide is cut between its columns, since a number that is folded cannot be read."""
    headers = [visible(block.headers[at]) for at in (0, *columns)]
    table = plain_table(*headers, right=tuple(headers[1:]))
    for row in block.rows:
        table.add_row(*(visible(row[at]) for at in (0, *columns)))
    cuts = [cut for cut in range(1, len(columns)) if block.headers[columns[cut]] != block.companion]
    if cuts and Measurement.get(screen, screen.options.update_width(_UNBOUNDED), table).maximum > screen.width:
        cut = cuts[len(cuts) // 2]
        _show_table(block, columns[:cut], screen)
        _show_table(block, columns[cut:], screen)
    else:
        screen.print()
        screen.print(table)


def write_files(document: Document, folder: Path) -> Path:
    """Return the page's path."""
    for name, rows in document.files.items():
        write(folder / name, csv_text(rows))
    write(folder / PAGE, _page(document))
    return folder / PAGE


def _styles(labels: Iterable[str], shown: Sequence[str]) -> list[Style]:
    looks = cycle(product(DASHES, COLOURS))
    return [Style(label, colour, dash, label in shown) for label, (dash, colour) in zip(labels, looks, strict=False)]


def _labels(blocks: Iterable[Charts]) -> list[str]:
    return list(dict.fromkeys(label for block in blocks for chart in block.charts for label in chart.series))


def _has_choice(section: Section) -> bool:
    return any(isinstance(block, Charts) and not block.own_legend for block in section.blocks)


def _page(document: Document) -> str:
    blocks = [block for section in document.sections for block in section.blocks if isinstance(block, Charts)]
    labels = _labels(block for block in blocks if not block.own_legend)
    shown = list(dict.fromkeys(label for label in (*document.shown, *labels) if label in labels))[: len(COLOURS)]
    styles = _styles(dict.fromkeys([*shown, *labels]), shown)
    common = range(len(styles))
    legends, drawn, folded = {}, dict[str, Any](), dict[str, Any]()
    for number, block in enumerate(blocks):
        own = _labels([block]) if block.own_legend else []
        legend = range(len(styles), len(styles) + len(own))
        styles += _styles(own, own)
        places = {styles[at].label: at for at in legend or common}
        legends[id(block)] = f"charts-{number}", legend
        (folded if block.folded else drawn)[f"charts-{number}"] = [_chart(chart, places) for chart in block.charts]
    return render(
        "document.html",
        document=document,
        kind=lambda block: type(block).__name__,
        legend_of=lambda block: legends[id(block)],
        common=common,
        first_choice=next((section for section in document.sections if _has_choice(section)), None),
        styles=styles,
        colours=(*COLOURS, "#222222", "#999999"),
        on_map=_on_map,
        size=_MAP_SIZE,
        data={"sections": drawn, "folded": folded, "steps": {}, "styles": [each._asdict() for each in styles]},
        plotly=plotly_script(),
    )


def _chart(chart: Chart, places: Mapping[str, int]) -> dict[str, Any]:
    series = {places[label]: {"x": shortened(x), "y": shortened(y)} for label, (x, y) in chart.series.items()}
    return {
        "title": chart.title,
        "x": chart.x,
        "series": series,
        "logX": chart.log_x,
        "logY": chart.log_y,
        "window": chart.window,
    }


def _on_map(maps: Maps, points: np.ndarray) -> list[str]:
    """As SVG's coordinates, without points that repeat the one before."""
    low, high = np.transpose(maps.box)
    shares = (points[np.isfinite(points).all(axis=1)] - low) / (high - low)
    places = np.round(_MAP_SIZE * np.column_stack([shares[:, 0], 1 - shares[:, 1]])).astype(int)
    return [f"{x},{y}" for x, y in places[np.diff(places, axis=0, prepend=[[-1, -1]]).any(axis=1)].tolist()]
