"""A comparison's result for the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table as Grid

from schuss.report.console import plain_table, visible
from schuss.report.snippets import pytorch_code
from schuss.report.summary import Summary
from schuss.report.words import BASELINE_WORDS, percent_range, why
from schuss.study.verdict import Verdict
from schuss.tasks.tables import Table

_NAMES_SHOWN = 12


def show(summary: Summary, console: Console) -> None:
    verdict, choice = summary.verdict, summary.verdict.recommendation
    for line in (*_understood(summary.table), "", _method(summary), ""):
        console.print(visible(line))
    console.print(_ranking(verdict, summary.metric.words))
    baselines = (f"{BASELINE_WORDS[name]} {_score(score)}" for name, score in verdict.baselines.items())
    console.print(f"\nTo compare: Adam at its defaults {_score(verdict.reference)}, {', '.join(baselines)}.\n")
    if choice:
        heading = f"Use {choice.entry.label} (expected {summary.metric.words} {_score(choice.score)}):"
        console.print(visible(heading), style="bold")
        console.print(f"\n    {pytorch_code(choice.entry.rule, choice.params)}\n", soft_wrap=True)
    console.print(visible(why(verdict)))


def _understood(table: Table) -> Iterable[str]:
    yield f"{table.name}: {table.rows:,} rows, predicting {table.target_name} ({table.problem})"
    roles = defaultdict(list)
    for name, role in table.columns.items():
        roles[role].append(name)
    for role in sorted(roles, key=lambda role: role.startswith("ignored")):
        more = len(roles[role]) - _NAMES_SHOWN
        yield f"  {role}: {', '.join(roles[role][:_NAMES_SHOWN])}" + (f" and {more:,} more" if more > 0 else "")
    yield from (f"  {note}" for note in table.notes)


def _method(summary: Summary) -> str:
    protocol, hidden = summary.protocol, ",".join(map(str, summary.network.hidden)) or "none"
    return (
        f"Hidden layers {hidden}, batch {summary.training.batch_size}; splits {protocol.splits}, "
        f"trials {protocol.trials}, seeds {protocol.seeds}: {summary.runs:,} runs, {summary.steps:,} steps."
    )


def _ranking(verdict: Verdict, metric: str) -> Grid:
    numeric = (f"test {metric}", "gain", "95% interval")
    grid = plain_table("optimizer", *numeric, "", "typical best settings", right=numeric)
    for standing in verdict.ranking:
        marks = ["best" if standing is verdict.ranking[0] else "tied"] if standing.tied_with_best else []
        marks += [f"{standing.diverged:.0%} diverged"] if standing.diverged else []
        grid.add_row(
            visible(standing.entry.label),
            _score(standing.score),
            f"{standing.gain.estimate:+.1%}",
            percent_range(standing.gain),
            ", ".join(marks),
            _settings(standing.params),
        )
    return grid


def _settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())


def _score(score: float) -> str:
    return f"{score:#.4g}".rstrip(".")
