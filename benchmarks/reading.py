"""Time and peak memory of reading a CSV file, and of splitting and encoding it, at two sizes.

python benchmarks/reading.py [ROWS ...]
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from schuss.tasks.tables import draw_split, encode, load_table


def write_table(path: Path, rows: int) -> None:
    """Write 14 columns: an identifier, 8 numbers with blanks, 3 categories, a date and the target."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(rows, 8)).round(5)
    frame = pd.DataFrame(np.where(rng.random((rows, 8)) < 0.02, np.nan, numbers)).add_prefix("x")
    frame.insert(0, "customer", [f"C-{number:08}" for number in rng.permutation(rows)])
    for levels in (2, 10, 200):
        frame[f"kind{levels}"] = np.array([f"kind {level}" for level in range(levels)])[rng.integers(levels, size=rows)]
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=rows)
    frame["label"] = np.where(numbers[:, 0] * numbers[:, 1] > rng.normal(size=rows), "yes", "no")
    frame.to_csv(path, index=False)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(path: Path) -> str:
    imports, start = peak_megabytes(), time.perf_counter()
    table = load_table(path, target="label")
    loaded, peak = time.perf_counter(), peak_megabytes()
    split = draw_split(table, seed=0, index=0)
    drawn = time.perf_counter()
    encode(table, split)
    return (
        f"| {table.rows:,} | {path.stat().st_size / 1e6:.0f} | {loaded - start:.2f} | {peak:.0f} "
        f"| {peak - imports:.0f} | {drawn - loaded:.3f} | {time.perf_counter() - drawn:.2f} |"
    )


def main() -> None:
    print("| Rows | File, MB | Reading, s | Peak, MB | Above imports, MB | A split, s | Encoding, s |")
    print("|---" * 7 + "|")
    # A fresh process for each job, so that one's peak memory is not another's.
    pool = ProcessPoolExecutor(1, mp_context=get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in [int(argument) for argument in sys.argv[1:]] or [100_000, 1_000_000]:
            pool.submit(write_table, path, rows).result()
            print(pool.submit(measure, path).result())


if __name__ == "__main__":
    main()
