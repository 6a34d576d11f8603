"""Printing that leaves users' text as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table


def console(**options: Any) -> Console:
    """A console that reads no markup or emoji codes. Away from a terminal it has a fixed width."""
    result = Console(markup=False, emoji=False, highlight=False, **options)
    if not result.is_terminal and not result.is_jupyter:
        result.width = 120
    return result


def visible(text: str) -> str:
    """Spell out the control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: match[0].encode("unicode_escape").decode(), text)


def plain_table(*headers: str, right: tuple[str, ...] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return table


@contextmanager
def progress_bar(shown: bool) -> Iterator[Any]:
    """Give a function of the runs done and the runs in all, which draws a bar on standard error."""
    screen = console(stderr=True)
    columns = (
        TextColumn("Training"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    with Progress(
        *columns,
        console=screen,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,
        redirect_stdout=False,
        disable=not (shown and (screen.is_terminal or screen.is_jupyter)),
    ) as progress:
        task = progress.add_task("", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
