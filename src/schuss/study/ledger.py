"""Each run is carried out once: what the store holds is reused, and what is new is stored as it ends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256

from schuss.engines.training import Curves
from schuss.study.execution import Executor, Job
from schuss.study.field import digest_of
from schuss.study.runners import Runner
from schuss.study.runs import Outcome, Run
from schuss.study.store import Store


class Ledger:
    def __init__(
        self, runner: Runner, executor: Executor, store: Store, on_done: Callable[[Run, bool], None], scope: str = ""
    ) -> None:
        """`on_done(run, is_new)` is called for every run that is asked for. Tasks that share a store need a `scope`."""
        self._scope = scope
        self.runner, self.executor, self.store, self.on_done = runner, executor, store, on_done
        self.steps: dict[bytes, int] = {}
        """Of the runs that this study has asked for."""
        self._digest = cache(digest_of)

    def finish(self, runs: Sequence[Run], baselines: Sequence[int] = ()) -> list[Outcome]:
        """Return the runs' outcomes, without curves. The baselines of these splits are fitted too."""
        keys = {run: self._key(run) for run in runs}
        outcomes = {key: self.store.outcome(key) for key in keys.values()}
        # An exception may have been the machine's fault, such as a lack of memory, so a resumed study tries again.
        new = {
            key: run
            for run, key in keys.items()
            if not (found := outcomes[key]) or (found.error and key not in self.steps)
        }
        for run in runs:
            if new.get(keys[run]) is not run:
                self.on_done(run, False)

        groups = self.runner.groups(list(new.values()), self.executor.workers)
        jobs: list[Job] = [*(split for split in baselines if self.baselines(split) is None), *groups]
        jobs.sort(key=lambda job: job if isinstance(job, int) else job[0].split)  # few splits are in memory at once
        for job, result in self.executor.finish(jobs):
            if isinstance(job, int):
                self.store.save_fact(f"baselines {job}", result)
                continue
            self.store.save(zip(map(keys.__getitem__, job), result, strict=True))
            for run, outcome in zip(job, result, strict=True):
                outcomes[keys[run]] = replace(outcome, curves=None)
                self.on_done(run, True)
        self.steps |= {key: outcome.steps for key, outcome in outcomes.items() if outcome}
        return [outcome for run in runs if (outcome := outcomes[keys[run]])]

    def baselines(self, split: int) -> dict[str, float]:
        return self.store.fact(f"baselines {split}", dict[str, float])

    def curves(self, run: Run) -> Curves | None:
        return self.store.curves(self._key(run))

    def _key(self, run: Run) -> bytes:
        parts = (self._digest(run.rule), run.point, run.split, run.seed, run.final, run.training)
        return sha256((self._scope + repr(parts)).encode()).digest()[:16]
