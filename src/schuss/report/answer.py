"""A comparison's verdict in plain sentences."""

import math

from schuss.report.words import BASELINE_WORDS, TOO_SMALL, figure, listing, percent, percent_range, scored_on, share
from schuss.study.intervals import Interval
from schuss.study.records import Study
from schuss.study.transfer import CHECKED, checked_factor
from schuss.study.verdict import Standing, Verdict

NO_WINNER = "Every run diverged or failed, so there is no winner."
_MATTERS = 0.03  # a difference in the score
_NOTICEABLE = 0.2  # of the largest effect
_SETTING_WORDS = {
    "lr": "the learning rate",
    "adamw_lr": "the rate of the other weights",
    "decay_timescale": "weight decay",
    "schedule.warmup": "the warm-up",
    "schedule.decay": "the share of decay",
    "clip": "clipping",
}


def headline(study: Study, verdict: Verdict) -> str:
    """What to use, and whether the choice matters."""
    if (choice := verdict.recommendation) is None:
        return NO_WINNER
    use, scored = f"Use {choice.candidate.label}", verdict.scored
    gain, worst = choice.gain, scored[-1]
    if gain.high < 0:
        return f"{use} only if it must be one of these: it scores {share(-gain.estimate)} worse than default Adam."
    if gain.low > 0 and gain.estimate >= _MATTERS:
        return f"{use}: the choice matters here, and it scores {share(gain.estimate)} better than Adam at its defaults."
    if worst is not choice and not worst.tied_with_best and verdict.spread >= _MATTERS:
        return (
            f"{use}: the choice matters here, since {worst.candidate.label} is {share(verdict.spread)} behind the best."
        )
    # Adam at its defaults counts too, since it is what the reader would otherwise use.
    spread = max(verdict.spread, *(abs(each.gain.estimate) for each in scored))
    if spread < _MATTERS and verdict.resolution < 2 * _MATTERS:
        who = f"all {len(scored)} are" if len(scored) > 1 else "default Adam is"
        return f"{use}, though the choice hardly matters here: {who} within {share(spread)}."
    return f"{use}, though this study cannot tell whether the choice matters."


def why(study: Study, verdict: Verdict) -> str:
    """Why that one, whether its gain is established, and what else the reader should know."""
    if (choice := verdict.recommendation) is None:
        return "Try other optimizers, or a larger --budget."
    rows, is_repeated, over = scored_on(study.info), len(study.splits) > 1, verdict.gain_over_adamw
    sentences = [
        _reason(choice, study),
        _gain("It scores", choice.gain, "Adam at its defaults"),
        _gain("That is", over, "tuned AdamW") if over and over.estimate else "",
        _network(verdict),
        _ties(verdict, rows, is_repeated),
        _baseline(verdict),
        f"The intervals hold for this one {rows} set only." * (not verdict.covers_rows),
        "The validation set also chose the settings, so the scores may flatter tuning." * (not study.info.tested),
    ]
    if not is_repeated and len(verdict.ranking) > 1:
        sentences.append("One search compares recipes. To compare optimizers, repeat it: give --trials and --splits.")
    return " ".join(filter(None, sentences))


def as_shown(verdict: Verdict) -> list[Standing]:
    """The ranking, with the recommendation first."""
    return sorted(verdict.ranking, key=lambda each: each is not verdict.recommendation)


def marks(standing: Standing, verdict: Verdict) -> str:
    found = ["use this"] if standing is verdict.recommendation else ["tied"] * standing.tied_with_best
    found += ["dropped"] * standing.dropped + [f"{standing.diverged:.0%} diverged"] * bool(standing.diverged)
    return ", ".join(found)


def resolution(study: Study, verdict: Verdict) -> str:
    repeats = "--splits" if len(study.splits) > 1 else "--seeds"
    if not math.isfinite(verdict.resolution):
        return "One run of each recipe gives no intervals; more --seeds would."
    return f"This study could detect differences of about {share(verdict.resolution)}; more {repeats} narrow that."


