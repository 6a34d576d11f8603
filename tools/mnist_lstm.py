"""The task on which docs/findings.md tests the thesis's variants with an LSTM: MNIST, read one row at a time."""

import torch
from torch import nn

from schuss import Task
from schuss.data.images.files import load_images

IMAGES, WIDTH = 10_000, 32


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, WIDTH, batch_first=True), nn.Linear(WIDTH, 10)

    def forward(self, rows):
        return self.head(self.lstm(rows)[0][:, -1])


mnist = load_images("mnist")
task = Task(Reader, nn.CrossEntropyLoss(), (torch.tensor(mnist.values[:IMAGES, 0]) / 255, mnist.labels[:IMAGES]))
