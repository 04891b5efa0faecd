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


def test_a_plain_script_has_its_mistakes_named_and_ends_without_disconnecting(project, namespace, operator):
    command = ["node", "--input-type=module", "--eval", PLAIN_JAVASCRIPT]
    seen = json.loads(run(*command, cwd=project("typescript"), env=namespace.environment()))

    named = ["if_busy", "refuze", "Map", "a function", "max_live"]
    assert [name in error for name, error in zip(named, seen["errors"], strict=True)] == [True] * 5, seen
    assert (seen["state"], seen["leaks"], operator.dispatches()) == ("completed", False, [])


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
