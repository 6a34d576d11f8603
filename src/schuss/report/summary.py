"""A study's result as JSON values and as CSV."""

import json
import math
from typing import Any

import msgspec

from schuss.report.diagnoses import diagnoses
from schuss.report.snippets import pytorch_line
from schuss.report.spreadsheets import csv_text
from schuss.report.words import why
from schuss.study.records import Footprint, Study
from schuss.study.verdict import Recommendation, Standing, Verdict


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
        | {"code": pytorch_line(choice.candidate, choice.params, info.grouped), "why": why(study, verdict)}
        | {"gain_over_adamw": choice.gain_over_adamw, "effects": study.effects}
        | {"gain_over_plain": choice.gain_over_plain},
        "extrapolation": (far := study.extrapolation)
        and {"wider": far.wider, "longer": far.longer, "factor": far.factor, "check": far.check},
        "diagnoses": [diagnosis._asdict() for diagnosis in diagnoses(study, verdict)],
        "failures": study.failures,
    }
    return json.loads(msgspec.json.encode(found))


def _line(line: Standing | Recommendation) -> dict[str, Any]:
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


def as_csv(verdict: Verdict) -> str:
    return csv_text([row | {"params": json.dumps(row["params"], default=vars)} for row in ranking_rows(verdict)])
