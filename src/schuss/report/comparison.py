"""A comparison's report: the answer first, and then what it rests on."""

import math
from collections.abc import Iterator, Sequence

from schuss.report import answer, words
from schuss.report.charts import REFERENCE, chart_sections
from schuss.report.diagnoses import diagnoses
from schuss.report.document import Block, Code, Document, Gain, Gains, Items, Medium, Section, Table
from schuss.report.snippets import pytorch_line, scripts
from schuss.report.summary import csv_rows
from schuss.report.tuning import Tuning, tunings
from schuss.study.intervals import Interval
from schuss.study.records import Study
from schuss.study.store import RANKING
from schuss.study.verdict import Standing, Verdict

_NAMES_SHOWN = {"terminal": 12, "notebook": 12, "page": 200}
_CHARTED = 4


def document(study: Study, verdict: Verdict, medium: Medium) -> Document:
    """Only the page has the charts and the table of all details."""
    info, details = study.info, list[Section]()
    if medium == "page":
        tuned = tunings(study, verdict)
        details = [*chart_sections(study, tuned), _every_optimizer(study, verdict, tuned)]
    first = [*_code(study, verdict, medium), _ranking(study, verdict)]
    scored = [each.candidate.label for each in answer.as_shown(verdict) if each.scores]
    return Document(
        f"{info.name}: {words.task_words(info)}",
        answer.headline(study, verdict),
        list(filter(None, [answer.why(study, verdict), answer.extrapolation(study), answer.effects(study)])),
        [*first, *_diagnoses(study, verdict), *details, _task(study, medium)],
        {RANKING: csv_rows(verdict)},
        shown=[*scored[: _CHARTED - 1], scored[-1]],
        reference=REFERENCE,
    )


def _code(study: Study, verdict: Verdict, medium: Medium) -> Iterator[Section]:
    if choice := verdict.recommendation:
        task = ": read the table, train as compared, and predict" * bool(study.info.network)
        shown = {} if medium == "terminal" else scripts(study, choice)
        folded = [Code(script, framework + task) for framework, script in shown.items()]
        line = Code(pytorch_line(choice.candidate, choice.params, study.info.grouped))
        yield Section("The code to paste", [], [line, *folded], half=True)


def _ranking(study: Study, verdict: Verdict) -> Section:
    """A model's ranking has the costs of a step, since they differ enough to matter."""
    costs = ["step", "state"] * (not study.info.network)

    def baseline(label: str, gain: Interval, score: float) -> Gain:
        return Gain(label, gain, [words.figure(score), *[""] * len(costs), ""], "baseline")

    rows = [
        Gain(
            each.candidate.label,
            each.gain,
            [words.figure(each.score), *_costs(study, each)[: len(costs)], answer.marks(each, verdict)],
            "tied" if each.tied_with_best else "behind",
            each is verdict.recommendation,
        )
        for each in answer.as_shown(verdict)
    ]
    rows.append(baseline("default Adam", Interval(-math.inf, 0, math.inf), verdict.reference))
    rows += [baseline(name, gain, verdict.baselines[name]) for name, gain in verdict.baseline_gains.items()]
    title, score = "Gain over Adam at its defaults", f"{words.scored_on(study.info)} {study.info.metric_words}"
    legend = "Right is better. ● tied with the best, ○ clearly behind it, ◆ baselines, ◀ ▶ goes off the scale."
    return Section(title, [answer.resolution(study, verdict)], [Gains(title, [score, *costs, ""], rows, legend)], True)


def _costs(study: Study, standing: Standing) -> list[str]:
    found = study.footprint(standing.position)
    return [words.duration(found.step_seconds), words.memory(found.state_bytes)] if found else ["–", "–"]


def _diagnoses(study: Study, verdict: Verdict) -> Iterator[Section]:
    """The answer has already said which baseline is ahead."""
    if texts := [each.text for each in diagnoses(study, verdict) if not each.kind.startswith("beaten")]:
        tracebacks = (Code(each.traceback, f"The first traceback of {each.label}") for each in study.failures)
        yield Section("Diagnoses", [], [Items(texts), *tracebacks])


def _every_optimizer(study: Study, verdict: Verdict, tuned: Sequence[Tuning]) -> Section:
    def row(standing: Standing) -> list[str]:
        profile, safe = study.profiles[standing.position], tuned[standing.position].safe
        arrival = ["–", "–"]
        if profile and profile.reached:
            arrival = [f"{profile.steps_to_target:,.0f}", words.duration(profile.seconds_to_target)]
        return [
            standing.candidate.label,
            words.settings_words(standing.params),
            words.percent_range(standing.gain),
            str(safe or "–"),
            f"{profile.reached:.0%}" if profile else "–",
            *arrival,
            *_costs(study, standing),
        ]

    headers = ["", "recipe", "gain, 95% interval", "safe rates", "reached the target", "in steps", "in time"]
    table = Table([*headers, "a step", "state"], list(map(row, answer.as_shown(verdict))), prose=["recipe"])
    edges = ["* The search tried no rate beyond this one, so the safe range may go further."]
    return Section("Every optimizer", edges * any("*" in each[3] for each in table.rows), [table])


def _task(study: Study, medium: Medium) -> Section:
    info, most = study.info, _NAMES_SHOWN[medium]
    facts = [f"classes: {words.listing(info.classes, most)}"] if info.columns and info.classes else []
    facts += [f"{role}: {words.listing(names, most)}" for role, names in words.roles(info.columns).items()]
    notes = [
        f"{info.name}: {words.task_words(info)}.",
        f"Model: {info.model}.",
        f"Plan: {words.plan_words(study.plan)}; seed {study.plan.seed}: {study.runs:,} runs, {study.steps:,} steps.",
    ]
    blocks: list[Block] = [Items([*facts, *info.notes])]
    return Section("What was compared", notes, blocks)
