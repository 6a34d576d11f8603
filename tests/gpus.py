"""Stand-ins for a GPU: Triton's interpreter for its kernels, and a tape of operations for its graphs."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from schuss.compiler.triton import step
from schuss.engines.pytorch import graphs

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@contextmanager
def kernels_device():
    """Yields the device on which the "compiled" backend now runs."""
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

    def total(x, axis):
        return triton.language.tensor(TensorHandle(x.handle.data.sum(keepdims=True), x.handle.dtype), x.dtype)

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv("TRITON_INTERPRET", "1")
        patch.setattr(step, "is_available", lambda device: device.type == "cpu")
        patch.setattr(step, "kernel_of", step.kernel_of.__wrapped__)
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "pow"):  # the interpreter has none of these
            patch.setattr(libdevice, name, from_numpy(getattr(np, name)))
        patch.setattr(triton.language, "sum", total)  # Triton's own was made for the compiler when it was imported
        yield "cpu"


class Tape(TorchDispatchMode):
    """Like a CUDA graph: capturing changes nothing, and a replay runs no Python and uses the captured memory."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.before, self.generator = [], [], torch.get_rng_state()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        storages = [each.untyped_storage() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        self.before += [(storage, storage.clone()) for storage in storages]
        result = function(*args, **kwargs or {})
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        torch.set_rng_state(self.generator)
        for storage, values in reversed(self.before):
            storage.copy_(values)

    def pool(self):
        return None

    def replay(self):
        Tape.replays += 1
        for function, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if torch.is_tensor(old):
                    old.data.copy_(new)


def replay_on_the_cpu(patch):
    """A tape cannot hold a kernel, so it takes a stack's passes and not its optimizers."""
    patch.setattr(graphs, "_capture", lambda pool=None: Tape())
    patch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    patch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
