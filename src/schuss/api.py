"""`compare`, from a source to a stored study and its result."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from schuss.data.tables.names import counted
from schuss.engines.third_party import ThirdParty
from schuss.errors import InputError
from schuss.options import optional_number, whole_number
from schuss.report import words
from schuss.report.console import progress_bar, speaker
from schuss.report.files import publish, write_report
from schuss.result import Result
from schuss.study.budget import RACE_SHARE, Options, Plan, expected_seconds, plan_for, timed_seconds
from schuss.study.cache import RunCache
from schuss.study.comparison import measure, pilot_job
from schuss.study.executors import Executor, local_executor
from schuss.study.field import Entry, digest_of, field_of
from schuss.study.folders import comparison_folder
from schuss.study.jobs import Done
from schuss.study.store import usual_folder
from schuss.study.workers import spare_processes
from schuss.tasks.loading import is_own_code, workload_for
from schuss.tasks.protocol import Comparable, Pilot
from schuss.tasks.runs import Run
from schuss.user_code.process import settings_kept


@settings_kept
def compare(
    source: Any,
    target: str | int | None = None,
    *,
    optimizers: Any = None,
    trials: int | None = None,
    splits: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    minutes: float | None = None,
    hidden: Any = None,
    init: str | None = None,
    metric: str | None = None,
    split_by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **reading: Any,
) -> Result:
    """Tune optimizers on a task, repeat that over splits and seeds, and rank them.

    On an expensive task, those of `splits`, `seeds`, `epochs` and `batch_size` that are not given are scaled to fit.

    Args:
        source: A table (a path, a DataFrame, a tuple (X, y)), a `Task`, a function `train(run)`, "file.py:name" of
            one of those two, or a built-in task's name.
        target: A table's column to predict.
        optimizers: Names from `schuss list`, `LABEL=NAME`, the groups "default", "thesis" and "all", your own rules,
            and optimizer classes or `ThirdParty` entries: one, several, or a mapping from labels.
        trials: Settings tried for each optimizer on each split (12). With 1, only the defaults are.
        splits: How often the rows are divided anew and the whole search is repeated (10).
        seeds: Fresh runs of each best setting, which are scored on the test rows (3).
        epochs: The most that a run trains (200). It stops earlier when the validation loss stops falling.
        steps: In place of `epochs`, the exact length of a run. A schedule is then searched too.
        batch_size: Rows in a step.
        minutes: The time that the plan aims at, for 14 optimizers on two cores; `inf` for the full protocol.
        hidden: The widths of a dense network's hidden layers, as (64, 64) or "64,64".
        init: A dense network's initial weights: "fan-in", "glorot", "he" or "small-uniform".
        metric: The test score: "log_loss", "accuracy" or "auc" for classes, else "mse" or "mae".
        split_by: "random" or "blocks", for a `Task`'s rows; by default blocks if neighbours depend on each other.
        seed: The same seed gives the same result.
        jobs: How many runs go at once; by default one for each core. It never changes the result.
        device: Where a PyTorch model trains; by default on all the GPUs that there are.
        scheduler: A Dask scheduler's address, or a Dask `Client`, whose workers carry out the runs.
        out: The study's folder; by default one in `schuss-studies`. A study that is there already is resumed.
        progress: Whether to print the plan and draw a progress bar, on standard error.
        **reading: How to read a table, such as `ignore=["Ticket"]`: see the manual's page on tables.

    Raises:
        InputError: If the source or an option cannot be used, or the task fails in every run.
    """
    field = field_of(optimizers)
    for entry in field:
        digest_of(entry.rule)  # a rule that cannot be compiled fails before anything is read or written
    counts = {"trials": trials, "splits": splits, "seeds": seeds, "epochs": epochs, "batch_size": batch_size}
    if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
        raise InputError(f"--minutes takes a number above 0, or inf, not {minutes!r}")
    if steps is not None and epochs is not None:
        raise InputError("--steps and --epochs both give the length of a run; leave one out")
    given = {name: optional_number(name, value) for name, value in (counts | {"steps": steps}).items()}
    options = Options(**given, minutes=minutes, seed=whole_number("seed", seed))
    cores = optional_number("jobs", jobs) or joblib.cpu_count()
    reading, network = _plain(reading), {"hidden": hidden, "init": init}
    run: dict[str, Any] = {
        "steps": options.steps,
        "batch_size": options.batch_size,
        "split_by": split_by,
        "device": device,
    }
    needs_workers = is_own_code(source) or any(isinstance(entry.rule, ThirdParty) for entry in field)
    with spare_processes(min(cores, 2) if needs_workers and scheduler is None and find_spec("torch") else 0):
        workload = workload_for(source, target=target, metric=metric, seed=options.seed, **network, **run, **reading)
        if not workload.cost.is_known:
            field = _for_a_function(field, optimizers is None, options)
        plan, say = plan_for(options, workload.cost), speaker(progress)
        say(f"Plan: optimizers {len(field)}, {words.plan_words(plan)}.")
        arguments = _table_arguments(source, target, reading) if workload.info.network else None
        with _executor(workload, scheduler, cores, device) as executor:
            return _study(workload, executor, field, plan, out, arguments, progress)


def _study(
    workload: Comparable,
    executor: Executor,
    field: Sequence[Entry],
    plan: Plan,
    out: str | os.PathLike[str] | None,
    source: dict[str, Any] | None,
    progress: bool,
) -> Result:
    say, folder = speaker(progress), None if out is None else Path(out).expanduser()
    pilots = _estimate(workload, executor, field, plan, say)
    with comparison_folder(folder, workload, plan, executor, pilots) as store:
        resuming = f" (resuming from {stored:,} stored runs)" if (stored := store.count()) else ""
        say(f"Folder: {folder or usual_folder(store.folder.name)}{resuming}")
        with progress_bar(progress, plan.full_runs(len(field))) as advance:

            def on_done(run: Run, is_new: bool) -> None:
                advance(1 if run.training == plan.training else 1 / RACE_SHARE, is_new)

            study = replace(measure(RunCache(workload, executor, store, on_done), workload, field, plan), source=source)
        store.save_fact("study", study)
        result = Result(study, store.folder, {entry.label: entry.rule for entry in field}, workload.parameter_groups)
        publish(store, lambda: write_report(study, result.verdict, store.folder), say)
    return result


def _for_a_function(field: Sequence[Entry], is_default: bool, options: Options) -> tuple[Entry, ...]:
    """Optimizers that average weights need the function's help, so they enter only if they are asked for."""
    if options.epochs:
        raise InputError("--epochs is for a table or a Task, not for a function; give --steps")
    return tuple(entry for entry in field if not (is_default and entry.described().averaged))


