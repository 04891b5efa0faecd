import pytest

from tests.core.transcript import Core


@pytest.fixture(params=["warm", "cold"])
def core(request):
    """Each transcript is played twice: with every row cached, and with the cache emptied at each commit."""
    played = Core(cold=request.param == "cold")
    yield played
    assert played.writer.rows_that_replay_differs_on() == {}
    assert played.writer.indexes_that_a_load_differs_on() == {}


@pytest.fixture
def unjudged():
    """For names that are not in normal form and bodies that are left out, which the checker cannot follow."""
    return Core(judged=False)
