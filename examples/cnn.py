"""Tune a CNN on handwritten digits, with augmentation, and a head that learns three times as fast as the rest.

python examples/cnn.py
"""

from itertools import chain, islice, repeat

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import schuss

STEPS, BATCH_SIZE = 300, 32
digits = load_digits()
images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)


class Digits(Dataset):
    def __init__(self, rows, augment=False):
        self.images, self.labels, self.augment = images[rows], labels[rows], augment

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        image = self.images[i]
        if self.augment:
            top, left = torch.randint(3, (2,)).tolist()
            image = functional.pad(image, (1, 1, 1, 1))[:, top : top + 8, left : left + 8]
        return image, self.labels[i]


class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 16, 10))

    def forward(self, x):
        return self.head(self.features(x))


def groups(model):
    return [{"params": model.features.parameters()}, {"params": model.head.parameters(), "lr_scale": 3}]


training = DataLoader(Digits(slice(1200), augment=True), BATCH_SIZE, shuffle=True)
validation, test = DataLoader(Digits(slice(1200, 1500)), 100), DataLoader(Digits(slice(1500, None)), 100)
task = schuss.Task(CNN, nn.CrossEntropyLoss(), training, test, validation=validation, groups=groups)


def fit(model, optimizer, steps=STEPS):
    """Return the test loss."""
    for x, y in islice(chain.from_iterable(repeat(training)), steps):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    with torch.no_grad():
        total = sum(functional.cross_entropy(model.eval()(x), y, reduction="sum").item() for x, y in test)
    return total / len(test.dataset)


if __name__ == "__main__":
    result = schuss.compare(task, steps=STEPS, budget=25)
    print(result)
    model = CNN()
    print("Test loss:", fit(model, result.optimizer(model)))
