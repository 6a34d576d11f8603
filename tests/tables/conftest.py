import numpy as np
import pandas as pd
import pytest

from schuss.data.tables import load_table


@pytest.fixture
def orders():
    """A small table with one column of each kind, blanks, and a target that depends on them."""
    rng, rows = np.random.default_rng(0), 120
    amount = rng.normal(900, 1500, rows).round(2)
    return pd.DataFrame(
        {
            "amount": np.where(np.arange(rows) % 17 == 3, np.nan, amount),
            "city": rng.choice(["Genève", "Lima", "Rome, IT"], rows),
            "visits": rng.integers(0, 20_000, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "member": rng.choice(["yes", "no"], rows),
            "paid": np.where(amount + rng.normal(0, 800, rows) > 900, "yes", "no"),
        }
    )


@pytest.fixture
def load_text(tmp_path):
    """A function that saves text as a file and loads it."""

    def load(text, saved_as="utf-8", **options):
        path = tmp_path / "orders.csv"
        path.write_bytes(text.encode(saved_as))
        return load_table(path, **{"target": "paid", **options})

    return load
