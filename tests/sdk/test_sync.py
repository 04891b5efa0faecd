import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeeper
from tests.support.waiting import until
from turnkeeper.v1 import types_pb2


@pytest.fixture
def keeper(namespace):
    with namespace.connect_sync() as connected:
        yield connected


def test_handlers_run_in_threads_with_no_event_loop(keeper):
    worker = keeper.worker()
    together = threading.Barrier(4, timeout=30)

    @worker.agent("child", max_live=4)
    def child(run):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        together.wait()
        return run.effect("shout", run.text.upper).text

    @worker.agent("parent", max_live=4)
    def parent(run):
        return run.ask("child", run.text, fork=True).text

    with worker, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: keeper.ask("parent", text, fork=True).text, "abcd")) == list("ABCD")


def test_a_unary_refusal_is_typed(keeper):
    with pytest.raises(turnkeeper.NotFound):
        keeper.wait("no-such-key", agent="nobody")


@pytest.mark.parametrize(
    "wait",
    [
        lambda run: run.sleep(3600),
        lambda run: run.next_steer(),
        lambda run: run.ask("nobody", "", create_agent=True),
    ],
    ids=["sleep", "steer", "ask"],
)
def test_a_stop_ends_a_threads_wait_and_is_confirmed(keeper, wait):
    worker = keeper.worker()
    worker.agent("agent", lease_seconds=3600)(wait)
    with worker:
        receipt = keeper.wait(keeper.send("agent", "go"), until="consumed")
        assert keeper.cancel(receipt, wait=True).stops[0].end == types_pb2.RUN_END_CONFIRMED


def test_what_a_handler_returns_after_a_shutdown_is_not_a_result(keeper):
    worker = keeper.worker()

    @worker.agent("agent")
    def handler(run):
        until(lambda: run.stopped)
        return "half"

    with worker:
        receipt = keeper.wait(keeper.send("agent", "go"), until="consumed")
    assert keeper.wait(receipt, timeout=0).state == "pending"


def test_serve_returns_when_another_thread_says_stop(keeper):
    worker = keeper.worker()
    worker.agent("agent")(lambda run: "served")
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(worker.serve)
        assert keeper.ask("agent", "go", create_agent=True).text == "served"
        worker.stop()
        serving.result(30)


def test_an_entered_block_that_was_stopped_does_not_end_quietly(keeper):
    stops = queue.Queue()
    with pytest.raises(turnkeeper.Stopped), keeper.enter("agent") as run:
        run.on_stop(lambda: stops.put(run.stop_reason))
        keeper.cancel(run.dispatch)
        assert stops.get(timeout=30)


def test_an_exception_fails_an_entered_run(keeper):
    with pytest.raises(KeyError), keeper.enter("agent") as run:
        raise KeyError("missing")
    assert keeper.wait(run.dispatch).outcome.text == "KeyError: 'missing'"


def test_watch_is_a_plain_iterator(keeper):
    keeper.policy("agent", max_live=2)
    assert next(keeper.watch()).policy_set.policy.max_live == 2
