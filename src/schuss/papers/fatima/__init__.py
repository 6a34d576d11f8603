"""Noor Fatima, Enhancing Performance of a Deep Neural Network, 2020."""
