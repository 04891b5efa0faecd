import asyncio

import pytest

import turnkeeper
from tests.support.waiting import eventually


@pytest.fixture
async def run(keeper):
    async with keeper.enter("agent", interrupt=False) as entered:
        yield entered


def raising(error):
    def action():
        raise error

    return action


async def test_an_effect_runs_once_and_gets_its_fence(run):
    seen = []

    async def action(effect):
        seen.append(effect)
        return {"id": 7}

    outputs = [await run.effect("order", action, target="shop") for _ in range(2)]
    assert [output.json() for output in outputs] == [{"id": 7}] * 2
    assert [effect.fence for effect in seen] == [run.holds["shop"].fence]
    assert seen[0].idempotency_key


async def test_an_exception_leaves_it_unknown_until_it_is_resolved(run):
    with pytest.raises(OSError):
        await run.effect("pay", raising(OSError("reset")))
    with pytest.raises(turnkeeper.EffectUnknown) as unknown:
        await run.effect("pay", pytest.fail)
    await run.resolve(unknown.value.effect, "succeeded", "paid by hand")
    assert (await run.effect("pay", pytest.fail)).text == "paid by hand"


@pytest.mark.parametrize(("error", "idempotent"), [(turnkeeper.NotDone(), False), (OSError(), True)])
async def test_an_effect_that_is_not_done_or_idempotent_runs_again(run, error, idempotent):
    with pytest.raises(type(error)):
        await run.effect("pay", raising(error), idempotent=idempotent)
    assert (await run.effect("pay", lambda: "paid", idempotent=idempotent)).text == "paid"


async def test_a_second_caller_waits_for_an_effect_in_flight(keeper, run):
    gate = keeper.adopt(run.token)
    effect = await gate.begin_effect("pay")
    assert (effect.verdict, (await gate.begin_effect("pay")).verdict) == ("proceed", "in_flight")
    second = asyncio.create_task(run.effect("pay", pytest.fail))
    await run.check()
    assert await gate.finish_effect(effect, "succeeded", "once") == "succeeded"
    assert (await second).text == "once"


async def test_a_result_is_reported_although_the_run_makes_no_further_call(keeper, run):
    await run.effect("pay", lambda: "paid")

    async def reported():
        return (await keeper.effects(run.dispatch))[0].state == "succeeded"

    await eventually(reported)


async def test_an_output_that_cannot_be_stored_still_counts_as_a_success(run):
    for action in object, pytest.fail:
        output = await run.effect("pay", action)
        with pytest.raises(turnkeeper.BodyMissing, match="could not be stored"):
            _ = output.text


async def test_more_output_than_fits_in_one_complete_is_all_recorded(keeper):
    worker = keeper.worker()

    @worker.agent("agent")
    async def handler(run):
        ready = asyncio.Barrier(5)

        async def action():
            await ready.wait()
            return b"x" * (1 << 20)

        await asyncio.gather(*(run.effect(str(n), action) for n in range(5)))

    async with worker:
        outcome = await keeper.ask("agent", "go")
    assert [effect.state for effect in outcome.effects] == ["succeeded"] * 5


async def test_a_stale_token_begins_nothing(keeper):
    async with keeper.enter("agent") as run:
        pass
    with pytest.raises(turnkeeper.StaleToken):
        await keeper.adopt(run.token).effect("pay", pytest.fail)
    with pytest.raises(turnkeeper.BadToken):
        keeper.adopt("")
