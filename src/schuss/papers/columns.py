"""Measured figures beside published ones: as a table's cells, as JSON values and as CSV rows."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from schuss.papers.records import Figure, Line, Measurement


class Column(NamedTuple):
    figure: str
    header: str
    form: str
    """A format, such as ".2f"."""


def cell(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "–"


def with_spread(value: float, spread: float, form: str) -> str:
    return cell(value, form) + (f" ±{spread:{form}}" if math.isfinite(spread) else "")


def side_by_side(figure: Figure, form: str) -> tuple[str, str]:
    return with_spread(figure.value, figure.spread, form), with_spread(figure.published, figure.published_spread, form)


def number(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def flat_figures(line: Line, columns: Sequence[Column]) -> dict[str, float | None]:
    return {
        column.figure + suffix: number(value)
        for column in columns
        for figure in [line.figures[column.figure]]
        for suffix, value in (("", figure.value), ("_spread", figure.spread), ("_published", figure.published))
    }


def provenance(measurement: Measurement) -> dict[str, Any]:
    return {"runs": measurement.runs, "epochs": measurement.epochs, "full_protocol": measurement.full}


def csv_row(measurement: Measurement, line: Line, columns: Sequence[Column], **own: Any) -> dict[str, Any]:
    """Each row says how it came about, so that it can be quoted alone."""
    return {
        "optimizer": line.label,
        **own,
        **flat_figures(line, columns),
        "diverged": line.diverged,
        "params": json.dumps(line.params),
        **provenance(measurement),
        "command": measurement.command,
        "hardware": measurement.hardware,
    }
