"""`verify` passes what the core does in a storm, and fails a log in which any one promise is broken."""

import copy

import pytest

from tests.forensics.plays import ListedLog
from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.events.messages import from_message
from turnkeeper_server.replay import replica, scratch
from turnkeeper_server.replay.logs import Difference
from turnkeeper_server.replay.promises import Promises
from turnkeeper_server.replay.verify import verify


@pytest.mark.parametrize("seed", [1, 2, 3, 5])
def test_a_storm_keeps_the_promises_and_replays_to_the_same_rows_with_little_memory(
    simulated, seed, monkeypatch
):
    monkeypatch.setattr(scratch, "_HELD_VALUES", 7)
    monkeypatch.setattr(replica, "_CACHED_ROWS", -(10**6))
    monkeypatch.setattr(replica, "_EVENTS_BETWEEN_LOOKS", 20)
    store = simulated(seed)
    assert verify(ListedLog(store.events), lambda events: None) == (len(store.log), 0)
    copy = replica.Replica(ListedLog(store.events))
    copy.advance(len(store.log))
    assert {key: (is_open, data) for key, is_open, data in copy.projections()} == store.rows
    assert copy.state.size() < len(store.rows) / 2


def id(serial):
    return f"d_{serial:013x}"


A, B, RUN_A, RUN_B = id(1), id(2), id(1) + ".2", id(2) + ".9"


def admitted(session="s", agent="x", key="", request="", **stamp):
    provenance = pb.Provenance(**{"kind": pb.ORIGIN_INTER_SESSION} | stamp)
    work = pb.Work(agent=agent, key=key)
    return ev.Event(admitted=ev.Admitted(session=session, work=work, provenance=provenance, request=request))


def of(dispatch, **kind):
    return ev.Event(dispatch=dispatch, **copy.deepcopy(kind))


def started(run):
    return of(run[:15], run_started={"run": run})


def taken(run, *lenders):
    return of(run[:15], target_taken={"target": "t", "run": run, "lenders": lenders})


def begun(**more):
    return of(A, effect_begun={"effect": A + "/pay", "run": RUN_A} | more)


def ended(state):
    return of(A, effect_ended={"effect": A + "/pay", "state": state, "by": RUN_A})


def routed(route):
    return of(A, outcome_routed={"callee": B, "route": route})


ONE = [admitted(), started(RUN_A)]
TWO = [admitted(), admitted("t", "y"), started(RUN_A), started(RUN_B)]
STOP = of(A, run_stopped={"run": RUN_A})
LOST = of(A, run_ended={"run": RUN_A, "end": pb.RUN_END_LOST, "next": pb.DISPATCH_STATE_PENDING})
RETURNED = of(A, run_ended={"run": RUN_A, "end": pb.RUN_END_RETURNED})
DONE = {"state": pb.DISPATCH_STATE_COMPLETED}
JOINED = [admitted(), admitted("t"), of(A, subscribed={"callee": B, "reply": pb.REPLY_JOIN})]
STAMP = {"source_agent": "x", "source_session": "s", "source_run": RUN_A, "cause": A, "root": A}

# Each log is sound up to its last event.
BROKEN = {
    "in session": [admitted(), admitted(agent="y"), started(RUN_A), started(RUN_B)],
    "past max_live 1": [admitted(), admitted("t"), started(RUN_A), started(RUN_B)],
    "takes 't' from": [*TWO, taken(RUN_A), taken(RUN_B)],
    "takes 't' from d_": [*TWO, taken(RUN_A), taken(RUN_B, RUN_A)],
    "freed under a live run": [*ONE, taken(RUN_A), of(A, target_released={"target": "t", "run": RUN_A})],
    "without holding it": [*ONE, taken(RUN_A), begun(target="t", fence=2)],
    "a second outcome": [admitted(), of(A, finished=DONE), of(A, finished=DONE)],
    "runs though it has its outcome": [admitted(), of(A, finished=DONE), started(RUN_A)],
    "neither an outcome nor": [*ONE, RETURNED],
    "never gets the outcome": [*JOINED, of(B, finished=DONE)],
    "is told that unfinished": [*JOINED, routed(ev.ROUTE_READY)],
    "twice": [*JOINED[:2], of(B, finished=DONE), JOINED[2], routed(ev.ROUTE_READ), routed(ev.ROUTE_INBOX)],
    "stopped or over": [*ONE, STOP, begun()],
    "is stopped or": [*ONE, LOST, admitted(**STAMP)],
    "acts though": [*ONE, STOP, RETURNED],
    "stays good": [*ONE, of(A, finished=DONE)],
    "begun again though": [*ONE, begun(), ended(pb.EFFECT_STATE_UNKNOWN), begun()],
    "begun again": [*ONE, begun(), ended(pb.EFFECT_STATE_SUCCEEDED), begun(idempotent=True)],
    "not marked unknown": [*ONE, begun(), LOST],
    "takes the key": [admitted(key="k"), admitted(key="k")],
    "repeats the request": [admitted(request="r"), admitted(request="r")],
    "sends as a person": [*ONE, admitted(**STAMP, kind=pb.ORIGIN_USER)],
    "not that of its cause": [*ONE, admitted(**STAMP | {"source_agent": "boss"})],
    "serial goes back": [admitted(), ev.Event(serial=1, noted={})],
}


def judge(events):
    promises = Promises()
    for position, given in enumerate(events, 1):
        event = copy.deepcopy(given)
        event.position, event.serial = position, event.serial or position
        if event.HasField("admitted"):
            event.dispatch = id(position)
        promises([from_message(event)])
    promises.conclude()


@pytest.mark.parametrize("problem", BROKEN)
def test_one_event_that_breaks_a_promise_is_a_difference(problem):
    judge(BROKEN[problem][:-1])
    with pytest.raises(Difference, match=problem):
        judge(BROKEN[problem])
