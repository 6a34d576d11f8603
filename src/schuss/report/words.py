"""The verdict in plain words."""

from schuss.study.intervals import Interval
from schuss.study.verdict import Recommendation, Verdict

BASELINE_WORDS = {
    "constant": "a constant prediction",
    "linear": "a linear model",
    "boosting": "gradient boosting",
}
NO_WINNER = "Every run diverged, so there is no winner. Try other optimizers, or more --trials."


def percent_range(gain: Interval) -> str:
    return f"{gain.low:+.1%} to {gain.high:+.1%}"


def why(verdict: Verdict) -> str:
    """Say what validation favoured, whether its gain is established, and what else the reader should know."""
    if verdict.recommendation is None:
        return NO_WINNER
    sentences = [_choice(verdict.recommendation, verdict.splits), _gain(verdict.recommendation.gain)]
    return " ".join(filter(None, [*sentences, _ties(verdict), _baseline(verdict)]))


def _choice(choice: Recommendation, splits: int) -> str:
    sentence = f"The validation rows picked {choice.entry.label} on {choice.picked} of {splits} splits"
    if choice.as_default:
        sentence += f"; on {choice.as_default} of them, no tuning clearly beat its defaults"
    return sentence + "."


def _gain(gain: Interval) -> str:
    if not any(gain):
        return "The picks score the same as Adam at its defaults."
    size = f"{abs(gain.estimate):.1%} {'better' if gain.estimate > 0 else 'worse'}"
    status = "is established" if gain.low > 0 or gain.high < 0 else "could be chance"
    return f"The picks score {size} than Adam at its defaults ({percent_range(gain)}), which {status}."


def _ties(verdict: Verdict) -> str:
    tied = [standing for standing in verdict.ranking if standing.tied_with_best]
    if len(verdict.ranking) == 1:
        return ""
    if len(tied) == 1:
        return f"On the test rows, {tied[0].entry.label} is ahead of all the others."
    spread = tied[0].gain.estimate - tied[-1].gain.estimate
    who = "The" if len(tied) == len(verdict.ranking) else f"{len(tied)} of the"
    return f"{who} {len(verdict.ranking)} optimizers cannot be told from the best; they lie within {spread:.1%} of it."


def _baseline(verdict: Verdict) -> str:
    name = max(verdict.baseline_leads, key=lambda name: verdict.baseline_leads[name].estimate)
    lead = verdict.baseline_leads[name]
    if lead.low > 0:
        return f"{BASELINE_WORDS[name].capitalize()} beats every network here, by {lead.estimate:.1%}."
    if lead.estimate >= 0:
        return f"{BASELINE_WORDS[name].capitalize()} does as well as any network here."
    return ""
