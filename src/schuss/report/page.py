"""The report as one HTML page that needs nothing else."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from schuss.report import charts, words
from schuss.report.diagnoses import diagnoses
from schuss.report.snippets import pytorch_line, scripts
from schuss.report.templating import plotly_script, render
from schuss.report.tuning import SAFE_MARGIN, tunings
from schuss.study.intervals import Interval
from schuss.study.profiles import TARGET_MARGIN
from schuss.study.records import Study
from schuss.study.verdict import Verdict

# Okabe and Ito's colours, which stay apart under colour blindness. Each comes again with another dash.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("", "8,3", "2,2", "8,3,2,3", "14,4", "4,6", "14,3,2,3,2,3", "1,5", "8,3,8,3,2,3", "20,3,6,3")
_SHOWN = 4


class Style(NamedTuple):
    label: str
    colour: str
    dash: str
    shown: bool


@dataclass(frozen=True)
class Axis:
    """The scale of the interval plot."""

    low: float
    high: float

    def at(self, gain: float) -> float:
        """In percent of the plot's width. What lies outside is drawn on the edge."""
        return round(float(np.clip(100 * (gain - self.low) / (self.high - self.low), 0, 100)), 1)

    @property
    def ticks(self) -> list[float]:
        span = self.high - self.low
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(span / 4))
        step = steps[steps >= span / 4.5][0]
        return [i * step for i in range(-5, 6) if 4 < self.at(i * step) < 96]


def _axis(verdict: Verdict) -> Axis:
    """It holds the better half's intervals in full, and is not stretched by what is hopeless."""
    scored = [standing.gain for standing in verdict.ranking if not np.isnan(standing.score)]
    gains = [gain if np.isfinite(gain.low) else Interval(*[gain.estimate] * 3) for gain in scored]
    better = gains[: len(gains) // 2 + 1]
    low = min(0, *(gain.low for gain in better))
    high = max(0, *(gain.high for gain in better), *(gain.estimate for gain in verdict.baseline_gains.values()))
    low = max(min(gain.low for gain in gains), low - (high - low)) if high > low else gains[-1].low
    margin = (high - min(low, 0)) * 0.05 or 0.01
    return Axis(min(low, 0) - margin, high + margin)


def _styles(study: Study, verdict: Verdict) -> list[Style]:
    """By position in the field, with the reference last. Charts start with the choice, the best and the worst."""
    order = [standing.position for standing in verdict.ranking]
    worst = [standing.position for standing in verdict.ranking if not np.isnan(standing.score)][-1]
    chosen = [study.candidates.index(verdict.recommendation.candidate)] if verdict.recommendation else []
    shown = list(dict.fromkeys([*list(dict.fromkeys(chosen + order))[: _SHOWN - 1], worst]))
    looks, turns = list(product(DASHES, COLOURS)), list(dict.fromkeys(shown + order))
    styles = [
        Style(candidate.label, *looks[turns.index(at) % len(looks)][::-1], at in shown)
        for at, candidate in enumerate(study.candidates)
    ]
    return [*styles, Style("Adam at its defaults", "#222222", "3,3", True)]


def _first_screen(study: Study, verdict: Verdict) -> dict[str, Any]:
    choice = verdict.recommendation
    return {
        "study": study,
        "verdict": verdict,
        "words": words,
        "zero": Interval(0, 0, 0),
        "axis": _axis(verdict),
        "styles": _styles(study, verdict),
        "line": choice and pytorch_line(choice.candidate, choice.params, study.info.grouped),
        "scripts": scripts(study, choice) if choice else {},
        "diagnoses": diagnoses(study, verdict),
    }


def notebook_page(study: Study, verdict: Verdict) -> str:
    """The answer, the ranking and the code, without the charts and their megabytes of script."""
    return render("answer.html", **_first_screen(study, verdict))


def whole_page(study: Study, verdict: Verdict) -> str:
    values, tuned = _first_screen(study, verdict), tunings(study)
    sections = {
        "curves": charts.curve_charts(study),
        "tuning": charts.tuning_charts(study, tuned),
        "target": charts.target_charts(study),
        "statistics": charts.statistic_charts(study),
    }
    return render(
        "report.html",
        **values,
        tunings=tuned,
        margins={"safe": SAFE_MARGIN, "target": TARGET_MARGIN},
        data={
            "sections": sections,
            "steps": charts.steps_of(study),
            "styles": [each._asdict() for each in values["styles"]],
        },
        plotly=plotly_script(),
    )
