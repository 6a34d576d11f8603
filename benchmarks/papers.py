"""The papers' experiments against the tools that their authors used.

The peers would take many minutes, so a part of their work is timed and scaled: 10 of Keras's 1,000 epochs for each
optimizer, after one that compiles, and 5,000 steps of each NumPy rule. Schuss's times are whole, into a new folder,
with its compiled code in the cache. Run it with any of: fatima, rosenbrock, xor, cost.

`cost` times a whole training step of the thesis's networks on one core, with Adam and with its two best variants.

`misses` and `dropout` time nothing. They look into the results that differ from the papers'.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from unittest import mock

from targets import Targets, seconds  # isort: skip

import numpy as np

from schuss.papers import reproduce_elderman
from schuss.papers.elderman.entrants import choice_of
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.fatima import protocol, rows
from schuss.papers.fatima.defaults import KERAS
from schuss.papers.laboratory import Options, laboratory, to_the_end
from schuss.papers.printed import printed
from schuss.tasks.image_catalogue import BATCH_SIZE
from schuss.tasks.runs import Run
from schuss.tasks.tables import given_split_workload

KERAS_EPOCHS, NUMPY_STEPS, SEEDS = 10, 5000, 20


def keras_epochs():
    """The seconds of each optimizer's median epoch."""
    import keras

    data, found = rows.encoded(rows.table_for(None, None)), []
    for name in KERAS:
        widths = [*((width, "relu") for width in protocol.NETWORK.hidden), (1, "sigmoid")]
        model = keras.Sequential([keras.layers.Dense(*each, kernel_initializer="random_uniform") for each in widths])
        model.compile(name, "binary_crossentropy", metrics=["accuracy"])
        ends = []
        clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_, ends=ends: ends.append(time.perf_counter()))
        held_out = (data.validation.x, data.validation.y)
        model.fit(data.train.x, data.train.y, protocol.BATCH_SIZE, 1 + KERAS_EPOCHS, 0, [clock], 0, held_out)
        found.append(float(np.median(np.diff(ends))))
    return found


@contextmanager
def scratch_laboratory():
    with tempfile.TemporaryDirectory() as folder, laboratory("", {}, Options(out=folder, progress=False)) as opened:
        yield opened


def titanic_workload():
    table = rows.table_for(None, None)
    return given_split_workload(table, rows.encoded(table), protocol.NETWORK)


def seven_runs():
    with scratch_laboratory() as opened:
        protocol.train(opened, titanic_workload(), 1, protocol.EPOCHS)


def fatima(targets):
    peers = {}
    for backend in ("jax", "torch"):
        environment = os.environ | {"KERAS_BACKEND": backend}
        output = subprocess.check_output([sys.executable, __file__, "keras"], env=environment)
        peers[backend] = protocol.EPOCHS * sum(json.loads(output.splitlines()[-1]))
        print(f"Keras's fit on {backend}: {peers[backend]:.0f} s, scaled from {KERAS_EPOCHS} epochs, without compiling")
    seven_runs()
    print(f"Schuss: {(ours := seconds(seven_runs)):.2f} s")
    targets.at_least("Fatima's seven runs against Keras's faster backend", min(peers.values()) / ours, 100)


def numpy_step_seconds(name, settings):
    """One start at a time, with the rule's own arithmetic on arrays of two. It goes on past the minimum."""
    history, _, base = name.rpartition("-")
    lr, keep = settings["lr"], settings.get("rho", settings.get("alpha", 0.999))
    momentum, p = settings.get("momentum"), settings.get("p", 2.0)
    collect, root = {
        "": (np.square, np.sqrt),
        "abs": (np.abs, np.sqrt),
        "exp": (lambda g: np.exp(np.minimum(np.abs(g), 700)), np.log),
    }.get(history, (lambda g: np.abs(g) ** p, lambda v: v ** (1 / p)))
    w, low, high = np.array([1.9, 2.8]), np.array([-2.0, -1.0]), np.array([2.0, 3.0])
    m, v, extra, reached = np.zeros(2), np.full(2, float(history == "exp")), np.zeros(2), False
    is_descent, is_nesterov = base in ("sgd", "momentum", "nesterov", "handbrake"), base.startswith("na")
    started = time.perf_counter()
    for _ in range(NUMPY_STEPS):
        x, y = w.tolist()
        across = y - x * x
        reached |= (1 - x) ** 2 + 100 * across**2 < 1e-3
        g = np.array([-2 * (1 - x) - 400 * x * across, 200 * across])
        if is_descent:
            m = momentum * m + g if momentum else g
            step = g + momentum * m if base == "nesterov" else m
        elif base == "adadelta":
            v = keep * v + (1 - keep) * collect(g)
            step = g / root(v + 1e-8) * root(extra + 1e-8)
            extra = keep * extra + (1 - keep) * collect(step)
        elif base in ("adagrad", "rmsprop"):
            v = v + collect(g) if base == "adagrad" else keep * v + (1 - keep) * collect(g)
            step = g / (root(v) + 1e-8)
        else:
            m = 0.9 * m + 0.1 * g
            v = keep * v + (1 - keep) * collect(g)
            step = (0.9 * m + 0.1 * g if is_nesterov else m) / (root(v) + 1e-8)
        w = np.minimum(np.maximum(w - lr * step, low), high)
    return (time.perf_counter() - started) / NUMPY_STEPS


