"""Every RPC against every kind of caller, from one table."""

import asyncio
import importlib
import json
import pkgutil
from dataclasses import dataclass

import grpc
import psycopg
import pytest
from google.protobuf.message_factory import GetMessageClass

import turnkeeper
import turnkeeper.v1
from tests.server.plain import Status
from tests.support.waiting import eventually
from turnkeeper.v1 import admin_pb2 as admin
from turnkeeper.v1 import keeper_pb2 as api

ROLES = ("operator", "user", "worker", "reader")
ANY, SENDERS, OPERATOR, ONLY_RUNS = ROLES, ROLES[:3], ROLES[:1], ()

# The roles of a namespace's keys that may make each call.
ALLOWED = {
    "Send": SENDERS,
    "Spawn": SENDERS,
    "Resume": SENDERS,
    "Enter": SENDERS,
    "Wait": ANY,
    "Acknowledge": ONLY_RUNS,
    "Cancel": SENDERS,
    "CloseSession": SENDERS,
    "Poll": SENDERS,
    "Renew": SENDERS,
    "Complete": ONLY_RUNS,
    "Progress": ONLY_RUNS,
    "BeginEffect": ONLY_RUNS,
    "FinishEffect": ONLY_RUNS,
    "ResolveEffect": OPERATOR,
    "Check": ONLY_RUNS,
    "Note": SENDERS,
    "GetDispatch": ANY,
    "GetBody": SENDERS,
    "ListAgents": ANY,
    "ListSessions": ANY,
    "ListDispatches": ANY,
    "ListEffects": ANY,
    "ListEvents": ANY,
    "Watch": ANY,
    "Batch": ANY,
    "SetPolicy": OPERATOR,
    "SetTargetRule": OPERATOR,
    "Release": ("operator", "user"),
    "CreateNamespace": (),
    "ListNamespaces": ANY,
    "CreateKey": OPERATOR,
    "ListKeys": OPERATOR,
    "RevokeKey": OPERATOR,
    "GetCaller": ANY,
    "Why": ANY,
    "GetStatistics": ANY,
    "Diagnose": OPERATOR,
    "Export": OPERATOR,
    "Erase": OPERATOR,
}

