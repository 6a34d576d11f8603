"""Machine code for the CPU: a rule as one vectorised loop, and the matrix routines."""
