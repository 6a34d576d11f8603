"""The back end that needs no compiler: the operations of PyTorch, JAX, Keras or NumPy."""
