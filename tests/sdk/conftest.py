import pytest

import turnkeeper
from tests.sdk.relay import Relay


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running


@pytest.fixture
async def relayed(namespace, relay):
    """A second connection, which the test can cut off."""
    options = {"key": namespace.server.key, "namespace": namespace.name, "token": ""}
    async with turnkeeper.connect(relay.address, **options) as connected:
        yield connected
