"""Everything that a comparison found, and its JSON form."""

from dataclasses import asdict, dataclass
from typing import Any

from schuss.engines.training import Training
from schuss.report.snippets import pytorch_code
from schuss.report.words import why
from schuss.study.comparison import REFERENCE
from schuss.study.metrics import Metric
from schuss.study.protocol import Protocol
from schuss.study.verdict import Recommendation, Standing, Verdict
from schuss.tasks.networks import Dense
from schuss.tasks.tables import Table


@dataclass(frozen=True)
class Summary:
    table: Table
    network: Dense
    training: Training
    protocol: Protocol
    metric: Metric
    verdict: Verdict
    runs: int
    steps: int

    def to_dict(self) -> dict[str, Any]:
        table, verdict, choice = self.table, self.verdict, self.verdict.recommendation
        return {
            "problem": table.problem,
            "rows": table.rows,
            "target": table.target_name,
            "classes": list(table.classes),
            "columns": dict(table.columns),
            "notes": list(table.notes),
            "metric": self.metric.name,
            "protocol": _plain(asdict(self.protocol) | asdict(self.training) | asdict(self.network)),
            "runs": self.runs,
            "steps": self.steps,
            "reference": {"optimizer": REFERENCE.label, "score": verdict.reference},
            "baselines": dict(verdict.baselines),
            "ranking": [
                _line(standing) | {"tied_with_best": standing.tied_with_best, "diverged": standing.diverged}
                for standing in verdict.ranking
            ],
            "recommendation": choice
            and _line(choice) | {"code": pytorch_code(choice.entry.rule, choice.params), "why": why(verdict)},
        }


def _line(line: Standing | Recommendation) -> dict[str, Any]:
    return {
        "optimizer": line.entry.label,
        "rule": line.entry.rule.name,
        "params": _plain(line.params),
        "score": line.score,
        "gain": list(line.gain),
    }


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
