import pytest

from tests.incidents.stage import Stage


@pytest.fixture
async def stage(keeper):
    async with Stage(keeper) as running:
        yield running
