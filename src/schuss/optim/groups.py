"""A parameter group's settings, followed as schedulers change them."""

import math
from itertools import compress
from operator import is_, is_not, itemgetter
from typing import Any

import numpy as np

from schuss.compiler.tracing import Trace, trace
from schuss.optim.routing import MARK
from schuss.rules.rule import Flags, Rule
from schuss.rules.schedule import Schedule
from schuss.rules.settings import Slot

_IMMUTABLE = (float, int, str, type(None), Schedule)


class GroupSettings:
    def __init__(self, rule: Rule, group: dict[str, Any]) -> None:
        self.rule, self.group, self._read = rule, group, itemgetter(*rule.settings)
        self.numbers: dict[str, float] = {}
        self.flags: Flags = tuple(
            (name, each.divide(name, group[name], self.numbers, False)) for name, each in rule.settings.items()
        )
        self.array = np.array(list(self.numbers.values()))
        """The numbers in the order of the rule's programs, where the kernels read them."""
        self.route = group.get(MARK, True)
        self.views: dict[Any, Any] = {}
        """How the rule sees a parameter of each shape and dtype."""
        self._seen = list(map(_if_immutable, self._read(group)))

    def trace(self, sizes: tuple[int, ...], dtype: str) -> Trace:
        return trace(self.rule, self.flags, sizes, dtype)

    def refresh(self) -> bool:
        """Take over the group's current numbers. Returns False if a flag changed, which needs other programs."""
        values, seen = self._read(self.group), self._seen
        if not all(map(is_, values, seen)):
            for at in compress(range(len(seen)), map(is_not, values, seen)):
                (name, flag), value = self.flags[at], values[at]
                if not self._take_floats(flag, value):
                    if self.rule.settings[name].divide(name, value, self.numbers, False) != flag:
                        return False
                    value = _if_immutable(value)
                seen[at] = value
            self.array[:] = list(self.numbers.values())
        return self.group.get(MARK, True) == self.route

    def _take_floats(self, flag: Any, value: Any) -> bool:
        """What a scheduler sets at every step, in every group, needs no checks. Only 0 can switch something off."""
        if type(flag) is Slot and type(value) is float and 0 < value < math.inf:
            self.numbers[flag.name] = value
            return True
        return (
            type(flag) is type(value) is tuple and len(flag) == len(value) and all(map(self._take_floats, flag, value))
        )


def _if_immutable(value: Any) -> Any:
    """A tensor or a list can change while it stays the same object, so it is read again at every step."""
    parts = value if isinstance(value, tuple) else (value,)
    return value if all(isinstance(part, _IMMUTABLE) for part in parts) else object()
