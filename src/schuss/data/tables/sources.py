"""Files, arrays, DataFrames and built-in data sets, each as a `Sheet`."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from schuss.data.tables.files import read_file
from schuss.data.tables.layout import find_table
from schuss.data.tables.limits import check_size
from schuss.data.tables.names import distinct_names
from schuss.data.tables.table import Sheet
from schuss.errors import InputError, suggestion

BUILT_IN = ("breast-cancer", "wine", "digits", "diabetes", "iris")

type Source = str | os.PathLike[str] | pd.DataFrame | tuple[Any, Any]


def read_source(
    source: Source, sheet: str | None, encoding: str | None, header: bool | None, named: Collection[str]
) -> Sheet:
    """Read `source`. `named` are the column names that the user gave, which help to find a file's header."""
    if sheet is not None and not isinstance(source, str | os.PathLike):
        raise InputError("--sheet is for workbooks, such as .xlsx files; leave it out")
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source)
    if isinstance(source, tuple) and len(source) == 2:
        return _from_pair("(X, y)", *source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"cannot read a table from a {type(source).__name__}; give a path, a pandas DataFrame or (X, y)"
        )
    path = Path(os.path.expanduser(source))
    if source in BUILT_IN and not path.is_file():
        return _built_in(str(source))
    try:
        read = read_file(path, sheet, encoding)
        found = _from_frame(path.name, read) if isinstance(read, pd.DataFrame) else find_table(read, header, named)
        return replace(found, name=found.name.encode(errors="replace").decode())  # a file's name need not be text
    except FileNotFoundError:
        beside = [str(other) for other in path.parent.glob("*")]
        raise InputError(f'no file "{source}"{suggestion(str(path), [*beside, *BUILT_IN])}') from None
    except OSError as error:
        raise InputError(f'cannot read "{source}": {error.strerror or error}') from None


def _from_frame(name: str, frame: pd.DataFrame) -> Sheet:
    check_size(name, *frame.shape)
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [*((level, frame.index.get_level_values(level).to_series()) for level in levels), *frame.items()]
    names = distinct_names(label for label, _ in columns)
    cells = {name: column for name, (_, column) in zip(names, columns, strict=True)}
    return Sheet(name, len(frame), cells, headed=any(label != "" for label in frame.columns))


def _from_pair(name: str, x: Any, y: Any) -> Sheet:
    features, target = as_frame("X", x), as_frame("y", y)
    if target.shape != (len(features), 1):
        raise InputError(
            f"X has {len(features):,} rows and y has shape {target.shape}; give one target value for each row"
        )
    # scikit-learn would pair such rows by position and pandas by label, and either may be what is meant.
    if (
        all(isinstance(part, pd.DataFrame | pd.Series) for part in (x, y))
        and not x.index.equals(y.index)
        and x.index.isin(y.index).all()
    ):
        raise InputError(
            "X and y have the same index labels in different orders; pass y.loc[X.index] to pair the rows "
            "by label, or y.to_numpy() to pair them by position"
        )
    found, label = _from_frame(name, features), target.columns[0]
    target_name = distinct_names([*found.cells, label if isinstance(label, str) and label else "y"])[-1]
    return replace(found, cells=found.cells | {target_name: target.iloc[:, 0]}, target=target_name)


def as_frame(name: str, values: Any) -> pd.DataFrame:
    """Return arrays, lists and other libraries' frames as a DataFrame. Columns without names are named ""."""
    if hasattr(values, "toarray"):
        check_size(name, values.shape[0], values.shape[-1])
        values = values.toarray()
    elif hasattr(values, "to_pandas"):
        values = values.to_pandas()
    elif hasattr(values, "__array__") and not hasattr(values, "isna"):
        values = np.asanyarray(values)
    try:
        frame = pd.DataFrame(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must have one row for each example ({error})") from None
    if not isinstance(values, pd.DataFrame) and frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        frame.columns = [""] * frame.shape[1]
    return frame


def _built_in(name: str) -> Sheet:
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
    target = data.target
    if "target_names" in data:
        target = pd.Series(data.target_names[target], name="target", dtype="category")
    return _from_pair(name, data.data, target)
