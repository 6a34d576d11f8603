"""Tune a GRU that forecasts the next 6 hours of a made-up load from the last 24.

    python examples/forecaster.py

The windows overlap, so Schuss splits them in blocks with gaps. A random split would test on hours that it trained on.
"""

import torch
from torch import nn

import schuss

PAST, FUTURE = 24, 6
STEPS, BATCH_SIZE = 300, 32

hours = torch.arange(8760.0)
noise = torch.randn(len(hours), generator=torch.Generator().manual_seed(0))
weather = torch.nn.functional.conv1d(noise[None], 0.9 ** torch.arange(49.0).flip(0)[None, None], padding=48)[0, :8760]
load = torch.sin(hours * torch.pi / 12) * (1 + 0.3 * torch.sin(hours * torch.pi / 84)) + 0.15 * weather
windows = load.unfold(0, PAST + FUTURE, 1)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(1, 32, batch_first=True), nn.Linear(32, FUTURE)

    def forward(self, past):
        return self.head(self.gru(past[..., None])[1][0])


task = schuss.Task(Forecaster, nn.MSELoss(), (windows[:, :PAST], windows[:, PAST:]), clip=1.0)


def fit(model, optimizer, batches):
    for rows in batches:
        optimizer.zero_grad()
        task.loss(model(windows[rows, :PAST]), windows[rows, PAST:]).backward()
        optimizer.step()


if __name__ == "__main__":
    result = schuss.compare(task, steps=STEPS, batch_size=BATCH_SIZE, budget=25)
    print(result)
    model = Forecaster()
    fit(model, result.optimizer(model), torch.randint(len(windows), (STEPS, BATCH_SIZE)))
    print("The next hours:", model(load[None, -PAST:]).detach()[0])
