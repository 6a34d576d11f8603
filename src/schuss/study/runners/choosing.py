"""From a source and a user's options to the runner that suits them."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from schuss.engines.training import Training
from schuss.errors import InputError
from schuss.options import network as checked_network
from schuss.study.metrics import metric_for
from schuss.study.runners.dense import DenseRunner, dense_cost
from schuss.study.runners.interface import REVISION, About, Runner
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.networks import Dense
from schuss.tasks.tables import Encoded, Table, draw_split, encode, load_table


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
        device: Where a PyTorch model trains; by default on the GPU if there is one.
        **reading: The options of `load_table`. Those that are None or empty count as not given.

    Raises:
        InputError: If the source or an option cannot be used.
    """
    # DISPATCH
    network = _network(Dense(), hidden, init, device)
    return _table_runner(load_table(source, **reading), network, metric, seed)


def _network(usual: Dense, hidden: tuple[int, ...] | None, init: str | None, device: str | None) -> Dense:
    if str(device) not in ("None", "auto", "cpu"):
        raise InputError(f'a dense network trains on the CPU, in the compiled engine; leave out --device "{device}"')
    given = checked_network(usual.hidden if hidden is None else hidden, usual.init if init is None else init)
    return replace(usual, hidden=given.hidden, init=given.init)


def _encode_split(table: Table, seed: int, split: int) -> Encoded:
    return encode(table, draw_split(table, seed, split))


def _table_runner(table: Table, network: Dense, metric: str | None, seed: int) -> Runner:
    scoring, encode_split = metric_for(table.problem, metric), partial(_encode_split, table, seed)
    data = encode_split(0)
    inputs = data.train.x.shape[1]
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
        digest=Fingerprint(REVISION, table.digest, asdict(network), scoring.name, seed).digest,
    )
    return DenseRunner(about, dense_cost(data, network, Training.batch_size), encode_split, network, seed)
