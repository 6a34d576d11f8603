"""What a study needs of a task, whichever engine trains it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from schuss.engines.compiled.heads import FEW_CLASSES
from schuss.study.about import About, Cost
from schuss.study.runs import Outcome, Run

REVISION = 1
"""Part of every digest. Raise it when a change to an engine or to the splits changes outcomes."""


def table_revision(classes: int) -> int:
    """The softmax of many classes has been revised once more than the rest."""
    return REVISION + (classes > FEW_CLASSES)


class Runner(Protocol):
    """Carries out runs on one task. It can be pickled, and its methods can be called from several threads."""

    @property
    def about(self) -> About: ...

    @property
    def cost(self) -> Cost: ...

    def groups(self, runs: Sequence[Run], workers: int) -> list[list[Run]]:
        """Which runs go together. Leaving out the runs of whole groups does not change the other groups."""

    def concurrency(self, jobs: int) -> int:
        """How many groups may run at once."""

    def run(self, group: Sequence[Run]) -> list[Outcome]: ...

    def session(self) -> AbstractContextManager[None]:
        """Held by the main thread around all local work. Outside it, PyTorch's runs take turns."""

    def baselines(self, split: int) -> dict[str, float]:
        """The test scores of the models that are not networks."""

    def cancel(self) -> None:
        """Make the runs in progress return soon. Their outcomes are then meaningless."""
