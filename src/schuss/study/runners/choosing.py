"""From a source and a user's options to the runner that suits them."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from schuss.engines.training import Training
from schuss.errors import InputError, require, suggestion
from schuss.options import network as checked_network
from schuss.study.about import About
from schuss.study.metrics import metric_for
from schuss.study.runners.dense import DenseRunner, dense_cost
from schuss.study.runners.images import asks_for_gpu, image_runner
from schuss.study.runners.interface import Runner, table_revision
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.images.catalogue import IMAGE_TASKS
from schuss.tasks.networks import Dense
from schuss.tasks.tables import Encoded, Table, draw_split, encode, load_table
from schuss.tasks.task import Task, load_task
from schuss.tasks.user_files import REFERENCE


def runner_for(
    source: Any,
    *,
    hidden: tuple[int, ...] | None = None,
    init: str | None = None,
    metric: str | None = None,
    seed: int = 0,
    device: str | None = None,
    **reading: Any,
) -> Runner:
    """Return the runner for a table, a `Task`, "file.py:name", or one of `IMAGE_TASKS`.

    Args:
        hidden: The widths of a dense network's hidden layers.
        init: A dense network's initialisation.
        metric: The name of the test score, in place of the task's own.
        seed: Draws the splits.
        device: Where a PyTorch model trains; by default on the GPU if there is one. An image task's dense network
            trains on a GPU only if this names it.
        **reading: The options of `load_table`. Those that are None or empty count as not given.

    Raises:
        InputError: If the source or an option cannot be used.
    """
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if text in IMAGE_TASKS and not Path(text).is_file():
        _refuse(text, "tables", reading)
        model = IMAGE_TASKS[text].model
        if isinstance(model, Dense):
            return image_runner(text, _network(model, hidden, init), metric, seed, device)
        _refuse(text, "dense networks", {"hidden": hidden is not None, "init": init})
        return image_runner(text, model, metric, seed, device)
    if (script := REFERENCE.fullmatch(text)) or isinstance(source, Task):
        _refuse("a Task", "tables", {**reading, "hidden": hidden is not None, "init": init})
        require("torch", "a Task")
        from schuss.study.runners.modules import ModuleRunner, plan_for

        task = load_task(Path(script[1]).expanduser(), script[2] or "") if script else source
        return ModuleRunner(plan_for(task, Path(text).name or "the task", metric, seed, device))
    if text.lower().startswith(("mnist", "fashion", "cifar")) and not Path(text).suffix and not Path(text).exists():
        raise InputError(f'no file or built-in task "{text}"{suggestion(text, IMAGE_TASKS)}')
    if asks_for_gpu(device):
        raise InputError(f'a table\'s network trains on the CPU, in the compiled engine; leave out --device "{device}"')
    network = _network(Dense(), hidden, init)
    return _table_runner(load_table(source, **reading), network, metric, seed)


def given_split_runner(table: Table, data: Encoded, network: Dense) -> Runner:
    """Train on one split of a table, which the caller has drawn and encoded."""
    digest = Fingerprint(table.digest, data.train.x, data.validation.x, data.test.x).digest
    return _table_runner(replace(table, digest=digest), network, None, 0, lambda _: data)


def _refuse(source: str, meant_for: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value or (name == "header" and value is not None):
            raise InputError(f"--{name.replace('_', '-')} is for {meant_for}, not for {source}; leave it out")


def _network(usual: Dense, hidden: tuple[int, ...] | None, init: str | None) -> Dense:
    given = checked_network(usual.hidden if hidden is None else hidden, usual.init if init is None else init)
    return replace(usual, hidden=given.hidden, init=given.init)


def _encode_split(table: Table, seed: int, split: int) -> Encoded:
    return encode(table, draw_split(table, seed, split))


def _table_runner(
    table: Table, network: Dense, metric: str | None, seed: int, given: Callable[[int], Encoded] | None = None
) -> Runner:
    scoring, encode_split = metric_for(table.problem, metric), given or partial(_encode_split, table, seed)
    data = encode_split(0)
    inputs, revision = data.train.x.shape[1], table_revision(len(table.classes))
    about = About(
        name=table.name,
        target=table.target_name,
        problem=table.problem,
        rows=table.rows,
        classes=table.classes,
        columns=dict(table.columns),
        notes=table.notes,
        model=network.describe(inputs, data.outputs),
        network={"inputs": inputs, "hidden": list(network.hidden), "outputs": data.outputs, "init": network.init},
        metric=scoring.name,
        metric_words=scoring.words,
        higher_is_better=scoring.higher_is_better,
        fixed_test=False,
        digest=Fingerprint(revision, table.digest, asdict(network), scoring.name, seed).digest,
    )
    return DenseRunner(about, dense_cost(data, network, Training.batch_size), encode_split, network, seed)
