"""A parameter group's settings, followed as schedulers change them."""

from operator import is_, itemgetter
from typing import Any

import numpy as np

from schuss.optim.matrices import MARK
from schuss.rules.rule import Flags, Rule

_IMMUTABLE = (float, int, str, type(None))


class GroupSettings:
    def __init__(self, rule: Rule, group: dict[str, Any]) -> None:
        self.rule, self.group, self._read = rule, group, itemgetter(*rule.settings)
        self.numbers: dict[str, float] = {}
        self._flags = {
            name: each.divide(name, group[name], self.numbers, False) for name, each in rule.settings.items()
        }
        self.flags: Flags = tuple(self._flags.items())
        self.array = np.array(list(self.numbers.values()))
        """The numbers in the order of the rule's programs, where the kernels read them."""
        self.has_matrices = group.get(MARK, True)
        self._seen = tuple(map(_if_immutable, self._read(group)))

    def refresh(self) -> bool:
        """Take over the group's current numbers. Returns False if a flag changed, which needs other programs."""
        values = self._read(self.group)
        if not all(map(is_, values, self._seen)):
            seen = list(self._seen)
            for at, (name, setting) in enumerate(self.rule.settings.items()):
                if values[at] is not seen[at]:
                    if setting.divide(name, values[at], self.numbers, False) != self._flags[name]:
                        return False
                    seen[at] = _if_immutable(values[at])
            self.array[:], self._seen = list(self.numbers.values()), tuple(seen)
        return self.group.get(MARK, True) == self.has_matrices


def _if_immutable(value: Any) -> Any:
    """A tensor or a list can change while it stays the same object, so it is read again at every step."""
    parts = value if isinstance(value, tuple) else (value,)
    return value if all(isinstance(part, _IMMUTABLE) for part in parts) else object()
