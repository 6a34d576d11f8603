"""The catalogue, for `schuss list`."""

from typing import Any

from rich.console import Console

from schuss.report.console import plain_table
from schuss.rules.catalogue import CATALOGUE


def catalogue_entries() -> list[dict[str, Any]]:
    return [
        {
            "name": rule.name,
            "class": rule.class_name,
            "summary": rule.summary,
            "reference": rule.reference,
            "defaults": rule.defaults,
            "space": {key: vars(span) for key, span in rule.space.items()},
        }
        for rule in CATALOGUE.values()
    ]


def show_catalogue(console: Console) -> None:
    grid = plain_table("name", "class", "lr", "searched", "what it does")
    for rule in CATALOGUE.values():
        searched = "\n".join(f"{key} {span.low:g} to {span.high:g}" for key, span in rule.space.items())
        grid.add_row(
            rule.name,
            rule.class_name,
            f"{rule.defaults['lr']:g}",
            searched,
            f"{rule.summary} ({rule.reference})",
        )
    console.print(grid)
