"""What a study costs beside its runs, and how often it tells copies apart.

    python benchmarks/studies.py [memory] [overheads] [resume] [dask] [copies] [million]

The real tables come from SCHUSS_DATA.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial, wraps
from pathlib import Path
from unittest import mock

from real_tables import source
from targets import CORES, command, compare, fastest, run_parts, seconds

# isort: split
import numpy as np
from sklearn.datasets import make_classification
from table_shapes import write

from schuss.study.cache import RunCache
from schuss.study.store import Store

TITANIC = "titanic_kaggle_train.csv"


def overheads(targets):
    spent = []

    def counted(function):
        @wraps(function)
        def wrapper(*arguments):
            started = time.thread_time()
            result = function(*arguments)
            spent.append(time.thread_time() - started)
            return result

        return wrapper

    compare("iris", trials=1, splits=2)
    methods = {name: counted(getattr(Store, name)) for name in ("fact", "save_fact", "outcome", "curves", "save")}
    with mock.patch.multiple(Store, **methods), mock.patch.object(RunCache, "_key", counted(RunCache._key)):
        started = time.perf_counter()
        compare(*source(TITANIC))
        whole = time.perf_counter() - started
    targets.at_most(f"the store's processor time, of Titanic's {whole:.1f} s", 100 * sum(spent) / whole, 3, "%")
    for field in ("default", "all"):
        started = time.perf_counter()
        result = compare(*source(TITANIC), optimizers=field)
        whole = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "report.html")
            share = 100 * seconds(partial(result.report, page)) / whole
            targets.at_most(f"the page of {len(result.table)} optimizers, of the study's time", share, 10, "%")
            targets.at_most("its size", page.stat().st_size / 1e6, 8, " MB")


def memory(targets):
    (_, small, few), (_, large, many) = (command("diabetes", "--trials", n, "--epochs", 20) for n in (12, 120))
    what = f"peak memory with {many['runs']:,} runs, of the {small:.0f} MB with {few['runs']:,}"
    targets.at_most(what, large / small, 1.1)


def resume(targets):
    """A finished study is run again in its folder, and so only reads the table, replays its rounds and reports."""
    path, target = source(TITANIC)
    with tempfile.TemporaryDirectory() as folder:
        first, *again = (command(path, "--target", target, folder=folder)[0] for _ in range(3))
    imports = "import numba, pandas, scipy.stats, sklearn.model_selection"
    floor = min(seconds(partial(subprocess.run, [sys.executable, "-c", imports], check=True)) for _ in range(2))
    what = f"resuming Titanic's {first:.1f} s takes {min(again):.2f} s, of importing the libraries"
    targets.at_most(what, min(again) / floor, 2.5)


def dask(targets):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        run = partial(compare, *source(TITANIC))
        times = fastest({"local": run, "dask": partial(run, scheduler=client)}, rounds=2)
    what = f"{CORES} one-core workers on Titanic ({times['dask']:.1f} s), of the local speed"
    targets.at_least(what, 100 * times["local"] / times["dask"], 85, "%")


def copies(targets):
    for plan, given in (("the default plan", {}), ("5 splits of 4 trials", {"trials": 4, "splits": 5, "seeds": 1})):
        tables = (make_classification(300, 8, flip_y=0.2, random_state=seed) for seed in range(100))
        options = {"optimizers": "a=adam,b=adam,c=adam", "hidden": 16, **given}
        apart = [
            not compare(table, seed=seed, **options).table.tied_with_best.all() for seed, table in enumerate(tables)
        ]
        targets.at_most(f"three copies of Adam told apart in 100 studies at {plan}", 100 * np.mean(apart), 5, "%")


def million(targets):
    with tempfile.TemporaryDirectory() as folder:
        write("a million rows", path := Path(folder, "table.csv"))
        whole, peak, found = command(path, "--target", "label")
    print(f"       {found['plan']}, peak {peak:.0f} MB, gain {found['recommendation']['gain']}, {found['baselines']}")
    targets.at_most("the default comparison of a million rows", whole / 60, 15, " min")


if __name__ == "__main__":
    run_parts(memory, resume, overheads, dask, copies, million)
