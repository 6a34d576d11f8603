"""The whole default comparison, from process start to verdict, against a plain PyTorch loop.

    python benchmarks/comparison.py [TABLE TARGET]

The usual table is Kaggle's Titanic, from SCHUSS_DATA.
"""

import sys
import tempfile

from real_tables import source
from targets import CORES, Targets, command, fastest


def plain_step_seconds(path, target):
    """One step of the same network on the same rows, at the better of one thread and all."""
    import torch
    from torch import nn

    from schuss.data.tables import draw_split, encode, load_table

    table = load_table(path, target=target)
    data = encode(table, draw_split(table, 0, 0))
    x, y = torch.from_numpy(data.train.x), torch.from_numpy(data.train.y)
    y = y.long() if table.problem == "multiclass" else y[:, None]
    losses = {"binary": nn.BCEWithLogitsLoss(), "multiclass": nn.CrossEntropyLoss(), "regression": nn.MSELoss()}
    batches = [batch for _ in range(1 + 32_000 // len(y)) for batch in torch.randperm(len(y)).split(32)]

    def loop(threads):
        torch.set_num_threads(threads)
        model = nn.Sequential(
            nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, data.outputs)
        )
        adam = torch.optim.Adam(model.parameters())
        for batch in batches:
            adam.zero_grad()
            losses[table.problem](model(x[batch]), y[batch]).backward()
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
    step = plain_step_seconds(path, target)
    print(f"{steps:,} steps: {warm:.1f} s warm, {cold:.1f} s cold; the plain loop takes {step * 1e6:.0f} µs a step")
    targets.at_least("against as many steps of the plain loop", step * steps / warm, 30)
    targets.at_most("compiling, as a share of the warm time", (cold - warm) / warm, 1)
    targets.at_most("peak memory", max(peaks), 600, " MB")
    targets.finish()


if __name__ == "__main__":
    main(*sys.argv[1:] or source("titanic_kaggle_train.csv"))
