"""Drive a rule's CPU kernel on NumPy arrays."""

import numpy as np

from schuss.kernels.binding import address, bind
from schuss.kernels.kernel import kernel_for
from schuss.rules.catalogue import find
from schuss.rules.recording import record
from schuss.rules.values import FLAT, matrix_shape


class Stepper:
    def __init__(self, rule, weights, dtype="float64", **settings):
        rule = find(rule) if isinstance(rule, str) else rule
        self.weights = np.array(weights, dtype)
        self.gradient, self.copy = np.zeros_like(self.weights), np.zeros_like(self.weights)
        shape = matrix_shape(*self.weights.shape) if rule.matrices and self.weights.ndim == 2 else FLAT
        flags, numbers = rule.configure(settings)
        self.recording = record(rule, flags, shape, dtype)
        self.bound = bind(self.recording, numbers, self.weights, self.gradient, self.copy)

    def step(self, gradient):
        self.gradient[...] = gradient
        self._call(self.recording.step, self.bound.step_record, commit=1)
        return self.weights.copy()

    def move(self, gradient):
        """Take a step from zero weights, so that none of its digits are lost to their rounding."""
        self.weights[...] = 0
        return -self.step(gradient)

    def evaluated(self):
        self.copy[...] = self.weights
        if self.recording.evaluate:
            self._call(self.recording.evaluate, self.bound.evaluate_record, commit=0)
        return self.copy.copy()

    def _call(self, program, record, commit):
        kernel_for(program).ctypes(address(record), address(self.bound.numbers), 0, self.weights.size, commit)
