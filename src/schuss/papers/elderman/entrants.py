"""Who takes part in an experiment, and with which settings."""

from dataclasses import dataclass
from typing import Any

from schuss.errors import InputError
from schuss.papers.elderman.experiments import Experiment
from schuss.papers.elderman.readings import reading
from schuss.papers.printed import printed
from schuss.rules.catalogue import CATALOGUE, is_built_in
from schuss.rules.rule import Rule
from schuss.rules.spaces import Point
from schuss.study.field import Entry, digest_of, field_of

SELECTED = tuple(printed("elderman", "points", "A"))
"""The twelve that take part in every experiment."""


@dataclass(frozen=True)
class Entrant:
    label: str
    name: str
    """In the thesis's data files; empty for a user's own rule."""
    rule: Rule
    reading: Point
    point: Point | None
    """None until a search has found it."""
    scored: bool
    trials: int = 0

    @property
    def whole_point(self) -> Point:
        return self.reading + (self.point or ())


@dataclass(frozen=True)
class Choice:
    """What a user asks for."""

    own_set: bool
    """Whether each experiment's own algorithms are among it."""
    entries: tuple[Entry, ...]
    words: str
    """As the option would have it."""

    def entrants(self, experiment: Experiment, tune: bool, correction: str | None = None) -> list[Entrant]:
        own = {name: Entry(name, CATALOGUE[name]) for name in experiment.published if self.own_set}
        chosen = {entry.label: entry for entry in self.entries}
        for label in own.keys() & chosen.keys():
            if own[label] != chosen[label]:
                raise InputError(f'the thesis has an optimizer "{label}" of its own; give yours another label')
        return [
            _entrant(entry, experiment, tune, correction, label in chosen or label in SELECTED)
            for label, entry in (own | chosen).items()
        ]


def choice_of(optimizers: Any) -> Choice:
    """Read what `compare` takes. Here "thesis" stands for each experiment's own set, which is also the default."""
    items = "thesis" if optimizers is None else optimizers
    items = items.split(",") if isinstance(items, str) else items
    own_set = False
    if isinstance(items, list | tuple):
        others = [item for item in items if not (isinstance(item, str) and item.strip().lower() == "thesis")]
        own_set, items = len(others) < len(items), others
    entries = () if own_set and not items else field_of(items)
    for entry in entries:
        if not isinstance(entry.rule, Rule):
            raise InputError(f"{entry.label} is a PyTorch class, but the experiments take rules; see schuss.rule")
        if entry.given:
            raise InputError(f"{entry.label} is a schuss.search, but the experiments search as the thesis did")
        digest_of(entry.rule)  # a rule that cannot be compiled fails before anything is written
    labels = [*["thesis"] * own_set, *(entry.label for entry in entries)] if entries else []
    return Choice(own_set, entries, optimizers if isinstance(optimizers, str) else ",".join(labels))


def _entrant(entry: Entry, experiment: Experiment, tune: bool, correction: str | None, scored: bool) -> Entrant:
    assert isinstance(entry.rule, Rule)
    name = entry.rule.name if is_built_in(entry.rule) else ""
    rule, settings = reading(entry.rule, experiment.key, correction)
    point = None if tune or name not in experiment.parameters else tuple(experiment.parameters[name].items())
    return Entrant(entry.label, name, rule, tuple(settings.items()), point, scored)
