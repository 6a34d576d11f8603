"""The whole default comparison, from process start to verdict, against a plain PyTorch loop.

    python benchmarks/comparison.py [TABLE TARGET]

The usual table is Kaggle's Titanic, from SCHUSS_DATA.
"""

import sys
import tempfile
from itertools import pairwise

from real_tables import source
from targets import CORES, Targets, command, fastest


def plain_step_seconds(path, target, found):
    """One step of the study's network with its batches, at the better of one thread and all."""
    import torch
    from torch import nn

    import schuss

    widths = [int(each) for each in found["model"].split()[1].split("-")]
    x, y = map(torch.from_numpy, schuss.prepare(path, target, bins=None if "bins" in found["model"] else 0).train)
    size = found["plan"]["training"]["batch_size"]
    losses = {"binary": nn.BCEWithLogitsLoss(), "multiclass": nn.CrossEntropyLoss(), "regression": nn.MSELoss()}
    batches = [batch for _ in range(1 + 1000 * size // len(y)) for batch in torch.randperm(len(y)).split(size)]

    def loop(threads):
        torch.set_num_threads(threads)
        model = nn.Sequential(*[each for a, b in pairwise(widths) for each in (nn.Linear(a, b), nn.ReLU())][:-1])
        adam = torch.optim.Adam(model.parameters())
        for batch in batches:
            adam.zero_grad()
            losses[found["problem"]](model(x[batch]), y[batch]).backward()
            adam.step()

    return min(fastest({threads: lambda threads=threads: loop(threads) for threads in (1, CORES)}).values()) / len(
        batches
    )


def main(path, target):
    targets = Targets()
    with tempfile.TemporaryDirectory() as cache:
        runs = [command(path, "--target", target, NUMBA_CACHE_DIR=cache) for _ in range(3)]
    times, peaks, results = zip(*runs, strict=True)
    cold, warm, steps = times[0], min(times[1:]), results[0]["steps"]
    step = plain_step_seconds(path, target, results[0])
    print(f"{steps:,} steps: {warm:.1f} s warm, {cold:.1f} s cold; the plain loop takes {step * 1e6:.0f} µs a step")
    targets.at_least("against as many steps of the plain loop", step * steps / warm, 30)
    targets.at_most("compiling, as a share of the warm time", (cold - warm) / warm, 1)
    targets.at_most("peak memory", max(peaks), 600, " MB")
    targets.finish()


if __name__ == "__main__":
    main(*sys.argv[1:] or source("titanic_kaggle_train.csv"))
