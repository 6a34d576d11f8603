"""Each run is carried out once: what the store holds is reused, and what is new is stored as it ends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from schuss.engines.training import Curves
from schuss.study.executors import Executor
from schuss.study.field import digest_of
from schuss.study.formats import Key, key_of
from schuss.study.jobs import Job
from schuss.study.store import Store
from schuss.tasks.protocol import Workload
from schuss.tasks.runs import Outcome, Run, Score


class RunCache:
    def __init__(
        self,
        workload: Workload,
        executor: Executor,
        store: Store,
        on_done: Callable[[Run, bool], None],
        scope: str = "",
    ) -> None:
        """`on_done(run, is_new)` is called for every run that is asked for. Tasks that share a store need a `scope`."""
        self._scope = scope
        self.workload, self.executor, self.store, self.on_done = workload, executor, store, on_done
        self.steps: dict[Key, int] = {}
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

        groups = self.workload.groups(list(new.values()), self.executor.device)
        jobs = [Job("baselines", split) for split in baselines if self.baselines(split) is None]
        jobs += [Job("train", group[0].split, tuple(group)) for group in groups]
        jobs.sort(key=lambda job: job.split)  # few splits are in memory at once
        for job, result, inputs in self.executor.finish(jobs):
            self.store.save_inputs(inputs)
            if job.kind == "baselines":
                self.store.save_fact(f"baseline scores {job.split}", result)
                continue
            self.store.save(zip(map(keys.__getitem__, job.runs), result, strict=True))
            for run, outcome in zip(job.runs, result, strict=True):
                outcomes[keys[run]] = replace(outcome, curves=None)
                self.on_done(run, True)
        self.steps |= {key: outcome.steps for key, outcome in outcomes.items() if outcome}
        return [outcome for run in runs if (outcome := outcomes[keys[run]])]

    def baselines(self, split: int) -> dict[str, Score]:
        return self.store.fact(f"baseline scores {split}", dict[str, Score])

    def curves(self, run: Run) -> Curves | None:
        return self.store.curves(self._key(run))

    def _key(self, run: Run) -> Key:
        return key_of(run, self._digest(run.rule), self._scope)
