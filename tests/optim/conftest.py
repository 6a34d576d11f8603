import pytest

from schuss.rules.catalogue import CATALOGUE


@pytest.fixture(params=CATALOGUE)
def name(request):
    """Runs a test over the whole catalogue."""
    return request.param
