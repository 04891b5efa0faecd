import json
import socket
import subprocess
import time

import psycopg

from tests.forensics.plays import cli, sql
from tests.support.waiting import until
from turnkeeper.v1.forensics_pb2 import SEVERITY_FAULT
from turnkeeper_server.api.diagnosis import of_postgres
from turnkeeper_server.store.health import Fitness


def troubles(namespace, **variables):
    ran = cli(namespace, "doctor", "--json", **variables)
    found = json.loads(ran.stdout)["findings"]
    return ran.exit_code, [each for each in found if each["severity"] != "SEVERITY_FINE"]


def test_a_sound_set_up_passes_and_work_that_needs_a_person_is_a_warning_with_a_command(namespace):
    assert troubles(namespace) == (0, [])
    with namespace.connect_sync() as keeper:
        keeper.send("absent", "Hello.", create_agent=True)
        with keeper.enter("payer", "Pay.") as run:
            run.finish_effect(run.begin_effect("pay"), "unknown")
    status, found = troubles(namespace)
    commands = [f"turnkeeper why {run.dispatch}/pay", "turnkeeper work absent -- CMD"]
    assert (status, [each["command"] for each in found]) == (0, commands)


def test_each_fault_is_named_and_its_advice_mends_it(own_server):
    namespace = own_server.default
    (own_server.home / "key").chmod(0o644)
    for statement in (
        "alter table turnkeeper.events disable trigger append_only",
        "alter system set autovacuum = off",
        "select pg_reload_conf()",
    ):
        sql(namespace, statement)
    status, found = until(lambda: len((seen := troubles(namespace))[1]) == 3 and seen)
    assert status == 1 and "FAULT" in cli(namespace, "doctor").stdout
    subprocess.run(found[0]["command"], shell=True, check=True)
    for each in found[1:]:
        for statement in filter(None, each["advice"].split("`")[1].split(";")):
            sql(namespace, statement)
    until(lambda: troubles(namespace) == (0, []))


def test_fsync_off_is_a_fault():
    """The embedded Postgres does not let it be turned off."""
    sound = Fitness(18, True, True, True, 0, False, True, 0.0, time.time_ns() // 1000)
    [found] = [each for each in of_postgres(sound._replace(fsync=False)) if "`fsync` off" in each.sentence]
    assert found.severity == SEVERITY_FAULT


def test_asynchronous_replication_is_a_warning(namespace):
    with psycopg.connect(namespace.server.database_url, replication="database", autocommit=True):
        status, [found] = troubles(namespace)
    assert status == 0 and "synchronous_standby_names" in found["advice"]


def test_no_server_a_wrong_key_and_two_packages_are_told_apart(namespace, tmp_path, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, [found] = troubles(namespace, TURNKEEPER_ADDRESS=address, TURNKEEPER_CONNECT_TIMEOUT="0.2")
    assert (status, found["command"]) == (4, "turnkeeper serve")
    status, [found] = troubles(namespace, TURNKEEPER_KEY="tkk_wrong")
    assert status == 1 and "TURNKEEPER_KEY" in found["sentence"]

    (installed := tmp_path / "turnkeeper_client-0.1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: turnkeeper-client\nVersion: 0.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, [found] = troubles(namespace)
    assert status == 1 and "uninstall turnkeeper turnkeeper-client" in found["command"]
