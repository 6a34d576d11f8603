"""The back end for the CPU: machine code, on as many threads as pay."""
