"""Read a `Task`'s data in any of its forms, and divide it into training, validation and test sets."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as loading

from schuss.data.arrays import array_of, file_of, overlaps, tensor_of
from schuss.data.dependence import dependent_rows
from schuss.data.images.pixels import Pixels
from schuss.data.splits import Split, split_examples, split_in_stretches
from schuss.engines.pytorch.batches import MOST_BATCHES, Batches, Rows, Stream, copied
from schuss.engines.pytorch.devices import CPU, aside, generator_states
from schuss.engines.pytorch.examples import Fetched, Held, arrays_of, divided, mapped, rows_in
from schuss.errors import InputError
from schuss.tasks.task import Task, require_call
from schuss.user_code.fingerprints import Fingerprint

_FEWEST_ROWS = 10
_MOST_HELD = 2**31  # bytes read from a Dataset or an iterator
_MOST_READ = 2**18  # items of a Dataset
_MOST_SHUFFLED, _MOST_SHUFFLED_IN_PLACE = 2**24, 2**20  # rows
_CHUNK = 256
_PLAIN_SAMPLERS = (loading.RandomSampler, loading.SequentialSampler)
_AUGMENTED = (
    "The dataset draws random numbers, so the held-out rows are augmented too, the same way in every run. "
    "Give Task a validation set to score plain data."
)
_UNSEEDED = "The data draws random numbers that Schuss cannot seed, so results will not repeat exactly."


class Sets(NamedTuple):
    train: Batches
    validation: Batches
    test: Batches


@dataclass(frozen=True, eq=False)
class Data:
    train: Batches
    validation: Batches | None
    test: Batches | None
    batch_size: int | None
    """That of the user's loader or batches."""
    gap: int | None = None
    """The rows left out between blocks of neighbours. None if rows are split at random."""
    notes: tuple[str, ...] = ()

    def split(self, seed: int, index: int, stratified: bool) -> Sets:
        train, test = self.train, self.test
        if self.validation is not None:
            return Sets(train, self.validation, self.validation if test is None else test)
        assert isinstance(train, Rows)
        if isinstance(train.rows, range):
            split: Split = split_in_stretches(len(train), test is None, seed, index, self.gap or 0)
        else:
            labels = train.targets.astype(int) if stratified and train.targets is not None else None
            split = split_examples(len(train), labels, test is not None, seed, index, self.gap)
        own = [replace(train, rows=rows) for rows in (split.train, split.validation, split.test)]
        return Sets(own[0], own[1], own[2] if test is None else test)

    def parts(self) -> list[Batches]:
        return [part for part in (self.train, self.validation, self.test) if part is not None]


def read_data(task: Task, single: bool, most_batches: int | None) -> Data:
    """With `single`, float64 becomes float32. `most_batches` is what a run takes, if that is known."""
    data, notes = task.train, list[str]()
    size = data.batch_size if isinstance(data, loading.DataLoader) else None
    if task.validation is None and size and type(data.sampler) in _PLAIN_SAMPLERS:
        own = None if data.collate_fn is loading.default_collate else data.collate_fn
        train: Batches = _read_dataset("train", data.dataset, own, single, True, notes)
    else:
        may_stream = task.validation is not None and (task.step or not _is_pair(data))
        are_batches = isinstance(data, list) and may_stream and _may_be_batch(data[:1])
        train = _read("train", data, single, most_batches, bool(are_batches), task.validation is None, notes)
    if isinstance(train, Stream) and task.validation is None:
        raise InputError(
            "train gives batches, which Schuss cannot split; give Task a validation set. "
            "If train draws fresh data every time, that may be the same function"
        )
    if task.validation is None and len(train) < _FEWEST_ROWS:  # type: ignore[arg-type]
        raise InputError(f"train has {len(train)} rows, and at least {_FEWEST_ROWS} are needed to split it")  # type: ignore[arg-type]
    example = first_batch(train, size or 2)
    if isinstance(train, Stream) and not size and not train.is_resizable:
        size = rows_in(example)

    def held_out(name: str, given: Any) -> Batches | None:
        are_batches = isinstance(given, list) and _axes(given[:1]) == _axes([example]) and _may_be_batch(given[:1])
        return None if given is None else _read(name, given, single, MOST_BATCHES, are_batches, False, notes)

    validation, test = held_out("validation", task.validation), held_out("test", task.test)
    return Data(train, validation, test, size, notes=tuple(dict.fromkeys(notes)))


