"""Trace a rule, lower it into stages, and run those with LLVM, with Triton or with an array library."""
