"""What only one language can get wrong."""

import json

import pytest

from tests.packaging.installing import run

PLAIN_JAVASCRIPT = """
import { inspect } from "node:util";
import { connect } from "turnkeeper-client";

const keeper = connect();
const entered = await keeper.enter("deployer");
const mistakes = [
  () => keeper.send("deployer", "x", { if_busy: "refuse" }),
  () => keeper.send("deployer", "x", { ifBusy: "refuze" }),
  () => keeper.send("deployer", new Map([["batch", "C"]])),
  () => entered.effect("tag", Promise.resolve("too late")),
  () => keeper.worker().agent("builder", () => {}, { maxLive: "many" }).start(),
];
const errors = [];
for (const mistake of mistakes) errors.push(await mistake().then(() => "accepted", (error) => error.message));
const shown = inspect([keeper, entered], { depth: null, showHidden: true }) + JSON.stringify(entered);
await entered.complete();
const { state } = JSON.parse(JSON.stringify(await keeper.wait(entered))).outcome;
console.log(JSON.stringify({ errors, state, leaks: shown.includes(entered.token) }));
"""

SHARED_SIGNAL = """
import { connect } from "turnkeeper-client";

process.on("warning", (warning) => console.log(warning.name));
const keeper = connect();
const [before, after] = [new AbortController(), new AbortController()];
const sends = ({ signal }, body) =>
  Array.from({ length: 20 }, () => keeper.send("builder", body, { signal, createAgent: true }));
const calls = [...sends(before, "withdrawn"), ...sends(after, "sent")];
before.abort();
await Promise.allSettled(calls);
"""

FORWARDED_RUN = """
import { connect } from "turnkeeper-client";

const keeper = connect();
await keeper
  .worker()
  .agent("front", (run) => run.ask("back", run))
  .agent("back", (run) => run)
  .start();
console.log(JSON.stringify((await keeper.ask("front", { batch: "C" })).json()));
await keeper.disconnect();
"""


@pytest.fixture
def node(project, namespace):
    """Runs a script to its end, and returns what it printed."""
    command = ["node", "--input-type=module", "--eval"]
    return lambda script: run(*command, script, cwd=project("typescript"), env=namespace.environment())


def test_a_plain_script_has_its_mistakes_named_and_ends_without_disconnecting(node, operator):
    seen = json.loads(node(PLAIN_JAVASCRIPT))

    named = ["if_busy", "refuze", "Map", "a function", "max_live"]
    assert [name in error for name, error in zip(named, seen["errors"], strict=True)] == [True] * 5, seen
    assert (seen["state"], seen["leaks"], operator.dispatches()) == ("completed", False, [])


def test_many_calls_share_a_signal_without_a_warning_and_those_given_up_at_once_are_not_sent(node, operator):
    assert node(SHARED_SIGNAL) == ""
    sent = [operator.get_dispatch(each.receipt.dispatch).message.body.data for each in operator.dispatches()]
    assert sent == [b"sent"] * 20


def test_a_run_or_an_outcome_passed_as_a_body_stands_for_its_own(node):
    assert json.loads(node(FORWARDED_RUN)) == {"batch": "C"}


@pytest.mark.parametrize("client", ["go"])
def test_a_panic_leaves_its_effect_unknown_fails_its_run_and_spares_the_worker(driver, operator):
    driver.serve("builder")
    first, second = operator.send("builder", "x"), operator.send("builder", "y")
    driver.next_run().begin("effect", key="tag", throw="Panic")

    outcome = operator.wait(first).outcome
    assert (outcome.state, outcome.text, outcome.effects[0].state) == ("failed", "panic: it broke", "unknown")
    assert driver.next_run().dispatch == second.dispatch


@pytest.mark.parametrize("client", ["go"])
def test_an_effect_is_reported_although_its_context_has_ended(driver, operator):
    with operator.enter("builder") as entered:
        acting = driver.adopt(entered.token).begin("effect", key="tag", throw="Hang")
        driver.next_event("hanging")
        driver.do("abort", call=acting.number)

        assert acting.failure().kind == "Aborted"
        assert [effect.state for effect in operator.effects(entered.dispatch)] == ["unknown"]
