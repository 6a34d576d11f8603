"""A `Document` as one HTML page that needs nothing else. The page's script draws the charts with Plotly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np

from schuss.report import words
from schuss.report.document import Chart, Charts, Document, Gains, Maps, Section, Series
from schuss.report.templating import plotly_script, render

# They show on white and on black. The first six are Okabe and Ito's, which stay apart under colour blindness.
COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #9467BD #A0673F #99A020 #E0245E #17BECF #7F8CD9".split()  # noqa: SIM905
DASHES = ("", "8,3", "2,2", "8,3,2,3", "14,4")
_SHOWN = 6
_MAP_SIZE = 400


class Style(NamedTuple):
    label: str
    colour: str
    dash: str
    shown: bool


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    def at(self, value: float) -> float:
        """In percent of the axis. What lies outside is on its end."""
        return round(float(np.clip(100 * (value - self.low) / (self.high - self.low), 0, 100)), 1)

    @property
    def ticks(self) -> list[float]:
        span = self.high - self.low
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(span / 4))
        step = steps[steps >= span / 4.5][0]
        return [
            i * step for i in range(int(self.low // step), int(self.high // step) + 1) if 4 < self.at(i * step) < 96
        ]


def as_html(document: Document, with_script: bool = True) -> str:
    """Without its megabytes of script, the page has no charts and no buttons."""
    blocks = [block for section in document.sections for block in section.blocks]
    groups = [block for block in blocks if isinstance(block, Charts)]
    labels = _labels(block for block in groups if not block.own_legend)
    shown = [label for label in dict.fromkeys(document.shown) if label in labels][:_SHOWN] or labels[:_SHOWN]
    styles = [Style(document.reference, "#888888", "3,3", True)] * (document.reference in labels)
    styles += _styles([label for label in dict.fromkeys([*shown, *labels]) if label != document.reference], shown)
    common, legends, drawn = range(len(styles)), {}, {}
    for number, block in enumerate(groups):
        own = _labels([block]) if block.own_legend else []
        legend = range(len(styles), len(styles) + len(own))
        styles += _styles(own, own)
        places = {styles[at].label: at for at in legend or common}
        legends[id(block)] = f"charts-{number}", legend
        drawn[f"charts-{number}"] = [_chart(chart, places) for chart in block.charts]
    return render(
        "page.html",
        document=document,
        words=words,
        kind=lambda block: type(block).__name__,
        legend_of=lambda block: legends[id(block)],
        axis_of=_axis,
        plotted=_plotted,
        Axis=Axis,
        common=common,
        first_choice=next(filter(_has_choice, document.sections), None),
        styles=styles,
        colours=COLOURS,
        on_map=_on_map,
        size=_MAP_SIZE,
        data={"groups": drawn, "styles": [each._asdict() for each in styles]},
        plotly=with_script and plotly_script(),
    )


def _styles(labels: Iterable[str], shown: Sequence[str]) -> list[Style]:
    looks = cycle(product(DASHES, COLOURS))
    return [Style(label, colour, dash, label in shown) for label, (dash, colour) in zip(labels, looks, strict=False)]


def _labels(blocks: Iterable[Charts]) -> list[str]:
    return list(dict.fromkeys(label for block in blocks for chart in block.charts for label in chart.series))


def _has_choice(section: Section) -> bool:
    return any(isinstance(block, Charts) and not block.own_legend for block in section.blocks)


def _axis(gains: Gains) -> Axis:
    """It holds the better half's intervals in full, and is not stretched by what is hopeless."""
    scored = [row for row in gains.rows if np.isfinite(row.interval.estimate)]
    ends = np.array([np.where(np.isfinite(row.interval), row.interval, row.interval.estimate) for row in scored])
    own = ends[[row.mark != "baseline" for row in scored]]
    better = own[np.argsort(-own[:, 1])[: len(own) // 2 + 1]]
    low, high = min(0, better.min()), max(0, better.max(), ends[:, 1].max())
    low = min(0, max(own.min(), 2 * low - high) if high > low else own.min())
    low = max(low, min(-1, 2 * better[:, 1].min()))  # a ratio's lower end has no bound
    margin = (high - low) * 0.05 or 0.01
    return Axis(low - margin, high + margin)


def _plotted(gains: Gains) -> dict[str, Any]:
    """The same intervals for Plotly, which draws them when they are saved."""
    rows = [row for row in gains.rows if np.isfinite(row.interval.estimate)]
    axis, intervals = _axis(gains), [_numbers(100 * np.array(row.interval)) for row in rows]
    labels, marks = [row.label for row in rows], [row.mark for row in rows]
    return {"labels": labels, "intervals": intervals, "marks": marks, "range": [100 * axis.low, 100 * axis.high]}


def _numbers(values: Any) -> list[float | None]:
    return [float(f"{value:.4g}") if abs(value) < 1e300 else None for value in np.asarray(values, float).tolist()]


def _chart(chart: Chart, places: Mapping[str, int]) -> dict[str, Any]:
    def plain(series: Series) -> dict[str, Any]:
        pairs = {
            name: pair and list(map(_numbers, pair)) for name, pair in (("band", series.band), ("dots", series.dots))
        }
        return {"x": _numbers(series.x), "y": _numbers(series.y), "bold": series.bold, **pairs}

    return vars(chart) | {"series": {places[label]: plain(series) for label, series in chart.series.items()}}


def _on_map(maps: Maps, points: np.ndarray) -> list[str]:
    """As SVG's coordinates, without points that repeat the one before."""
    low, high = np.transpose(maps.box)
    shares = (points[np.isfinite(points).all(axis=1)] - low) / (high - low)
    places = np.round(_MAP_SIZE * np.column_stack([shares[:, 0], 1 - shares[:, 1]])).astype(int)
    return [f"{x},{y}" for x, y in places[np.diff(places, axis=0, prepend=[[-1, -1]]).any(axis=1)].tolist()]
