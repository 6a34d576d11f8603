import subprocess
import sys

import numpy as np
import pandas as pd


def test_a_new_process_can_begin_with_one_hots(tmp_path):
    """In a process that has trained before, every routine is linked already."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(list("abcdefghijklmnopqrst"), (400, 6))).add_prefix("kind")
    frame.assign(y=rng.normal(size=400)).to_csv(tmp_path / "table.csv", index=False)
    options = "--target y --optimizers adam --trials 1 --splits 2 --seeds 1 --epochs 1 --jobs 1"
    line = [sys.executable, "-m", "schuss", "compare", tmp_path / "table.csv", *options.split()]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
