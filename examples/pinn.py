"""Tune a physics-informed network in float64, with L-BFGS among the candidates.

    python examples/pinn.py

It solves u'' = -f on [0, 1] with u(0) = u(1) = 0, for the f whose solution is sin(πx) + sin(5πx) / 5.
"""

import torch
from torch import nn, pi, sin

import schuss

STEPS, POINTS = 500, 128


def network():
    return nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)).double()


def step(model, x):
    x = x.detach().requires_grad_()
    u = x * (1 - x) * model(x)  # it meets the boundary conditions whatever the weights are
    [slope] = torch.autograd.grad(u.sum(), x, create_graph=True)
    [curvature] = torch.autograd.grad(slope.sum(), x, create_graph=True)
    return (curvature + pi**2 * (sin(pi * x) + 5 * sin(5 * pi * x))).square().mean()


# L-BFGS needs the same points in every step, so there is one batch.
points = torch.linspace(0, 1, POINTS, dtype=torch.float64)[:, None]
between = (points[1:] + points[:-1]) / 2
task = schuss.Task(network, step=step, train=[points], validation=[between])


def fit(model, optimizer, steps=STEPS):
    """Return the residual between the training points."""

    def closure():
        optimizer.zero_grad()
        (loss := step(model, points)).backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return step(model, between).item()


if __name__ == "__main__":
    result = schuss.compare(task, optimizers="adamw,muon,soap,lbfgs", steps=STEPS, budget=25)
    print(result)
    model = network()
    print("Residual:", fit(model, result.optimizer(model)))
