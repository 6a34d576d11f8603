"""Check the options of a comparison, as they come from the command line or from Python."""

import math
from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any

from schuss.engines.networks import INITIALISATIONS, Dense
from schuss.errors import InputError

LIMITS = {
    "trials": (1, 10_000),
    "budget": (1, 100_000),
    "splits": (1, 1_000),
    "seeds": (1, 1_000),
    "runs": (1, 1_000),
    "epochs": (1, 1_000_000),
    "steps": (1, 1_000_000_000),
    "for-steps": (1, 1_000_000_000),
    "batch-size": (1, 100_000_000),
    "hidden": (1, 100_000),
    "bins": (0, 256),
    "seed": (0, 2**64 - 1),
    "jobs": (1, 4_096),
}
_MOST_LAYERS, _MOST_WEIGHTS, _MOST_SIZES = 1_000, 200_000_000, 20


def whole_number(option: str, value: Any) -> int:
    low, high = LIMITS[option]
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"--{option} takes whole numbers from {low} to {high:,}, not {value!r}")
    return int(value)


def optional_number(option: str, value: Any) -> int | None:
    return None if value is None else whole_number(option.replace("_", "-"), value)


def model_sizes(option: str, sizes: Any) -> tuple[float, ...]:
    """ "32,64", a number, or several, in rising order. Whole numbers stay `int`."""
    parts = sizes.split(",") if isinstance(sizes, str) else sizes if isinstance(sizes, Iterable) else [sizes]
    found = set()
    for part in () if sizes is None else parts:
        try:
            size = math.nan if isinstance(part, bool) else float(part)
        except (TypeError, ValueError):
            size = math.nan
        if not 0 < size < 2**53:
            raise InputError(f"--{option} takes numbers above 0, not {part!r}")
        found.add(int(size) if size.is_integer() and not isinstance(part, float) else size)
    if len(found) > _MOST_SIZES:
        raise InputError(f"--{option} takes at most {_MOST_SIZES} sizes")
    return tuple(sorted(found))


def network(hidden: str | int | Iterable[int], init: str) -> Dense:
    """`hidden` is "64,64" or a sequence of widths. Without any, the model is linear."""
    if init not in INITIALISATIONS:
        raise InputError(f'no initialisation "{init}"; choose from {", ".join(INITIALISATIONS)}')
    parts: Iterable[Any] = hidden if isinstance(hidden, Iterable) else [hidden]
    if isinstance(hidden, str):
        texts = [] if hidden.strip() in ("", "none") else map(str.strip, hidden.split(","))
        parts = [int(text) if text.isdecimal() else text for text in texts]
    widths = tuple(whole_number("hidden", part) for part in parts)
    if len(widths) > _MOST_LAYERS or sum(a * b for a, b in pairwise(widths)) > _MOST_WEIGHTS:
        raise InputError(f"--hidden allows at most {_MOST_LAYERS:,} layers and {_MOST_WEIGHTS:,} weights")
    return Dense(widths, init)
