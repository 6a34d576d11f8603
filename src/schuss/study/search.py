"""The search for the best recipe among some candidates, on one split.

It goes in rounds, each of which follows from the losses of those before. The budget only says where it ends, so a
larger one repeats the runs of a smaller one and goes on.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

import numpy as np
from scipy.special import ndtr

from schuss.rules.spaces import Point
from schuss.study.budget import SHORT
from schuss.study.priors import RATES, Prior
from schuss.study.recipes import Recipes
from schuss.study.records import Trial
from schuss.study.response import Layout, Proposal, Response

_SCREENING_ROUNDS, _SCREENING_ROUND = 3, 8  # after the opening
_SMALLEST_ROUND, _LARGEST_ROUND = 4, 64
_BASELINE_SHARE = 1 / 6  # of the full runs
_POOL, _SHORTLIST = 96, 96
_MOVE, _MOVED = 0.12, 0.4  # a move's size as a share of the range, and the chance that a setting takes part
_STRIDE = 0.3  # between rates, in factors of 10
_MOST_MODELLED = 256  # trials
_HOPE = 2.0  # standard deviations
_LUCK = 3.0  # times the caution: by what share a trial may be behind through luck alone

Key = TypeVar("Key")


class Search:
    """`budget` counts full runs. `baseline` is the place of a candidate that is tuned however badly it does.

    Only the first `rivals` candidates compete for the budget; by default all do. With `caution`, the prior's excess
    counts so much against a recipe, as a share of the loss, however the trials turn out.
    """

    def __init__(
        self,
        field: Sequence[Recipes],
        prior: Prior,
        budget: float,
        seed: int,
        screens: bool = False,
        baseline: int | None = None,
        rivals: int | None = None,
        caution: float = 0.0,
    ) -> None:
        self.field, self.prior, self.budget, self.seed = field, prior, budget, seed
        self.screens, self.baseline, self.rivals = screens, baseline, range(rivals or len(field))
        self.caution = caution
        self.tried: list[Proposal] = []
        self.results: list[Trial] = []
        self._rounds = 0

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.field, self.prior)

    @cached_property
    def response(self) -> Response:
        """Of very many trials, it takes the latest and the best."""
        losses = np.array([math.inf if each.diverged else each.validation_loss for each in self.results])
        kept = np.union1d(np.argsort(losses, kind="stable")[:_MOST_MODELLED], np.arange(len(losses))[-_MOST_MODELLED:])
        return Response(self.layout, [self.tried[at] for at in kept], losses[kept])

    def point(self, proposal: Proposal) -> Point:
        return self.field[proposal.place].point(proposal.offsets, SHORT if proposal.is_short else 1.0)

    def propose(self) -> list[Proposal]:
        """The next round, which is empty once the budget is spent."""
        left = self.budget - sum(map(_cost, self.tried))
        is_short = self.screens and self._rounds <= _SCREENING_ROUNDS
        draws = np.random.default_rng([self.seed, self._rounds])
        if left < (SHORT if is_short else 1):
            return []
        if self._rounds:
            full = sum(not each.is_short for each in self.tried)
            fewest = _SMALLEST_ROUND if len(self.field) > 1 else 2  # lone candidates have searches beside them
            size = _SCREENING_ROUND if is_short else min(max(fewest, full // 3), _LARGEST_ROUND)
            found = self._promising(size, is_short, draws)
        else:
            found = [each._replace(is_short=is_short) for each in self._opening(draws)]
        return [each for each, spent in zip(found, accumulate(map(_cost, found)), strict=True) if spent <= left]

    def tell(self, proposals: Sequence[Proposal], results: Sequence[tuple[float, bool]]) -> None:
        """Each result is a validation loss, and whether the run diverged."""
        self.tried += proposals
        self.results += [
            Trial(self.point(each), *result, each.is_short) for each, result in zip(proposals, results, strict=True)
        ]
        self._rounds += 1
        vars(self).pop("response", None)

    def trials(self, place: int) -> tuple[Trial, ...]:
        return tuple(trial for each, trial in zip(self.tried, self.results, strict=True) if each.place == place)

    def best(self, place: int) -> Proposal:
        """Among the quarter of its longest trials that did best, the one of which the model expects most.

        One trial may have been lucky, and the model also knows those around it. On few validation rows, a whole region
        of settings may have been lucky. So a cautious search also admits trials that are nearly as good, and leans on
        the prior.
        """
        own = [at for at, each in enumerate(self.tried) if each.place == place]
        own.sort(key=lambda at: (self.results[at].diverged, self.tried[at].is_short, self.results[at].validation_loss))
        alike = [self.tried[at] for at in own if self.tried[at].is_short == self.tried[own[0]].is_short]
        sound = sum(not self.results[at].diverged for at in own[: len(alike)])
        losses = np.array([self.results[at].validation_loss for at in own[:sound]])
        near = np.sum(losses <= losses[:1] * (1 + _LUCK * self.caution)) if self.caution else 0
        leading = alike[: max(1, sound // 4, int(near))]
        if len(leading) > 1:
            rows = self.layout.rows(leading)
            excess = self.response.gap * np.exp(self.response.mean(rows))
            leading = [leading[int((excess + self.caution * np.exp(self.layout.expected(rows, 0.0))).argmin())]]
        return leading[0]._replace(is_short=False)

    def standings(self) -> np.ndarray:
        """For each candidate, what the model expects of its best recipe. Less is better."""
        return self.response.mean(self._bests())

    def hopeless(self) -> set[int]:
        """The candidates whose best recipe is clearly behind the leader's."""
        mean, covariance = self.response.joint(self._bests())
        leader = min(self.rivals, key=mean.__getitem__)
        doubt = np.sqrt(abs(covariance.diagonal() + covariance[leader, leader] - 2 * covariance[leader]))
        return set(np.flatnonzero(mean - mean[leader] > _HOPE * doubt).tolist()) - {self.baseline, leader}

    def effects(self, place: int) -> dict[str, float]:
        """For each setting, by what share the modelled loss varies over the values that were tried."""
        best = self.best(place).offsets
        own = np.array([each.offsets for each in self.tried if each.place == place])
        if len(own) < 2 or not self.response.is_relative or all(each.diverged for each in self.trials(place)):
            return {}
        found = {}
        for at, key in enumerate(self.field[place].keys):
            if np.ptp(own[:, at]):
                line = np.tile(best, (9, 1))
                line[:, at] = np.linspace(own[:, at].min(), own[:, at].max(), len(line))
                means = self.response.mean(self.layout.inputs(place, line))
                found[key] = float(f"{self.response.rise(means.min(), means.max()):.2g}")
        return found

    def _bests(self) -> np.ndarray:
        """The model's inputs for each candidate's best recipe."""
        return self.layout.rows([self.best(place) for place in range(len(self.field))])

    def _opening(self, draws: np.random.Generator) -> list[Proposal]:
        """Every candidate's start. A lone candidate, and one without a learnt start, then tries other rates."""
        starts, others = [], []
        for place, recipes in enumerate(self.field):
            starts.append(Proposal(place, np.zeros(len(recipes.keys))))
            if not recipes.keys or (recipes.is_learnt and len(self.field) > 1):
                continue
            at = recipes.keys.index("lr") if "lr" in recipes.keys else 0
            span = recipes.candidate.space[recipes.keys[at]]
            if recipes.is_learnt:
                moves = np.array([-0.45, 0.45]) + draws.uniform(-0.1, 0.1, 2)
            else:  # one in each part of the range
                positions = (np.array([1, 3, 0, 2]) + draws.random(4)) / 4
                moves = np.array([span.coordinate(span.at(each)) for each in positions]) - recipes.centre[at]
            others += [Proposal(place, recipes.within_bounds(move * np.eye(len(recipes.keys))[at])) for move in moves]
        return starts + others

    def _promising(self, size: int, is_short: bool, draws: np.random.Generator) -> list[Proposal]:
        """Those of the highest expected improvement, each taking those before it as known."""
        bests = self._bests()
        standings = self.response.mean(bests)
        leader = min(self.rivals, key=standings.__getitem__)
        chosen = self._bracketing(leader, is_short, True)
        for place in (at for at in self.rivals if at != leader and not self.field[at].is_learnt):
            chosen += self._bracketing(place, is_short, False)
        again = self._screened_again(bests, chosen) if self.screens or self.caution else []
        seen = {(each.place, self.point(each)) for each in (*self.tried, *chosen, *again) if each.is_short == is_short}
        if self.baseline is not None and not is_short:
            full = [each.place for each in (*self.tried, *chosen) if not each.is_short]
            owed = int(_BASELINE_SHARE * (len(full) - len(chosen) + size) + 0.5) - full.count(self.baseline)
            own = self._bracketing(self.baseline, False, True)[: max(owed, 0)] if self.baseline != leader else []
            seen |= {(each.place, self.point(each)) for each in own}
            chosen += own + self._choose(
                [self.baseline], owed - len(own), bests, standings[self.baseline], False, seen, draws
            )
        size -= len(chosen) + sum(each.is_short == is_short for each in again)
        return again + chosen + self._choose(self.rivals, size, bests, standings[leader], is_short, seen, draws)

    def _screened_again(self, bests: np.ndarray, chosen: Sequence[Proposal]) -> list[Proposal]:
        """Where the task wants other rates than were expected, a candidate that never had them gets a run.

        It is a short one if the search screens.
        """
        found = []
        for place, (recipes, row) in enumerate(zip(self.field, self.response.centre(bests), strict=True)):
            if recipes.is_learnt and "lr" in recipes.keys:
                offsets, at = recipes.within_bounds(self.layout.proposal(row).offsets), recipes.keys.index("lr")
                own = (each.offsets[at] for each in (*self.tried, *chosen) if each.place == place)
                found += [Proposal(place, offsets, self.screens)] * all(
                    abs(rate - offsets[at]) > _STRIDE for rate in own
                )
        return found

    def _bracketing(self, place: int, is_short: bool, at_this_length: bool) -> list[Proposal]:
        """A lower or a higher rate, until the best lies between worse ones. That holds however wrong the prior is.

        Short runs may favour other rates than full ones, so with `at_this_length` they do not count for those.
        """
        recipes, best = self.field[place], self.best(place).offsets
        if "lr" not in recipes.keys or recipes.candidate.space["lr"].scale != "log":
            return []
        at, rates = recipes.keys.index("lr"), np.isin(recipes.keys, RATES)
        own = [each for each in self.tried if each.place == place and (each.is_short == is_short or not at_this_length)]
        if not own:
            return [Proposal(place, recipes.within_bounds(best + move * _STRIDE * rates), is_short) for move in (0, 1)]
        tried = np.array([each.offsets[at] for each in own])
        stride = max(_STRIDE, np.ptp(tried) / 2)
        if all(each.diverged for each in self.trials(place)):
            moves = [tried.min() - best[at] - each * _STRIDE for each in (2, 4)]
        else:
            moves = [side * stride for side in (-1, 1) if (side * (tried - best[at])).max() < _STRIDE / 2]
        found = {(offsets := recipes.within_bounds(best + move * rates))[at]: offsets for move in moves}
        return [
            Proposal(place, each, is_short) for rate, each in found.items() if abs(rate - tried).min() > _STRIDE / 4
        ]

    def _choose(
        self,
        places: Sequence[int],
        size: int,
        bests: np.ndarray,
        record: float,
        is_short: bool,
        seen: set[tuple[int, Point]],
        draws: np.random.Generator,
    ) -> list[Proposal]:
        if size < 1:
            return []
        layout, response = self.layout, self.response
        leader, centre = bests[response.mean(bests).argmin()], response.centre(bests)
        pool = np.concatenate(
            [self._around(at, np.stack([bests[at], leader, centre[at]]), _POOL, draws) for at in places]
        )
        for _ in range(2):
            pool = pool[np.argsort(-_improvement(*response.spread(pool), record), kind="stable")[:_SHORTLIST]]
            own = [pool[layout.places(pool) == at][:8] for at in places]
            nearby = [
                self._around(at, rows, 24 * len(rows), draws) for at, rows in zip(places, own, strict=True) if len(rows)
            ]
            pool = np.concatenate([pool, *nearby])
        gains = _improvement(*response.spread(pool), record)
        pool = pool[np.argsort(-gains, kind="stable")[: 2 * _SHORTLIST]]
        mean, covariance = response.joint(pool)
        chosen, is_open = list[Proposal](), np.ones(len(pool), bool)
        while len(chosen) < size and is_open.any():
            gains = _improvement(mean, np.sqrt(covariance.diagonal().clip(1e-12)), record)
            is_open[at := int(np.where(is_open, gains, -1).argmax())] = False
            proposal = layout.proposal(pool[at], is_short)
            if (run := (proposal.place, self.point(proposal))) not in seen:
                seen.add(run)
                chosen.append(proposal)
                covariance -= np.outer(covariance[at], covariance[at]) / (covariance[at, at] + response.noise)
                record = min(record, mean[at])
        return chosen

    def _around(self, place: int, rows: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
        """Recipes of one candidate: those of some rows, and then others that differ from them in a few settings."""
        recipes = self.field[place]
        spans = np.array(
            [span.coordinate(span.high) - span.coordinate(span.low) for span in recipes.candidate.space.values()]
        )
        offsets = rows[np.arange(count) % len(rows)][:, self.layout.columns[place]]
        moves = draws.normal(size=offsets.shape) * (draws.random(offsets.shape) < max(_MOVED, 1 / max(len(spans), 1)))
        moves *= _MOVE * spans * draws.choice([0.5, 1, 2], (count, 1))
        moves[: len(rows)] = 0
        return self.layout.inputs(place, recipes.within_bounds(offsets + moves))


def _cost(proposal: Proposal) -> float:
    return SHORT if proposal.is_short else 1


def _improvement(mean: np.ndarray, deviation: np.ndarray, record: float) -> np.ndarray:
    """The expected improvement on the record."""
    z = (record - mean) / np.maximum(deviation, 1e-9)
    return deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


def carry_out[Key](
    searches: Mapping[Key, Search], try_out: Callable[[list[tuple[Key, Proposal]]], Sequence[tuple[float, bool]]]
) -> None:
    """Take searches through their rounds side by side, so that `try_out` gets many runs at once."""
    going = dict(searches)
    while rounds := {key: proposals for key, search in going.items() if (proposals := search.propose())}:
        results = iter(try_out([(key, each) for key, proposals in rounds.items() for each in proposals]))
        for key, proposals in rounds.items():
            searches[key].tell(proposals, [next(results) for _ in proposals])
        going = {key: searches[key] for key in rounds}