RPCS = {
    method.name: method
    for module in pkgutil.iter_modules(turnkeeper.v1.__path__)
    for service in importlib.import_module(
        f"turnkeeper.v1.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
PRIVATE = "private-to-the-first-team"


def status_of(error):
    """Of a blocking call."""
    trailers = grpc.aio.Metadata(*error.trailing_metadata())
    return Status(grpc.aio.AioRpcError(error.code(), grpc.aio.Metadata(), trailers, error.details()))


def new_key(namespace, name, role, **fields):
    with namespace.connect_sync() as keeper:
        return keeper.call(admin.CreateKeyRequest(name=name, role=f"ROLE_{role.upper()}", **fields)).secret


@dataclass
class Teams:
    first: object
    keys: dict
    run: object
    body_ref: int
    second_key: str

    def call(self, name, request=None, key=None, namespace=None):
        """The first answer as bytes, or the reason of the refusal. Batch carries one ListAgents."""
        method = RPCS[name]
        path = f"/{method.containing_service.full_name}/{name}"
        metadata = [("authorization", f"Bearer {key}")] * bool(key)
        metadata += [("turnkeeper-namespace", namespace)] * bool(namespace)
        data = request.SerializeToString() if request else b""
        if name == "Batch":
            data = api.BatchRequest(calls=[{"id": 1, "method": "ListAgents"}]).SerializeToString()
        with grpc.insecure_channel(self.first.server.address) as channel:
            try:
                return next(channel.stream_stream(path)(iter([data]), metadata=metadata, timeout=30), b"")
            except grpc.RpcError as error:
                return status_of(error).reason

    def prying(self, name):
        """A request that names all that it can of the first team's."""
        request = GetMessageClass(RPCS[name].input_type)()
        known = {"dispatch": self.run.dispatch, "id": self.run.dispatch, "session": self.run.session}
        known |= {"ref": self.body_ref, "name": "operator", "text": self.run.dispatch}
        for part in (request, getattr(request, "work", None)):
            for field, value in known.items():
                if type(getattr(part, field, None)) is type(value):
                    setattr(part, field, value)
        return request

    def log(self):
        with self.first.connect_sync() as keeper:
            return keeper.call(api.ListEventsRequest()).head, keeper.call(admin.ListKeysRequest())


@pytest.fixture(scope="module")
def teams(server):
    first, second = server.new_namespace(), server.new_namespace()
    keys = {role: new_key(first, role, role) for role in ROLES}
    with second.connect_sync() as keeper:
        keeper.policy("unrelated")
    with (
        first.connect_sync() as keeper,
        keeper.enter(
            PRIVATE, PRIVATE, labels={PRIVATE: PRIVATE}, targets=[PRIVATE], lease_seconds=600
        ) as run,
    ):
        run.effect(PRIVATE, lambda: PRIVATE)
        run.check()
        # The SDK acknowledges the message in the background, and that is an event.
        keeper.wait(run.dispatch, until="consumed")
        ref = keeper.events(dispatches=[run.dispatch])[0].position
        yield Teams(first, keys, run, ref, new_key(second, "second", "operator"))


def test_the_table_has_every_rpc():
    assert ALLOWED.keys() == RPCS.keys()


@pytest.mark.parametrize("name", ALLOWED)
def test_nothing_is_answered_without_a_good_key(teams, name):
    for key in (None, "tkk_" + "0" * 43):
        assert teams.call(name, teams.prying(name), key, teams.first.name) == "BAD_KEY"


@pytest.mark.parametrize("name", ALLOWED)
def test_each_role_gets_what_the_table_says(teams, name):
    for role, key in teams.keys.items():
        answer = teams.call(name, key=key)
        if role in ALLOWED[name]:
            assert answer not in ("BAD_KEY", "FORBIDDEN", "INTERNAL"), role
        elif "token" in RPCS[name].input_type.fields_by_name and not ALLOWED[name]:
            assert answer == "INVALID", role
        else:
            assert answer == "FORBIDDEN", role


@pytest.mark.parametrize("name", ALLOWED)
def test_another_namespaces_key_learns_nothing_and_changes_nothing(teams, name):
    before, request = teams.log(), teams.prying(name)

    assert teams.call(name, request, teams.second_key, teams.first.name) == "FORBIDDEN"
    answer = teams.call(name, request, teams.second_key)
    assert isinstance(answer, str) or not (PRIVATE.encode() in answer or teams.first.name.encode() in answer)
    if hasattr(carrier := getattr(request, "call", request), "token"):
        carrier.token = teams.run.token
        assert teams.call(name, request, teams.second_key) in ("BAD_TOKEN", "INVALID", "NOT_FOUND")

    assert teams.log() == before


@pytest.mark.parametrize(
    "name", ["GetDispatch", "GetBody", "ListSessions", "ListEffects", "Watch", "Batch", "Why"]
)
def test_the_same_prying_with_the_teams_own_key_does_find_it(teams, name):
    assert PRIVATE.encode() in teams.call(name, teams.prying(name), teams.keys["operator"])


async def test_batch_holds_each_call_to_the_same_table(teams):
    async with teams.first.connect(key=teams.keys["reader"]) as reader:
        for name in (name for name, roles in ALLOWED.items() if roles and "reader" not in roles):
            with pytest.raises(turnkeeper.Forbidden):
                await reader.call(GetMessageClass(RPCS[name].input_type)())


async def test_a_namespaces_operator_cannot_reach_the_keys_for_all_namespaces(teams):
    async with teams.first.connect(key=teams.keys["operator"]) as keeper:
        for request in (
            admin.CreateKeyRequest(name="mine", role="ROLE_OPERATOR", all_namespaces=True),
            admin.ListKeysRequest(all_namespaces=True),
            admin.RevokeKeyRequest(name="ops", all_namespaces=True),
        ):
            with pytest.raises(turnkeeper.Forbidden):
                await keeper.call(request)


async def test_a_reader_sees_no_body(namespace, keeper):
    async with keeper.enter("clerk", PRIVATE) as run:
        await run.effect("pay", lambda: PRIVATE)
        await run.progress(PRIVATE)
        async with namespace.connect(key=new_key(namespace, "board", "reader")) as reader:
            seen = [await reader.call(api.ListDispatchesRequest(bodies=True))]
            await run.complete(PRIVATE)
            for request in (api.GetDispatchRequest, api.WaitRequest, api.ListEffectsRequest):
                seen.append(await reader.call(request(dispatch=run.dispatch)))
            seen.append(await reader.call(api.ListEventsRequest()))

    assert all(run.dispatch in str(answer) and PRIVATE not in str(answer) for answer in seen)


async def test_a_limited_workers_key_acts_only_as_its_agents_and_never_as_a_person(namespace, keeper):
    await keeper.policy("treasurer")
    async with namespace.connect(key=new_key(namespace, "ci", "worker", agents=["Builder"])) as limited:
        async with limited.enter("builder"):
            pass
        sent = await limited.send("treasurer", "Hi.", sender="builder")
        for request in (
            api.RenewRequest(lease={"id": "a-lease", "agents": [{"agent": "treasurer"}]}),
            api.EnterRequest(work={"agent": "treasurer"}, lease={"id": "a-lease"}),
            api.SendRequest(work={"agent": "builder"}, call={"sender": "treasurer"}),
            api.SendRequest(work={"agent": "builder"}, call={"sender": "builder", "as_user": True}),
        ):
            with pytest.raises(turnkeeper.Forbidden):
                await limited.call(request)
        assert list((await limited.call(admin.GetCallerRequest())).key.agents) == ["builder"]

    assert 'key_name: "ci"' in str(await keeper.call(api.GetDispatchRequest(dispatch=sent.dispatch)))


async def test_a_revoked_keys_streams_and_waits_end(namespace, keeper):
    key = new_key(namespace, "leaver", "user")
    waiting = (await keeper.send("nobody", "Wait.", create_agent=True)).dispatch
    seen = []

    async def watch():
        async for event in leaver.watch(0):
            seen.append(event)

    with namespace.connect_sync(key=key) as unary:
        async with namespace.connect(key=key) as leaver:
            calls = asyncio.gather(
                watch(), leaver.wait(waiting), asyncio.to_thread(unary.wait, waiting), return_exceptions=True
            )
            await eventually(lambda: seen)
            await keeper.call(admin.RevokeKeyRequest(name="Leaver"))

            assert [type(each) for each in await calls] == [turnkeeper.BadKey] * 3
            with pytest.raises(turnkeeper.BadKey):
                await leaver.agents()


async def test_a_retried_creation_gives_one_key_and_a_name_is_never_used_twice(namespace, keeper):
    request = admin.CreateKeyRequest(name="ci", role="ROLE_WORKER", request_id="once")
    lost, kept = await keeper.call(request), await keeper.call(request)

    async with namespace.connect(key=kept.secret) as good, namespace.connect(key=lost.secret) as bad:
        assert (await good.call(admin.GetCallerRequest())).key.name == "ci"
        with pytest.raises(turnkeeper.BadKey):
            await bad.agents()
    await keeper.call(admin.RevokeKeyRequest(name="ci"))
    with pytest.raises(turnkeeper.WrongState, match="never used twice"):
        await keeper.call(request)


def test_no_secret_is_stored(teams):
    with psycopg.connect(teams.first.server.database_url) as postgres:
        stored = str(postgres.execute("select *, k::text from turnkeeper.keys k").fetchall())

    assert "operator" in stored
    for secret in teams.keys.values():
        assert secret[4:] not in stored and secret.encode().hex() not in stored


def test_an_operator_sets_a_team_up_from_the_command_line(namespace):
    team = f"{namespace.name}-b"
    assert namespace.cli("namespace", "create", f" {team.upper()} ").stdout == f"{team}\n"
    made = namespace.cli("key", "create", "ci", "--role", "worker", "--agent", "builder", "--namespace", team)
    theirs = {"TURNKEEPER_KEY": made.stdout, "TURNKEEPER_NAMESPACE": ""}

    listed = json.loads(namespace.cli("namespace", "list", "--json", environment=theirs).stdout)
    assert listed == {"namespaces": [{"name": team, "writer": namespace.server.address}]}
    assert namespace.cli("key", "revoke", "ci", "--namespace", team).returncode == 0
    assert namespace.cli("key", "list", "--namespace", team).stdout.splitlines()[1].count("ago") == 2
    assert namespace.cli("ps", environment=theirs).returncode == 3
