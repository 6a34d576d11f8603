"""`compare`, from a source to a stored study and its result."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from schuss.data.tables.names import counted
from schuss.engines.third_party import ThirdParty
from schuss.errors import InputError
from schuss.options import model_sizes, optional_number, whole_number
from schuss.report import words
from schuss.report.console import progress_bar, speaker
from schuss.report.files import publish, write_files
from schuss.result import Result
from schuss.study import transfer
from schuss.study.budget import SHORT, Options, plan_for
from schuss.study.cache import RunCache
from schuss.study.comparison import Comparison, affordable
from schuss.study.executors import Executor, local_executor
from schuss.study.field import Entry, default_field, digest_of, field_of
from schuss.study.folders import comparison_folder
from schuss.study.forecast import Forecast, forecast_for
from schuss.study.records import Study
from schuss.study.store import Store, usual_folder
from schuss.study.workers import spare_processes
from schuss.tasks.loading import is_own_code, workload_for
from schuss.tasks.protocol import Comparable
from schuss.tasks.runs import Run
from schuss.user_code.process import settings_kept

_LONG = 3600  # seconds


@settings_kept
def compare(
    source: Any,
    target: str | int | None = None,
    *,
    optimizers: Any = None,
    budget: int | None = None,
    trials: int | None = None,
    splits: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    minutes: float | None = None,
    equal: str = "steps",
    sizes: Any = None,
    for_size: float | None = None,
    for_steps: int | None = None,
    check: bool = False,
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
    confirm: Callable[[], bool] | None = None,
    **reading: Any,
) -> Result:
    """Search for the best recipe on a task, and score the finalists on fresh seeds.

    What is not given follows from the task's sizes. The runs of your own model are never shortened to fit.

    Args:
        source: A table (a path, a DataFrame, a tuple (X, y)), a `Task`, a function `train(run)`, "file.py:name" of
            one of those two, or a built-in task's name.
        target: A table's column to predict.
        optimizers: Names from `schuss list`, `LABEL=NAME`, the groups "default", "thesis" and "all", your own rules,
            entries of `search`, and optimizer classes or `ThirdParty` entries: one, several, or a mapping from labels.
        budget: The search's training over all splits, in full runs. Hopeless optimizers get little of it.
        trials: In place of `budget`, so many full runs for each optimizer on each split. With 1, the defaults run.
        splits: How often the rows are divided anew and the whole search is repeated: 20 for a small table, 10
            for a large one, 1 for a model.
        seeds: Fresh runs of each finalist on each split, which are scored on the test rows: 1, or 4 for a model.
        epochs: The most that a run trains (200). It stops earlier when the validation loss stops falling.
        steps: In place of `epochs`, the exact length of a run. A schedule is then searched too.
        batch_size: Rows in a step.
        minutes: The time to spend, which a timed pilot turns into a budget; `inf` for the fullest default plan.
        equal: "time" gives each optimizer as many steps as it takes in the time of AdamW's `steps`.
        sizes: Cheap sizes to tune on. A `Task`'s `model` is called with one, and a function has it in `run.size`.
        for_size: The real size, to which the recipe is carried from `sizes`.
        for_steps: The real length, to which the recipe is carried from `steps`.
        check: Whether to try the carried recipe at the real size and length, in three runs.
        hidden: The widths of a plain dense network's hidden layers, as (64, 64) or "64,64", in place of Schuss's own.
        init: A dense network's initial weights: "fan-in", "glorot", "he" or "small-uniform".
        metric: The test score: "log_loss", "accuracy" or "auc" for classes, else "mse" or "mae".
        split_by: "random" or "blocks", in place of what the rows of a table or a `Task` suggest.
        seed: The same seed gives the same result.
        jobs: How many runs go at once; by default one for each core. It never changes the result.
        device: Where a PyTorch model trains; by default on all the GPUs that there are.
        scheduler: A Dask scheduler's address, or a Dask `Client`, whose workers carry out the runs.
        out: The study's folder; by default one in `schuss-studies`. A study that is there already is resumed.
        progress: Whether to print the plan and draw a progress bar, on standard error.
        confirm: It is called before a new study that is expected to take over an hour, which runs only if it agrees.
        **reading: How to read a table, such as `ignore=["Ticket"]`: see the manual's page on tables.

    Raises:
        InputError: If the source or an option cannot be used, or the task fails in every run.
    """
    is_own = is_own_code(source)
    field = field_of(optimizers, default_field(is_own, steps is not None))
    for entry in field:
        digest_of(entry.rule)  # a rule that cannot be compiled fails before anything is read or written
    counts = {"budget": budget, "trials": trials, "splits": splits, "seeds": seeds, "epochs": epochs, "steps": steps}
    counts |= {"batch_size": batch_size, "for_steps": for_steps}
    options = _options(counts, minutes, seed, equal, sizes, for_size)
    if check and not (options.for_size or options.for_steps):
        raise InputError("--check tries a recipe at the real size or length; give --for-size or --for-steps")
    cores, say = optional_number("jobs", jobs) or joblib.cpu_count(), speaker(progress)
    reading = _plain(reading)
    load = partial(workload_for, source, target=target, metric=metric, seed=options.seed, hidden=hidden, init=init)
    load = partial(load, batch_size=options.batch_size, split_by=split_by, device=device, **reading)
    executor_for = partial(_executor, scheduler=scheduler, cores=cores, device=device)
    needs_workers = is_own or any(isinstance(entry.rule, ThirdParty) for entry in field)
    with ExitStack() as closing:
        with spare_processes(min(cores, 2) if needs_workers and scheduler is None and find_spec("torch") else 0):
            workload = load(steps=options.steps, sizes=options.sizes)
            if workload.info.is_function:
                field = _for_a_function(field, optimizers is None, options)
            plan = plan_for(options, workload.cost, is_own, len(field))
            field = affordable(field, plan, workload.info) if optimizers is None else field
            with executor_for(workload) as executor:
                forecast = forecast_for(workload, executor, field, plan, options)
                folder = None if out is None else Path(out).expanduser()
                store = closing.enter_context(comparison_folder(folder, workload, plan, executor, forecast.pilots))
                comparison = Comparison(workload, field, plan := forecast.plan_in(store))
                _announce(comparison, forecast, executor, store, folder, say, confirm)
                study = _measure(comparison, forecast, executor, store, progress)
        if workload.info.network:
            posed = {"problem": workload.info.problem if metric else None}  # a metric can decide it
            study = replace(study, source=_table_arguments(source, target, posed | reading | {"split_by": split_by}))
        store.save_fact("study", study)
        if check:
            say("Checking the recipe in three runs at the real size and length.")
            real = load(steps=plan.for_steps or options.steps, sizes=[plan.for_size or plan.size] * bool(plan.size))
            with executor_for(real) as executor:
                cache = RunCache(real, executor, store, lambda *_: None, real.digest)
                study = transfer.checked(comparison, study, cache)
            store.save_fact("study", study)
        result = Result(study, store.folder, {entry.label: entry.rule for entry in field}, workload.parameter_groups)
        publish(store, lambda: write_files(result.document(), store.folder), say)
    return result


def _options(counts: dict[str, Any], minutes: Any, seed: Any, equal: str, sizes: Any, for_size: Any) -> Options:
    if minutes is not None and not (isinstance(minutes, int | float) and minutes > 0):
        raise InputError(f"--minutes takes a number above 0, or inf, not {minutes!r}")
    if equal not in ("steps", "time"):
        raise InputError(f'--equal takes steps or time, not "{equal}"')
    real = model_sizes("for-size", for_size)
    if len(real) > 1:
        raise InputError("--for-size takes one size")
    return Options(
        **{name: optional_number(name, value) for name, value in counts.items()},
        minutes=minutes,
        seed=whole_number("seed", seed),
        equal_time=equal == "time",
        sizes=model_sizes("sizes", sizes),
        for_size=real[0] if real else None,
    )


def _for_a_function(field: Sequence[Entry], is_default: bool, options: Options) -> tuple[Entry, ...]:
    """Optimizers that average weights need the function's help, so they enter only if they are asked for."""
    if options.epochs:
        raise InputError("--epochs is for a table or a Task, not for a function; give --steps")
    return tuple(entry for entry in field if not (is_default and entry.described().averaged))


