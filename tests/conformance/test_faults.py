"""Lost messages, lost servers and lost time."""

import os
import signal
import time
from contextlib import contextmanager

from tests.support.waiting import until
from turnkeeper.v1 import types_pb2 as pb

LEASE = 2


@contextmanager
def blocked(run, folder):
    """Holds the handler, and with it any event loop, in a system call."""
    os.mkfifo(pipe := folder / "pipe")
    blocking = run.begin("block", pipe=str(pipe))
    with pipe.open("w"):
        yield
    blocking.result()


def test_a_send_whose_answer_is_lost_is_stored_once(relayed, relay, operator):
    operator.policy("the-builder")
    relay.lose_answer_with(b"the-builder")
    receipt = relayed.do("send", agent="the-builder", body="x")

    assert (relay.answers_lost, receipt["fold"]) == (1, "request_id")
    assert [each.receipt.dispatch for each in operator.dispatches()] == [receipt["dispatch"]]


def test_an_effect_whose_permission_is_lost_is_done_once(relayed, relay, operator):
    relayed.serve("builder")
    receipt = operator.send("builder", "x")
    run = relayed.next_run()
    relay.lose_answer_with(b"the-tag")
    assert run.do("effect", key="the-tag", body="tagged")["called"]
    run.returns()

    assert [effect.state for effect in operator.wait(receipt).outcome.effects] == ["succeeded"]
    assert relay.answers_lost == 1


def test_a_lost_grant_steer_or_stop_is_repeated_and_acted_on_once(relayed, relay, operator):
    relayed.serve("builder", lease=3600)  # So no renewal that is merely due can be what recovers them.
    relay.lose_answer_with(b"the grant")
    receipt = operator.send("builder", "the grant")
    run = relayed.next_run()
    assert (relay.answers_lost, run.attempt) == (1, 1)

    relay.lose_answer_with(b"the steer")
    operator.send("builder", "the steer", if_busy="steer")
    assert run.do("nextSteer")["prompt"] == "the steer"
    assert (relay.answers_lost, len(run.do("steers"))) == (2, 1)

    relay.lose_answer_with(run.id.encode())
    assert [stop.end for stop in operator.cancel(receipt, wait=True).stops] == [pb.RUN_END_CONFIRMED]
    assert (relay.answers_lost, relayed.runs_started.count(run.id)) == (3, 1)


def test_runs_start_once_while_connections_keep_breaking(relayed, relay, operator):
    relayed.serve("builder", maxLive=8)
    receipts = [operator.spawn("builder", str(number)) for number in range(40)]
    for number in range(40):
        run = relayed.next_run()
        run.returns(run.prompt)
        if number % 8 == 0:
            relay.cut()
            relay.mend()

    assert [operator.wait(receipt).outcome.text for receipt in receipts] == list(map(str, range(40)))
    assert len(relayed.runs_started) == 40


def test_a_run_a_result_and_a_waiting_caller_outlast_a_server_restart(own_server, start):
    driver = start(own_server.default).serve("builder", lease=120, maxLive=2)
    asks, runs = [], []
    for session in "ab":
        asks.append(driver.begin("ask", {"session": session}, agent="builder", body=session))
        runs.append(driver.next_run())

    own_server.kill()
    runs[0].returns("during the outage")
    own_server.start()
    assert runs[1].do("effect", key="tag", body="tagged")["called"]
    runs[1].returns("after it")

    assert [ask.result()["text"] for ask in asks] == ["during the outage", "after it"]
    assert len(driver.runs_started) == 2
    asking = driver.begin("ask", agent="builder", body="new work")
    driver.next_run().returns("served")
    assert asking.result()["text"] == "served"
    assert driver.end() == 0


def test_a_blocked_handler_keeps_its_lease_and_a_grant_repeated_meanwhile_starts_once(
    driver, operator, tmp_path
):
    driver.serve("builder", lease=LEASE, maxLive=2)
    receipt = operator.send("builder", "x")
    run = driver.next_run()

    def renewed_at():
        return operator.agents("builder")[0].workers[0].renewed_at / 1e6

    with blocked(run, tmp_path):
        since, other = time.time(), operator.spawn("builder", "y")
        until(lambda: renewed_at() > since + LEASE)
    second = driver.next_run()
    run.returns("done")
    second.returns("also done")

    assert [operator.wait(each).outcome.text for each in (receipt, other)] == ["done", "also done"]
    assert driver.runs_started == [run.id, second.id]


def test_a_lease_in_doubt_stops_the_handler_and_its_result_is_discarded(relayed, relay, operator):
    operator.policy("builder", backoff_seconds=0)
    relayed.serve("builder", lease=LEASE)
    receipt = operator.send("builder", "x")
    first = relayed.next_run()

    relay.cut()
    first.await_stop()  # No word from the server can have caused this.
    relay.mend()
    second = relayed.next_run()
    second.returns("the whole result")

    assert (second.attempt, operator.wait(receipt).outcome.text) == (2, "the whole result")


def test_a_process_that_was_frozen_past_its_lease_does_not_act(driver, operator):
    operator.policy("builder", backoff_seconds=0)
    driver.serve("builder", lease=1.5)
    receipt = operator.send("builder", "x")
    first = driver.next_run()

    driver.process.send_signal(signal.SIGSTOP)
    try:
        until(lambda: operator.get_dispatch(receipt).run.end == pb.RUN_END_LOST)
        first.begin("effect", key="tag")
    finally:
        driver.process.send_signal(signal.SIGCONT)
    first.await_stop()
    driver.next_run().returns("the whole result")

    outcome = operator.wait(receipt).outcome
    assert (outcome.text, outcome.effects) == ("the whole result", [])
