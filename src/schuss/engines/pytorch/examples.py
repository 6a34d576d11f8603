"""Examples that Schuss puts into batches: held as arrays where that changes nothing, or fetched from a Dataset."""

from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from schuss.data.arrays import array_of, for_random_access
from schuss.data.images.pixels import Pixels
from schuss.engines.pytorch.devices import CPU
from schuss.errors import InputError

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_TOKENS = (torch.uint16, torch.uint32)  # how token files are stored; PyTorch can do little with them


class Examples(Protocol):
    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        """Return a batch."""


def mapped(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply a function to the corresponding arrays of nested tuples and dicts. A list of texts is one array."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: mapped(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple | list) and first and not isinstance(first[0], str | int | float):
        parts = [mapped(function, *each) for each in zip(*batches, strict=True)]
        return getattr(first, "_make", tuple)(parts)
    return function(*batches)


def arrays_of(batch: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, batch)
    return found


def rows_in(batch: Any) -> int:
    return next((len(part) for part in arrays_of(batch) if isinstance(part, Sized) and getattr(part, "shape", True)), 1)


def divided(batch: Any) -> tuple[Any, Any]:
    """Return a batch's inputs and its target. Without a target of its own, the loss gets the inputs."""
    if isinstance(batch, Mapping):
        key = next((key for key in _TARGET_KEYS if key in batch), None)
        return ({name: value for name, value in batch.items() if name != key}, batch[key]) if key else (batch, batch)
    if not isinstance(batch, tuple):
        return batch, batch
    return batch[:-1] if len(batch) > 2 else batch[0], batch[-1]


def placed(batch: Any, device: torch.device, single: bool) -> Any:
    """Move a batch to the model. With `single`, float64 becomes float32."""

    def place(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = torch.tensor(value)
        if not isinstance(value, Tensor):
            return value.to(device) if hasattr(value, "to") else value
        narrowed = torch.float32 if single and value.dtype == torch.float64 else None
        return value.to(device, torch.int64 if value.dtype in _TOKENS else narrowed)

    return place(batch) if hasattr(batch, "to") else mapped(place, batch)  # a graph or an encoding keeps its class


@dataclass(eq=False)
class Held:
    """Tensors and `Pixels`, of which each device gets its copy once."""

    arrays: Any
    single: bool = False
    in_place: bool = False
    """Whether they stay where they are, as a mapped file and overlapping windows must."""
    _placed: dict[torch.device, Any] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.arrays, self.single, self.in_place)

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        if device not in self._placed:
            self._placed[device] = mapped(lambda array: self._selector(array, device), self.arrays)
        # MPS may read the index once it is freed.
        index = torch.from_numpy(rows).to(CPU if self.in_place else device, non_blocking=device.type == "cuda")
        return mapped(lambda select: select(index), self._placed[device])

    def _selector(self, array: np.ndarray | Tensor | Pixels, device: torch.device) -> Callable[[Tensor], Tensor]:
        if isinstance(array, Pixels):
            pixels, rows = self._selector(array.values, device), self._selector(array.rows, device)
            return lambda index: pixels(rows(index)).float().mul_(array.scale).add_(array.shift)
        if self.in_place and isinstance(array, Tensor):
            view, dtype = for_random_access(array_of(array)), array.dtype
            return lambda index: placed(torch.from_numpy(view[index.numpy()]).view(dtype), device, self.single)
        given = array if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements=("A", "W")))
        tensor = placed(given.detach(), device, self.single)
        if given.requires_grad:
            return lambda index: tensor.index_select(0, index).requires_grad_()
        return lambda index: tensor.index_select(0, index)


@dataclass(frozen=True, eq=False)
class Fetched:
    """A Dataset that augments at random, pads its batches, or is too large to hold."""

    dataset: Any
    collate: Callable[[list[Any]], Any] | None
    single: bool

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        dataset, indices = self.dataset, rows.tolist()
        several = getattr(dataset, "__getitems__", None)
        items = several(indices) if several else [dataset[i] for i in indices]
        try:
            batch = (self.collate or default_collate)(items)
        except (RuntimeError, TypeError) as error:
            if self.collate:
                raise
            advice = "return tensors of equal shapes, or pass a DataLoader with a collate_fn"
            raise InputError(f"the dataset's items cannot be put in a batch ({error}); {advice}") from None
        return placed(batch, device, self.single)
