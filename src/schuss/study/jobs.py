"""One piece of a study's work, as an executor hands it out."""

from typing import Any, Literal, NamedTuple

from schuss.engines.third_party import ThirdParty
from schuss.tasks.protocol import Comparable, Workload
from schuss.tasks.runs import Run
from schuss.user_code.inputs import Inputs


class Job(NamedTuple):
    """Train a group of runs, fit a split's baselines, or time some runs."""

    kind: Literal["train", "baselines", "pilot"]
    split: int
    runs: tuple[Run, ...] = ()

    def needs_pytorch(self, workload: Workload) -> bool:
        return workload.uses_pytorch or any(isinstance(run.rule, ThirdParty) for run in self.runs)

    def carry_out(self, workload: Workload, device: str = "cpu") -> Any:
        if self.kind == "train":
            return workload.train(self.runs, device)
        assert isinstance(workload, Comparable)
        return workload.pilot(self.runs, device) if self.kind == "pilot" else workload.baselines(self.split, device)


class Done(NamedTuple):
    job: Job
    value: Any
    inputs: Inputs
    """The files that it read, but for those that its worker has told of before."""
