"""Check at each step that tensors still lie in memory as a plan expects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from schuss.kernels.sharing import ABSENT
from schuss.kernels.surveying import UNLIKE, Survey
from schuss.optim.tensors import is_ordinary

_INTERFACE = getattr(Tensor, "__dlpack_c_exchange_api__", None)  # since PyTorch 2.10


class PlainSurvey:
    """`Survey` in Python, for tensors that DLPack cannot describe."""

    def __init__(self, models: Sequence[Tensor], pinned: bool) -> None:
        self._layouts, self._pinned = list(map(_layout, models)), pinned
        self.addresses = np.array([model.data_ptr() for model in models], np.int64)

    def misses(self, tensors: list[Any]) -> int:
        places = [
            ABSENT if tensor is None else tensor.data_ptr() if layout and _layout(tensor) == layout else UNLIKE
            for tensor, layout in zip(tensors, self._layouts, strict=True)
        ]
        if self._pinned:
            return int(np.count_nonzero(self.addresses != places))
        self.addresses[:] = places
        return places.count(ABSENT) + places.count(UNLIKE)

    def give_up(self, at: int) -> None:
        self._layouts[at] = ()


def survey_of(models: Sequence[Tensor], pinned: bool) -> Survey | PlainSurvey:
    if _INTERFACE and all(is_ordinary(model) and (model.is_cpu or model.is_cuda) for model in models):
        survey = Survey(models, _INTERFACE, pinned)
        if UNLIKE not in survey.addresses:
            return survey
    return PlainSurvey(models, pinned)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    try:
        return type(tensor), tensor.layout, tensor.dtype, tensor.device, tensor.shape, tensor.stride()
    except RuntimeError:  # some sparse layouts have no strides
        return ()
