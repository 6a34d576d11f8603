"""What a study needs of a task, whichever engine or code trains it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from schuss.engines.compiled.heads import FEW_CLASSES
from schuss.engines.training import Pace, Training
from schuss.tasks.info import Cost, TaskInfo
from schuss.tasks.runs import Outcome, Run, Score
from schuss.user_code.fingerprints import Fingerprint

REVISION = 1
"""Part of every digest. Raise it when a change to an engine or to the splits changes outcomes."""


def table_revision(classes: int) -> int:
    """The softmax of many classes has been revised once more than the rest."""
    return REVISION + (classes > FEW_CLASSES)


class Device(NamedTuple):
    """What an executor's workers train on."""

    kind: str = "cpu"
    memory: int = 0
    """Of a GPU, in bytes: all of it, since what is free changes from moment to moment."""
    name: str = ""


class Pilot(NamedTuple):
    """What a few steps of the real task showed."""

    probe: float
    """A figure from the first step, which changes with nearly any change to the task."""
    seconds: list[float]
    """How long each of the runs that were asked about would take."""
    info: TaskInfo
    run_bytes: int


class Workload(ABC):
    """Trains runs. It knows nothing of processes or devices: an executor may pickle it, and call it from threads."""

    digest: str
    """Of all in memory, besides the `Run`, that an outcome depends on."""
    uses_pytorch = False
    """Whether every run is PyTorch's, and may run on a GPU. Each job then gets a new copy of the workload."""
    fingerprint: Fingerprint | None = None
    """Of the user's code, if there is any."""
    run_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"fingerprint": None}

    @abstractmethod
    def pace(self, training: Training) -> Pace: ...

    @abstractmethod
    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        """Carry out one of `groups`. A run in which the user's code raises has the traceback in its outcome."""

    def groups(self, runs: Sequence[Run], device: Device) -> list[list[Run]]:
        """Which runs go together. Leaving out the runs of whole groups does not change the other groups."""
        return [[run] for run in runs]

    def cancel(self) -> None:  # noqa: B027
        """Make the compiled runs in progress return soon. Their outcomes are then meaningless."""


class Comparable(Workload):
    """A workload on which optimizers can be tuned and ranked."""

    info: TaskInfo
    cost: Cost
    parameter_groups: Any = None
    """A `Task`'s `groups`."""
    forms: Mapping[float | None, TaskInfo] = MappingProxyType({})
    """A table's networks to choose among, by `Run.size`: from the smallest, and last the plain one, which has none."""

    @property
    def digest(self) -> str:  # type: ignore[override]
        return self.info.digest

    def baselines(self, split: int, device: str = "cpu") -> dict[str, Score]:
        """The test scores of the models that are not networks."""
        return {}

    def pilot(self, runs: Sequence[Run], device: str = "cpu") -> Pilot:
        """Time the task."""
        raise NotImplementedError
