"""A `Document` in the terminal. Figures are on the page only."""

from collections.abc import Sequence
from io import StringIO
from typing import Any

from rich.console import Console
from rich.measure import Measurement

from schuss.errors import visible
from schuss.report.console import console, plain_table
from schuss.report.document import Code, Document, Gains, Items, Table
from schuss.report.words import percent, percent_range

_UNBOUNDED = 10_000


def show(document: Document, screen: Console) -> None:
    def say(text: str, **options: Any) -> None:
        screen.print(visible(text), **options)

    say(document.headline, style="bold")
    for text in document.notes:
        say(text)
    for section in document.sections:
        screen.print()
        say(section.title, style="bold")
        for note in section.notes:
            say(note)
        for block in section.blocks:
            match block:
                case Table():
                    _show_table(block, range(1, len(block.headers)), screen)
                case Gains():
                    _show_table(table := _as_table(block), range(1, len(table.headers)), screen)
                case Code(text, ""):
                    say(f"    {text}", soft_wrap=True)
                case Items(texts):
                    for text in texts:
                        say(f"- {text}")


def as_text(document: Document) -> str:
    show(document, console(file=(text := StringIO()), force_terminal=False, force_jupyter=False))
    return text.getvalue()


def _as_table(gains: Gains) -> Table:
    rows = [(row.label, percent(row.interval.estimate), percent_range(row.interval), *row.cells) for row in gains.rows]
    return Table(("", "gain", "95% interval", *gains.headers), rows, prose=gains.headers[-1:])


def _show_table(block: Table, columns: Sequence[int], screen: Console) -> None:
    """A table of numbers that is too wide is cut between its columns, since a folded number cannot be read."""
    headers = [visible(block.headers[at]) for at in (0, *columns)]
    table = plain_table(*headers, right=tuple(each for each in headers[1:] if each not in block.prose))
    for row in block.rows:
        table.add_row(*(visible(row[at]) for at in (0, *columns)))
    cuts = [cut for cut in range(1, len(columns)) if block.headers[columns[cut]] != block.companion]
    width = Measurement.get(screen, screen.options.update_width(_UNBOUNDED), table).maximum
    if cuts and width > screen.width and not block.prose:
        cut = cuts[len(cuts) // 2]
        _show_table(block, columns[:cut], screen)
        _show_table(block, columns[cut:], screen)
    else:
        screen.print()
        screen.print(table)
