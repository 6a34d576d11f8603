"""Her table, her split and her inputs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from schuss.data.tables import Encoded, Part, Table, encoding, load_table
from schuss.data.tables.encoders import fit_encoder
from schuss.data.titanic import load_titanic
from schuss.errors import InputError

TITANIC = "titanic"
_PASSENGERS = 800


def table_for(data: Any, target: str | int | None) -> Table:
    """Without `data`, the first 800 passengers of the Titanic."""
    if data is None:
        if target is not None:
            raise InputError("--target names a column of --data; give both, or neither for Titanic")
        passengers = load_titanic().head(_PASSENGERS)
        return replace(load_table(passengers, target="Survived", ignore=["Name"], split_by="random"), name=TITANIC)
    table = load_table(data, target=target, split_by="random")  # as she does
    if table.problem != "binary":
        found = f"{len(table.classes)} classes" if table.classes else "numbers"
        raise InputError(
            f'Fatima\'s network tells two classes apart, but "{table.target_name}" has {found}; choose another --target'
        )
    return table


def encoded(table: Table) -> Encoded:
    """Split 70/30 and standardise. She has no test rows, so the validation rows stand for them."""
    training, validation = train_test_split(np.arange(table.rows), test_size=0.3, random_state=0)
    rows, fit = np.concatenate([training, validation]), len(training)
    features = np.column_stack(list(_features(table, rows, fit))).astype(np.float64)
    varied = features[:, (features[:fit] != features[0]).any(axis=0)]
    if not varied.size:
        raise InputError(f"no column of {table.name} varies in its training rows, so there is nothing to learn from")
    scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()).fit(varied[:fit])
    x, y = scaler.transform(varied).astype(np.float32, order="C"), table.target[rows].astype(np.float32)
    held_out = Part(x[fit:], y[fit:])
    return Encoded(Part(x[:fit], y[:fit]), held_out, held_out, 1, "binary", 1.0, 0.0)


def _features(table: Table, rows: np.ndarray, fit: int) -> Iterator[np.ndarray]:
    """Numbers stay as they are: `compare` would tame their outliers, which she does not."""
    for column in table.features:
        values = column.values[rows]
        if column.kind == "number":
            yield values
        else:
            yield from encoding.features([fit_encoder(column.kind, values[:fit])], [values], len(values)).T
