"""What Schuss adds to a user's own training loop, and how soon and how well it tells a study's time.

python benchmarks/own_tasks.py [overhead] [estimate] [large] [interfaces]
"""

import contextlib
import re
import runpy
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from targets import command, fastest, run_parts, seconds

# isort: split
import torch

import schuss
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study.executors import local_executor
from schuss.study.jobs import Job
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
POINT = (("lr", 0.003), ("schedule.warmup", 0.05), ("schedule.decay", 0.5))
# A GPT of 100 million weights, with the example's data.
LARGE = f"""
import runpy, schuss
gpt = runpy.run_path({str(EXAMPLES / "gpt.py")!r})
sets = dict(train=gpt["get_batch"], validation=gpt["held_out"][:8])
task = schuss.Task(lambda: gpt["GPT"](768, 14), step=gpt["step"], groups=gpt["groups"], clip=1.0, **sets)
"""
SMALL = """
import schuss, torch
from torch import nn
x = torch.randn(2000, 8, generator=torch.Generator().manual_seed(0))
def model(width):
    return nn.Sequential(nn.Linear(8, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))
task = schuss.Task(model, nn.MSELoss(), (x, x[:, :1] * x[:, 1:2]))
"""
UNITS = {"h": 3600, "min": 60, "s": 1}


def plain_run(name, names, task):
    """The example's own loop, with the same optimizer and the same validation."""
    model, schedule = task.model(), schuss.Schedule(names["STEPS"], 0.05, 0.5)
    optimizer = schuss.optim.create("adamw", model, groups=task.groups, lr=0.003, clip=task.clip, schedule=schedule)
    if name != "forecaster":
        return names["fit"](model, optimizer)
    windows = names["windows"]
    names["fit"](model, optimizer, torch.randint(len(windows), (names["STEPS"], names["BATCH_SIZE"])))
    with torch.no_grad():
        return [task.loss(model(rows[:, :24]), rows[:, 24:]) for rows in windows[: len(windows) // 5].split(128)]


def as_function(fit, task, run):
    model = task.model()
    return fit(model, run.optimizer(model, groups=task.groups))


def overhead(targets):
    """A trial, from handing it to a worker until its outcome is back, against the loop in this process."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("gpt", "cnn", "pinn", "forecaster", "gpt as a function"):
            names = runpy.run_path(str(EXAMPLES / f"{name.split()[0]}.py"))
            task = source = names["task"]
            plain, options = partial(plain_run, name, names, task), {"batch_size": names.get("BATCH_SIZE")}
            if "function" in name:
                source, options = partial(as_function, names["fit"], task), {}
                plain = partial(plain_run, name, names, replace(task, clip=None))
            workload = workload_for(source, steps=names["STEPS"], **options)
            run = Run(find("adamw"), POINT, 0, 0, False, Training(1, workload.cost.batch_size, steps=names["STEPS"]))
            with local_executor(workload, 1, "cpu") as executor:

                def ours(run=run, executor=executor):
                    [done] = executor.finish([Job("train", 0, (run,))])
                    assert not done.value[0].diverged, done.value[0].error

                times = fastest({"ours": ours, "plain": plain}, rounds=5)
            line = f"{name}: a run takes {times['ours']:.2f} s; of the plain loop's time"
            targets.at_most(line, times["ours"] / times["plain"], 1.03)


def study(source, options, folder, finish=True):
    """The seconds until the estimate is printed, the estimate, and the seconds from there to the end."""
    line, started = [sys.executable, "-m", "schuss", "compare", source, *options.split()], time.perf_counter()
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        found = next(filter(None, (re.match(r"Expected time: about (\d+) (\w+)", each) for each in process.stderr)))
        told = time.perf_counter()
        if finish:
            process.stderr.read()
        else:
            process.kill()
    return told - started, int(found[1]) * UNITS[found[2]], time.perf_counter() - told


def report_estimate(targets, what, expected, taken):
    line = f"{what}: {expected} s expected, {taken:.0f} s taken; the larger of the smaller"
    targets.at_most(line, max(expected / taken, taken / expected), 1.5)


def estimate(targets):
    for source, options in (
        ("gpt.py", "--steps 200 --batch-size 8 --budget 16"),
        ("cnn.py", "--steps 300 --minutes 0.5"),
        ("pinn.py", "--optimizers adam,soap,lbfgs --steps 800 --splits 2 --seeds 1 --trials 4"),
        ("forecaster.py", "--steps 300 --budget 16 --equal time"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            report_estimate(targets, source, *study(str(EXAMPLES / source), options, folder)[1:])


def large(targets):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.py").write_text(LARGE)
        waited, _, _ = study("large.py", "--steps 1000 --batch-size 8", folder, finish=False)
        targets.at_most(
            "the plan and the estimate for 100 million weights and the default optimizers", waited, 20, " s"
        )
        options = "--optimizers adamw --steps 6 --batch-size 8 --splits 2 --seeds 1 --trials 2"
        report_estimate(targets, "100 million weights", *study("large.py", options, folder)[1:])


def interfaces(targets):
    """A carried recipe on a model so small that Schuss's own work shows: with nothing compiled, and then again."""
    options = {"steps": 200, "budget": 20, "sizes": "16,32", "for_size": 128}
    flags = [each for name, value in options.items() for each in (f"--{name.replace('_', '-')}", value)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "small.py")).write_text(SMALL)
        cold, warm = (command(path, *flags, NUMBA_CACHE_DIR=f"{folder}/cache")[0] for _ in range(2))
        run = partial(schuss.compare, runpy.run_path(str(path))["task"], **options, progress=False)
        run(out=Path(folder, "first"))
        python, again = (seconds(partial(run, out=Path(folder, "second"))) for _ in range(2))
    print(f"       the command: {cold:.1f} s cold, {warm:.1f} s warm; Python: {python:.1f} s, {again:.1f} s to resume")
    targets.at_most("the cold command, of the warm one's time", cold / warm, 2)


if __name__ == "__main__":
    run_parts(overhead, estimate, large, interfaces)
