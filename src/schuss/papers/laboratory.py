"""Where a paper's runs are carried out and kept: one study folder for all of its tasks."""

import os
import platform
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from schuss.engines.training import Training
from schuss.errors import TaskError
from schuss.options import optional_number, whole_number
from schuss.papers.records import Measurement
from schuss.report.console import progress_bar, speaker
from schuss.rules.rule import Rule
from schuss.rules.spaces import Point
from schuss.study.cache import RunCache
from schuss.study.executors import local_executor
from schuss.study.store import Store, study_folder, usual_folder
from schuss.tasks.protocol import Device, Workload
from schuss.tasks.runs import Outcome, Run
from schuss.tasks.seeds import derive_seed


@dataclass(frozen=True)
class Options:
    """What the commands of all papers take. `runs` and `epochs` are the paper's unless they are given."""

    runs: int | None = None
    epochs: int | None = None
    seed: int = 0
    jobs: int | None = None
    out: str | os.PathLike[str] | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        whole_number("seed", self.seed)
        for name in ("runs", "epochs", "jobs"):
            optional_number(name, getattr(self, name))

    def command(self, *words: str, **own: Any) -> str:
        """The command that gives the same result."""
        given = own | {"runs": self.runs, "epochs": self.epochs, "seed": self.seed or None}
        flags = (
            [f"--{name}"] if value is True else [f"--{name}", str(value)] for name, value in given.items() if value
        )
        return shlex.join(["schuss", "reproduce", *words, *(word for flag in flags for word in flag)])


def to_the_end(epochs: int, batch_size: int) -> Training:
    """Neither paper stops a run for lack of progress."""
    return Training(epochs, batch_size, patience=2**62)


@dataclass(frozen=True)
class Bench:
    """Runs on one task."""

    cache: RunCache
    seed: int

    def runs(
        self, rule: Rule, point: Point, training: Training, count: int, purpose: str = "final", observed: bool = True
    ) -> list[Run]:
        """All optimizers get the same seeds for the same purpose."""
        seeds = (derive_seed(self.seed, purpose, number) for number in range(count))
        return [Run(rule, point, 0, seed, observed, training) for seed in seeds]

    def finish(self, sets: Sequence[Sequence[Run]]) -> list[list[Outcome]]:
        """Carry out equally large sets of runs. They take turns, so that a busy spell slows all of them alike."""
        found = self.cache.finish([run for turn in zip(*sets, strict=True) for run in turn])
        if error := next((outcome.error for outcome in found if outcome.error), None):
            raise TaskError(f"a run failed; the finished ones are kept.\n\n{error}")
        return [found[at :: len(sets)] for at in range(len(sets))]


class Laboratory:
    def __init__(self, store: Store, options: Options) -> None:
        self.store, self.options, self.cores = store, options, options.jobs or joblib.cpu_count()
        self.say = speaker(options.progress)

    @contextmanager
    def bench(self, workload: Workload, work: int = 0, device: str | None = None) -> Iterator[Bench]:
        """`work` is the sum of the epochs of all runs to come, for the progress bar."""
        shown = self.options.progress and work > 0
        with local_executor(workload, self.cores, device) as executor, progress_bar(shown, work) as advance:

            def on_done(run: Run, is_new: bool) -> None:
                if shown:
                    advance(run.training.epochs, is_new)

            scope = workload.digest + executor.device.kind * workload.uses_pytorch
            yield Bench(RunCache(workload, executor, self.store, on_done, scope), self.options.seed)

    def hardware(self, device: Device) -> str:
        name = platform.processor() or platform.machine()
        with suppress(OSError, IndexError):
            name = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
        if device.kind != "cpu":
            return device.name or device.kind
        return f"{self.cores} core{'s' * (self.cores > 1)} of {name}"

    def keep(self, measurement: Measurement) -> None:
        """It takes the place of an earlier one of the same experiment, whose runs stay in the store."""
        self.store.save_fact(f"experiment {measurement.key}", measurement)
        self.store.save_fact(
            "experiments", sorted({*(self.store.fact("experiments", list[str]) or ()), measurement.key})
        )


@contextmanager
def laboratory(name: str, identity: dict[str, Any], options: Options) -> Iterator[Laboratory]:
    """`name` is that of the usual folder."""
    folder = usual_folder(name) if options.out is None else Path(options.out).expanduser()
    with study_folder(folder, identity) as store:
        opened = Laboratory(store, options)
        opened.say(
            f"Folder: {folder}" + (f" (resuming from {stored:,} stored runs)" if (stored := store.count()) else "")
        )
        yield opened


def measurements_in(store: Store) -> tuple[Measurement, ...]:
    return tuple(store.fact(f"experiment {key}", Measurement) for key in store.fact("experiments", list[str]) or ())