def with_blocks(data: Data, way: str | None, has_classes: bool) -> Data:
    """Split in blocks if that was asked for, or by default if neighbouring rows depend on each other."""
    train = data.train
    if data.validation is not None or not isinstance(train, Rows):
        if way:
            raise InputError("the task has a validation set, so nothing is split; leave out --split-by")
        return data
    if way == "random" and not isinstance(train.rows, range):
        return data

    def inputs(rows: np.ndarray) -> list[np.ndarray]:
        batch = train.examples.take(rows, CPU)
        arrays = arrays_of(batch if train.targets is None else divided(batch)[0])
        aligned = (each for each in arrays if isinstance(each, Tensor) and each.ndim and len(each) == len(rows))
        return [each.detach().real.double().numpy() for each in aligned]

    with aside(0, CPU):
        gap = dependent_rows(len(train), inputs, train.targets, has_classes)
    if not (gap or way or isinstance(train.rows, range)):
        return data
    how = f"blocks of neighbours, with gaps of {gap:,} rows"
    note = f"Neighbouring rows depend on each other, so they are split in {how}; --split-by random overrides that."
    return replace(data, gap=gap, notes=(*data.notes, note if gap and not way else f"The rows are split in {how}."))


def first_batch(part: Batches, size: int, device: torch.device = CPU) -> Any:
    """Of that size, if the data lets Schuss choose. It draws nothing from the generators."""
    with aside(0, device):
        return next((part.spread(size) if isinstance(part, Rows) else part).in_order(size, device))


def _may_be_batch(items: list[Any]) -> bool:
    parts = arrays_of(items[0]) if items else []
    return max(_axes(items), default=0) > 1 and all(
        getattr(part, "ndim", 0) or isinstance(part, list) for part in parts
    )


def _axes(items: list[Any]) -> list[int]:
    return [getattr(part, "ndim", 0) for item in items for part in arrays_of(item)]


def _read(
    name: str, data: Any, single: bool, most: int | None, are_batches: bool, is_split: bool, notes: list[str]
) -> Batches:
    if isinstance(data, Iterator) and not isinstance(data, loading.IterableDataset):
        return Stream(_listed(name, data, most), single)
    is_indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, str) or not (is_indexed or callable(data) or isinstance(data, Iterable)):
        forms = "tensors, a Dataset, a DataLoader, an iterable of batches or a function that draws a batch"
        raise InputError(f"{name} must be {forms}; it is a {type(data).__name__}")
    is_pair = _is_pair(data) and not (are_batches and _are_alike(data))
    if not is_pair and (are_batches or not is_indexed or isinstance(data, loading.IterableDataset)):
        stream = Stream(copied(data, data.batch_size) if _keeps_workers(data) else data, single)
        if stream.is_drawn:
            require_call(name, data, 1, "a function of the batch size, if it is a function")
        return stream
    if not len(data):
        raise InputError(f"{name} is empty")
    if is_pair or isinstance(data, tuple | Mapping | Tensor | np.ndarray):
        return _read_arrays(name, data, single)
    return _read_dataset(name, data, None, single, is_split, notes)


def _keeps_workers(data: Any) -> bool:
    """Such a loader could not be pickled once it has been tried."""
    return type(data) is loading.DataLoader and data.persistent_workers and data.batch_size is not None


def _is_pair(data: Any) -> bool:
    """Such as [x, y]."""
    return isinstance(data, list) and 0 < len(data) <= 3 and all(getattr(part, "ndim", 0) for part in data)


def _are_alike(tensors: list[Any]) -> bool:
    return len({(tuple(each.shape[1:]), each.dtype) for each in tensors}) == 1


def _listed(name: str, batches: Iterator[Any], most: int | None) -> list[Any]:
    """An iterator gives its batches once, and every run needs them."""
    kept, size = [], 0
    for batch in islice(batches, most):
        kept.append(batch)
        size += sum(getattr(part, "nbytes", 0) + 1000 for part in arrays_of(batch))
        if size > _MOST_HELD:
            raise InputError(
                f"{name} is an iterator, which can be read only once, and has too many batches to keep; "
                "give --steps, or pass a DataLoader or a function that draws a batch"
            )
    if not kept:
        raise InputError(f"{name} is an iterator that is empty, or has been read already")
    return kept