def _announce(
    comparison: Comparison,
    forecast: Forecast,
    executor: Executor,
    store: Store,
    folder: Path | None,
    say: Callable[[str], None],
    confirm: Callable[[], bool] | None,
) -> None:
    plan, stored = comparison.plan, store.count()
    say(f"Plan: optimizers {len(comparison.field)}, {words.plan_words(plan)}.")
    if executor.obstacle:
        say(f"The task cannot be sent to other processes ({executor.obstacle}), so it runs here, on one core.")
    expected = forecast.expected_seconds(plan)
    machine = counted(executor.workers, "CPU core" if executor.device.kind == "cpu" else "GPU")
    way = "timed" if forecast.seconds else "judged"
    say(f"Expected time: about {words.duration(max(expected, 2))}, as {way} for {machine}.")
    if forecast.minutes:
        least = "Even the smallest budget does not fit --minutes. " * (expected > 60 * forecast.minutes)
        say(f"{least}To repeat this study, give --budget {plan.budget} --splits {plan.splits} --seeds {plan.seeds}.")
    if expected > _LONG:
        say(words.shrinking(plan, comparison.info))
    resuming = f" (resuming from {stored:,} stored runs)" if stored else ""
    say(f"Folder: {folder or usual_folder(store.folder.name)}{resuming}")
    if expected > _LONG and confirm and not stored and not confirm():
        raise InputError("the study was not started")


def _measure(comparison: Comparison, forecast: Forecast, executor: Executor, store: Store, progress: bool) -> Study:
    plan, seen = comparison.plan, set[Run]()

    def on_done(run: Run, is_new: bool) -> None:
        own, full = (each.steps or each.max_steps for each in (run.training, plan.training))
        if run not in seen:
            seen.add(run)
            advance(SHORT if own and (not full or own <= full * SHORT) else 1, is_new)

    with progress_bar(progress, plan.full_runs(len(comparison.field))) as advance:
        study = comparison.study(RunCache(comparison.workload, executor, store, on_done), forecast.seconds)
        return transfer.extrapolated(comparison, study, forecast.widths) if plan.for_size or plan.for_steps else study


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
