"""Bad input is refused with its cause, and harms no other call."""

import asyncio
import itertools
import random

import grpc
import pytest

import turnkeeper
from tests.server.plain import UNARY, Status, refused, request_of
from turnkeeper.v1 import keeper_pb2 as api

ODD_VALUES = {
    str: [
        "",
        " ",
        "a\0b",
        "\n",
        "é" * 600,
        "ß" * 256,
        "d_",
        "s_0",
        "d_1.1",
        "%s {0} ' \\",
        "9" * 30,
        "label:\0=",
    ],
    bytes: [b"\0", b"\xff" * 600],
    int: [-1, 99, -(2**31), 2**31 - 1, -(2**63), 2**63 - 1],
    float: [-1.0, 1e-300, 1e300, float("inf"), float("nan")],
    bool: [True],
}


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"agent": ""}, turnkeeper.Invalid, "`agent` is empty"),
        ({"agent": " \u200b"}, turnkeeper.Invalid, "`agent` is blank"),
        ({"agent": "ec\0ho"}, turnkeeper.Invalid, "U\\+0000"),
        ({"agent": "ecko"}, turnkeeper.UnknownAgent, "echo"),
        ({"key": "k" * 513}, turnkeeper.TooLarge, "`key` has 513 bytes"),
        ({"labels": {"a": "\0"}}, turnkeeper.Invalid, "`labels`"),
        ({"targets": [str(n) for n in range(65)]}, turnkeeper.TooLarge, "`targets` has 65"),
        ({"key": "k", "key_ttl_seconds": float("nan")}, turnkeeper.Invalid, "`key_ttl_seconds`"),
    ],
)
async def test_a_bad_send_is_refused_with_its_cause_and_the_calls_beside_it_succeed(
    keeper, options, error, cause
):
    await keeper.policy("echo")
    good = {"agent": "echo", "body": "hi"}
    before, bad, after = (asyncio.create_task(keeper.send(**call)) for call in (good, good | options, good))

    with pytest.raises(error, match=cause):
        await bad

    accepted = [(await before).dispatch, (await after).dispatch]
    assert [each.receipt.dispatch for each in await keeper.dispatches()] == accepted


async def test_a_token_that_is_garbled_anywhere_is_refused_and_its_run_goes_on(keeper, plain):
    async with keeper.enter("clerk") as run:
        token = run.token
        changed = [
            token[:at] + ("0" if token[at] != "0" else "1") + token[at + 1 :] for at in range(len(token))
        ]
        for garbled in [*changed, token[:-1], token + "0", token + "\0", "令牌", ":", "t" * 100_000]:
            status = await refused(plain.showing()("Check", token=garbled))
            assert (status.code, status.reason) == (grpc.StatusCode.UNAUTHENTICATED, "BAD_TOKEN"), garbled
            assert token[-12:-1] not in status.message
        with pytest.raises(turnkeeper.BadToken):
            await keeper.adopt(changed[-2]).check()

        assert (await run.check()).run == run.id


async def test_the_longest_names_fit_together_in_every_index(keeper):
    seeded = random.Random(0)

    def longest():
        """512 bytes that Postgres cannot compress."""
        return "".join(chr(seeded.randrange(0x20000, 0x2A000)) for _ in range(128))

    agent, key, target, label = longest(), longest(), longest(), {longest(): longest()}
    names = {"key": key, "labels": label, "sender": longest(), "request_id": longest()}
    async with keeper.enter(agent, session=longest(), targets=[target], **names) as run:
        await run.effect(longest(), lambda: None, target=target, scope="target", digest=b"\0" * 512)
        await run.effect(longest(), lambda: None, target=target)
        await run.note(longest(), target=target, labels=label)
        await run.send(longest(), "Go.", create_agent=True, reply="none", request_id=longest())

    assert (await keeper.wait(key, agent=agent)).outcome.effect_count == 2
    assert await keeper.events(topic="label:" + "=".join(*label.items()))


