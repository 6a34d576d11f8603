"""The functions that a rule may call, under their public name."""

from schuss.rules.ops import *  # noqa: F403
