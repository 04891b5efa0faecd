"""The sync SDK's calls that overlap, and so share a stream."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeeper.sync
from tests.support.waiting import until
from turnkeeper import _sync_line


@pytest.fixture
def keeper(namespace, relay):
    options = {"key": namespace.server.key, "namespace": namespace.name, "token": ""}
    with turnkeeper.sync.connect(relay.address, **options) as connected:
        connected.policy("away")
        yield connected


@pytest.fixture
def waiting(keeper):
    """A call that stays under way, so that every other overlaps with it."""
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(keeper.ask, "away", "", session="waiting")
        [dispatch] = until(keeper.dispatches)
        yield call
        keeper.cancel(dispatch.receipt.dispatch)


def streams():
    return [thread for thread in threading.enumerate() if thread.name == "turnkeeper-stream"]


def test_calls_one_after_another_open_no_stream(keeper, relay):
    for number in range(5):
        keeper.send("away", number)
    assert b"/Batch" not in relay.sent


def test_each_of_many_overlapping_calls_gets_its_own_answer_or_refusal(keeper, waiting, relay):
    def send(number):
        try:
            return keeper.send("away" if number % 2 else f"nobody-{number}", "", session=f"s{number}").session
        except turnkeeper.UnknownAgent as refusal:
            return refusal.ids["agent"]

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(send, range(200)))
    names = {session.id: session.name for session in keeper.sessions(agent="away")}
    assert [names.get(answer, answer) for answer in answers] == [
        f"s{number}" if number % 2 else f"nobody-{number}" for number in range(200)
    ]
    assert b"/Batch" in relay.sent and b"/Send" not in relay.sent.partition(b"/Batch")[2]


def test_a_call_whose_stream_breaks_is_retried_and_counts_once(keeper, waiting, relay):
    keeper.policy("unlucky")
    relay.lose_answer_with(b"unlucky")
    assert keeper.send("unlucky", "once").fold == "request_id"
    assert relay.answers_lost == 1
    assert len(keeper.dispatches(agent="unlucky")) == 1


def test_an_idle_stream_ends_and_the_next_overlap_opens_another(keeper, waiting, monkeypatch):
    monkeypatch.setattr(_sync_line, "_IDLE_SECONDS", 0.05)
    for _ in range(2):
        keeper.send("away", "")
        until(lambda: not streams())
    assert not waiting.done()


def test_overlapping_calls_need_no_key_when_each_has_a_token(keeper, namespace, monkeypatch, tmp_path):
    monkeypatch.setenv("TURNKEEPER_HOME", str(tmp_path))
    with (
        keeper.enter("clerk") as run,
        turnkeeper.sync.connect(namespace.server.address, key="", token="") as keyless,
        ThreadPoolExecutor(1) as pool,
    ):
        adopted = keyless.adopt(run.token)
        adopted.check()
        asked = pool.submit(adopted.ask, "away", "")
        [dispatch] = until(lambda: keeper.dispatches(agent="away"))
        assert adopted.effect("file", lambda: "filed").text == "filed"
        keeper.cancel(dispatch.receipt.dispatch)
        assert isinstance(asked.exception(), turnkeeper.NotCompleted)
