"""The SDK keeps up with the proto, and its twins keep up with each other."""

import inspect
import subprocess
import sys
import threading
from functools import partial

import pytest

import turnkeeper
from turnkeeper import _effects, _requests, sync
from turnkeeper.v1 import keeper_pb2, types_pb2


def fields(message):
    return set(message.DESCRIPTOR.fields_by_name)


def test_every_field_of_work_call_and_policy_is_an_option():
    options = {*_requests.WorkOptions.__annotations__, "agent", "body", "token", "timeout_seconds"}
    assert fields(types_pb2.Work) | fields(keeper_pb2.Call) == options - {"timeout"}
    assert fields(types_pb2.Policy) == set(_requests.PolicyOptions.__annotations__)


@pytest.mark.parametrize("name", [name for name, number in types_pb2.Reason.items() if number])
def test_every_reason_has_an_exception_of_its_name(name):
    error = turnkeeper.Refused.parse(types_pb2.Refusal(reason=name).SerializeToString())
    assert type(error) is getattr(turnkeeper, name.removeprefix("REASON_").title().replace("_", ""))


@pytest.mark.parametrize("name", ["Keeper", "Run", "AdoptedRun", "Worker"])
def test_the_sync_twin_has_every_name_and_no_coroutine(name):
    twin = getattr(sync, name)
    public = [member for member in dir(getattr(turnkeeper, name)) if not member.startswith("_")]
    assert not [member for member in public if inspect.iscoroutinefunction(getattr(twin, member))]


def test_importing_the_package_loads_neither_grpc_nor_opentelemetry():
    code = "import sys, turnkeeper.v1.keeper_pb2; assert 'grpc' not in sys.modules; turnkeeper.connect(); "
    subprocess.run([sys.executable, "-c", code + "assert 'opentelemetry' not in sys.modules"], check=True)


class Actions:
    def none(self): ...
    def one(self, effect): ...
    def __call__(self, effect): ...


@pytest.mark.parametrize(
    ("action", "wanted"),
    [
        (lambda: 0, False),
        (lambda effect: 0, True),
        (lambda captured=1: 0, False),
        (Actions().none, False),
        (Actions().one, True),
        (Actions(), True),
        (partial(Actions().one, 1), False),
        (partial(lambda a, effect: 0, 1), True),
        (threading.get_ident, False),
    ],
)
def test_an_action_gets_the_effect_only_if_it_requires_an_argument(action, wanted):
    assert _effects.wants_effect(action) is wanted


@pytest.mark.parametrize("address", ["7411", "host:port", "host:70000", "https://host:1/path"])
def test_a_malformed_address_is_named(address):
    with pytest.raises(turnkeeper.BadSettings, match="HOST:PORT"):
        turnkeeper.connect(address)
