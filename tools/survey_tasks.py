"""The models from which the search's starting points are learnt. None shares its model or data with a benchmark's.

All of them can be stacked, so that a GPU trains a hundred runs at once.
"""

import sysconfig
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import torch
from sklearn.datasets import load_sample_image
from torch import nn
from torch.nn import functional
from torch.nn.functional import cross_entropy, mse_loss

import schuss
from schuss.data.images.files import load_images


def generator():
    return torch.Generator().manual_seed(0)


def task(model, step, data, held_out):
    """The last rows are held out."""
    data = data if isinstance(data, tuple) else (data,)
    train, validation = (tuple(each[rows] for each in data) for rows in (slice(-held_out), slice(-held_out, None)))
    return schuss.Task(model, step=step, train=train, validation=validation, pretrained=False)


def classify(model, batch):
    return cross_entropy(model(batch[0]), batch[1])


def regress(model, batch):
    return mse_loss(model(batch[0]), batch[1])


def mlp(*widths, activation=nn.GELU):
    return nn.Sequential(*[each for a, b in pairwise(widths) for each in (nn.Linear(a, b), activation())][:-1])


@cache
def source_code(length):
    """Windows of the source of Python's standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = torch.frombuffer(bytearray(b"".join(each.read_bytes() for each in files)), dtype=torch.uint8)
    rows = text[: len(text) // length * length].view(-1, length).clamp(max=127).long()
    return rows[torch.randperm(len(rows), generator=generator())]


@cache
def mnist(rows):
    """At 14 by 14 pixels."""
    images = load_images("mnist")
    return functional.avg_pool2d(torch.tensor(images.values[:rows]) / 255, 2), torch.tensor(images.labels[:rows])


class Layer(nn.Module):
    """Attention and SwiGLU, each after a norm."""

    def __init__(self, width, causal):
        super().__init__()
        self.norms, self.causal = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2)), causal
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        h = self.norms[0](x)
        q, k, v = (each(h).unflatten(2, (-1, 16)).transpose(1, 2) for each in (self.q, self.k, self.v))
        scores = q @ k.mT / 4
        if self.causal:
            scores = scores + torch.full(scores.shape[-2:], -1e4, device=x.device).triu(1)
        x = x + self.o((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Transformer(nn.Module):
    def __init__(self, width, layers, tokens, length, causal=True):
        super().__init__()
        self.embedding, self.position = nn.Embedding(tokens, width), nn.Parameter(torch.randn(length, width) / 20)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.body = nn.Sequential(*(Layer(width, causal) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, tokens)

    def forward(self, x):
        return self.head(self.body(self.embedding(x) + self.position))


def next_byte(model, batch):
    return cross_entropy(model(batch[0][:, :-1]).flatten(0, 1), batch[0][:, 1:].flatten())


def decoder(width, layers):
    return task(partial(Transformer, width, layers, 128, 32), next_byte, source_code(33), 256)


def sorter():
    x = torch.randint(32, (20_000, 12), generator=generator())

    def step(model, batch):
        return cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten())

    return task(partial(Transformer, 32, 2, 32, 12, False), step, (x, x.sort().values), 512)


def n_gram(width):
    def model():
        return nn.Sequential(nn.Embedding(128, 8), nn.Flatten(), mlp(64, width, width, 128))

    rows = source_code(9)
    return task(model, classify, (rows[:, :-1], rows[:, -1]), 8192)


class Recurrent(nn.Module):
    """An LSTM, written out."""

    def __init__(self, width=48):
        super().__init__()
        self.embedding, self.gates = nn.Embedding(128, width), nn.Linear(2 * width, 4 * width)
        self.head = nn.Linear(width, 128)

    def forward(self, tokens):
        inputs, states = self.embedding(tokens).unbind(1), []
        h = c = torch.zeros_like(inputs[0])
        for x in inputs:
            i, f, o, new = self.gates(torch.cat([x, h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * new.tanh()
            states.append(h := o.sigmoid() * c.tanh())
        return self.head(torch.stack(states, 1))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def resnet(rows):
    def model():
        def unit(a, b, stride=1):
            return nn.Conv2d(a, b, 3, stride, 1), nn.GroupNorm(4, b), nn.ReLU()

        body = *unit(1, 16, 2), Residual(*unit(16, 16)), *unit(16, 24, 2)
        return nn.Sequential(*body, nn.Flatten(), nn.Linear(384, 10))

    return task(model, classify, mnist(rows + 2000), 2000)


def overfitted():
    x, y = mnist(6000)
    return task(partial(mlp, 196, 96, 96, 10, activation=nn.ReLU), classify, (x.flatten(1), y), 4000)


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = mlp(196, 64, 16), mlp(8, 64, 196)

    def forward(self, x, noise):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        logits = self.decoder(mean + noise * (log_variance / 2).exp())
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(1) / 2
        return ((functional.softplus(logits) - x * logits).sum(1) + divergence).mean()


def vae():
    x = mnist(40_000)[0].flatten(1)
    return task(VAE, lambda model, batch: model(*batch), (x, torch.randn(len(x), 8, generator=generator())), 2048)


class Sine(nn.Module):
    def forward(self, x):
        return (3 * x).sin()


def photograph():
    """A network of sines that maps a pixel's place to its colour."""
    colours = torch.tensor(load_sample_image("flower.jpg")[::2, ::2].copy()) / 255
    places = torch.cartesian_prod(*(torch.linspace(-3, 3, length) for length in colours.shape[:2]))
    order = torch.randperm(len(places), generator=generator())
    data = places[order], colours.flatten(0, 1)[order]
    return task(partial(mlp, 2, 48, 48, 48, 3, activation=Sine), regress, data, 4096)


