"""The convolutional networks of the thesis's chapter 8."""

from torch import nn


def mnist_cnn() -> nn.Module:
    """Experiment N, with the five kernels that the thesis prints for its first layer."""
    return nn.Sequential(
        *(nn.Conv2d(1, 5, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(5, 20, 5), nn.Dropout(), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Dropout(), nn.Linear(50, 10)),
    )


def cifar10_cnn(batch_norm: bool = False) -> nn.Module:
    """Experiment O."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 6), (6, 16)):
        layers += [nn.Conv2d(inputs, outputs, 5), *[nn.BatchNorm2d(outputs)] * batch_norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(400, 10))


def cifar10_cnn_bn() -> nn.Module:
    """Experiment P."""
    return cifar10_cnn(batch_norm=True)
