import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import turnkeeper


def certificate(folder, name):
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost".split()  # noqa: SIM905
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return key, cert


def test_a_key_reaches_only_a_server_that_the_client_trusts(tmp_path):
    (key, cert), (_, stranger) = certificate(tmp_path, "ours"), certificate(tmp_path, "theirs")
    bearers = []

    def list_agents(request, context):
        bearers.append(dict(context.invocation_metadata())["authorization"])
        return b""

    methods = {"ListAgents": grpc.unary_unary_rpc_method_handler(list_agents)}
    service = grpc.method_handlers_generic_handler("turnkeeper.v1.KeeperService", methods)
    listener = grpc.server(ThreadPoolExecutor(1), [service])
    mutual = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())], cert.read_bytes(), True)
    address = f"127.0.0.1:{listener.add_secure_port('127.0.0.1:0', mutual)}"
    listener.start()
    try:
        options = {"key": "secret", "tls_cert": cert, "tls_key": key, "connect_timeout": 0}
        misled = turnkeeper.sync.connect(address, tls_ca=stranger, **options)
        with misled, pytest.raises(turnkeeper.Unavailable):
            misled.agents()
        with turnkeeper.sync.connect(address, tls_ca=cert, **options) as keeper:
            keeper.agents()
    finally:
        listener.stop(None).wait()
    assert bearers == ["Bearer secret"]


def test_a_missing_tls_file_is_named(tmp_path):
    with pytest.raises(turnkeeper.BadSettings, match="TURNKEEPER_TLS_CA"):
        turnkeeper.connect(tls_ca=tmp_path / "absent.pem")
