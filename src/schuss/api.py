"""`compare`, from a source to a stored study and its result."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from schuss.errors import InputError
from schuss.options import optional_number, whole_number
from schuss.report import words
from schuss.report.console import progress_bar, speaker
from schuss.report.files import publish, write_report
from schuss.result import Result
from schuss.study.about import About
from schuss.study.budget import RACE_SHARE, Plan, Wishes, expected_seconds, plan_for
from schuss.study.comparison import measure
from schuss.study.execution import Executor, local_executor
from schuss.study.field import digest_of, field_of
from schuss.study.ledger import Ledger
from schuss.study.runners import Runner, runner_for
from schuss.study.runs import Run
from schuss.study.store import study_folder, usual_folder
from schuss.tasks.process import settings_kept
from schuss.tasks.tables.names import counted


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
    batch_size: int | None = None,
    minutes: float | None = None,
    hidden: Any = None,
    init: str | None = None,
    metric: str | None = None,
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
        source: A table (a path, a DataFrame, a tuple (X, y)), a `Task`, "file.py:name", or a built-in task's name.
        target: A table's column to predict.
        optimizers: Names from `schuss list`, `LABEL=NAME`, the groups "default", "thesis" and "all", your own rules,
            and optimizer classes or `ThirdParty` entries: one, several, or a mapping from labels.
        trials: Settings tried for each optimizer on each split (12). With 1, only the defaults are.
        splits: How often the rows are divided anew and the whole search is repeated (10).
        seeds: Fresh runs of each best setting, which are scored on the test rows (3).
        epochs: The most that a run trains (200). It stops earlier when the validation loss stops falling.
        batch_size: Rows in a step.
        minutes: The time that the plan aims at, for 14 optimizers on two cores; `inf` for the full protocol.
        hidden: The widths of a dense network's hidden layers, as (64, 64) or "64,64".
        init: A dense network's initial weights: "fan-in", "glorot", "he" or "small-uniform".
        metric: The test score: "log_loss", "accuracy" or "auc" for classes, else "mse" or "mae".
        seed: The same seed gives the same result.
        jobs: How many runs go at once; by default one for each core. It never changes the result.
        device: Where a PyTorch model trains; by default on the GPU if there is one.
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
    given = {name: optional_number(name, value) for name, value in counts.items()}
    wishes = Wishes(**given, minutes=minutes, seed=whole_number("seed", seed))
    cores = optional_number("jobs", jobs) or joblib.cpu_count()
    reading = _plain(reading)
    runner = runner_for(
        source, target=target, hidden=hidden, init=init, metric=metric, seed=wishes.seed, device=device, **reading
    )
    plan = plan_for(wishes, runner.cost)
    identity = _identity(runner.about, plan)
    folder = _own_folder(runner.about, identity) if out is None else Path(out).expanduser()
    say = speaker(progress)

    with _executor(runner, scheduler, cores) as executor, study_folder(folder, identity) as store:
        expected = expected_seconds(plan, runner.cost, len(field), executor.workers)
        say(f"Plan: optimizers {len(field)}, {words.plan_words(plan)}.")
        machine = counted(executor.workers, "CPU core")
        say(f"Expected time: about {words.duration(max(expected, 2))}, as judged for {machine}.")
        say(f"Folder: {folder}" + (f" (resuming from {stored:,} stored runs)" if (stored := store.count()) else ""))
        with progress_bar(progress, plan.full_runs(len(field))) as advance:

            def on_done(run: Run, is_new: bool) -> None:
                advance(1 if run.training == plan.training else 1 / RACE_SHARE, is_new)

            study = measure(Ledger(runner, executor, store, on_done), field, plan)
        if runner.about.network:
            study = replace(study, source=_table_arguments(source, target, reading))
        store.save_fact("study", study)
        result = Result(study, store.folder, {entry.label: entry.rule for entry in field})
        publish(store, lambda: write_report(study, result.verdict, store.folder), say)
    return result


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


def _executor(runner: Runner, scheduler: Any, cores: int) -> AbstractContextManager[Executor]:
    if scheduler is None:
        return local_executor(runner, cores)
    from schuss.study.cluster import cluster_executor

    return cluster_executor(runner, scheduler)


def _identity(about: About, plan: Plan) -> dict[str, Any]:
    """What makes a study the same study: everything but its optimizers. The keys appear in messages."""
    budget = {name.replace("_", " "): value for name, value in (asdict(plan) | asdict(plan.training)).items()}
    del budget["training"]
    return {"task (data, model, metric or seed)": about.digest, **budget}


def _own_folder(about: About, identity: dict[str, Any]) -> Path:
    name = re.sub(r"[^\w-]+", "-", Path(about.name).stem).strip("-")[:40]
    digest = sha256(repr(identity).encode()).hexdigest()[:8]
    return usual_folder(f"{name or 'study'}-{digest}")
