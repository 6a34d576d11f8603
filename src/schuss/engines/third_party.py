"""Any `torch.optim.Optimizer` as an entry in a comparison."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from schuss.errors import InputError, require, suggestion
from schuss.rules.settings import Setting
from schuss.rules.spaces import Range, setting_of, value_at
from schuss.user_code.fingerprints import Fingerprint


class ThirdParty:
    """An optimizer class, with the ranges in which its settings are searched.

    Args:
        cls: A subclass of `torch.optim.Optimizer` whose first argument is the parameters.
        space: A `Range`, or (low, high) on a log scale, for each searched setting. `"betas[0]"` names a part of
            one. Without a space, the learning rate is searched from a tenth to thirty times its default.
        name: What the results call it; by default the class's name in lower case.
        **fixed: Arguments that replace the class's defaults.
    """

    def __init__(
        self,
        cls: type,
        space: Mapping[str, Range | tuple[float, float]] | None = None,
        name: str | None = None,
        **fixed: Any,
    ) -> None:
        if not isinstance(cls, type) or not hasattr(cls, "step"):
            raise InputError(f"ThirdParty takes an optimizer class, such as torch.optim.RAdam, not {cls!r:.60}")
        self.cls, self.name, self.fixed = cls, name or cls.__name__.lower(), fixed
        arguments, open_ended = _arguments(cls)
        for inner in (each for each in fixed.values() if isinstance(each, type) and hasattr(each, "step")):
            # A wrapper such as SAM hands its further keywords to the optimizer that it is given.
            arguments = {k: v for k, v in _arguments(inner)[0].items() if open_ended} | arguments
        defaults = {key: default for key, default in arguments.items() if default is not inspect.Parameter.empty}
        if space is None:
            rate = (defaults | fixed).get("lr")
            space = {"lr": (rate / 10, rate * 30)} if isinstance(rate, int | float) and rate > 0 else {}
        self.space = {key: _range(key, span) for key, span in space.items()}
        for key in (*fixed, *map(setting_of, self.space)):
            if key not in arguments and not (open_ended and key in fixed):
                raise InputError(f'{cls.__name__} has no setting "{key}"{suggestion(key, arguments)}')
        for key, span in self.space.items():
            if "[" not in key and (defaults | fixed).get(key) is None:
                fixed[key] = span.rounded(span.at(0.5))
        self.defaults: dict[str, Any] = defaults | fixed
        for key in arguments.keys() - self.defaults.keys():
            raise InputError(f'{cls.__name__} needs "{key}"; give it to ThirdParty as {key}=..., or a range for it')
        for key in self.space:
            self._check_default(key)
        self.settings = {key: Setting(default, type(default)) for key, default in self.defaults.items()}
        self.digest = Fingerprint(cls, _sources(cls), sorted(fixed.items())).digest
        """Changes with the class's source and the fixed arguments."""

    def _check_default(self, key: str) -> None:
        name = setting_of(key)
        default = self.defaults[name]
        with suppress(TypeError, ValueError, IndexError):
            if isinstance(value_at(self.defaults, (), key), Real):
                return
        raise InputError(f'"{key}" cannot be searched: {name} is {default!r}, and only single numbers have a range')

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.digest, tuple(self.space.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThirdParty) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"ThirdParty({self.cls.__name__}, name={self.name!r})"


def lbfgs() -> ThirdParty:
    """PyTorch's L-BFGS, with one iteration in a step, so that a step costs about what another optimizer's does."""
    require("torch", "lbfgs")
    import torch

    search: dict[str, Any] = {
        "line_search_fn": "strong_wolfe",
        "max_eval": 25,
        "tolerance_grad": 0.0,
        "tolerance_change": 0.0,
    }
    return ThirdParty(torch.optim.LBFGS, {"lr": (0.1, 2.0)}, max_iter=1, **search)


def _arguments(cls: type) -> tuple[dict[str, Any], bool]:
    """The defaults of the arguments after the parameters, and whether further keywords are taken."""
    arguments: dict[str, Any] = {}
    open_ended = True
    for base in (base for base in cls.__mro__[:-1] if "__init__" in vars(base)):
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())
        if not open_ended or [each.name for each in parameters[2:]] == ["defaults"]:  # as `Optimizer` itself takes
            break
        named = [p for p in parameters[2:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        arguments = {p.name: p.default for p in named if not arguments or p.default is not p.empty} | arguments
        open_ended = parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
    return arguments, open_ended


def _range(key: str, span: Any) -> Range:
    found = Range(*span) if isinstance(span, tuple | list) and len(span) == 2 else span
    if not isinstance(found, Range):
        raise InputError(f'the space for "{key}" must be a Range or (low, high), not {span!r}')
    return found


def _sources(cls: type) -> list[str]:
    sources = []
    for base in cls.__mro__:
        with suppress(OSError, TypeError):  # built in, or typed at a prompt
            sources.append(inspect.getsource(base))
    return sources
