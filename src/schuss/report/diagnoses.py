"""What went wrong in a study, and what to try."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from schuss.report.words import BASELINE_WORDS, TOO_SMALL, listing, share
from schuss.rules.spaces import Point, value_at
from schuss.study.records import Candidate, Profile, Study, Trial
from schuss.study.verdict import Standing, Verdict

_OVERFIT = 0.05


class Diagnosis(NamedTuple):
    kind: str
    optimizers: list[str]
    text: str


def diagnoses(study: Study, verdict: Verdict) -> list[Diagnosis]:
    return [*_failures(study), *_of_optimizers(study, verdict), *_of_baselines(verdict)]


def _failures(study: Study) -> Iterator[Diagnosis]:
    for failure in study.failures:
        last_line = failure.traceback.strip().splitlines()[-1]
        text = (
            f"{failure.runs:,} of the runs of {failure.label} raised an exception, and count as diverged: {last_line}"
        )
        yield Diagnosis("failed", [failure.label], text)


def _of_optimizers(study: Study, verdict: Verdict) -> Iterator[Diagnosis]:
    def part(standing: Standing, holds: Callable[..., bool]) -> float:
        return float(
            np.mean([holds(each) for split in study.splits for each in split.tuned[standing.position].outcomes] or 0)
        )

    def stuck(standing: Standing) -> bool:
        return part(standing, lambda outcome: outcome.constant_prediction) > 0.5

    def shows(standing: Standing, holds: Callable[[Profile], bool]) -> bool:
        profile = study.profiles[standing.position]
        return profile is not None and not stuck(standing) and holds(profile)

    def on_edge(standing: Standing, side: int) -> bool:
        at = standing.position
        sides = [_edge(standing.candidate, split.trials[at], split.tuned[at].point) for split in study.splits]
        return not (stuck(standing) or standing.dropped) and sides.count(side) > len(sides) / 2

    constant = "the mean" if study.info.problem == "regression" else "the majority class"
    init = (study.info.network or {}).get("init")
    remedy = "Suspect the initialisation first, since small initial weights let the gradient vanish: "
    if init:
        remedy += f"it is {init} here, so try --init {'glorot' if init == 'he' else 'he'}."
    else:
        remedy += "try one that keeps the signal's size, such as He's."
    if study.info.pretrained:
        remedy = "Too high a rate wipes out what a pretrained model knows, and too low a one leaves its head untrained."
    if "boosting" in verdict.baselines and _has_no_signal(verdict):
        remedy = "No other model does better, so the columns may say nothing about the target."
    stops_early = not study.plan.training.steps and bool(study.pace.batch_size)
    against_overfitting = "try shorter runs"
    if stops_early or study.info.network:
        against_overfitting = "keep the early stopping, without which these scores do not hold"
    findings: dict[str, tuple[Callable[[Standing], bool], str]] = {
        "diverged": (
            lambda standing: part(standing, lambda outcome: outcome.diverged and not outcome.error) > 0,
            "Diverged in some final runs: {}. The best learning rate is close to an unstable one, so lower it or "
            "clip the gradients.",
        ),
        "constant": (
            stuck,
            f"Never left the constant prediction: {{}}. The network predicts {constant} for every row. {remedy}",
        ),
        "overfits": (
            lambda standing: shows(standing, lambda profile: profile.overfit > _OVERFIT),
            f"Overfits: {{}}. The validation loss rises while the training loss falls, so {against_overfitting}.",
        ),
        "unfinished": (
            lambda standing: stops_early and shows(standing, lambda profile: profile.unfinished > 0.5),
            "Still improving when training ended: {}. With more --epochs the order may change.",
        ),
        "upper edge": (
            lambda standing: on_edge(standing, 1),
            "Best on the edge of the range, at the highest learning rate tried: {}. A higher one may do better.",
        ),
        "lower edge": (
            lambda standing: on_edge(standing, -1),
            "Best on the edge of the range, at the lowest learning rate tried: {}. A lower one may do better.",
        ),
    }
    for kind, (holds, text) in findings.items():
        if labels := [standing.candidate.label for standing in verdict.ranking if holds(standing)]:
            yield Diagnosis(kind, labels, text.format(listing(labels)))


def _has_no_signal(verdict: Verdict) -> bool:
    gains = [*verdict.baseline_gains.values(), *(each.gain for each in verdict.ranking)]
    return not any(each.low > verdict.baseline_gains["constant"].estimate for each in gains)


def _edge(candidate: Candidate, tried: Sequence[Trial], point: Point) -> int:
    """1 or −1 if the point's rate is the highest or the lowest that was tried, and near that end of its range."""
    if (span := candidate.space.get("lr")) is None or span.scale != "log":
        return 0
    rate, *rates = (value_at(candidate.defaults, each, "lr") for each in (point, *(trial.point for trial in tried)))
    return (rate >= max(rates) and span.position(rate) > 0.9) - (rate <= min(rates) and span.position(rate) < 0.1)


def _of_baselines(verdict: Verdict) -> Iterator[Diagnosis]:
    for name, lead in verdict.baseline_leads.items():
        if lead.estimate > TOO_SMALL and name != "constant":
            status = "so use that, unless you need a network" if lead.low > 0 else "though that could be chance"
            text = f"The best network is beaten by {BASELINE_WORDS[name]}, by {share(lead.estimate)}, {status}."
            yield Diagnosis(f"beaten by {name}", [], text)
