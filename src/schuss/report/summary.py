"""A study's result as JSON values and as CSV."""

import json
from typing import Any

import msgspec

from schuss.report.diagnoses import diagnoses
from schuss.report.snippets import pytorch_line
from schuss.report.spreadsheets import csv_text
from schuss.report.words import why
from schuss.study.records import Study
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
        "baselines": verdict.baselines,
        "resolution": verdict.resolution,
        "ranking": [
            _line(standing) | {"tied_with_best": standing.tied_with_best, "diverged": standing.diverged}
            for standing in verdict.ranking
        ],
        "recommendation": choice
        and _line(choice)
        | {"code": pytorch_line(choice.candidate, choice.params, info.grouped), "why": why(study, verdict)},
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
        }
        for standing in verdict.ranking
    ]


def as_csv(verdict: Verdict) -> str:
    return csv_text([row | {"params": json.dumps(row["params"], default=vars)} for row in ranking_rows(verdict)])
