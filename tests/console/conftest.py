import pytest

from tests.console.viewer import signed_in


@pytest.fixture
def viewer(namespace):
    return signed_in(namespace)


@pytest.fixture
def client(namespace):
    with namespace.connect_sync() as keeper:
        yield keeper
