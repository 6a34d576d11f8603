"""What one split would choose, from its validation rows alone."""

import numpy as np

from schuss.study.records import Finalist, SplitResult

_STANDARD_ERRORS = 1.5


def pick(split: SplitResult) -> Finalist:
    """The lowest validation loss on the fresh seeds, unless the robust default comes too close to tell."""
    best = min(split.tuned, key=merit)
    if split.robust is None or _divergences(split.robust) > _divergences(best):
        return best
    lead = _blocks(split.robust) - _blocks(best)
    clear = len(lead) > 1 and lead.mean() > _STANDARD_ERRORS * lead.std(ddof=1) / np.sqrt(len(lead))
    return best if clear else split.robust


def merit(finalist: Finalist) -> tuple[int, float]:
    """Its diverged runs and its validation loss. Less is better."""
    return _divergences(finalist), float(np.mean([outcome.validation_loss for outcome in finalist.outcomes]))


def _blocks(finalist: Finalist) -> np.ndarray:
    return np.mean([outcome.validation_blocks for outcome in finalist.outcomes], axis=0)


def _divergences(finalist: Finalist) -> int:
    return sum(outcome.diverged for outcome in finalist.outcomes)
