"""A task's examples, held once as arrays where that changes nothing, and fetched batch by batch where it would."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from schuss.engines.pytorch.devices import CPU, reseed
from schuss.errors import InputError
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.images.pixels import Pixels

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_MOST_HELD = 2**31  # bytes read from a Dataset
_CHUNK = 256


class Examples(Protocol):
    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        """Return a batch: tensors, in tuples and dicts."""


def mapped(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply a function to the corresponding arrays of nested tuples and dicts. A list of texts is one array."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: mapped(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple | list) and first and not isinstance(first[0], str | int | float):
        return tuple(mapped(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def arrays_of(batch: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, batch)
    return found


def divided(batch: Any) -> tuple[Any, Any]:
    """Return a batch's inputs and its target. Without a target of its own, the loss gets the inputs."""
    if isinstance(batch, dict):
        key = next((key for key in _TARGET_KEYS if key in batch), None)
        return ({name: value for name, value in batch.items() if name != key}, batch[key]) if key else (batch, batch)
    if not isinstance(batch, tuple):
        return batch, batch
    return batch[:-1] if len(batch) > 2 else batch[0], batch[-1]


def _converted(value: Any, device: torch.device, single: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to(device, torch.float32 if single and value.dtype == torch.float64 else None)


@dataclass(eq=False)
class Held:
    """NumPy arrays, which worker processes can share, and `Pixels`. Each device gets its copy once."""

    arrays: Any
    _placed: dict[torch.device, Any] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.arrays,)

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        if device not in self._placed:
            self._placed[device] = mapped(lambda array: _selector(array, device), self.arrays)
        index = torch.from_numpy(rows).to(
            device, non_blocking=device.type == "cuda"
        )  # MPS may read it once it is freed
        return mapped(lambda select: select(index), self._placed[device])


def _selector(array: np.ndarray | Tensor | Pixels, device: torch.device) -> Callable[[Tensor], Tensor]:
    if isinstance(array, Pixels):
        pixels, rows = _selector(array.values, device), _selector(array.rows, device)
        return lambda index: pixels(rows(index)).float().mul_(array.scale).add_(array.shift)
    tensor = torch.as_tensor(
        array if torch.is_tensor(array) else np.require(array, requirements=("A", "W")), device=device
    )
    return lambda index: tensor.index_select(0, index)


@dataclass(frozen=True, eq=False)
class Fetched:
    """A Dataset that augments at random, pads its batches, or is too large to hold."""

    dataset: Any
    single: bool

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        dataset, indices = self.dataset, rows.tolist()
        several = getattr(dataset, "__getitems__", None)
        items = several(indices) if several else [dataset[i] for i in indices]
        collate = getattr(dataset, "collate_fn", None)
        try:
            batch = (collate or default_collate)(items)
        except (RuntimeError, TypeError) as error:
            if collate:
                raise
            advice = "return tensors of equal shapes, or give the dataset a method collate_fn(items)"
            raise InputError(f"the dataset's items cannot be put in a batch ({error}); {advice}") from None
        return mapped(lambda value: _converted(value, device, self.single), batch)


@dataclass(frozen=True, eq=False)
class Reading:
    """What one pass over the data found."""

    examples: Examples
    rows: int
    targets: np.ndarray | None
    """Where each row's target is one number."""
    repeatable: bool = True


@dataclass(frozen=True, eq=False)
class Joined:
    """The test examples, numbered after the others. A batch comes from one of the two."""

    train: Examples
    test: Examples
    boundary: int

    def take(self, rows: np.ndarray, device: torch.device) -> Any:
        return (
            self.train.take(rows, device) if rows[0] < self.boundary else self.test.take(rows - self.boundary, device)
        )


def read(name: str, data: Any, single: bool, fingerprint: Fingerprint) -> Reading:
    """Check the data, and add it to the fingerprint. With `single`, float64 becomes float32."""
    if isinstance(data, DataLoader):
        raise InputError(f"{name} is a DataLoader, but Schuss draws its own splits and batches; pass its .dataset")
    if isinstance(data, IterableDataset | str) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(f"{name} must be tensors (x, y), or a Dataset with a length; it is a {type(data).__name__}")
    if not len(data):
        raise InputError(f"{name} is empty")
    if type(data) is TensorDataset:
        data = data.tensors
    pair = isinstance(data, list) and len(data) <= 3 and all(getattr(part, "ndim", 0) for part in data)
    if pair or isinstance(data, tuple | Mapping | Tensor | np.ndarray):
        return _read_arrays(name, data, single, fingerprint)
    return _read_dataset(name, Fetched(data, single), fingerprint)


def _read_arrays(name: str, data: Any, single: bool, fingerprint: Fingerprint) -> Reading:
    def as_array(values: Any) -> Any:
        if isinstance(values, Pixels):
            return values
        try:
            tensor = (
                values if torch.is_tensor(values) else torch.from_numpy(np.require(values, requirements=("C", "W")))
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold arrays of numbers ({error})") from None
        tensor = _converted(tensor.detach(), CPU, single).contiguous()
        if not tensor.ndim or (tensor.is_floating_point() and not tensor.isfinite().all()):
            raise InputError(f"{name} has NaN or infinity in it" if tensor.ndim else f"{name} has a part without rows")
        return tensor if tensor.dtype == torch.bfloat16 else tensor.numpy()

    arrays = mapped(as_array, data)
    lengths = [len(array) for array in arrays_of(arrays)]
    if len(set(lengths)) > 1:
        raise InputError(f"the parts of {name} must have the same number of rows, but have {lengths}")
    fingerprint.add(arrays)
    return Reading(Held(arrays), lengths[0], _numbers(divided(arrays)[1]))


def _read_dataset(name: str, fetched: Fetched, fingerprint: Fingerprint) -> Reading:
    def generators() -> str:
        return Fingerprint(torch.get_rng_state(), np.random.get_state(), random.getstate()).digest

    def take(rows: np.ndarray) -> Any:
        reseed(0, CPU)
        return fetched.take(rows, CPU)

    rows = len(fetched.dataset)
    chunks = np.array_split(np.arange(rows), -(-rows // _CHUNK))
    repeatable = Fingerprint(take(chunks[0])).digest == Fingerprint(take(chunks[0])).digest
    reseed(0, CPU)
    untouched, holdable = generators(), repeatable and not hasattr(fetched.dataset, "collate_fn")
    held: list[Any] = []
    targets = []
    for chunk in chunks:
        batch = fetched.take(chunk, CPU)
        arrays = arrays_of(batch)
        targets.append(_numbers(divided(batch)[1]))
        fingerprint.add(Fingerprint(batch if repeatable else (len(chunk), targets[-1])).digest)
        holdable = holdable and all(map(torch.is_tensor, arrays))
        holdable = holdable and sum(array.nbytes for array in arrays) * len(chunks) <= _MOST_HELD
        held = [*held, batch] if holdable else []
    if holdable and generators() == untouched:
        return _read_arrays(name, mapped(lambda *parts: torch.cat(parts), *held), fetched.single, Fingerprint())
    fingerprint.add(type(fetched.dataset))
    fingerprint.modules |= Fingerprint(fetched.dataset).modules
    known = [part for part in targets if part is not None]
    return Reading(fetched, rows, np.concatenate(known) if len(known) == len(targets) else None, repeatable)


def _numbers(target: Any) -> np.ndarray | None:
    if not isinstance(target, Tensor | np.ndarray) or target.shape[1:] not in ((), (1,)):
        return None
    tensor = torch.as_tensor(target).reshape(-1)
    return (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy()