@pytest.mark.parametrize("method", UNARY)
async def test_no_odd_value_in_any_field_makes_the_server_fail(namespace, keeper, plain, method):
    numbers = itertools.count()
    await keeper.policy("clerk", max_live=10_000)

    async def try_with(path, value):
        request = request_of(method, **await sound_request(method, keeper, next(numbers)))
        try:
            assign(request, path, value)
        except ValueError:  # It does not fit the field.
            return
        try:
            await plain.start(method, request, timeout=0.5 if "timeout" in path[-1] else 60)
        except grpc.aio.AioRpcError as error:
            status = Status(error)
            if status.code != grpc.StatusCode.DEADLINE_EXCEEDED:
                assert status.reason not in ("", "INTERNAL", "UNAVAILABLE"), (path, value, status.message)

    if method != "Release":  # Nothing here is parked.
        await plain.start(method, request_of(method, **await sound_request(method, keeper, next(numbers))))
    await asyncio.gather(*(try_with(path, value) for path, value in odd_values(request_of(method))))

    assert "Traceback" not in namespace.server.log.read_text()


async def sound_request(method, keeper, number):
    """The fields of a request that succeeds, about a run of its own."""
    lease = {"id": f"the-lease-number-{number}", "agents": [{"agent": "clerk"}]}
    entering = api.EnterRequest(
        work={"agent": "clerk", "body": {"data": b"Go."}, "fork": True}, lease={"id": lease["id"]}
    )
    run = (await keeper.call(entering)).run
    token, dispatch = {"token": run.token}, {"dispatch": run.message.dispatch}
    if method in ("FinishEffect", "Complete", "ResolveEffect"):
        effect = await keeper.adopt(run.token).begin_effect("pay")
        report = {"effect": effect.id, "state": "EFFECT_STATE_SUCCEEDED"}
        if method == "ResolveEffect":
            await keeper.adopt(run.token).finish_effect(effect, "unknown")
            return report
        return token | ({"effects": [report]} if method == "Complete" else {"report": report})
    key = {"name": f"key-{number}"}
    if method == "RevokeKey":
        await keeper.call(request_of("CreateKey", role="ROLE_READER", **key))
    if method == "GetBody":
        return {"ref": (await keeper.events(dispatches=[run.message.dispatch]))[0].position}
    call = {"timeout_seconds": 0.01}
    return {
        "Send": {"work": {"agent": "clerk"}, "call": call | token},
        "Spawn": {"work": {"agent": "clerk"}, "call": call | token},
        "Resume": {"work": {"session": run.session, "if_busy": "IF_BUSY_QUEUE"}, "call": call},
        "Enter": {
            "work": {"agent": "clerk"},
            "call": call,
            "lease": {"id": lease["id"] + "b"},
            "child": True,
        },
        "Wait": dispatch | call,
        "Acknowledge": token | {"dispatches": [run.message.dispatch]},
        "Cancel": {"id": run.id, "dry_run": True},
        "CloseSession": {"session": run.session, "dry_run": True},
        "Poll": {"lease": lease} | call,
        "Renew": {"lease": lease},
        "Progress": token,
        "BeginEffect": token | {"key": "pay", "target": f"bank:{number}"},
        "Check": token,
        "Note": token | {"what": "git.commit"},
        "GetDispatch": dispatch,
        "SetPolicy": {"agent": f"agent-{number}"},
        "SetTargetRule": {"rule": {"pattern": f"bank:{number}", "agents": ["clerk"]}},
        "Release": dispatch,
        "CreateNamespace": {"name": "default"},
        "CreateKey": key | {"role": "ROLE_WORKER"},
        "RevokeKey": key,
    }.get(method, {})


def odd_values(message, path=()):
    for field in message.DESCRIPTOR.fields:
        here = (*path, field.name)
        if field.message_type and not field.message_type.GetOptions().map_entry:
            inner = getattr(message, field.name)
            yield from odd_values(inner.add() if hasattr(inner, "add") else inner, here)
        else:
            example = getattr(message, field.name)
            yield from ((here, value) for value in ODD_VALUES.get(type(example), ODD_VALUES[str]))


def assign(message, path, value):
    for name in path[:-1]:
        message = getattr(message, name)
        if hasattr(message, "add"):
            message = message[0] if message else message.add()
    current = getattr(message, path[-1])
    if hasattr(current, "keys"):
        current.update({value: "a", "b": value})
    elif hasattr(current, "append"):
        current.append(value)
    else:
        setattr(message, path[-1], value)


@pytest.mark.parametrize(
    "data", [b"\xff\xff\xff", b"\x0a\x04\x0a\x02\xc3\x28"], ids=["noise", "a name not in UTF-8"]
)
async def test_bytes_that_are_no_request_are_refused_as_such(plain, data):
    status = await refused(plain.start("Send", data))

    assert status.reason == "INVALID"
    assert "SendRequest" in status.message
