"""The error for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave cannot be used. The message says what was found, where, and what to do."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return `; did you mean "X"?` for the known name nearest to `name`, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
