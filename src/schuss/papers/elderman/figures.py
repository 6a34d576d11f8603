"""The thesis's plots, from our runs."""

from collections.abc import Sequence

import numpy as np

from schuss.data.surfaces import REDDI_SLOPE, ROSENBROCK
from schuss.engines.training import STATISTICS
from schuss.papers.columns import cell
from schuss.papers.elderman import imitation
from schuss.papers.elderman.illustrations import REDDI_STEPS, START
from schuss.papers.elderman.statistics import winners
from schuss.papers.records import Line, Measurement
from schuss.report.document import Block, Chart, Charts, Map, Maps, Section, Series, Table

_CURVES = {
    "training_loss": "Training cost",
    "validation_loss": "Test cost",
    "training_accuracy": "Training accuracy, %",
    "validation_accuracy": "Test accuracy, %",
}
_FAMILIES = {"abs": "Abs", "lp": "ℓ1-4", "lada": "ℓada", "exp": "Exp"}
_DESCENTS = ("sgd", "momentum", "nesterov", "handbrake")
_FEATURE_POINTS = 50


def curves(lines: Sequence[Line], on_images: bool) -> list[Block]:
    """Appendices C to F."""

    def chart(name: str, title: str, every: int = 1) -> Chart:
        series = {line.label: Series(line.epochs[::every], line.curves[name][::every]) for line in lines}
        return Chart(
            title,
            "epochs",
            title[0].lower() + title[1:],
            series,
            log_x=name not in STATISTICS,
            log_y="accuracy" not in name and name not in STATISTICS[::4],
        )

    if not on_images:
        return [Charts("A run that has converged keeps its last cost", [chart("training_loss", "Mean cost")])]
    every = -(-len(lines[0].epochs) // _FEATURE_POINTS)
    features = [
        chart(name, name[0].upper() + name[1:], every)
        for name in STATISTICS
        if all(name in line.curves for line in lines)
    ]
    return [
        Charts("Means over the runs", [chart(*each) for each in _CURVES.items()], small=True),
        Charts("Learning features (3.3.3): g is the gradient, and Δw the update", features, small=True, folded=True),
    ]


def rosenbrock_maps(measurement: Measurement) -> list[Block]:
    lines, starts = measurement.lines, measurement.starts
    assert starts is not None
    fastest = np.array([*map(_family, lines), "none converged"])[winners(lines, measurement.epochs)]
    dots = {f"{family} ({np.sum(fastest == family)})": starts[fastest == family] for family in sorted(set(fastest))}
    paths = [Map(f"{line.label}: {_steps(line)}", paths={"": line.path}) for line in measurement.asides["paths"]]
    return [
        _maps("The family of the fastest optimizer from each start (Figure 4.2)", [Map("", dots=dots)], large=True),
        _maps(f"Paths from {START} (Appendix B)", paths),
    ]


def norms(measurement: Measurement) -> Section:
    readings = {name: measurement.asides[name] for name in ("constant", "exact")}
    lines = readings["constant"]
    rows = [
        (
            line.label,
            cell(line.figures["steps"].published, ",.0f"),
            *(text for each in (line, exact) for text in (_steps(each), cell(each.figures["median"].value, ",.0f"))),
        )
        for line, exact in zip(*readings.values(), strict=True)
    ]
    maps = [Map(f'"{name}" correction', {line.label: line.path for line in each}) for name, each in readings.items()]
    charts = [
        Chart(
            f"Mean {name}",
            "steps",
            f"mean {name}",
            {line.label: Series(1 + np.arange(len(line.curves[name])), line.curves[name]) for line in lines},
        )
        for name in lines[0].curves
    ]
    note = f"The thesis gives no start or rate for its Figure 3.1. These runs take {START} and Adam's rate in A."
    return Section(
        "Adam with three norms",
        [note],
        [
            Table(("norm", "thesis", '"constant"', "median of A's starts", '"exact"', "median of A's starts"), rows),
            _maps("Paths (Figure 3.1)", maps, large=True),
            Charts('The first steps under "constant" (Figure 9.1)', charts, own_legend=True, small=True),
        ],
    )


def counterexample(measurement: Measurement) -> Section:
    paths = [(line, line.path[:, 0]) for line in measurement.asides["counterexample"] if line.path is not None]
    # Only every third step is drawn, since x goes back and forth within each three.
    series = {
        line.label: Series(np.array(line.epochs)[at], x[at])
        for line, x in paths
        for at in [np.array(line.epochs) % 3 == 0]
    }
    note = (
        f"The slope is {REDDI_SLOPE:g} at every third step and −1 otherwise, so x = −1 is best. "
        f"β1 = 0, β2 = 1/{1 + REDDI_SLOPE**2:g} and the rate is 0.01."
    )
    rows = [(line.label, cell(x[-1], "+.2f")) for line, x in paths]
    return Section(
        "The counterexample of eq. 2.44",
        [note],
        [
            Table(("optimizer", f"x after {REDDI_STEPS:,} steps"), rows),
            Charts("", [Chart("The position", "steps", "x", series)], own_legend=True),
        ],
    )


def imitations(measurement: Measurement) -> Section:
    rows = [
        (
            line.label,
            f"{line.figures['difference'].value:.2f}%",
            *(f"{value:.3g}" for value in (line.params["lr"], *line.params["betas"], line.params["eps"])),
        )
        for line in measurement.asides["imitation"]
    ]
    note = (
        f"Adam's four settings are fitted by least squares to a variant's updates of {imitation.WEIGHTS} weights over "
        f"{imitation.STEPS} random gradients. The first row is Adam under another name, so there the fit must be exact."
    )
    return Section(
        "Can Adam imitate the variants? (Appendix G)",
        [note],
        [Table(("variant", "difference left", "lr", "β1", "β2", "eps"), rows)],
    )


def _family(line: Line) -> str:
    if np.isnan(line.figures["steps"].published):
        return "not in the thesis"
    return "SGD" if line.label in _DESCENTS else _FAMILIES.get(line.label.partition("-")[0], "standard adaptive")


def _steps(line: Line) -> str:
    return f"{line.figures['steps'].value:,.0f} steps" if line.figures["converged"].value else "fails"


def _maps(title: str, maps: Sequence[Map], large: bool = False) -> Maps:
    contours = [_contour(level) for level in (1000, 300, 100, 30, 4, 0.3)]
    return Maps(title, ROSENBROCK.box, contours, np.ones((1, 2)), maps, large)


def _contour(level: float) -> np.ndarray:
    """Where (1 − x)² + 100 (y − x²)² has that value: a circle, squeezed and bent."""
    radius, (left, right) = level**0.5, ROSENBROCK.box[0]
    x = np.linspace(max(1 - radius, left), min(1 + radius, right), 60)
    half = np.sqrt(np.maximum(level - (1 - x) ** 2, 0)) / 10
    return np.concatenate([np.column_stack([x, x * x + half]), np.column_stack([x, x * x - half])[::-1]])
