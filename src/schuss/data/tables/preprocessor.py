"""A table's preprocessing, for new rows: from their cells to features, and from a network's outputs to predictions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from scipy.special import softmax

from schuss.data.tables.bins import Coded
from schuss.data.tables.blanks import Blanks
from schuss.data.tables.cells import Cells
from schuss.data.tables.columns import as_amounts
from schuss.data.tables.dates import numbers_as_dates, read_dates, settled_order
from schuss.data.tables.encoders import Amounts, Encoder, OneHot
from schuss.data.tables.encoding import Encoded, code_of, features
from schuss.data.tables.labels import codes_among
from schuss.data.tables.names import listed
from schuss.data.tables.numerals import Numerals, any_numbers, settled_mark
from schuss.data.tables.sources import as_frame, read_source
from schuss.data.tables.table import Column, Kind, Notation, Problem, Sheet, Table
from schuss.errors import InputError, suggestion

FORMAT = 2


@dataclass(frozen=True)
class Input:
    """What was learnt of one column."""

    name: str
    kind: Kind
    notation: Notation
    strays: tuple[str, ...]  # the cells that counted as blanks
    labels: tuple[str, ...]  # of a category's levels
    amounts: Amounts | None = None
    one_hot: OneHot | None = None

    @classmethod
    def of(cls, column: Column, encoder: Encoder) -> Self:
        if isinstance(encoder, Amounts):
            return cls(column.name, column.kind, column.notation, tuple(column.strays), (), amounts=encoder)
        # Only the labels that have a feature are kept, so they are numbered anew.
        common = [level for level in encoder.levels if level >= 0]
        levels = tuple(common.index(level) if level >= 0 else level for level in encoder.levels)
        labels = tuple(column.labels[level] for level in common)
        return cls(column.name, column.kind, column.notation, (), labels, one_hot=OneHot(levels))

    @property
    def encoder(self) -> Encoder:
        return self.amounts or self.one_hot or OneHot(())


@dataclass(frozen=True)
class Preprocessor:
    """Prepares new rows as the training rows were prepared, and reads the outputs of a network trained on those.

    `schuss.prepare` makes one. `save` and `load` keep it beside the network's weights.
    """

    target: str
    problem: Problem
    classes: tuple[str | bool | int | float, ...]
    """In the order of a network's outputs. One output is the logit of the second of two classes."""
    target_scale: float
    target_shift: float
    _inputs: tuple[Input, ...] = field(repr=False)
    _names: tuple[str, ...] = field(repr=False)  # of all the source's columns
    _headed: bool = field(repr=False)
    _missing: tuple[str, ...] = field(repr=False)

    @property
    def feature_names(self) -> list[str]:
        """Such as "Age", "Age: blank", "Sex: female" and "Age: bin 1"."""
        parts = [(each.name, part) for each in self._inputs for part in each.encoder.names(each.labels)]
        binned = ((each.name, each.amounts.bins) for each in self._inputs if each.amounts and each.amounts.bins)
        parts += [(name, f"bin {at}") for name, bins in binned for at in range(1, len(bins.edges))]
        return [f"{name}: {part}" if part else name for name, part in parts] or ["nothing"]

    def features(self, rows: Any, *, sheet: str | None = None, encoding: str | None = None) -> np.ndarray:
        """Return float32 [rows, features].

        Args:
            rows: A file, a DataFrame, a list of dicts or an array. Columns are found by name, or by position if
                the table had no names. The target and other unused columns may be there or not.
            sheet: The workbook's sheet to read.
            encoding: A text file's encoding, if it is neither Unicode nor Windows-1252.

        Raises:
            InputError: If a column is absent, or holds a cell that is not of its kind.
        """
        source = rows if isinstance(rows, str | os.PathLike | pd.DataFrame) else as_frame("rows", rows)
        found = self._named(read_source(source, sheet, encoding, self._headed, self._names))
        blanks = Blanks(self._missing)
        columns = (_values(each, found, blanks) for each in self._inputs)
        plain = features(encoders := [each.encoder for each in self._inputs], columns, found.rows)
        return Coded(plain, code)[:] if (code := code_of(encoders)) else plain

    def predictions(self, outputs: Any) -> np.ndarray:
        """Return each row's likeliest class, or its value in the target's units."""
        if self.problem == "regression":
            return self.checked(outputs)[:, 0] * self.target_scale + self.target_shift
        return np.array(self.classes)[self.probabilities(outputs).argmax(axis=1)]

    def probabilities(self, outputs: Any) -> np.ndarray:
        """Return [rows, classes], in the order of `classes`."""
        if self.problem == "regression":
            raise InputError(f'"{self.target}" is a number, so it has no probabilities; use predictions()')
        logits = self.checked(outputs)
        return softmax(np.hstack([np.zeros_like(logits), logits]) if self.problem == "binary" else logits, axis=1)

    def checked(self, outputs: Any) -> np.ndarray:
        """Return a network's outputs, from any framework, as float64 [rows, outputs]."""
        values = np.asarray(outputs.detach().cpu().double() if hasattr(outputs, "detach") else outputs, np.float64)
        width = len(self.classes) if self.problem == "multiclass" else 1
        values = values[:, None] if values.ndim == 1 and width == 1 else values
        if values.shape[1:] != (width,):
            raise InputError(f"the outputs have shape {values.shape}; give the network's own, of shape (rows, {width})")
        if not np.isfinite(values).all():
            raise InputError("the outputs are not all finite; the network has diverged, so lower its learning rate")
        return values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file. It holds the columns' names, statistics and common labels, but no rows."""
        Path(path).expanduser().write_bytes(msgspec.json.encode({"format": FORMAT, "preprocessor": self}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. No code from the file runs."""
        try:
            stored = msgspec.json.decode(Path(path).expanduser().read_bytes(), type=dict[str, Any])
            if stored["format"] > FORMAT:
                raise InputError(f"{path} has format {stored['format']}, which needs a newer Schuss")
            return msgspec.convert(stored["preprocessor"], cls)
        except (OSError, msgspec.MsgspecError, KeyError, TypeError) as error:
            raise InputError(f"cannot read {path} as a saved Preprocessor ({error})") from None

    def _named(self, sheet: Sheet) -> Sheet:
        if self._headed and sheet.headed:
            return sheet
        names = [name for name in self._names if name != self.target or len(sheet.cells) == len(self._names)]
        if len(names) != len(sheet.cells):
            raise InputError(
                f"{sheet.name} has {len(sheet.cells):,} columns, which are taken by position; "
                f"give the table's {len(self._names):,}, with or without the target"
            )
        return replace(sheet, cells=dict(zip(names, sheet.cells.values(), strict=True)))


def preprocessor_of(table: Table, encoders: Sequence[Encoder], data: Encoded, missing: Sequence[str]) -> Preprocessor:
    inputs = tuple(Input.of(*pair) for pair in zip(table.features, encoders, strict=True) if pair[1].width)
    names = list(table.columns)
    names.insert(table.target_position, table.target_name)
    target = table.target_name, table.problem, _typed(table.classes), data.target_scale, data.target_shift
    return Preprocessor(*target, inputs, tuple(names), table.headed, tuple(missing))


def _typed(classes: tuple[str, ...]) -> tuple[str | bool | int | float, ...]:
    """Return labels as pandas would read them, so that predictions equal the user's own targets."""
    if [label.lower() for label in classes] == ["false", "true"]:
        return False, True
    try:
        numbers = pd.to_numeric(np.array(classes, dtype=object))
    except ValueError:
        return classes
    return tuple(numbers.tolist()) if numbers.dtype.kind in "iuf" and np.isfinite(numbers).all() else classes


def _values(known: Input, sheet: Sheet, blanks: Blanks) -> np.ndarray:
    """Read a column as it was read in training, whatever these few cells would suggest."""
    name, notation = known.name, known.notation
    if name not in sheet.cells:
        raise InputError(f'no column "{name}" in {sheet.name}{suggestion(name, sheet.cells)}')
    cells = blanks.cells(sheet.cells[name], notation.mark or None)
    if known.kind == "category" and notation.matching != "numbers":
        return codes_among(cells, known.labels, notation.matching)
    if known.kind == "category":
        codes = pd.Index(np.array(known.labels, np.float64)).get_indexer(_numbers(known, sheet, cells).values)
        return np.where(cells.array.is_null(), np.nan, np.where(codes < 0, len(known.labels), codes))
    found = _dates(known, sheet, cells) if known.kind == "date" else _numbers(known, sheet, cells)
    column = as_amounts(name, known.kind, cells, found)
    if strays := sorted(column.strays.keys() - set(known.strays)):
        raise InputError(
            f'column "{name}" of {sheet.name} holds {listed(strays, 5)} among its {known.kind}s; correct or blank them'
        )
    return np.where(np.isin(column.values, notation.codes), np.nan, column.values)


def _numbers(known: Input, sheet: Sheet, cells: Cells) -> Numerals:
    found, usual = any_numbers(cells, None), known.notation
    if found.notation.mark is None and usual.mark is not None:
        found = any_numbers(cells, settled_mark(sheet, known.name, cells, [usual.mark] if usual.mark else []))
    if found.notation.unit not in ("", usual.unit) and not np.isnan(found.values).all():
        raise InputError(
            f'column "{known.name}" of {sheet.name} is in "{found.notation.unit}", but the training rows '
            + (f'were in "{usual.unit}"' if usual.unit else "had no unit")
            + "; convert it"
        )
    return found


def _dates(known: Input, sheet: Sheet, cells: Cells) -> Numerals:
    found = read_dates(cells, known.notation.order, known.notation.first_year)
    if found and found.notation.order is None:
        found = read_dates(cells, settled_order(sheet, known.name, cells, []), known.notation.first_year)
    if found is None and (calendar := known.notation.calendar):
        return Numerals(numbers_as_dates(_numbers(known, sheet, cells).values, calendar), known.notation)
    return found or Numerals(np.full(sheet.rows, np.nan), known.notation)
