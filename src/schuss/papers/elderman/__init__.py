"""Richard Elderman, Exploring Improvements for Gradient Descent Optimization Algorithms in Deep Learning, 2019."""
