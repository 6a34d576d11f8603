"""The back end for CUDA: one launch of a kernel for each stage, whatever the number of tensors."""
