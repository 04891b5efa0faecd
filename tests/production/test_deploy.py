"""What can be checked of deploy/ without a container engine: its settings start real servers."""

import os
import re
import shlex
import shutil
import subprocess
import urllib.request
from unittest.mock import patch

import pytest
import yaml

import turnkeeper
from tests.production.test_tls import Authority
from tests.support.manual import ROOT
from tests.support.server import TURNKEEPER, Server
from turnkeeper_server.commands.serve import serve
from turnkeeper_server.tracing.settings import configured

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE = dict(re.findall(r"(TURNKEEPER_\w+)=(\S+)", DOCKERFILE))
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for file in yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    for each in yaml.safe_load_all((DEPLOY / "kubernetes" / file).read_text())
}
[CONTAINER] = OBJECTS["Deployment", "turnkeeper"]["spec"]["template"]["spec"]["containers"]


def test_every_setting_is_one_that_serve_has():
    files = [*(path for path in DEPLOY.rglob("*") if path.is_file()), ROOT / "docs/operations.md"]
    named = {name for path in files for name in re.findall(r"TURNKEEPER_SERVE_([A-Z_]+)", path.read_text())}

    assert named and named <= {option.name.upper() for option in serve.params}


def test_the_image_does_not_run_as_root():
    assert re.findall(r"^USER (\d+)", DOCKERFILE.rpartition("\nFROM ")[2], re.M) == ["10001"]


def test_the_database_waits_for_a_standby():
    synchronous = OBJECTS["Cluster", "turnkeeper-db"]["spec"]["postgresql"]["synchronous"]

    assert (synchronous["dataDurability"], synchronous["failoverQuorum"]) == ("required", True)


def test_compose_sends_jaeger_traces_and_no_metrics_which_it_would_refuse():
    with patch.dict(os.environ, COMPOSE["turnkeeper"]["environment"], clear=True):
        traces, metrics = configured("traces"), configured("metrics")

    assert (traces.url, metrics) == ("http://jaeger:4318/v1/traces", None)


def on_this_machine(settings, folders):
    """The image's settings and these, with free ports on loopback and the test's own folders."""
    moved = {}
    for name, value in (IMAGE | settings).items():
        if name.startswith("TURNKEEPER_SERVE_"):
            for theirs, ours in folders.items():
                value = value.replace(theirs, str(ours))
            moved[name] = re.sub(r"^.*:\d+$", "127.0.0.1:0", value)
    return moved


async def test_composes_certificate_lets_a_client_in(tmp_path):
    step = COMPOSE["certificate"]
    subprocess.run([*step["entrypoint"], *step["command"]], cwd=tmp_path, check=True, capture_output=True)
    settings = on_this_machine(COMPOSE["turnkeeper"]["environment"], {step["working_dir"]: tmp_path})

    with Server(tmp_path / "home", environment=settings) as composed:
        options = {"key": composed.key, "token": "", "tls_ca": tmp_path / "tls.crt", "connect_timeout": 30}
        async with turnkeeper.connect(composed.address, **options) as keeper:
            assert await keeper.agents() == []


async def test_pods_are_ready_and_forward_to_each_other(tmp_path):
    authority = Authority(tmp_path, "ca")
    authority.issue("tls", *OBJECTS["Certificate", "turnkeeper"]["spec"]["dnsNames"])
    literal = {each["name"]: each["value"] for each in CONTAINER["env"] if "value" in each}
    settings = on_this_machine(literal, {"/etc/turnkeeper/tls": tmp_path})
    del settings["TURNKEEPER_SERVE_ADVERTISE"]

    with (
        Server(tmp_path / "one", environment=settings) as one,
        Server(tmp_path / "two", "--database-url", one.database_url, environment=settings) as two,
    ):
        probe = f"http://{two.started['metricsAddress']}{CONTAINER['readinessProbe']['httpGet']['path']}"
        assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(probe).status == 200
        async with turnkeeper.connect(
            two.started["localAddress"], key=two.key, token="", patience=30
        ) as keeper:
            assert await keeper.agents() == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="This machine has no systemd.")
def test_systemd_has_nothing_against_the_unit(tmp_path):
    unit = tmp_path / "turnkeeper.service"
    unit.write_text(
        (DEPLOY / unit.name).read_text().replace("/opt/turnkeeper/bin/turnkeeper", shlex.quote(TURNKEEPER))
    )

    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert checked.returncode == 0
    assert unit.name not in checked.stderr