def _estimate(
    workload: Comparable, executor: Executor, field: Sequence[Entry], plan: Plan, say: Callable[[str], None]
) -> list[Done]:
    """Say how long the study will take. PyTorch's tasks are timed, on two workers at once as their runs will be."""
    pilots = list(executor.finish([pilot_job(field, plan)] * min(2, executor.workers) * workload.uses_pytorch))
    if pilots:
        pilot: Pilot = pilots[0].value
        workload.info = pilot.info
        executor.fit(pilot.run_bytes)
        expected = timed_seconds(plan, np.mean([done.value.seconds for done in pilots], 0).tolist(), executor.workers)
    else:
        expected = expected_seconds(plan, workload.cost, len(field), executor.workers)
    if executor.obstacle:
        say(f"The task cannot be sent to other processes ({executor.obstacle}), so it runs here, on one core.")
    machine = counted(executor.workers, "CPU core" if executor.device.kind == "cpu" else "GPU")
    say(f"Expected time: about {words.duration(max(expected, 2))}, as {'timed' if pilots else 'judged'} for {machine}.")
    return pilots


def _plain(reading: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, with any collection as a list, so that they can be stored and printed."""

    def plain(value: Any) -> Any:
        if isinstance(value, Iterable) and not isinstance(value, str):
            return list(map(plain, value))
        return value.item() if isinstance(value, np.generic) else value if type(value) in (int, bool) else str(value)

    return {name: plain(value) for name, value in reading.items() if value is not None}


def _table_arguments(source: Any, target: str | int | None, reading: dict[str, Any]) -> dict[str, Any]:
    """A path with bytes that are not text cannot be stored."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return _plain(
        {"source": path if path and not re.search(r"[\ud800-\udfff]", path) else None, "target": target, **reading}
    )


def _executor(workload: Comparable, scheduler: Any, cores: int, device: str | None) -> AbstractContextManager[Executor]:
    if scheduler is None:
        return local_executor(workload, cores, device)
    from schuss.study.cluster import cluster_executor

    return cluster_executor(workload, scheduler, device)
