"""Check the options of a comparison, as they come from the command line or from Python."""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any

from schuss.engines.networks import INITIALISATIONS, Dense
from schuss.errors import InputError

LIMITS = {
    "trials": (1, 10_000),
    "splits": (2, 1_000),
    "seeds": (1, 1_000),
    "runs": (1, 1_000),
    "epochs": (1, 1_000_000),
    "steps": (1, 1_000_000_000),
    "batch-size": (1, 100_000_000),
    "hidden": (1, 100_000),
    "seed": (0, 2**64 - 1),
    "jobs": (1, 4_096),
}
_MOST_LAYERS, _MOST_WEIGHTS = 1_000, 200_000_000


def whole_number(option: str, value: Any) -> int:
    low, high = LIMITS[option]
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"--{option} takes whole numbers from {low} to {high:,}, not {value!r}")
    return int(value)


def optional_number(option: str, value: Any) -> int | None:
    return None if value is None else whole_number(option.replace("_", "-"), value)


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
