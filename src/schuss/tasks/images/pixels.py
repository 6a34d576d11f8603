"""Images that stay bytes until a batch needs them."""

from dataclasses import dataclass

import numpy as np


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
