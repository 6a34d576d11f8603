"""Where GPU kernels are tested: on a GPU if there is one, and else in Triton's interpreter on the CPU."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from schuss.optim import compiled, gpu_kernel

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@contextmanager
def kernels_device():
    """Yields the device on which the "compiled" backend and a stack's convolutions now run."""
    if torch.cuda.is_available():
        yield "cuda"
        return
    triton = pytest.importorskip("triton")
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import TensorHandle

    def from_numpy(function):
        def call(*args):
            values = function(*(arg.handle.data for arg in args))
            like = max(args, key=lambda arg: arg.handle.data.size)
            return triton.language.tensor(TensorHandle(values, like.handle.dtype), like.type)

        return call

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv("TRITON_INTERPRET", "1")
        patch.setattr(compiled, "is_available", lambda device: device.type == "cpu")
        patch.setattr(compiled, "gpu_kernel_for", gpu_kernel.gpu_kernel_for.__wrapped__)
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "pow"):  # the interpreter has none of these
            patch.setattr(libdevice, name, from_numpy(getattr(np, name)))
        try:
            yield "cpu"
        finally:
            sys.modules.pop("schuss.engines.pytorch.stacked_convolutions", None)
