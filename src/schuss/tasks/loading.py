"""From a source and a user's options to the workload that suits them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from schuss.data.splits import WAYS
from schuss.data.tables import load_table
from schuss.engines.networks import Dense
from schuss.errors import InputError, require, suggestion
from schuss.options import network as checked_network
from schuss.tasks.image_catalogue import IMAGE_TASKS
from schuss.tasks.images import asks_for_gpu, image_workload
from schuss.tasks.metrics import is_for_classes
from schuss.tasks.protocol import Comparable
from schuss.tasks.sized import SizedWorkload
from schuss.tasks.tables import table_workload
from schuss.tasks.task import Task, require_call
from schuss.user_code.files import REFERENCE, run_file
from schuss.user_code.inputs import source_digest


def workload_for(
    source: Any,
    *,
    hidden: tuple[int, ...] | None = None,
    init: str | None = None,
    metric: str | None = None,
    seed: int = 0,
    device: str | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    split_by: str | None = None,
    sizes: Sequence[float] = (),
    **reading: Any,
) -> Comparable:
    """Return the workload for a table, a `Task`, a training function, "file.py:name", or one of `IMAGE_TASKS`.

    Args:
        hidden: The widths of a dense network's hidden layers.
        init: A dense network's initialisation.
        metric: The name of the test score, in place of the task's own.
        seed: Draws the splits.
        device: An image task's dense network trains in PyTorch if this names a GPU.
        steps: The length of a run, if that is fixed.
        batch_size: The user's wish, which a `Task`'s data must allow.
        split_by: "random" or "blocks", for the rows of a table or a `Task`.
        sizes: The arguments of a `Task`'s `model`, in rising order.
        **reading: The options of `load_table`. Those that are None or empty count as not given.

    Raises:
        InputError: If the source or an option cannot be used.
    """
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if split_by not in (None, *WAYS):
        raise InputError(f'--split-by takes {" or ".join(WAYS)}, not "{split_by}"')
    if is_own_code(source):
        script = REFERENCE.fullmatch(text)
        _refuse("a Task or a function", "tables", {**reading, "hidden": hidden is not None, "init": init})
        require("torch", "a Task or a function")
        path = Path(script[1]).expanduser() if script else None
        task = _load_task(path, script[2] or "") if script and path else source
        return _own_workload(task, Path(text).name, path, metric, seed, steps, batch_size, split_by, sizes)
    _refuse(text or "a table", "a Task", {"sizes": sizes})
    if text in IMAGE_TASKS and not Path(text).is_file():
        _refuse(text, "tables", reading | {"split_by": split_by})
        model = IMAGE_TASKS[text].model
        if isinstance(model, Dense):
            return image_workload(text, _network(model, hidden, init), metric, seed, device)
        _refuse(text, "dense networks", {"hidden": hidden is not None, "init": init})
        return image_workload(text, model, metric, seed, device)
    if text.lower().startswith(("mnist", "fashion", "cifar")) and not Path(text).suffix and not Path(text).exists():
        raise InputError(f'no file or built-in task "{text}"{suggestion(text, IMAGE_TASKS)}')
    if asks_for_gpu(device):
        raise InputError(f'a table\'s network trains on the CPU, in the compiled engine; leave out --device "{device}"')
    network = _network(Dense(), hidden, init)
    table = load_table(source, split_by=split_by, has_classes=is_for_classes(metric), **reading)
    return table_workload(table, network, hidden is not None, metric, seed)


def is_own_code(source: Any) -> bool:
    is_script = isinstance(source, str | os.PathLike) and bool(REFERENCE.fullmatch(os.fspath(source)))
    return is_script or isinstance(source, Task) or callable(source)


def _own_workload(
    task: Any,
    name: str,
    path: Path | None,
    metric: str | None,
    seed: int,
    steps: Any,
    batch_size: Any,
    split_by: Any,
    sizes: Sequence[float],
) -> Comparable:
    source = source_digest(path.read_bytes()) if path else ""
    if isinstance(task, Task):
        from schuss.tasks.modules import module_workload

        def workload(model: Any) -> Comparable:
            return module_workload(
                replace(task, model=model), name or "the task", metric, seed, steps, batch_size, split_by, source
            )

        if not sizes:
            require_call("without --sizes, model", task.model, 0, "a function without arguments")
            return workload(task.model)
        require_call("with --sizes, model", task.model, 1, "a function of the size, as in lambda width: GPT(width)")
        return SizedWorkload({size: workload(partial(task.model, size)) for size in sizes})
    from schuss.tasks.functions import FunctionWorkload

    _refuse("a function", "a Task", {"metric": metric, "batch_size": batch_size, "split_by": split_by})
    if hasattr(task, "forward"):
        raise InputError(f"{name or 'the source'} is a model; put it in a schuss.Task, with its loss and data")
    require_call(name or "a training function", task, 1, "a function of one argument, as in def train(run)")
    return FunctionWorkload(task, name or getattr(task, "__name__", "the function"), seed, steps, source)


def _load_task(path: Path, name: str) -> Any:
    """Return the task or function of that name in a Python file, or without a name its only task."""
    names = run_file(path)
    tasks = [key for key, value in names.items() if isinstance(value, Task)] or ["train"] * callable(names.get("train"))
    if not name and len(tasks) == 1:
        name = tasks[0]
    if name not in tasks and not callable(names.get(name)):
        found = f'"{name}" in {path} is a {type(names[name]).__name__}, not a schuss.Task' if name in names else ""
        advice = f"name one of {', '.join(tasks)}" if tasks else "define task = schuss.Task(...), or def train(run)"
        raise InputError(f"{found or f'no task {name!r} in {path}'}; {advice}, as in {path}:{(tasks or ['task'])[0]}")
    return names[name]


def _refuse(source: str, meant_for: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value or (name == "header" and value is not None):
            raise InputError(f"--{name.replace('_', '-')} is for {meant_for}, not for {source}; leave it out")


def _network(usual: Dense, hidden: tuple[int, ...] | None, init: str | None) -> Dense:
    given = checked_network(usual.hidden if hidden is None else hidden, usual.init if init is None else init)
    return replace(usual, hidden=given.hidden, init=given.init)