def effects(study: Study) -> str:
    """Which of the recommended optimizer's settings mattered."""
    ranked = sorted(study.effects.items(), key=lambda item: -item[1])
    if not ranked or not ranked[0][1]:
        return ""
    large = [
        f"{_SETTING_WORDS.get(key, key)} ({float(f'{100 * rise:.2g}'):g}%)"
        for key, rise in ranked
        if rise >= _NOTICEABLE * ranked[0][1]
    ]
    small = [_SETTING_WORDS.get(key, key) for key, _ in ranked[len(large) :]]
    rest = f", and little with {listing(small)}" if small else ""
    return f"Over the values that were tried, the modelled loss varies most with {listing(large)}{rest}."


def extrapolation(study: Study) -> str:
    """How far the recipe was carried, and whether it was checked there."""
    if not (found := study.extrapolation):
        return ""
    plan, parts = study.plan, []
    if plan.for_size:
        parts.append(f"from size {plan.size} to {plan.for_size}, where the model is {found.wider:.2g} times as wide")
    if plan.for_steps:
        parts.append(
            f"from {plan.training.steps:,} steps to {plan.for_steps:,}, which is {found.longer:.3g} times as long"
        )
    text = (
        f"The recipe is carried {', and '.join(parts)}. Its rates are {found.factor:.2f} times those of the scaling "
        "rules, by the measured trend. The scores and the ranking are those of the cheap version."
    )
    if not found.check:
        return f"{text} To try it there in three runs, repeat the study with --check."
    runs = listing([f"{figure(loss)} at {factor:g}" for factor, loss in zip(CHECKED, found.check, strict=True)])
    factor = checked_factor(found.check)
    outcome = "so it stands" if factor == 1 else f"so the recipe now has {factor:g} times those rates"
    outcome = outcome if math.isfinite(min(found.check)) else "so do not use it: every run diverged"
    return f"{text} There, the validation loss was {runs} times the carried rates, {outcome}."


def _reason(choice: Standing, study: Study) -> str:
    label, splits, seeds = choice.candidate.label, len(choice.scores), study.plan.seeds
    if len(study.candidates) == 1:
        return ""
    if len(study.splits) == 1:
        return f"This recipe of {label} validated best on {seeds} fresh seed{'s' * (seeds > 1)}."
    best = "validated best" if study.info.fixed_test else "has the best mean test score"
    unscored = f" The other {len(study.splits) - splits} have test rows of one class." * (splits < len(study.splits))
    return f"Over {splits} splits, {label} {best}.{unscored}"


def _gain(who: str, gain: Interval, rival: str) -> str:
    if abs(gain.estimate) < TOO_SMALL:
        return f"{who} the same as {rival}."
    size = f"{share(abs(gain.estimate))} {'better' if gain.estimate > 0 else 'worse'}"
    status = "is established" if gain.low > 0 or gain.high < 0 else "could be chance"
    interval = f" ({percent_range(gain)})" * math.isfinite(gain.low)
    return f"{who} {size} than {rival}{interval}, which {status}."


def _network(verdict: Verdict) -> str:
    if not (own := verdict.network_gain):
        return ""
    return (
        "That is the optimizer's part. The network itself, against a plain one under default Adam, gains "
        f"{percent(own.estimate)} ({percent_range(own)})."
    )


def _ties(verdict: Verdict, rows: str, is_repeated: bool) -> str:
    """Only a repeated search speaks of optimizers."""
    tied, field = [each for each in verdict.ranking if each.tied_with_best], len(verdict.scored)
    if field == 1:
        return ""
    if len(tied) == 1:
        label = tied[0].candidate.label
        claim = (
            f"{label} is ahead of all the others" if is_repeated else f"the recipe of {label} beats the other finalists"
        )
        return f"On the {rows} rows, {claim}."
    who = f"the {field}" if len(tied) == field else f"the best {len(tied)} of the {field}"
    return f"The {rows} rows cannot tell {who} {'optimizers' if is_repeated else 'recipes'} apart."


def _baseline(verdict: Verdict) -> str:
    """Whether something that is not a network would do as well."""
    if not verdict.baseline_leads:
        return ""
    name, lead = max(verdict.baseline_leads.items(), key=lambda item: item[1].estimate)
    who = BASELINE_WORDS[name].capitalize()
    if abs(lead.estimate) < TOO_SMALL:
        return f"{who} scores the same as the best network."
    if lead.low > 0:
        return f"{who} beats every network here, by {share(lead.estimate)}, so use that unless you need a network."
    return f"{who} scores {share(lead.estimate)} better than any network here, which could be chance." * (
        lead.estimate > 0
    )
