"""A report as plain values. `page` turns it into HTML, and `terminal` prints it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from schuss.study.intervals import Interval

type Medium = Literal["terminal", "notebook", "page"]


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
    prose: Sequence[str] = ()
    """The headers of the columns that hold words, and not numbers."""


class Gain(NamedTuple):
    label: str
    interval: Interval
    """NaN if there is none."""
    cells: Sequence[str]
    mark: Literal["tied", "behind", "baseline"]
    is_chosen: bool = False


@dataclass(frozen=True)
class Gains:
    """Intervals on one axis, beside columns of text. The last column holds words."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Gain]
    legend: str


@dataclass(frozen=True)
class Code:
    text: str
    title: str = ""
    """With one, the code is folded under it, and is on the page only."""


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


class Series(NamedTuple):
    x: Any
    y: Any = ()
    """Empty in a chart that has a row for each series."""
    band: tuple[Any, Any] | None = None
    dots: tuple[Any, Any] | None = None
    bold: tuple[int, int] | None = None
    """The first and the last point of a part that stands out."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: str
    y: str | None
    """The axes' titles. With None, each series gets a row: of one value, or of two that are joined."""
    series: Mapping[str, Series]
    """By label."""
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


type Block = Table | Gains | Code | Items | Charts | Maps | Bars


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str]
    blocks: Sequence[Block]
    half: bool = False
    """Whether it shares a wide page with its neighbour."""


@dataclass(frozen=True)
class Document:
    title: str
    headline: str
    """The answer, in one sentence."""
    notes: Sequence[str]
    sections: Sequence[Section]
    files: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """The rows of CSV files, by name."""
    shown: Sequence[str] = ()
    """The labels that the charts start with."""
    reference: str = ""
    """The label of a series that the others are read against."""
