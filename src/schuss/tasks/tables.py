"""A table's workload: the networks that it may get, and their batches."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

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
_BATCH_SIZES = {8000: 256, 3000: 128, 500: 64}  # from so many training rows


def table_workload(table: Table, plain: Dense, is_asked: bool, metric: str | None, seed: int) -> DenseWorkload:
    """Unless the plain network `is_asked` for, it is one form among several."""
    forms = [] if is_asked else [replace(form, init=plain.init) for form in _FORMS]
    bins = usual_bins(table) if forms else 0
    return _workload(table, partial(_encode_split, table, bins, seed), plain, forms, bins, metric, seed)


def given_split_workload(table: Table, data: Encoded, network: Dense) -> DenseWorkload:
    """Train on one split of a table, which the caller has drawn and encoded."""
    digest = Fingerprint(table.digest, data.train.x, data.validation.x, data.test.x).digest
    return _workload(replace(table, digest=digest), lambda _: data, network, (), 0, None, 0)


def _encode_split(table: Table, bins: int, seed: int, index: int) -> Encoded:
    return encode(table, split := draw_split(table, seed, index), fitted(table, split, bins))


def _workload(
    table: Table,
    encode_split: Callable[[int], Encoded],
    plain: Dense,
    forms: Sequence[Dense],
    bins: int,
    metric: str | None,
    seed: int,
) -> DenseWorkload:
    scoring, first = metric_for(table.problem, metric), encode_split(0)
    besides = [bins, *map(asdict, forms)] if forms else []
    digest = Fingerprint(table_revision(len(table.classes)), table.digest, asdict(plain), scoring.name, seed, *besides)

    def described(network: Dense, data: Encoded) -> TaskInfo:
        (inputs, usual), own = (each.train.x.shape[1] for each in (data, first)), 0 if data is first else bins
        sizes = {"inputs": inputs, "plain": usual, "bins": own, "hidden": list(network.hidden), "outputs": data.outputs}
        return TaskInfo(
            name=table.name,
            target=table.target_name,
            problem=table.problem,
            rows=table.rows,
            classes=table.classes,
            columns=dict(table.columns),
            notes=table.notes,
            model=network.describe(inputs, data.outputs)
            + f", with each number also coded in up to {own} bins" * bool(own),
            network=sizes | {"init": network.init, "dropout": network.dropout},
            metric=scoring.name,
            metric_words=scoring.words,
            higher_is_better=scoring.higher_is_better,
            fixed_test=False,
            digest=digest.digest,
            weights=dense_weights(data, network),
            chronological=table.division.chronological,
        )

    if not forms:
        cost = dense_cost(first, plain, Training.batch_size)
        return DenseWorkload(described(plain, first), cost, encode_split, plain, seed)
    coded, sizes = first.coded(), (size for rows, size in _BATCH_SIZES.items() if len(first.train.y) >= rows)
    cost = dense_cost(coded, plain, next(sizes, Training.batch_size))
    every: dict[float | None, tuple[Dense, TaskInfo]] = {
        form.hidden[0]: (form, described(form, coded)) for form in forms
    }
    every[None] = plain, described(plain, first)
    return DenseWorkload(described(forms[0], coded), cost, encode_split, plain, seed, forms=every)
