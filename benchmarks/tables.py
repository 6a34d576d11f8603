"""Tables of awkward shapes: reading and encoding them, their baselines, and whole comparisons.

python benchmarks/tables.py [reading] [baselines] [comparisons]
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from targets import command, run_parts, seconds

# isort: split
import pandas as pd
from table_shapes import SHAPES, write

from schuss.data.tables import baseline_outputs, draw_split, encode, load_table

AWKWARD = ("wide", "many classes", "many categories")
scratch = cache(tempfile.TemporaryDirectory)


def apart(function, *arguments):
    """Call it in a new process, so that its first call is cold and its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@cache
def file_of(shape):
    apart(write, shape, path := Path(scratch().name, f"{shape}.csv"))
    return path


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def usual_pipeline(frame, table):
    """What a user of scikit-learn would write for about the same features. It leaves out the date."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers, categories = (
        [name for name, role in table.columns.items() if role == kind] for kind in ("number", "category")
    )
    scaled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(max_categories=65, handle_unknown="infrequent_if_exist", sparse_output=False, dtype="f4")
    pipeline = make_column_transformer((scaled, numbers), (one_hot, categories))
    return lambda split: pipeline.fit(frame.iloc[split.train]).transform(frame)


def time_reading(path):
    imported, started = peak_megabytes(), time.perf_counter()
    table = load_table(path, target="label")
    found = {"cold": time.perf_counter() - started, "MB": peak_megabytes() - imported}
    split, pipeline = draw_split(table, 0, 0), usual_pipeline(pd.read_csv(path), table)
    return found | {
        "read": seconds(lambda: load_table(path, target="label")),
        "pandas": seconds(lambda: pd.read_csv(path)),
        "encode": seconds(lambda: encode(table, split)),
        "scikit-learn": seconds(lambda: pipeline(split)),
    }


def reading(targets):
    found = {}
    for shape in SHAPES:
        found[shape] = times = apart(time_reading, file_of(shape))
        figures = ", ".join(f"{name} {value:.3g}" for name, value in times.items())
        print(f"       {shape}, a file of {file_of(shape).stat().st_size / 1e6:.0f} MB: {figures}")
        targets.at_most(f"{shape}: reading, of pandas' parsing alone", times["read"] / times["pandas"], 10)
        targets.at_most(f"{shape}: encoding, of scikit-learn's", times["encode"] / times["scikit-learn"], 1)
    for name in ("read", "MB"):
        growth = found["a million rows"][name] / found["100,000 rows"][name]
        targets.at_most(f"{name}, for ten times the rows", growth, 11)


def time_baselines(path):
    import sklearn.ensemble  # noqa: F401  (loading is not timed)

    table = load_table(path, target="label")
    data = encode(table, draw_split(table, 0, 0))
    return seconds(lambda: baseline_outputs(data, 0))


def baselines(targets):
    """Ten splits' baselines on two cores should add at most a fifth to a comparison of five minutes."""
    for shape in AWKWARD:
        targets.at_most(f"{shape}: one split's baselines", apart(time_baselines, file_of(shape)), 12, " s")


def comparisons(targets):
    """Adam alone, at the plan that 14 optimizers would get. It pays for all the reading and baselines."""
    command("iris", "--optimizers", "adam", "--splits", 2)  # fills the cache of compiled code
    for shape in AWKWARD:
        took, peak, found = command(file_of(shape), "--target", "label", "--optimizers", "adam")
        print(f"       {shape}: {peak:.0f} MB, {found['plan']['splits']} splits, {found['steps']:,} steps")
        targets.at_most(f"{shape}: the command", took, 75, " s")


if __name__ == "__main__":
    run_parts(reading, baselines, comparisons)