def timed(experiments, **options):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        result = reproduce_elderman(experiments, out=folder, progress=False, **options)
        return time.perf_counter() - started, result


def rosenbrock(targets):
    timed(["A"])
    ours, result = timed(["A"])
    lines = result.measurements["A"].lines
    # The loop leaves out bias corrections, maxima, the brake and changing exponents, which would only slow it.
    peer = sum(sum(line.by_run) * min(numpy_step_seconds(line.label, line.params) for _ in range(3)) for line in lines)
    print(f"A: {sum(sum(line.by_run) for line in lines):,.0f} steps. NumPy on one core: {peer:.0f} s, scaled")
    print(f"Schuss, with its figures and its page: {ours:.2f} s")
    targets.at_least("A against a NumPy loop", peer / ours, 100)


def xor(targets):
    reproduce = [sys.executable, "-m", "schuss", "reproduce", "elderman", *"ABCDE", "--out"]
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(lambda: subprocess.run([*reproduce, folder], check=True, capture_output=True))
    targets.at_most("the command for A to E", taken, 120, " s")


def cost(_):
    names = ("adam", "lp-adam", "lada-adam")
    for key in "HJLO":
        experiment, times = EXPERIMENTS[key], {name: [] for name in names}
        workload, entrants = experiment.workload("cpu"), choice_of(names).entrants(experiment, tune=False)
        for entrant in entrants * 5:
            [outcome] = workload.train([Run(entrant.rule, entrant.whole_point, 0, 0, False, to_the_end(1, BATCH_SIZE))])
            times[entrant.name].append(outcome.seconds / outcome.steps)
        adam, flops = min(times["adam"]), workload.cost.flops_per_row * BATCH_SIZE
        ratios = ", ".join(f"{name} {min(times[name]) / adam:.2f}x" for name in names[1:])
        print(f"{key}: Adam takes {adam * 1e6:,.0f} µs a step ({flops / adam / 1e9:.0f} GFLOP/s); {ratios}")


def dropout(_):
    """Experiment N's two rows that differ, scored with dropout left on."""
    import torch

    experiment = EXPERIMENTS["N"]
    workload, training = experiment.workload("cpu"), to_the_end(experiment.length.epochs, BATCH_SIZE)
    with mock.patch.object(torch.nn.Dropout, "train", lambda layer, mode: layer):
        for entrant in choice_of("handbrake,exp-adam").entrants(experiment, tune=False):
            curves = workload.train([Run(entrant.rule, entrant.whole_point, 0, 0, True, training)])[0].curves
            accuracy, cost = 100 * curves.validation_accuracy.max(), curves.validation_loss.min()
            print(f"N, {entrant.name}, with dropout on: best test accuracy {accuracy:.2f}%, lowest cost {cost:.4f}")


def misses(_):
    rows_of_a = [timed(["A"], seed=seed)[1].table.set_index("optimizer") for seed in range(SEEDS)]
    print("A, rows that agree, by seed:", [int(each.agrees.sum()) for each in rows_of_a])
    for name in ("sgd", "adadelta", "namsgrad", "lp-adadelta"):
        failed = 100 - np.mean([each.loc[name, "columns.converged"] for each in rows_of_a])
        print(f"A, {name}: {failed:.2f}% of {SEEDS * 400:,} starts fail")
    for seed in (1, 2, 3):
        print(f"C, seed {seed}:", timed(["C"], optimizers="lp-adam,exp-adam", seed=seed)[1].table.measured.tolist())

    with scratch_laboratory() as opened:
        for key, name, change in (("A", "nesterov", {"lr": 0.0012}), ("E", "lp-rmsprop", {"p": 3.0, "p_limit": 3.0})):
            experiment = EXPERIMENTS[key]
            [entrant], (runs, epochs) = choice_of(name).entrants(experiment, tune=False), experiment.length
            with opened.bench(experiment.workload(None)) as bench:
                point = (*entrant.whole_point, *change.items())
                [found] = bench.finish([bench.runs(entrant.rule, point, to_the_end(epochs, 4), runs, observed=False)])
            print(f"{key}, {name} with {change}: {np.mean([outcome.steps for outcome in found]):.0f} steps")

        def finals(name):
            courses = protocol.train(opened, titanic_workload(), SEEDS, protocol.EPOCHS)[name][1]
            return np.column_stack([courses.values[each][:, -1] for each in protocol.ACCURACIES])

        paper = printed("fatima", "titanic", "titanic")
        near = sum((abs(finals(name) - list(paper[name].values())) <= 3).all(axis=1) for name in KERAS)
        print("Titanic, optimizers that agree, by seed:", near.tolist())
        KERAS["adagrad"][1].update(lr=0.01, initial_accumulator_value=0.0, eps=1e-7)
        print("Titanic, Adagrad at 0.01 from a sum of 0, medians:", np.median(finals("adagrad"), axis=0).round(1))


if __name__ == "__main__":
    if sys.argv[1:] == ["keras"]:
        print(json.dumps(keras_epochs()))
    else:
        parts, targets = {part.__name__: part for part in (fatima, rosenbrock, xor, cost, dropout, misses)}, Targets()
        for name in sys.argv[1:] or ("fatima", "rosenbrock", "xor", "cost"):
            parts[name](targets)
        targets.finish()