def derivatives(model, x):
    """A tanh network's value, and its first and second derivatives along each input."""
    first = torch.eye(x.shape[1], device=x.device)[:, None].expand(-1, len(x), -1)
    second = torch.zeros_like(first)
    for layer in model:
        x = layer(x)
        if isinstance(layer, nn.Linear):
            first, second = first @ layer.weight.T, second @ layer.weight.T
        else:
            first, second = (1 - x**2) * first, (1 - x**2) * (second - 2 * x * first**2)
    return x[:, 0], first[..., 0], second[..., 0]


def oscillator():
    """u'' + u' + 25 u = 0 from u = 1 at rest, on one batch."""

    def step(model, batch):
        u, [speed], [acceleration] = derivatives(model, batch[0])
        return ((acceleration + speed + 25 * u) / 25).square().mean() + (u[0] - 1) ** 2 + speed[0] ** 2 / 25

    sets = {name: [(torch.linspace(-1, 1, count)[:, None],)] for name, count in (("train", 64), ("validation", 101))}
    return schuss.Task(partial(mlp, 1, 24, 24, 24, 1, activation=nn.Tanh), step=step, **sets, pretrained=False)


def burgers():
    def step(model, batch):
        t, x = batch[0].T
        ends = torch.stack([t, x.sign()], 1), torch.stack([0 * t, x], 1)
        u, (u_t, u_x), (_, u_xx) = derivatives(model, batch[0])
        edges = model(ends[0]).square().mean() + (model(ends[1])[:, 0] + (torch.pi * x).sin()).square().mean()
        return (u_t + u * u_x - 0.1 * u_xx).square().mean() + 10 * edges

    points = torch.rand(50_000, 2, generator=generator()) * torch.tensor([1, 2]) - torch.tensor([0, 1])
    return task(partial(mlp, 2, 32, 32, 32, 1, activation=nn.Tanh), step, points, 2048)


def teacher(noise, rows):
    """A regression on the outputs of a random network."""
    x = torch.randn(rows + 4096, 12, generator=(draws := generator()))
    y = (x @ torch.randn(12, 16, generator=draws) / 3).tanh() @ torch.randn(16, 2, generator=draws) / 3
    return task(partial(mlp, 12, 64, 64, 2), regress, (x, y + noise * torch.randn(y.shape, generator=draws)), 4096)


class Adapted(nn.Module):
    """A frozen layer plus a product of low rank."""

    def __init__(self, layer):
        super().__init__()
        for name in ("weight", "bias"):
            self.register_buffer(name, getattr(layer, name).detach().clone())
        self.down, self.up = nn.Linear(layer.in_features, 4, bias=False), nn.Linear(4, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return functional.linear(x, self.weight, self.bias) + self.up(self.down(x))


def adapters():
    """A network that has learnt upright digits is adapted to transposed ones."""
    (x, y), _ = mnist(20_000), torch.manual_seed(0)
    network = mlp(196, 96, 96, 10)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for rows in torch.randint(10_000, (600, 64)):
        optimizer.zero_grad()
        cross_entropy(network(x[rows].flatten(1)), y[rows]).backward()
        optimizer.step()

    def model():
        return nn.Sequential(Adapted(network[0]), nn.GELU(), Adapted(network[2]), nn.GELU(), nn.Linear(96, 10))

    return task(model, classify, (x[10_000:].mT.flatten(1), y[10_000:]), 4000)


TASKS = {  # with the steps and the batch size
    "decoder": (partial(decoder, 32, 2), 400, 16),
    "sorter": (sorter, 200, 32),
    "n-gram": (partial(n_gram, 48), 800, 128),
    "lstm": (lambda: task(Recurrent, next_byte, source_code(13), 1024), 300, 32),
    "resnet": (partial(resnet, 3000), 400, 32),
    "overfitted": (overfitted, 500, 64),
    "vae": (vae, 500, 64),
    "photograph": (photograph, 600, 256),
    "oscillator": (oscillator, 600, None),
    "burgers": (burgers, 800, 128),
    "teacher": (partial(teacher, 0.03, 50_000), 1000, 64),
    "noisy-teacher": (partial(teacher, 0.3, 2000), 500, 32),
    "adapters": (adapters, 200, 32),
}
TABLES = {  # with their targets
    "Admission_Predict_Ver1.1.csv": "Chance of Admit",
    "titanic_kaggle_train.csv": "Survived",
    "winequality-red.csv": "quality",
    "water_potability.csv": "Potability",
    "digits": None,
    "Telco-Customer-Churn.csv": "Churn",
    "SeoulBikeData.csv": "Rented Bike Count",
}
