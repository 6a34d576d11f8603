"""Tables and figures as plain values, for results that are not a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Table:
    """The first column names the rows."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    folded: bool = False
    """Whether the page shows it only when its title is clicked."""
    companion: str = ""
    """The header of the columns that are read against the one before them."""
    verdict: str = ""
    """The header of a column in which "no" should stand out."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: str
    series: Mapping[str, tuple[Any, Any]]
    """x and y, by label."""
    log_x: bool = False
    log_y: bool = False
    window: tuple[float, float] | None = None


@dataclass(frozen=True)
class Charts:
    title: str
    charts: Sequence[Chart]
    own_legend: bool = False
    """Whether all series are always drawn. Otherwise the reader picks them, for the whole page at once."""
    small: bool = False
    folded: bool = False


@dataclass(frozen=True)
class Map:
    """Points of a plane, [points, 2], by label."""

    title: str
    paths: Mapping[str, Any] = field(default_factory=dict)
    dots: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Maps:
    title: str
    box: Sequence[tuple[float, float]]
    contours: Sequence[Any]
    """Closed lines, from the highest to the lowest."""
    minimum: Any
    """[1, 2]."""
    maps: Sequence[Map]
    large: bool = False


@dataclass(frozen=True)
class Bars:
    title: str
    groups: Sequence[str]
    percentages: Mapping[str, Sequence[float]]
    """One for each group, by label."""


Block: TypeAlias = Table | Charts | Maps | Bars


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str]
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    notes: Sequence[str]
    sections: Sequence[Section]
    files: Mapping[str, Sequence[Mapping[str, Any]]]
    """The rows of CSV files, by name."""
    shown: Sequence[str] = ()
    """The labels that the charts start with."""
