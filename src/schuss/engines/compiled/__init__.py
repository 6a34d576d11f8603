"""The compiled engine: dense networks trained in Numba, without the interpreter and without PyTorch."""

from schuss.engines.compiled.dense import Cancellation, predict, train

__all__ = ["Cancellation", "predict", "train"]
