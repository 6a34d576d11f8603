"""A comparison's result for the terminal."""

from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table as Grid

from schuss.errors import visible
from schuss.report.console import plain_table
from schuss.report.diagnoses import diagnoses
from schuss.report.snippets import pytorch_line
from schuss.report.words import (
    BASELINE_WORDS,
    duration,
    effects_words,
    extrapolation_words,
    figure,
    listing,
    marks,
    memory,
    percent,
    percent_range,
    plan_words,
    resolution_words,
    roles,
    scored_on,
    settings_words,
    task_words,
    why,
)
from schuss.study.records import Study
from schuss.study.verdict import Verdict
from schuss.tasks.info import TaskInfo

_NAMES_SHOWN = 12


def show(study: Study, verdict: Verdict, console: Console) -> None:
    def say(text: str = "", **options: Any) -> None:
        console.print(visible(text), **options)

    info, choice = study.info, verdict.recommendation
    for line in _understood(info):
        say(line)
    say(f"Model: {info.model}.")
    say(f"Plan: {plan_words(study.plan)}: {study.runs:,} runs, {study.steps:,} steps.")
    say()
    console.print(_ranking(study, verdict))
    say()
    others = "".join(f", {BASELINE_WORDS[name]} {figure(score)}" for name, score in verdict.baselines.items())
    if not info.network:
        for standing in (each for each in verdict.ranking if not each.dropped):
            say(f"{standing.candidate.label}: {settings_words(standing.params)}")
        say()
    adamw = "" if verdict.adamw is None else f", tuned AdamW {figure(verdict.adamw)}"
    plain = "" if verdict.plain is None else f" ({figure(verdict.plain)} on a plain network)"
    say(f"To compare: Adam at its defaults {figure(verdict.reference)}{plain}{adamw}{others}.")
    say(resolution_words(study, verdict))
    for diagnosis in diagnoses(study, verdict):
        if not diagnosis.kind.startswith("beaten"):  # the reason below says that
            say(f"- {diagnosis.text}")
    say()
    if choice:
        say(f"Use {choice.candidate.label}:", style="bold")
        console.print(f"\n    {visible(pytorch_line(choice.candidate, choice.params, info.grouped))}\n", soft_wrap=True)
    for text in filter(None, (why(study, verdict), effects_words(study), extrapolation_words(study))):
        say(text)


def _understood(info: TaskInfo) -> Iterable[str]:
    yield f"{info.name}: {task_words(info)}"
    yield from (f"  {role}: {listing(names, _NAMES_SHOWN)}" for role, names in roles(info.columns).items())
    yield from (f"  {note}" for note in info.notes)


def _ranking(study: Study, verdict: Verdict) -> Grid:
    """A model's table has the costs of a step. Its recipes are too long for a column, and follow it."""
    is_table = bool(study.info.network)
    numeric = [visible(f"{scored_on(study.info)} {study.info.metric_words}"), "gain", "95% interval"]
    numeric += ["step", "state"] * (not is_table)
    grid = plain_table("optimizer", *numeric, "", *["typical best settings"] * is_table, right=tuple(numeric))
    for standing in verdict.ranking:
        found = study.footprint(standing.position)
        costs = [duration(found.step_seconds), memory(found.state_bytes)] if found else ["–", "–"]
        grid.add_row(
            visible(standing.candidate.label),
            figure(standing.score),
            percent(standing.gain.estimate),
            percent_range(standing.gain),
            *costs * (not is_table),
            marks(standing, verdict),
            *[visible(settings_words(standing.params))] * is_table,
        )
    return grid
