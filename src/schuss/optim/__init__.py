"""Every optimizer of `schuss list` as a fused `torch.optim.Optimizer`."""

from schuss.errors import require

require("torch", "schuss.optim")

from schuss.optim.base import RuleOptimizer  # noqa: E402
from schuss.optim.classes import optimizer_class  # noqa: E402
from schuss.optim.conformance import ConformanceError, check  # noqa: E402
from schuss.optim.recipes import create  # noqa: E402
from schuss.rules.catalogue import CLASSES  # noqa: E402

globals().update({name: optimizer_class(rule) for name, rule in CLASSES.items()})

__all__ = ["ConformanceError", "RuleOptimizer", "check", "create", "optimizer_class"]
__all__ += sorted(CLASSES)
