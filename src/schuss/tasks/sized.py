"""A task whose model comes in several sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from schuss.engines.training import Pace, Training
from schuss.tasks.protocol import Comparable, Device, Pilot
from schuss.tasks.runs import Outcome, Run, Score
from schuss.user_code.fingerprints import Fingerprint


class SizedWorkload(Comparable):
    """Hands each run to the workload of its size. The largest describes the task."""

    uses_pytorch = True

    def __init__(self, workloads: Mapping[float | None, Comparable]) -> None:
        self.workloads, (*_, self.largest) = workloads, workloads.values()
        digest = Fingerprint([(size, each.digest) for size, each in workloads.items()]).digest
        self.info, self.cost = replace(self.largest.info, digest=digest), self.largest.cost
        self.fingerprint, self.run_bytes = self.largest.fingerprint, self.largest.run_bytes
        self.parameter_groups = self.largest.parameter_groups

    def pace(self, training: Training) -> Pace:
        return self.largest.pace(training)

    def groups(self, runs: Sequence[Run], device: Device) -> list[list[Run]]:
        by_size = ((each, [run for run in runs if run.size == size]) for size, each in self.workloads.items())
        return [group for workload, own in by_size for group in workload.groups(own, device)]

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        return self.workloads[group[0].size].train(group, device)

    def baselines(self, split: int, device: str = "cpu") -> dict[str, Score]:
        return self.largest.baselines(split, device)

    def pilot(self, runs: Sequence[Run], device: str = "cpu") -> Pilot:
        found = self.workloads[runs[0].size].pilot(runs, device)
        return found._replace(info=replace(found.info, digest=self.digest))
