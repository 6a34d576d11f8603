"""The budget of a comparison, and the seeds that follow from its one seed."""

from dataclasses import dataclass
from hashlib import sha256


@dataclass(frozen=True)
class Protocol:
    trials: int = 12
    """Settings tried for each optimizer on each split."""
    splits: int = 10
    seeds: int = 3
    """Fresh runs of the best setting, which alone are scored on the test rows."""
    seed: int = 0


def derive_seed(*parts: int | str) -> int:
    """A seed that depends on its parts alone, so that adding an optimizer or a split changes no other run."""
    return int.from_bytes(sha256(repr(parts).encode()).digest()[:8]) >> 1
