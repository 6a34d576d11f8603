"""From a source and a user's options to a `Table`."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from schuss.data.splits import WAYS
from schuss.data.tables import limits
from schuss.data.tables.blanks import Blanks, codes_in, without_codes
from schuss.data.tables.columns import read_columns
from schuss.data.tables.dates import ORDERS
from schuss.data.tables.encoders import most_inputs
from schuss.data.tables.names import Name, Names, counted, find_column, listed, several
from schuss.data.tables.neighbours import division_for
from schuss.data.tables.roles import UNLEARNABLE, judge
from schuss.data.tables.sources import Source, read_source
from schuss.data.tables.splits import MIN_BLOCKS
from schuss.data.tables.table import Column, Division, Kind, Sheet, Table
from schuss.data.tables.targets import PROBLEMS, giveaways, is_na_a_class, pose
from schuss.errors import InputError

KINDS: dict[str, Kind] = {"--numbers": "number", "--categories": "category", "--dates": "date"}


def load_table(
    source: Source,
    *,
    target: Name | None = None,
    ignore: Names = (),
    problem: str | None = None,
    numbers: Names = (),
    categories: Names = (),
    dates: Names = (),
    group: Name | None = None,
    time: Name | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: Names = (),
    split_by: str | None = None,
    has_classes: bool | None = None,
) -> Table:
    """Read a table and work out what its columns are. A column is given by name, or by position from 1.

    Args:
        source: A path, a DataFrame, a tuple (X, y), or one of `BUILT_IN`.
        target: The column to predict.
        ignore: Columns to leave out.
        problem: "binary", "multiclass" or "regression", in place of what the target suggests.
        numbers: Columns to use as numbers, whatever they look like.
        categories: Columns to use as categories.
        dates: Columns to use as dates.
        group: A column whose equal values stay in the same part of every split.
        time: A column of dates or numbers: train on the earlier rows and test on the later.
        sheet: The workbook's sheet to read.
        encoding: A text file's encoding, if it is neither Unicode nor Windows-1252.
        header: Whether the file has a row of column names.
        decimal: The decimal mark, "." or ",".
        date_order: "dmy" or "mdy", for dates such as 01/02/2024.
        missing: Further words or numbers that stand for a blank.
        split_by: "random" or "blocks", in place of what the rows suggest.
        has_classes: Whether a target of whole numbers has classes, if a metric shows that.

    Raises:
        InputError: If the source cannot be read, is ambiguous, or poses no problem that can be compared on.
    """
    _check_choice("--problem", problem, PROBLEMS)
    _check_choice("--decimal", decimal, (".", ","))
    _check_choice("--date-order", date_order, ORDERS)
    _check_choice("--split-by", split_by, WAYS)
    if sum(each is not None for each in (group, time, split_by)) > 1:
        raise InputError("--group, --time and --split-by ask for different splits; give one of them")
    found = read_source(source, sheet, encoding, header, several(target))
    _check_rows(found.name, found.rows, "row")
    target = _target_name(found, target)
    uses = _uses(found, {"--ignore": ignore, "--numbers": numbers, "--categories": categories, "--dates": dates})
    group = None if group is None else find_column(found, group, "--group")
    time = None if time is None else find_column(found, time, "--time")
    if target in (group, time) or uses.get(target) == "--ignore":
        raise InputError(f'"{target}" is the target, so it cannot be in --ignore, --group or --time')

    kinds = {name: KINDS[option] for name, option in uses.items() if option in KINDS}
    if problem == "regression":
        kinds[target] = "number"
    elif problem:
        kinds[target] = "category"
    excluded = {name: "as asked" for name, option in uses.items() if option == "--ignore"}
    if group is not None:
        excluded[group], kinds[group] = "groups the rows", "category"
    wanted = [name for name in found.cells if name not in excluded or name in (group, time)]
    words = several(missing)
    columns = read_columns(found, wanted, kinds, Blanks(words), decimal, date_order)
    if "NA" not in words and (uses.get(target) == "--categories" or is_na_a_class(found, columns[target])):
        columns |= read_columns(found, [target], {target: "category"}, Blanks(words, ["NA"]), decimal, date_order)
    columns |= {name: without_codes(each) for name, each in columns.items() if name not in (*uses, target)}
    required = {"target": columns[target]} | ({} if time is None else {"time": columns[time]})
    kept, dropping = _rows_with(found, required)
    if not kept.all():
        columns = {name: replace(column, values=column.values[kept]) for name, column in columns.items()}

    posed, y, classes, remarks = pose(columns[target], problem, None if problem else has_classes)
    if not classes and target not in uses and (codes := [f"{code:.15g}" for code in codes_in(y)]):
        raise InputError(
            f'the target "{target}" in {found.name} holds {listed(codes)}, far from its other values; drop those '
            f'rows with --missing={",".join(codes)}, or keep them with --numbers "{target}"'
        )
    verdicts = {
        name: excluded.get(name) or judge(columns[name], overruled=name in kinds)
        for name in found.cells
        if name != target
    }
    features = tuple(verdict for verdict in verdicts.values() if isinstance(verdict, Column))
    _check_features(found.name, features, verdicts, len(y))
    telling = giveaways(features, y, classes)
    if key := group or time:
        division = Division(_blocks(columns[key]), chronological=time is not None)
    else:
        keys = [columns[name] for name, verdict in verdicts.items() if verdict in UNLEARNABLE]
        division = division_for(features, keys, y, len(classes), telling, split_by)
    if division.group and len(features) > 1 and getattr(verdicts[division.group], "kind", "") != "number":
        verdicts[division.group] = "groups the rows"
        features = tuple(column for column in features if column.name != division.group)
    return Table(
        name=found.name,
        target_name=target,
        problem=posed,
        rows=len(y),
        classes=classes,
        columns={
            name: verdict.kind if isinstance(verdict, Column) else f"ignored: {verdict}"
            for name, verdict in verdicts.items()
        },
        notes=(*found.notes, *dropping, *remarks, *_column_notes(features, telling), *division.notes),
        digest=_digest(posed, features, y, division),
        features=features,
        target=y,
        division=division,
        dropped=np.flatnonzero(~kept),
        headed=found.headed,
        target_position=list(found.cells).index(target),
    )


def _check_choice(option: str, value: str | None, choices: Iterable[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f'{option} takes one of {listed(choices)}, not "{value}"')


def _check_rows(name: str, rows: int, noun: str) -> None:
    if rows < limits.MIN_ROWS:
        raise InputError(f"{name} has {counted(rows, noun)}, too few: a comparison needs at least {limits.MIN_ROWS}")


def _target_name(sheet: Sheet, wanted: Name | None) -> str:
    if wanted is not None:
        return find_column(sheet, wanted, "--target")
    if sheet.target is None:
        raise InputError(f"say which column of {sheet.name} to predict with --target: {listed(sheet.cells)}")
    return sheet.target


def _uses(sheet: Sheet, options: Mapping[str, Names]) -> dict[str, str]:
    """Return the option that names each column."""
    uses: dict[str, str] = {}
    for option, names in options.items():
        for name in (find_column(sheet, wanted, option) for wanted in several(names)):
            if uses.setdefault(name, option) != option:
                raise InputError(f'column "{name}" is in both {uses[name]} and {option}; choose one')
    return uses


def _rows_with(sheet: Sheet, required: Mapping[str, Column]) -> tuple[np.ndarray, list[str]]:
    """Mark the rows that have a value in the target and the time, with notes of how many do not."""
    kept, notes = np.ones(sheet.rows, dtype=bool), []
    for what, column in required.items():
        where = f'"{column.name}" in {sheet.name}'
        if what == "time" and column.kind == "category":
            raise InputError(f"--time needs dates or numbers, but {where} holds {listed(column.labels, 3)}")
        if column.strays:
            classes = ", or give --problem multiclass if they are classes" if what == "target" else ""
            raise InputError(
                f"the {what} {where} holds {listed(column.strays, 5)} among its "
                f"{column.kind}s; list them in --missing to drop those rows{classes}"
            )
        lacking = kept & np.isnan(column.values)
        if lacking.any():
            kept &= ~lacking
            _check_rows(f"the {what} {where}", int(kept.sum()), "value")
            notes.append(f"Dropped {counted(int(lacking.sum()), 'row')} with no {what}.")
    return kept, notes


def _column_notes(features: Sequence[Column], telling: Collection[str]) -> Iterator[str]:
    for column in (column for column in features if column.strays):
        yield (
            f'Column "{column.name}" holds {column.kind}s, so {counted(sum(column.strays.values()), "other cell")} '
            f"({listed(column.strays, 3)}) counted as blank; --categories would keep them."
        )
    if coded := [column for column in features if column.notation.codes]:
        codes = ", ".join(f"{code:.15g}" for code in sorted({code for each in coded for code in each.notation.codes}))
        yield (
            f"In {listed((column.name for column in coded), 5)}, {codes} lies far from the other values and counted "
            "as blank; --numbers would keep it."
        )
    for name in telling:
        yield (
            f'Column "{name}" all but gives the target away. If it is not known at the time of prediction, leave it '
            "out with --ignore."
        )


def _check_features(source: str, features: Sequence[Column], reasons: Mapping[str, object], rows: int) -> None:
    if not features:
        why = listed((f"{name}: {reason}" for name, reason in reasons.items()), 10) or "it has only the target"
        raise InputError(f"{source} has no column to predict from ({why}); add one, or see --numbers and --categories")
    inputs = sum(map(most_inputs, features))
    if rows * inputs > limits.MAX_ENCODED_CELLS:
        raise InputError(
            f"{source} would become {rows:,} rows of {inputs:,} inputs, and the limit is "
            f"{limits.MAX_ENCODED_CELLS:,} cells; sample the rows, or --ignore columns of many categories"
        )


def _blocks(column: Column) -> np.ndarray:
    """Number the groups or moments in order. The rows with no group make one group."""
    blocks, distinct = pd.factorize(column.values, sort=True, use_na_sentinel=False)
    if len(distinct) < MIN_BLOCKS:
        raise InputError(
            f'column "{column.name}" has {counted(len(distinct), "different value")}, and splitting by it needs at '
            f"least {MIN_BLOCKS}; choose a finer column for --group or --time"
        )
    return blocks


def _digest(problem: str, features: Iterable[Column], target: np.ndarray, division: Division) -> str:
    """Hash all that a result depends on. Names and spellings are no part of that."""
    gap = "" if division.gap is None else f" {division.gap}"
    digest = hashlib.sha256(f"{problem} {division.chronological} {len(target)}{gap}".encode())
    for kind, values in (
        *((column.kind, column.values) for column in features),
        ("y", target),
        ("blocks", division.blocks),
    ):
        digest.update(kind.encode())
        digest.update(np.where(np.isnan(values), np.inf, values).astype("<f8", copy=False).data)
    return digest.hexdigest()
