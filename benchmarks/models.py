"""Training steps per second of PyTorch models on all cores: Schuss's workloads against plain PyTorch loops.

The plain loops have their data in memory as floats, count with the better of PyTorch's default and fused Adam, and
are never validated. Each run is one epoch. Schuss's time includes shuffling, validating, and setting each run up.
Starting worker processes is left out on both sides. Name models on the command line to time only those.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from targets import CORES, Targets, fastest

# isort: split
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from schuss import Task
from schuss.engines.pytorch.image_networks import cifar10_cnn
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study.executors import local_executor
from schuss.study.jobs import Job
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run


class Reader(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.embedding, self.body, self.head = nn.Embedding(1000, 64), body, nn.Linear(64, 10)

    def forward(self, tokens):
        states = self.body(self.embedding(tokens))
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


def lstm():
    return Reader(nn.LSTM(64, 64, batch_first=True))


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return Reader(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False))


def mlp():
    return nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


# model, shape of a row, batch size, steps in a run, runs, whether the peer is one loop a core, the target
MODELS = {
    "cnn": (cifar10_cnn, (3, 32, 32), 128, 64, 16, False, 2.0),
    "lstm": (lstm, (32,), 32, 200, 4 * CORES, True, 1.0),
    "transformer": (transformer, (32,), 32, 100, 2 * CORES, True, 1.0),
    "mlp": (mlp, (30,), 32, 200, 32 * CORES, True, 1.0),
}


@cache
def data(name):
    """One epoch's rows. Random values take as long as real ones."""
    _, shape, batch_size, steps, *_ = MODELS[name]
    rows, random = steps * batch_size * 5 // 4, torch.Generator().manual_seed(0)
    tokens = name in ("lstm", "transformer")
    x = torch.randint(1000, (rows, *shape), generator=random) if tokens else torch.randn(rows, *shape, generator=random)
    return x, torch.randint(10, (rows,), generator=random)


def plain_run(name, fused, threads):
    torch.set_num_threads(threads)
    (make, _, batch_size, steps, *_), (x, y) = MODELS[name], data(name)
    model = make()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    for rows in torch.randperm(len(y)).split(batch_size)[:steps]:
        optimizer.zero_grad()
        cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


def compare(name, targets, processes):
    make, _, batch_size, steps, count, loop_a_core, target = MODELS[name]
    x, y = data(name)
    workload = workload_for(Task(make, cross_entropy, (x, y), test=(x[:8], y[:8])), device="cpu")
    training, taken = Training(1, batch_size), []
    runs = [Run(find("adam"), (("lr", 1e-3 + 1e-5 * i),), i % CORES, 0, False, training) for i in range(count)]

    def schuss():
        jobs = [Job("train", group[0].split, tuple(group)) for group in workload.groups(runs, executor.device)]
        outcomes = [outcome for done in executor.finish(jobs) for outcome in done.value]
        taken[:] = [outcome.steps for outcome in outcomes]
        assert not any(outcome.diverged for outcome in outcomes)

    def plain(fused):
        if loop_a_core:
            return lambda: list(processes.map(plain_run, *zip(*[(name, fused, 1)] * count, strict=True)))
        return lambda: [plain_run(name, fused, CORES) for _ in range(count)]

    with local_executor(workload, CORES, "cpu") as executor:
        times = fastest({"Schuss": schuss, "default Adam": plain(None), "fused Adam": plain(True)}, rounds=3)
    times["Schuss"] *= count * steps / sum(taken)  # a stratified split can be a few rows off
    print(f"{name}: " + "; ".join(f"{who} {time / count / steps * 1e6:.0f} µs a step" for who, time in times.items()))
    peer = "one plain loop a core" if loop_a_core else "a plain loop on all cores"
    ratio = min(times["default Adam"], times["fused Adam"]) / times["Schuss"]
    targets.at_least(f"{name}, {count} runs, against {peer}", ratio, target)


def main():
    targets = Targets()
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as processes:
        for name in sys.argv[1:] or MODELS:
            compare(name, targets, processes)
    targets.finish()


if __name__ == "__main__":
    main()
