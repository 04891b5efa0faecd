import asyncio
from functools import cache

import pytest

from tests.forensics.plays import play_incidents
from tests.forensics.receiver import Receiver
from tests.simulation.world import simulate


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="session")
def played(server):
    """A namespace with incidents 1 and 5 in its log. Tests only read it."""
    namespace = server.new_namespace()
    asyncio.run(play_incidents(namespace))
    return namespace


@pytest.fixture(scope="session")
def simulated():
    """By seed: the log and the stored rows that a storm of work and faults leaves."""
    return cache(lambda seed: simulate(seed).network.writer.store)
