"""Check at each step that tensors still lie in memory as a plan expects."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schuss.kernels.sharing import ABSENT
from schuss.kernels.surveying import UNLIKE, Survey
from schuss.optim.tensors import is_ordinary

_INTERFACE = getattr(Tensor, "__dlpack_c_exchange_api__", None)  # since PyTorch 2.10
_KIND = attrgetter("__class__", "dtype", "nbytes", "is_cpu")


class PlainSurvey:
    """`Survey` in Python, for tensors that DLPack cannot describe."""

    def __init__(self, models: Sequence[Tensor]) -> None:
        self._layouts: list[Any] = [(_KIND(model), model.stride()) for model in models]
        self.addresses = np.zeros(len(models), np.int64)

    def misses(self, tensors: list[Any]) -> int:
        self.addresses[:] = places = list(map(_place, tensors, self._layouts))
        return places.count(ABSENT) + places.count(UNLIKE)

    def give_up(self, at: int) -> None:
        self._layouts[at] = None


def survey_of(weights: Sequence[Tensor]) -> Survey | PlainSurvey:
    """Finds the addresses of gradients that are laid out like these weights."""
    return _compiled_survey(weights, pinned=False) or PlainSurvey(weights)


def watch_over(parameters: list[Tensor], state: list[Tensor]) -> Callable[[], int]:
    """Return a function that tells whether any of these has since been given other memory or another layout."""
    tensors = parameters + state
    if survey := _compiled_survey(tensors, pinned=True):
        return partial(survey.misses, tensors)

    def look() -> list[Any]:
        return [*map(Tensor.data_ptr, tensors), *map(Tensor.stride, parameters), *map(_KIND, parameters)]

    seen = look()
    return lambda: look() != seen


def _compiled_survey(models: Sequence[Tensor], pinned: bool) -> Survey | None:
    if not _INTERFACE or not all(is_ordinary(model) and (model.is_cpu or model.is_cuda) for model in models):
        return None
    survey = Survey(models, _INTERFACE, pinned)
    return None if UNLIKE in survey.addresses else survey


def _place(tensor: Tensor | None, layout: Any) -> int:
    if tensor is None:
        return ABSENT
    is_alike = layout and tensor.layout is torch.strided and (_KIND(tensor), tensor.stride()) == layout
    return tensor.data_ptr() if is_alike else UNLIKE
