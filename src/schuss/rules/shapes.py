"""The shapes of a rule's values. An axis has a name, so that one compiled rule serves tensors of any size."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

type Shape = tuple[str, ...]


class Axis(str):
    """An axis as a rule sees it in `w.shape`: its name, and its `size`, on which the rule may branch."""

    size: int

    def __new__(cls, name: str, size: int) -> "Axis":
        axis = super().__new__(cls, name)
        axis.size = size
        return axis


ONE = Axis("1", 1)
"""An axis along which a value is repeated when it meets a larger one."""

SCALAR: Shape = ()
FLAT: Shape = ("elements",)
TALL: Shape = ("long", "short")  # square matrices count as tall
WIDE: Shape = ("short", "long")


def axes_of(sizes: Sequence[int]) -> tuple[Axis, ...]:
    """How a rule sees a tensor of these sizes. A single number counts as a vector."""
    if len(sizes) < 2:
        return (Axis(FLAT[0], prod(sizes)),)
    matrix = WIDE if sizes[0] < sizes[1] else TALL
    return tuple(map(Axis, matrix if len(sizes) == 2 else (f"axis{at}" for at in range(len(sizes))), sizes))


def factors(axes: Iterable[str]) -> list[str]:
    """The tensor's own axes, whose lengths multiply to the number of elements of these."""
    return sorted(name for axis in axes for name in axis.split("*") if name != ONE)


def merged(axes: Sequence[str]) -> str:
    """One axis that is as long as all of these together."""
    real = [axis for axis in axes if axis != ONE]
    return real[0] if len(real) == 1 else "*".join(factors(axes)) or ONE


def size_of(axes: Iterable[str], lengths: Mapping[str, int]) -> int:
    return prod(lengths[name] for name in factors(axes))


def normal(shape: Iterable[str | int]) -> Shape:
    """A shape as values have it: the number 1 stands for `ONE`, and nothing but those is a scalar."""
    axes = tuple(ONE if axis == 1 else axis for axis in shape)
    if not all(isinstance(axis, str) for axis in axes):
        raise TypeError(f"a shape is made of the axes in `w.shape` and of 1, not {axes}")
    return axes if factors(axes) else SCALAR  # type: ignore[arg-type,return-value]


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """The shape that all of these fill, if each is repeated along its axes of length 1."""
    arrays = [shape for shape in shapes if shape]
    columns = [[axis for axis in axes if axis != ONE] or [ONE] for axes in zip(*arrays, strict=False)]
    if len({len(shape) for shape in arrays}) > 1 or any(len(set(axes)) > 1 for axes in columns):
        raise TypeError(f"cannot combine the shapes {' and '.join(map(str, sorted(set(arrays))))}")
    return tuple(axes[0] for axes in columns)
