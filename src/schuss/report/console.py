"""Printing that leaves users' text as text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from schuss.errors import visible


def console(**options: Any) -> Console:
    """A console that reads no markup or emoji codes. Away from a terminal it has a fixed width."""
    result = Console(markup=False, emoji=False, highlight=False, **options)
    if not result.is_terminal and not result.is_jupyter:
        result.width = 120
    return result


def speaker(shown: bool) -> Callable[[str], None]:
    """Give a function that prints a line of progress on standard error."""
    screen = console(stderr=True, quiet=not shown, soft_wrap=True)
    return lambda text: screen.print(visible(text))


def plain_table(*headers: str, right: tuple[str, ...] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return table


@contextmanager
def progress_bar(shown: bool, total: float) -> Iterator[Callable[[float, bool], None]]:
    """Give a function `advance(work, is_new)` that draws a bar, with the time left, on standard error."""
    screen = console(stderr=True)
    if not (shown and (screen.is_terminal or screen.is_jupyter)):
        yield lambda work, is_new: None
        return
    with Progress(
        *(TextColumn("Training"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")),
        console=screen,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=3600,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task("", total=total)

        def advance(work: float, is_new: bool) -> None:
            nonlocal total
            if is_new:
                progress.advance(task, work)
            else:  # work that is already stored would make the rest look quicker than it is
                progress.update(task, total=(total := total - work))

        yield advance
