"""The records through which Python describes a run to compiled code."""

from typing import Any

import numpy as np
from numba import from_dtype


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, np.int64) for name in names.split()]


LAYER = np.dtype(
    [
        (name, np.int64)
        for name in (
            "inputs",
            "outputs",
            "stride",  # between the rows of `transposed`; 0 for a last layer so narrow that it needs none
            "sigmoid",  # 1 if a sigmoid follows, in place of a hidden layer's ReLU or after the last layer
            "sparse",  # 1 for a first layer that takes its inputs without their zeros
            "matrix",  # [outputs, inputs]; this and the next are byte offsets into the weights or the gradients
            "bias",
            "norm",  # batch norm's scales and then its shifts; 0 without it
            "running",  # batch norm's running means and then its variances
            "transposed",  # this and the rest are addresses
            "incoming",  # [rows, inputs]
            "outgoing",  # [rows, outputs]
            "error",  # the loss's derivative by `outgoing`
            "passed",  # `outgoing` after batch norm and dropout; the same address without them
            "moments",  # the batch's means and then its inverse standard deviations
            "mask",  # what dropout multiplied by; 0 without it
        )
    ]
)

RUN = np.dtype(
    [
        *_integers("head last_step interval batch_size patience epoch_rows size trained_size weight_count seed"),
        # `sampling` is 0 unless accuracies and statistics are wanted, and `calibration` unless batch norm needs it.
        *_integers("sampling calibration"),
        # Addresses. `y` holds one batch's targets; the three sets of weights and the gradients have `size` floats.
        *_integers("training_x training_y validation_x validation_y y sums weights gradients evaluated best"),
        ("factors", np.int64),  # the address of each step's share of the learning rate, or 0 if it is constant
        # Of coded inputs, or else 0: the addresses of a `Code`'s arrays, its numbers, and the plain features' width.
        *_integers("spans ramps numbers plain"),
        ("target_loss", np.float64),
        ("pixel_scale", np.float32),  # 0 where the inputs are floats
        ("pixel_shift", np.float32),
        ("dropout", np.float64),
        ("random", np.uint64),
        *_integers("position steps validations diverged"),  # the next row of the epoch, and the results
    ]
)

UPDATE = np.dtype(_integers("worker step evaluation numbers peaks rates rate_count"))
"""Addresses: the function that runs a job; the step's job and the evaluation's, or 0; the settings as the kernels read
them, and as they were given; and the positions among them of the rates that a schedule multiplies."""

Layer, Run, Update = map(from_dtype, (LAYER, RUN, UPDATE))
Layers = Layer[::1]
"""Numba's types for them."""
