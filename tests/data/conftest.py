import pytest

from tests.data.bench import Bench


@pytest.fixture
def bench(lab):
    return Bench(lab)
