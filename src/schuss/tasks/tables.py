"""A table's workload: the networks that it may get, and their batches."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from schuss.data.tables import Encoded, Table, draw_split, encode
from schuss.data.tables.encoding import fitted, usual_bins
from schuss.engines.networks import Dense
from schuss.engines.training import Training
from schuss.tasks.dense import DenseWorkload, dense_cost, dense_weights
from schuss.tasks.info import TaskInfo
from schuss.tasks.metrics import metric_for
from schuss.tasks.protocol import table_revision
from schuss.user_code.fingerprints import Fingerprint

_FORMS = (Dense((32, 32)), Dense((64, 64)), Dense((128, 128), dropout=0.1))
_BATCH_SIZES = {8000: 256, 3000: 128, 500: 64, 0: Training.batch_size}  # from so many training rows


def table_workload(table: Table, plain: Dense, is_asked: bool, metric: str | None, seed: int) -> DenseWorkload:
    """Unless the plain network `is_asked` for, it is one form among several."""
    if is_asked:
        return _plain_workload(table, partial(_encode_split, table, 0, seed), plain, metric, seed)
    bins, networks = usual_bins(table), [replace(form, init=plain.init) for form in _FORMS]
    encode_split = partial(_encode_split, table, bins, seed)
    first = encode_split(0)
    coded, info = first.coded(), _info(table, first, plain, metric, seed, bins, *map(asdict, networks))
    forms: dict[float | None, tuple[Dense, TaskInfo]] = {
        network.hidden[0]: (network, replace(info, **_described(network, first, bins if first.code else 0)))
        for network in networks
    }
    batch_size = next(size for rows, size in _BATCH_SIZES.items() if len(first.train.y) >= rows)
    cost, smallest = dense_cost(coded, plain, batch_size), forms[networks[0].hidden[0]][1]
    return DenseWorkload(smallest, cost, encode_split, plain, seed, forms=forms | {None: (plain, info)})


def given_split_workload(table: Table, data: Encoded, network: Dense) -> DenseWorkload:
    """Train on one split of a table, which the caller has drawn and encoded."""
    digest = Fingerprint(table.digest, data.train.x, data.validation.x, data.test.x).digest
    return _plain_workload(replace(table, digest=digest), lambda _: data, network, None, 0)


def _encode_split(table: Table, bins: int, seed: int, index: int) -> Encoded:
    return encode(table, split := draw_split(table, seed, index), fitted(table, split, bins))


def _plain_workload(
    table: Table, encode_split: Callable[[int], Encoded], network: Dense, metric: str | None, seed: int
) -> DenseWorkload:
    first = encode_split(0)
    info, cost = _info(table, first, network, metric, seed), dense_cost(first, network, Training.batch_size)
    return DenseWorkload(info, cost, encode_split, network, seed)


def _info(table: Table, data: Encoded, plain: Dense, metric: str | None, seed: int, *forms: Any) -> TaskInfo:
    """With the plain network. Its digest covers the other forms too."""
    scoring = metric_for(table.problem, metric)
    digest = Fingerprint(table_revision(len(table.classes)), table.digest, asdict(plain), scoring.name, seed, *forms)
    return TaskInfo(
        name=table.name,
        target=table.target_name,
        problem=table.problem,
        rows=table.rows,
        classes=table.classes,
        columns=dict(table.columns),
        notes=table.notes,
        metric=scoring.name,
        metric_words=scoring.words,
        higher_is_better=scoring.higher_is_better,
        fixed_test=False,
        digest=digest.digest,
        chronological=table.division.chronological,
        **_described(plain, data, 0),
    )


def _described(network: Dense, plain: Encoded, bins: int) -> dict[str, Any]:
    """The fields of `TaskInfo` that depend on the network."""
    data = plain.coded() if bins else plain
    inputs, code = data.train.x.shape[1], f", with each number also coded in up to {bins} bins" * bool(bins)
    sizes = {"inputs": inputs, "plain": plain.train.x.shape[1], "hidden": list(network.hidden), "outputs": data.outputs}
    return {
        "model": network.describe(inputs, data.outputs) + code,
        "network": sizes | {"bins": bins, "init": network.init, "dropout": network.dropout},
        "weights": dense_weights(data, network),
    }
