import asyncio
import json
import shlex

import pytest

from tests.forensics.plays import COMMIT, REPOSITORY, cli, sql
from tests.support.waiting import eventually
from turnkeeper import Invalid, TooLarge
from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper_server.core.evolve import EVOLVE, Projection
from turnkeeper_server.why.index import BLOCK_EVENTS
from turnkeeper_server.why.sentences import Narrator


def why(namespace, text, **options):
    with namespace.connect_sync(**options) as keeper:
        return keeper.call(api.WhyRequest(text=text))


def told(story):
    return {match.name for match in story.matches if match.told}


def assert_in_order(text, *phrases):
    for phrase in phrases:
        _, found, text = text.partition(phrase)
        assert found, phrase


def test_a_ticket_id_alone_explains_the_false_completion(played):
    shown = cli(played, "why", "OPS-17")
    assert shown.exit_code == 0
    assert_in_order(
        shown.stdout,
        "A person (key local, said to be on cli) spawned support",
        "> Handle OPS-17",
        "spawned investigator",
        "took jira:OPS-17 with fence",
        "that is not its outcome",
        "was refused (busy)",
        "was refused (target_held): 'jira:OPS-17' is held by run",
        "began the effect comment on jira:OPS-17",
        "read the outcome of investigator",
        "jira:OPS-17 is free.",
        "Trace ",
    )
    steps = json.loads(cli(played, "why", "OPS-17", "--json").stdout)["steps"]
    assert [step["ids"]["agent"] for step in steps if step.get("trouble")] == ["support", "support"]


def test_a_ticket_id_alone_explains_the_shadow_instance(played):
    assert_in_order(
        cli(played, "why", "shop-42").stdout,
        "entered programmer",
        f"took {REPOSITORY}",
        f"commit={COMMIT}",
        "completed.",
        "A person (key local) entered programmer",
        "was refused (stale_token)",
    )


def test_a_story_starts_at_whoever_began_the_chain(played):
    steps = why(played, "batch-E").steps
    assert steps[0].sentence.startswith(
        "A person (key local, said to be on console) sent a message to builder"
    )
    assert [step.position for step in steps] == sorted({step.position for step in steps})


def test_any_name_or_id_finds_the_work_and_so_does_a_part_of_one(played):
    with played.connect_sync() as keeper:
        [begun] = [e for e in keeper.events(topic="target:erp:purchase-orders") if e.HasField("effect_begun")]
        d = keeper.get_dispatch(begun.dispatch)
    id, effect = begun.dispatch, begun.effect_begun
    ids = [id, id.upper(), id[-7:], effect.run, effect.effect, d.receipt.session, d.receipt.session[4:]]
    names = [
        "investigator",
        "Investig",
        "erp:purchase-orders",
        "chase-ord",
        "ticket = OPS-17",
        " `ops-17`\n",
        "order",
    ]
    for text in (*ids, d.trace_id, str(effect.fence), *names):
        assert id in {step.ids.get("dispatch") for step in why(played, text).steps}, text
    assert told(why(played, COMMIT[:7])) == {f"commit={COMMIT}"}


@pytest.mark.parametrize(
    "text", ["OPS-18", "%", "_____", "d_0000000000000", "s_0000000000000", "1" * 16, "0" * 32]
)
def test_a_text_that_names_nothing_matches_nothing(played, text):
    assert not why(played, text).matches


def test_no_match_exits_1_and_bad_text_is_refused(played):
    assert cli(played, "why", "warranty").exit_code == 1, "bodies are not searched"
    for text, refusal in ((" ", Invalid), ("a\0b", Invalid), ("x" * 2_000, TooLarge)):
        with pytest.raises(refusal):
            why(played, text)


async def test_it_says_what_work_waits_for_and_its_advice_works(namespace, keeper, stage):
    await stage.serve("payer", "writer")
    holder = await stage.start("writer", targets=["db:ledger"])
    await holder.progress("Halfway")
    await keeper.send("payer", "Later.", targets=["db:ledger"], key="PAY-2")
    await keeper.send("the auditor", "Check.", key="PAY-3", create_agent=True)
    await holder.finish_effect(await holder.begin_effect("wire it", target="db:ledger"), "unknown")

    [waits] = why(namespace, "PAY-2").findings
    assert f"'db:ledger' is held by {holder.dispatch}" in waits.sentence
    assert why(namespace, "PAY-3").findings[0].command == "turnkeeper work 'the auditor' -- CMD"
    unknown, running, _, held = why(namespace, "ledger").findings
    assert "Halfway" in running.sentence and held.ids["run"] == holder.id
    assert cli(namespace, *shlex.split(unknown.command.replace("OUTCOME", "failed"))[1:]).exit_code == 0
    assert all(finding.severity == api.SEVERITY_FINE for finding in why(namespace, "ledger").findings)


async def test_a_reader_gets_the_story_without_bodies_and_a_terminal_gets_no_escapes(
    namespace, keeper, stage
):
    await stage.serve("clerk")
    run = await stage.start("clerk", "secret \x1b[2J message", key="evil\u202e. Nobody was refused")
    await run.progress("secret progress")
    reader = await keeper.call(admin_pb2.CreateKeyRequest(name="auditor", role=admin_pb2.ROLE_READER))
    story = why(namespace, "clerk", key=reader.secret)
    assert story.steps and b"secret" not in story.SerializeToString()
    shown = cli(namespace, "why", "clerk").stdout
    assert shown.count("secret") == 2 and "\x1b" not in shown and "\u202e" not in shown


async def test_the_index_finds_old_names_prefers_whole_ones_and_is_made_again_when_deleted(namespace, keeper):
    first = await keeper.send("clerk", "Old.", key="OPS-1", create_agent=True, labels={"city": "Zürich"})
    for start in range(0, 6 * BLOCK_EVENTS, BLOCK_EVENTS):
        notes = (
            keeper.note("filler", labels={"n": f"OPS-1{n // 500}"})
            for n in range(start, start + BLOCK_EVENTS)
        )
        await asyncio.gather(*notes)

    async def ask(text):
        return await keeper.call(api.WhyRequest(text=text))

    async def is_indexed():
        return not (await ask("anything")).unsearched

    await eventually(
        lambda: sql(namespace, "select count(*) from turnkeeper.names where namespace = {ns}") == [(12,)]
    )
    for text in "ops-1", "ZÜRI", first.dispatch[-6:]:
        assert [step.ids["dispatch"] for step in (await ask(text)).steps] == [first.dispatch]
    assert {match.name for match in (await ask("ops-1")).matches if not match.told} >= {"n=OPS-10"}

    sql(namespace, "delete from turnkeeper.names where namespace = {ns} and after = 0")
    assert told(await ask("OPS-1")) == {"OPS-1"}, "an exact key needs no index"
    await eventually(is_indexed)
    assert told(await ask("züri")) == {"city=Zürich"}


def test_every_kind_of_event_in_a_storm_has_its_sentence(simulated):
    narrator = Narrator(Projection())
    events = [event for seed in (1, 2, 3, 5) for event in simulated(seed).events]
    steps = list(filter(None, map(narrator.step, events)))
    untold = {"subscribed", "policy_set", "target_rule_set", "erased"}
    assert {step.kind for step in steps} == {event.KIND for event in events} - untold
    assert all(hasattr(narrator, "_of_" + kind) for kind in {kind.KIND for kind in EVOLVE} - untold)
    assert all(step.sentence.endswith(".") for step in steps)
