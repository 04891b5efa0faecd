"""Calls that share a stream do not share a fate."""

import time

import pytest

from tests.conformance.driving import interruptible
from tests.support.waiting import until

MIB = 1 << 20
LEASE = 2


def ask_many(driver, operator, bodies):
    """Leaves a call open for each, in a session of its own."""
    operator.policy("builder", max_live=len(bodies))
    asks = [driver.begin("ask", {"session": body}, agent="builder", body=body) for body in bodies]
    until(lambda: len(operator.dispatches()) == len(bodies))
    return asks


def echo(worker, count):
    for run in [worker.next_run() for _ in range(count)][::-1]:
        run.returns(run.prompt)


def jam(driver, relay):
    relay.jam_at(b"the jam")
    sending = driver.begin("send", {"createAgent": True}, agent="idle", body="the jam")
    until(relay.jammed.is_set)
    return sending


@pytest.mark.parametrize("way_back", ["the same address", "the next address"])
def test_the_calls_of_a_broken_stream_are_stored_once_and_get_their_own_answers(
    start, relay, server, operator, way_back
):
    addresses = [relay.address] + [server.address] * (way_back == "the next address")
    driver = start(TURNKEEPER_ADDRESS=",".join(addresses))
    bodies = [f"batch-{number}" for number in range(20)]
    asks = ask_many(driver, operator, bodies)
    assert all(body.encode() in relay.sent for body in bodies)

    relay.cut()
    if way_back == "the same address":
        relay.mend()
    echo(driver.serve("builder"), len(bodies))

    assert [ask.result()["text"] for ask in asks] == bodies
    assert len(driver.runs_started) == len(bodies)


@interruptible
def test_a_call_that_is_given_up_or_refused_leaves_the_others_open(relayed, relay, operator):
    asks = ask_many(relayed, operator, ["the first", "the second"])
    with operator.enter("deployer"):
        entering = relayed.begin("enter", {"session": "other"}, agent="deployer")
        until(lambda: len(operator.dispatches()) == 4)
        relayed.do("abort", call=entering.number)
        assert entering.failure().kind == "Aborted"
        until(lambda: len(operator.dispatches()) == 3)
    assert relayed.fails("send", agent="nobody", body="x").kind == "UNKNOWN_AGENT"
    tries = relay.sent.count(b"the first")
    echo(relayed.serve("builder"), 2)

    assert [ask.result()["text"] for ask in asks] == ["the first", "the second"]
    assert tries == 2  # As its session and as its body: it was sent once.


@interruptible
def test_a_wait_that_is_given_up_is_ended_on_the_server_too(driver, operator):
    operator.policy("idle")
    driver.serve("builder")  # Its Poll keeps the stream in use.
    with operator.enter("lead") as lead:
        asking = driver.adopt(lead.token).begin("ask", agent="idle", body="never answered")
        until(lambda: operator.get_dispatch(lead.dispatch).run.waits_for)
        driver.do("abort", call=asking.number)

        assert asking.failure().kind == "Aborted"
        until(lambda: not operator.get_dispatch(lead.dispatch).run.waits_for)


def test_a_backlog_too_large_for_one_frame_arrives_whole(relayed, relay, operator):
    sends = [jam(relayed, relay)]
    sends += [relayed.begin("send", agent="idle", body="x" * MIB) for _ in range(14)]
    relayed.do("render", runs=[])  # Needs no server, and is read after all of those.
    relay.clear()

    assert len({send.result()["dispatch"] for send in sends}) == len(operator.dispatches()) == 15


def test_a_stream_that_stands_still_does_not_hold_up_renewals(relayed, relay, operator):
    relayed.serve("builder", lease=LEASE)
    receipt = operator.send("builder", "x")
    run = relayed.next_run()

    sending, since = jam(relayed, relay), time.time()
    until(lambda: operator.agents("builder")[0].workers[0].renewed_at / 1e6 > since + LEASE)
    assert not sending.answered()
    relay.clear()
    run.returns("done")

    assert (operator.wait(receipt).outcome.text, relayed.runs_started) == ("done", [run.id])
