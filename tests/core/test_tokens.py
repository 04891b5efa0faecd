import pytest

from tests.core.transcript import refused
from turnkeeper.v1 import keeper_pb2 as api

CALLS = {
    "Send": lambda run: run.send("builder", "B"),
    "Spawn": lambda run: run.spawn("builder", "B"),
    "Resume": lambda run: run.resume("builder", "B", session=run.session),
    "Enter": lambda run: run.enter("linter", "B"),
    "Wait": lambda run: run.wait("A"),
    "Acknowledge": lambda run: run.acknowledge("A"),
    "Cancel": lambda run: run.cancel("A"),
    "CloseSession": lambda run: run.close(run.session),
    "Progress": lambda run: run.progress("still here"),
    "BeginEffect": lambda run: run.begin("pay"),
    "ResolveEffect": lambda run: run.resolve("pay", "failed"),
    "Check": lambda run: run.check("repo", take=True),
}
ENDINGS = {
    "completed": lambda core, worker, run: run.complete(),
    "stopped": lambda core, worker, run: core.cancel("A"),
    "lost": lambda core, worker, run: worker.release(),
}


def test_every_call_with_a_token_is_tried_here_or_is_a_report():
    methods = api.DESCRIPTOR.services_by_name["KeeperService"].methods
    with_token = {m.name for m in methods if {*m.input_type.fields_by_name} & {"token", "call"}}
    assert with_token - CALLS.keys() == {"Complete", "FinishEffect", "Note"}


@pytest.mark.parametrize("ending", ENDINGS)
def test_once_a_run_is_stopped_or_over_its_token_is_refused_and_changes_nothing(core, ending):
    worker = core.worker("builder")
    run = core.start("builder", "A")
    ENDINGS[ending](core, worker, run)
    core.log()
    for call in CALLS.values():
        with refused("stale_token"):
            call(run)
    assert set(core.log()) == {"refused: A (stale_token)"}


def test_a_stale_run_may_report_how_its_own_open_effects_ended_and_no_others(core):
    core.worker("a", "b")
    stale, other = core.start("a", "A"), core.start("b", "B")
    own, others = stale.begin("pay"), other.begin("pay")
    core.cancel("A")
    core.log()
    stale.finish(own)
    stale.finish(others)
    assert core.log() == ["effect_ended: A (succeeded)"]


def test_the_open_wait_of_a_run_that_is_stopped_is_refused(core):
    core.worker("a", "b")
    core.send("b", "B")
    wait = core.start("a", "A").wait("B")
    core.cancel("A")
    assert wait.refusal == "stale_token"


@pytest.mark.parametrize(
    "garble", [lambda t: t[:-1], lambda t: t + "0", lambda t: t[:-1] + "é", lambda t: "?"]
)
def test_a_garbled_token_is_refused(core, garble):
    core.worker("a")
    run = core.start("a", "A")
    run.token = garble(run.token)
    with refused("bad_token"):
        run.check()


def test_a_token_is_in_no_event_error_or_listing(core):
    core.worker("a")
    run = core.start("a", "A")
    shown = [core.get("A")]
    core.cancel("A")
    with refused("stale_token") as refusal:
        run.check()
    signature = run.token.rpartition(":")[2]
    assert not any(signature in str(message) for message in (*shown, refusal, *core.writer.store.log))


def test_an_acknowledge_that_crosses_its_own_runs_complete_is_refused_but_raises_no_alarm(core):
    core.worker("a")
    run = core.start("a", "A")
    run.complete()
    core.log()
    with refused("stale_token"):
        run.acknowledge("A")
    assert core.log() == []