def _read_arrays(name: str, data: Any, single: bool) -> Rows:
    def as_tensor(values: Any) -> Any:
        if isinstance(values, Pixels | Tensor):
            return values
        try:
            array = np.asarray(values)
            stays = array.ndim and (file_of(array) or overlaps(array))
            array = array if stays else np.require(array, requirements=("C", "W"))
            return tensor_of(array, torch.from_numpy(np.empty(0, array.dtype)).dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold arrays of numbers ({error})") from None

    arrays = mapped(as_tensor, data)
    arrays = mapped(lambda each: each if isinstance(each, Pixels) else each.cpu(), arrays)
    tensors = [each for each in arrays_of(arrays) if isinstance(each, Tensor)]
    if not all(each.ndim for each in tensors):
        raise InputError(f"{name} has a part without rows")
    lengths = [len(array) for array in arrays_of(arrays)]
    if len(set(lengths)) > 1:
        raise InputError(f"the parts of {name} must have the same number of rows, but have {lengths}")
    is_mapped = any(file_of(array_of(each)) for each in tensors)
    in_place = is_mapped or any(overlaps(array_of(each)) for each in tensors)
    if not in_place:
        arrays = mapped(lambda each: _compact(name, each, single), arrays)
    is_vast = lengths[0] > (_MOST_SHUFFLED_IN_PLACE if in_place else _MOST_SHUFFLED)
    targets = None if is_mapped or is_vast else numbers_of(divided(arrays)[1])
    return Rows(Held(arrays, single, in_place), range(lengths[0]) if is_vast else np.arange(lengths[0]), targets)


def _compact(name: str, values: Any, single: bool) -> Any:
    if isinstance(values, Pixels):
        return values
    tensor = values.detach().float() if single and values.dtype == torch.float64 else values.detach()
    if tensor.is_floating_point() and not tensor.isfinite().all():
        raise InputError(f"{name} has NaN or infinity in it")
    return tensor.contiguous().requires_grad_(values.requires_grad and values.is_leaf)


def _read_dataset(name: str, dataset: Any, collate: Any, single: bool, is_split: bool, notes: list[str]) -> Rows:
    """It is read through only to be held, or for the targets by which it is split."""
    if type(dataset) is loading.TensorDataset and not collate:
        return _read_arrays(name, dataset.tensors, single)

    def sample() -> tuple[Any, bool]:
        with aside(0, CPU):
            before = generator_states()
            return fetched.take(np.arange(min(rows, 8)), CPU), generator_states() != before

    rows, fetched = len(dataset), Fetched(dataset, collate or getattr(dataset, "collate_fn", None), single)
    if not rows:
        raise InputError(f"{name} is empty")
    (first, is_random), (again, _) = sample(), sample()
    repeats = Fingerprint(first).digest == Fingerprint(again).digest
    notes += [_UNSEEDED] * (not repeats) + [_AUGMENTED] * (is_random and is_split)
    parts = arrays_of(first)
    holdable = repeats and not (is_random or fetched.collate) and all(map(torch.is_tensor, parts))
    holdable = holdable and sum(part.nbytes for part in parts) * rows / min(rows, 8) <= _MOST_HELD
    has_targets = is_split and not hasattr(first, "to") and numbers_of(divided(first)[1]) is not None
    if rows > _MOST_READ or not (holdable or has_targets):
        return Rows(fetched, range(rows) if rows > _MOST_SHUFFLED else np.arange(rows))
    held, targets = [], []
    with aside(0, CPU):
        untouched = generator_states()
        for chunk in np.array_split(np.arange(rows), -(-rows // _CHUNK)):
            batch = fetched.take(chunk, CPU)
            held += [batch] * holdable
            targets.append(numbers_of(divided(batch)[1]))
        if holdable and generator_states() == untouched:
            return _read_arrays(name, mapped(lambda *each: torch.cat(each), *held), single)
    known = [part for part in targets if part is not None]
    return Rows(fetched, np.arange(rows), np.concatenate(known) if len(known) == len(targets) else None)


def numbers_of(target: Any) -> np.ndarray | None:
    """The targets, where each row's is one number."""
    if not isinstance(target, Tensor) or not target.ndim or target.shape[1:] not in ((), (1,)):
        return None
    tensor = target.detach().reshape(-1).cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy()


def targets_in(part: Batches) -> np.ndarray | None:
    """All of a set's targets if they are known, and else those of its first or of evenly spaced batches."""
    if isinstance(part, Rows) and part.targets is not None:
        return part.targets[part.rows]
    with aside(0, CPU):
        batches = (part.spread(_CHUNK) if isinstance(part, Rows) else part).in_order(32, CPU)
        found = [numbers_of(divided(batch)[1]) for batch in islice(batches, _CHUNK // 32)]
    return None if any(each is None for each in found) else np.concatenate(found)  # type: ignore[arg-type]
