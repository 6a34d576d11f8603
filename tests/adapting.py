"""The steps of the PyTorch classes, which the Keras and Optax adapters must follow."""

import numpy as np
import torch
from optimizing import assert_same_moves, build, noise, parameters, take_steps

from schuss.rules.catalogue import CATALOGUE

ELEMENTWISE = [name for name, rule in CATALOGUE.items() if not rule.matrices]
SHAPES, STEPS, SETTINGS = [(5, 7), (7,)], 20, {"weight_decay": 0.125}


def rate(step):
    return 0.25 / (1 + step)


def gradients(step):
    return [(noise(shape, step) + 0.25).numpy() for shape in SHAPES]


def starts():
    return [weight.detach().numpy() for weight in parameters(SHAPES)]


def assert_like_torch(name, trained, evaluated):
    weights, optimizer = build(name, SHAPES, **SETTINGS)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = rate(step)
        take_steps(weights, optimizer, [step])
    for switch, arrays in ((optimizer.train, trained), (optimizer.eval, evaluated)):
        switch()
        assert_same_moves([torch.tensor(np.asarray(each)) for each in arrays], weights, parameters(SHAPES), 1e-3)
