import pytest

from schuss.papers import reproduce_elderman


@pytest.fixture(scope="session")
def rosenbrock(tmp_path_factory):
    """Experiment A at the full protocol."""
    return reproduce_elderman(["A"], out=tmp_path_factory.mktemp("rosenbrock"), progress=False)
