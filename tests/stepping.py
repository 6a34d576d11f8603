"""Drive a rule's CPU kernel on NumPy arrays."""

import numpy as np

from schuss.engines.compiled.updates import Part, Update
from schuss.rules.catalogue import find


class Stepper:
    def __init__(self, rule, weights, dtype="float64", **settings):
        self.weights = np.array(weights, dtype, order="C")
        self.gradient, self.copy = np.zeros_like(self.weights), np.zeros_like(self.weights)
        flat = (each.reshape(-1) for each in (self.weights, self.gradient, self.copy))
        self.update = Update(find(rule), settings, [Part(0, self.weights.shape, True)], *flat)
        self.state = self.update.step.targets[0].state

    def step(self, gradient):
        self.gradient[...] = gradient
        self.update.step.launch()
        return self.weights.copy()

    def move(self, gradient):
        """Take a step from zero weights, so that none of its digits are lost to their rounding."""
        self.weights[...] = 0
        return -self.step(gradient)

    def evaluated(self):
        self.copy[...] = self.weights
        if self.update.evaluation:
            self.update.evaluation.launch()
        return self.copy.copy()
