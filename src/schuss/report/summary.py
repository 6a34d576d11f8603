"""A study's result as JSON values, as rows and as LaTeX."""

import json
import math
from typing import Any

import msgspec

from schuss.errors import visible
from schuss.report import answer, words
from schuss.report.diagnoses import diagnoses
from schuss.report.snippets import pytorch_line
from schuss.study.intervals import Interval
from schuss.study.records import Footprint, Study
from schuss.study.verdict import Standing, Verdict

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}  # a row must not start with the last two
)


def as_dict(study: Study, verdict: Verdict) -> dict[str, Any]:
    """Without timings, so that it is the same for the same seed."""
    info, choice = study.info, verdict.recommendation
    found = {
        **{name: getattr(info, name) for name in ("problem", "rows", "target", "classes", "columns", "notes", "model")},
        "metric": info.metric,
        "plan": study.plan,
        "runs": study.runs,
        "steps": study.steps,
        "reference": {"optimizer": study.splits[0].reference.label, "score": verdict.reference},
        "tuned_adamw": verdict.adamw,
        "plain_network": verdict.network_gain and {"score": verdict.plain, "gain_of_network": verdict.network_gain},
        "baselines": verdict.baselines,
        "resolution": verdict.resolution,
        "ranking": [
            _line(standing)
            | {"tied_with_best": standing.tied_with_best, "diverged": standing.diverged, "dropped": standing.dropped}
            | {"state_bytes": _footprint(study, standing).state_bytes}
            | {"steps": study.steps_of(standing.candidate)}
            for standing in verdict.ranking
        ],
        "recommendation": choice
        and _line(choice)
        | {"code": pytorch_line(choice.candidate, choice.params, info.grouped), "why": answer.why(study, verdict)}
        | {"gain_over_adamw": verdict.gain_over_adamw, "effects": study.effects}
        | {"gain_over_plain": verdict.gain_over_plain},
        "headline": answer.headline(study, verdict),
        "extrapolation": (far := study.extrapolation)
        and {"wider": far.wider, "longer": far.longer, "factor": far.factor, "check": far.check},
        "diagnoses": [diagnosis._asdict() for diagnosis in diagnoses(study, verdict)],
        "failures": study.failures,
    }
    return json.loads(msgspec.json.encode(found))


def _line(line: Standing) -> dict[str, Any]:
    return {
        "optimizer": line.candidate.label,
        "rule": line.candidate.name,
        "params": line.params,
        "score": line.score,
        "gain": list(line.gain),
    }


def _footprint(study: Study, standing: Standing) -> Footprint:
    return study.footprint(standing.position) or Footprint(math.nan, None)


def timed_rows(study: Study, verdict: Verdict) -> list[dict[str, Any]]:
    footprints = (vars(_footprint(study, standing)) for standing in verdict.ranking)
    return [row | footprint for row, footprint in zip(ranking_rows(verdict), footprints, strict=True)]


def ranking_rows(verdict: Verdict) -> list[dict[str, Any]]:
    return [
        {
            "optimizer": standing.candidate.label,
            "score": standing.score,
            "gain_low": standing.gain.low,
            "gain": standing.gain.estimate,
            "gain_high": standing.gain.high,
            "tied_with_best": standing.tied_with_best,
            "diverged": standing.diverged,
            "params": dict(standing.params),
            "dropped": standing.dropped,
        }
        for standing in verdict.ranking
    ]


def csv_rows(verdict: Verdict) -> list[dict[str, Any]]:
    return [row | {"params": json.dumps(row["params"], default=vars)} for row in ranking_rows(verdict)]


def as_latex(study: Study, verdict: Verdict) -> str:
    def text(plain: str) -> str:
        return visible(plain).translate(_LATEX)

    def line(label: str, score: float, gain: Interval | None, is_bold: bool = False) -> str:
        cells = [rf"\textbf{{{words.figure(score)}}}" if is_bold else words.figure(score)]
        low, estimate, high = (f"${100 * each:+.1f}$" for each in gain or (0, 0, 0))
        cells += [estimate if gain else "", f"[{low}, {high}]" if gain and math.isfinite(gain.low) else ""]
        return " & ".join([text(label), *cells]) + r" \\"

    info, scored = study.info, verdict.scored
    repeats = f"{len(scored[0].scores)} {'splits' if study.splits[1:] else 'seeds'}"
    caption = (
        f"{words.scored_on(info).capitalize()} {info.metric_words} on {info.name}, over {repeats}. Gains are over Adam "
        "at its defaults, with intervals that hold for all optimizers at once. Bold scores are tied with the best."
    )
    baselines = verdict.baseline_gains.items()
    lines = [
        *(r"\begin{table}", r"\centering", rf"\caption{{{text(caption)}}}", r"\begin{tabular}{lrrr}", r"\toprule"),
        *(rf"Optimizer & {text(info.metric_words)} & Gain (\%) & 95\% interval \\", r"\midrule"),
        *(line(each.candidate.label, each.score, each.gain, each.tied_with_best) for each in scored),
        *(r"\midrule", line("Adam at its defaults", verdict.reference, None)),
        *(line(words.BASELINE_WORDS[name].capitalize(), verdict.baselines[name], gain) for name, gain in baselines),
        *(r"\bottomrule", r"\end{tabular}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"
