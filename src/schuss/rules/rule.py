"""An update rule with its name, settings and search space."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from schuss.errors import InputError, suggestion
from schuss.rules.schedule import Schedule
from schuss.rules.settings import Setting
from schuss.rules.spaces import Space
from schuss.rules.values import Value

type Update = Callable[..., Value]
"""`update(w, g, state, **settings)` returns the new weights."""

OTHER_RATE = "adamw_lr"
"""Under a rule with `matrices`, this setting replaces `lr` for the weights that are not hidden matrices."""

type Flags = tuple[tuple[str, Any], ...]


class Configured(NamedTuple):
    """A rule's checked settings."""

    flags: Flags
    numbers: dict[str, float]


@dataclass(frozen=True, eq=False)
class Rule:
    """An optimizer, independent of any framework."""

    name: str
    class_name: str
    update: Update
    settings: Mapping[str, Setting]
    space: Space
    summary: str = ""
    reference: str = ""
    evaluate: Callable[..., Value] | None = None
    """`evaluate(w, state, **settings)` returns the weights to evaluate, where those are not w."""
    matrices: bool = False
    """Whether hidden matrices reach `update` with two axes, and all other weights with one."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `update` that users cannot set."""
    modifiers: frozenset[str] = frozenset()
    """The settings that all rules share. One that is missing here may be a setting of the rule's own."""
    rates: tuple[str, ...] = ("lr",)
    """The settings that a schedule multiplies."""

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def __deepcopy__(self, _: Any) -> "Rule":
        return self

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: setting.default for name, setting in self.settings.items()}

    def averages(self, settings: Mapping[str, Any]) -> bool:
        """Whether, with these settings, the weights to evaluate are not those being trained."""
        return self.evaluate is not None or ("ema_decay" in self.modifiers and settings.get("ema_decay") is not None)

    def schedule(self, settings: Mapping[str, Any]) -> Schedule | None:
        return settings.get("schedule") if "schedule" in self.modifiers else None

    def configure(self, values: Mapping[str, Any]) -> Configured:
        """Check the settings that differ from the defaults, and divide all settings into flags and numbers."""
        for name in values.keys() - self.settings.keys():
            raise InputError(f'{self.name} has no setting "{name}"{suggestion(name, self.settings)}')
        numbers: dict[str, float] = {}
        flags = tuple(
            (name, setting.divide(name, values.get(name, setting.default), numbers))
            for name, setting in self.settings.items()
        )
        return Configured(flags, numbers)
