"""Images that stay bytes until a batch needs them."""

from dataclasses import dataclass

import numpy as np

from schuss.data.splits import Split, split_examples
from schuss.data.tables import Encoded, Part


def whole_split(rows: int, test_rows: int) -> Split:
    """No validation rows are set aside: the test rows are scored in their place, as papers often do."""
    test = rows + np.arange(test_rows)
    return Split(np.arange(rows), test, test)


@dataclass(frozen=True, eq=False)
class Pixels:
    """Some of the images in `values`. All splits share that one array."""

    values: np.ndarray
    """uint8, [images, ...]."""
    rows: np.ndarray
    scale: float
    shift: float

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.values.shape[1:]

    def __getitem__(self, positions: slice | np.ndarray) -> np.ndarray:
        return self.values[self.rows[positions]] * np.float32(self.scale) + np.float32(self.shift)


@dataclass(frozen=True, eq=False)
class Images:
    """A whole image set, with its test images last. The thesis scales pixels to [0, 1], but CIFAR-10's to [−1, 1]."""

    values: np.ndarray
    """uint8, [images, channels, height, width]."""
    labels: np.ndarray
    test_rows: int
    scale: float
    shift: float
    classes: tuple[str, ...]
    digest: str

    @property
    def training_rows(self) -> int:
        return len(self.labels) - self.test_rows

    def encode(self, seed: int, index: int, whole: bool = False) -> Encoded:
        """Return a split as flat images, for a dense network."""
        known, flat = self.training_rows, self.values.reshape(len(self.values), -1)
        if whole:
            split = whole_split(known, self.test_rows)
        else:
            split = split_examples(known, self.labels[:known], self.test_rows, seed, index)
        train, validation, test = (
            Part(Pixels(flat, rows, self.scale, self.shift), self.labels[rows].astype(np.float32))
            for rows in (split.train, split.validation, split.test)
        )
        return Encoded(train, validation, test, len(self.classes), "multiclass", 1.0, 0.0)
