"""What a caller asks for reaches the server whole, and what comes back is told apart."""

import base64
import json

from google.protobuf.json_format import MessageToDict

from tests.conformance.driving import interruptible
from tests.support.waiting import until

MIB = 1 << 20


def test_text_bytes_and_json_make_the_round_trip(driver):
    driver.serve("echo")
    value, raw = {"é": [1, None, "<&>"]}, base64.b64encode(b"\0\xff\r\n").decode()
    for body, content_type, data in [
        ({"body": "\ufeff你好 🙂\r\n"}, "", "\ufeff你好 🙂\r\n".encode()),
        ({"bytes": raw}, "application/octet-stream", b"\0\xff\r\n"),
        ({"body": None}, "", b""),
        ({"body": value}, "application/json", None),
    ]:
        asking = driver.begin("ask", agent="echo", **body)
        run = driver.next_run()
        run.returns(**body)

        received = base64.b64decode(run.bytes)
        assert run.contentType == content_type
        assert json.loads(received) == value if data is None else received == data
        assert asking.result() == {"state": "completed", "text": received.decode(errors="replace")}


def test_every_option_reaches_the_server(driver, operator):
    operator.policy("slack")
    first = driver.do("send", {"createAgent": True}, agent="builder", body="first")
    work = {
        "session": "nightly",
        "key": "batch-C",
        "keyTtlSeconds": 0,
        "targets": ["git:/a"],
        "expect": ["git:/a"],
        "labels": {"batch": "C"},
        "after": first["dispatch"],
        "announceTo": "slack",
        "sourceChannel": "mail",
        "sourceTool": "cron",
    }
    words = {"ifBusy": "queue", "reply": "none", "sender": "ada", "asUser": True}
    receipt = driver.do("send", work | words, agent="builder", body="second")

    stored = operator.get_dispatch(receipt["dispatch"])
    enums = {"ifBusy": "IF_BUSY_QUEUE", "reply": "REPLY_NONE"}
    assert MessageToDict(stored.work) == work | enums | {"agent": "builder"}
    assert (
        MessageToDict(stored.message.provenance).items()
        >= {"kind": "ORIGIN_USER", "sourceAgent": "ada"}.items()
    )
    forked = driver.do("send", {"fork": True}, agent="builder", body="third")
    assert len({first["session"], receipt["session"], forked["session"]}) == 3


def test_a_child_is_spawned_waited_for_resumed_and_closed(driver):
    driver.serve("reviewer")
    child = driver.do("spawn", {"key": "pull-1"}, agent="reviewer", body="Review")
    run = driver.next_run()
    twin = driver.do("spawn", {"key": "pull-1"}, agent="reviewer", body="Please review")
    assert (twin["dispatch"], twin["fold"]) == (child["dispatch"], "key")
    # A handler that takes its time has its message counted as read.
    assert driver.do("wait", {"until": "consumed"}, dispatch=child["dispatch"])["state"] == "running"
    assert driver.do("wait", {"timeoutSeconds": 0.01}, dispatch=child["dispatch"])["outcome"] is None
    again = {"session": child["session"]}
    assert driver.fails("resume", again, agent="reviewer", body="More").kind == "BUSY"

    run.returns("fine")
    assert driver.do("wait", {"agent": "reviewer"}, dispatch="pull-1")["outcome"]["text"] == "fine"
    resumed = driver.do("resume", again, agent="reviewer", body="More")
    assert resumed["session"] == child["session"]
    second = driver.next_run()
    assert driver.do("closeSession", session=child["session"]) == [resumed["dispatch"]]
    second.await_stop()


def test_refusals_and_unsuccessful_work_are_typed(driver):
    driver.serve("builder")
    unknown = driver.fails("send", agent="bilder", body="x")
    assert unknown.kind == "UNKNOWN_AGENT"
    assert "builder" in unknown.message
    assert driver.fails("send", agent="builder", body="x" * (MIB + 1)).kind == "TOO_LARGE"
    huge = {"labels": {"a": "x" * 5 * MIB}}
    assert driver.fails("send", huge, agent="builder", body="x").kind == "TOO_LARGE"
    assert driver.adopt("").fails("progress", text="x").kind == "BAD_TOKEN"

    assert (
        driver.fails("ask", {"key": "C", "timeoutSeconds": 0.01}, agent="builder", body="x").kind
        == "Unanswered"
    )
    first = driver.next_run()
    first.returns("built")
    driver.do("wait", dispatch=first.dispatch)
    used = driver.fails("send", {"key": "C"}, agent="builder", body="another")
    assert (used.kind, used.ids["dispatch"], used.outcome["text"]) == ("KEY_USED", first.dispatch, "built")

    asking = driver.begin("ask", {"key": "C", "again": True}, agent="builder", body="another")
    driver.next_run().throws("no disk")
    failed = asking.failure()
    assert (failed.kind, failed.outcome["state"]) == ("NotCompleted", "failed")
    assert "no disk" in failed.message


@interruptible
def test_an_enter_that_is_given_up_leaves_the_queue(driver, operator):
    with operator.enter("deployer"):
        entering = driver.begin("enter", {"session": "other"}, agent="deployer")
        until(lambda: len(operator.dispatches()) == 2)
        driver.do("abort", call=entering.number)

        assert entering.failure().kind == "Aborted"
        until(lambda: len(operator.dispatches()) == 1)
    assert driver.runs_started == []


def test_a_call_joins_the_current_span_and_a_handler_runs_under_its_run(start, project, client, operator):
    tracing = project("python") / "tracing" if client.startswith("python") else None
    inherited, current, span = "a" * 32, "b" * 32, "c" * 16
    driver = start(TRACEPARENT=f"00-{inherited}-{span}-01", PYTHONPATH=tracing).serve("builder")

    for trace, fields in (inherited, {}), (current, {"span": [current, span]}):
        receipt = driver.do("send", agent="builder", body=trace, **fields)
        run = driver.next_run()
        assert operator.get_dispatch(receipt["dispatch"]).trace_id == trace
        assert operator.adopt(run.token).check().traceparent == f"00-{run.span}-01"
        run.returns()
