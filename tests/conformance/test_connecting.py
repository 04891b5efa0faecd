"""Finding the server and the key, and giving the key to no one else."""

import socket
from pathlib import Path

import pytest

from tests.sdk.test_tls import certificate
from tests.support.server import Server

HELLO = {"options": {"createAgent": True}, "agent": "builder", "body": "x"}
TLS_HANDSHAKE = b"\x16\x03"


@pytest.fixture
def nobody():
    """An address that is ours, and at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key, cert = map(str, certificate(folder, "ours"))
    with Server(folder / "home", "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert) as server:
        files = {}
        for name, path in ("CA", cert), ("CERT", cert), ("KEY", key):  # As an editor on Windows saves them.
            saved = files[f"TURNKEEPER_TLS_{name}"] = folder / f"{name}.pem"
            saved.write_text(Path(path).read_text(), "utf-8-sig", newline="\r\n")
        yield server.default, files, certificate(folder, "theirs")[1]


def test_the_key_is_found_in_the_default_home_however_an_editor_saved_it(start, server, tmp_path):
    driver = start(TURNKEEPER_HOME=None, XDG_DATA_HOME=None, HOME=tmp_path)
    assert driver.fails("send", **HELLO).kind == "BAD_KEY"

    for folder in ".local/share", "Library/Application Support":
        (tmp_path / folder / "turnkeeper").mkdir(parents=True)
        (tmp_path / folder / "turnkeeper/key").write_bytes(f"\ufeff{server.key}\r\n".encode())
    assert driver.do("send", **HELLO)["state"] == "pending"


def test_a_token_in_the_environment_beats_a_key_there(start, server, operator):
    with operator.enter("lead") as run:
        driver = start(TURNKEEPER_TOKEN=run.token, TURNKEEPER_KEY=server.key)
        receipt = driver.do("send", **HELLO)
        assert operator.get_dispatch(receipt["dispatch"]).message.provenance.source_run == run.id


def test_an_adopted_run_needs_no_key_and_lends_its_token_to_no_other_call(start, operator, tmp_path):
    driver = start(TURNKEEPER_HOME=tmp_path)
    with operator.enter("one") as one, operator.enter("other") as other:
        assert [driver.adopt(run.token).do("check", target="") for run in (one, other)] == [one.id, other.id]
        assert driver.adopt(one.token).do("send", {"reply": "none"}, agent="other", body="x")["dispatch"]
        assert driver.fails("wait", {"timeoutSeconds": 0.01}, dispatch=one.dispatch).kind == "BAD_KEY"


def test_each_address_is_tried_and_no_proxy_is(start, server, nobody):
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTPS_PROXY", "grpc_proxy"], f"http://{nobody}")
    port = server.address.rpartition(":")[2]
    addresses = f" {nobody}, http://LOCALHOST:{port}/ "
    driver = start(TURNKEEPER_ADDRESS=addresses, no_proxy=None, NO_PROXY=None, **proxies)
    driver.serve("builder").do("send", **HELLO)
    assert driver.next_run().prompt == "x"


def test_with_no_server_a_caller_and_a_worker_give_up_and_say_what_to_do(start, nobody):
    driver = start(TURNKEEPER_ADDRESS=nobody, TURNKEEPER_CONNECT_TIMEOUT=0.1)
    calls = [
        driver.begin("send", **HELLO),
        driver.begin("serve", agents={"a": {}}),
        driver.begin("enter", agent="a"),
    ]
    for failure in (call.failure() for call in calls):
        assert failure.kind == "UNAVAILABLE"
        assert nobody in failure.message
        assert "turnkeeper serve" in failure.message


def test_a_worker_that_the_server_refuses_is_told_why(start):
    assert start(TURNKEEPER_KEY="not-a-key").fails("serve", agents={"a": {}}).kind == "BAD_KEY"


def test_a_bad_setting_is_named(start, tls, tmp_path):
    _, files, stranger = tls
    drivers = {
        "host:port": start(TURNKEEPER_ADDRESS="host:port"),
        "TURNKEEPER_TLS_CA": start(TURNKEEPER_TLS_CA=tmp_path / "absent.pem"),
        "TURNKEEPER_TLS_KEY": start(**files | {"TURNKEEPER_TLS_CERT": stranger}),
    }
    for named, driver in drivers.items():
        assert driver.end() != 0
        assert named in driver.log.read_text()


def test_mutual_tls_carries_calls_and_leases_but_not_to_a_stranger(start, tls, client):
    namespace, files, stranger = tls
    misled = start(namespace, **files | {"TURNKEEPER_TLS_CA": stranger, "TURNKEEPER_CONNECT_TIMEOUT": 0.1})
    driver = start(namespace, **files).serve(client)
    asking = driver.begin("ask", agent=client, body="x")
    driver.next_run().returns("in private")

    assert asking.result()["text"] == "in private"
    assert misled.fails("send", **HELLO).kind == "UNAVAILABLE"


def test_an_address_that_is_not_loopback_gets_no_plaintext(start, relay, server):
    # The system takes this address to the test's own relay, though it is not a loopback one.
    address = relay.address.replace("127.0.0.1", "0.0.0.0")
    driver = start(TURNKEEPER_ADDRESS=address, TURNKEEPER_KEY=server.key, TURNKEEPER_CONNECT_TIMEOUT=0.1)

    assert "needs TLS" in driver.fails("send", **HELLO).message
    assert relay.sent.startswith(TLS_HANDSHAKE)
