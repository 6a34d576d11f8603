import pandas as pd
import pytest

from schuss.user_code.fingerprints import Fingerprint


@pytest.mark.parametrize("kind", [pd.Series, pd.Index, lambda values: pd.DataFrame({"a": values, "b": ["x", "y"]})])
def test_a_table_that_the_users_code_refers_to_counts_by_its_values(kind):
    def digest(values):
        weights = kind(values)
        return Fingerprint(lambda: weights).digest

    assert digest([1.0, 2.0]) == digest([1.0, 2.0]) != digest([1.0, 3.0])
