"""The compiled engine: dense networks trained in Numba, without the interpreter and without PyTorch."""

from schuss.engines.compiled.dense import Cancellation, predict, train
from schuss.engines.compiled.sparse import compress

__all__ = ["Cancellation", "compress", "predict", "train"]
