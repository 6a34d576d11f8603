"""The optimizers that enter a comparison."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from schuss.errors import InputError
from schuss.rules.catalogue import CATALOGUE, THESIS_FAMILY, find
from schuss.rules.rule import Rule

_FATIMA = ("sgd", "rmsprop", "adagrad", "adadelta", "adam", "adamax", "nadam")
DEFAULT_FIELD = (*_FATIMA, "nesterov", "lp-adam", "lada-adam", "adamw", "adamw-ema", "muon", "schedule-free")
_GROUPS: dict[str, Iterable[str]] = {"default": DEFAULT_FIELD, "thesis": THESIS_FAMILY, "all": CATALOGUE}


@dataclass(frozen=True)
class Entry:
    """A rule under the label that the results show."""

    label: str
    rule: Rule


def field_of(optimizers: str | Iterable[str] | None) -> tuple[Entry, ...]:
    """Read names, `LABEL=NAME` and the groups "default", "thesis" and "all". A repeated entry counts once."""
    if optimizers is None:
        optimizers = "default"
    items = optimizers.split(",") if isinstance(optimizers, str) else optimizers
    field: dict[str, Entry] = {}
    for entry in (entry for item in items for entry in _entries(item)):
        if field.setdefault(entry.label, entry) != entry:
            raise InputError(f'the label "{entry.label}" is given to two optimizers; each needs its own')
    if not field:
        raise InputError("no optimizers were given; name some, such as adam,muon")
    return tuple(field.values())


def _entries(item: str) -> Iterator[Entry]:
    if not isinstance(item, str):
        raise InputError(f"an optimizer is given by its name, not as {item!r}")
    label, equals, name = (part.strip() for part in item.rpartition("="))
    if equals and not label:
        raise InputError(f'"{item}" has no label; write LABEL=NAME')
    if label:
        yield Entry(label, find(name.lower()))
    elif name:
        yield from (Entry(each, find(each)) for each in _GROUPS.get(name.lower(), [name.lower()]))
