"""The seeds that follow from a study's one seed."""

from hashlib import sha256


def derive_seed(*parts: int | str) -> int:
    """A seed that depends on its parts alone, so that adding an optimizer or a split changes no other run."""
    return int.from_bytes(sha256(repr(parts).encode()).digest()[:8]) >> 1
