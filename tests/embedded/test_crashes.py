import os
import signal
import subprocess

import psutil
import psycopg
import pytest

from tests.embedded.machine import data_of, family_of, living, postmaster_of, sql, wait_for
from turnkeeper_server.embedded import EmbeddedPostgres, EmbeddedPostgresError


def test_revive_replaces_a_killed_postmaster_and_its_orphans_at_the_same_url(machine, home):
    owner = machine.start(home)
    sql(owner.url, "create table revived as select 1 as n")
    assert owner.ask("revive") == "False"
    with psycopg.connect(owner.url, autocommit=True) as connection:
        family = family_of(home)
        # Like a backend in a long query, a frozen one does not notice that the postmaster has gone.
        psutil.Process(connection.info.backend_pid).suspend()
        family[0].kill()

        wait_for(lambda: owner.ask("revive") == "True")

    assert living(family) == []
    assert sql(owner.url, "select n from revived") == [(1,)]


def test_a_revival_that_fails_is_tried_again(tmp_path):
    with EmbeddedPostgres(tmp_path) as postgres:
        control = data_of(tmp_path) / "global" / "pg_control"
        aside = control.rename(tmp_path / "aside")
        postmaster_of(tmp_path).kill()
        with pytest.raises(EmbeddedPostgresError, match="pg_control"):
            wait_for(postgres.revive)

        aside.rename(control)

        assert postgres.revive() is True
        assert sql(postgres.url, "select 1") == [(1,)]


def test_postgres_stops_by_itself_when_its_owner_is_killed(machine, home):
    owner = machine.start(home)
    children = psutil.Process(owner.pid).children(recursive=True)

    owner.kill()

    wait_for(lambda: not living(children))


def test_the_next_start_ends_a_postgres_that_outlived_its_owner(machine, home):
    owner = machine.start(home)
    sql(owner.url, "create table outlived as select 1 as n")
    family = family_of(home)
    for child in psutil.Process(owner.pid).children():
        if child != family[0]:
            child.kill()  # The watchdog.
    owner.kill()
    owner.wait()
    assert sql(owner.url, "select 1") == [(1,)]

    url = machine.start(home).url

    assert living(family) == []
    assert sql(url, "select n from outlived") == [(1,)]


def test_a_stale_lock_file_naming_another_program_neither_blocks_nor_harms_it(machine, home):
    owner = machine.start(home)
    uid = postmaster_of(home).uids().real
    locks = {name: (data_of(home) / name).read_text() for name in ("postmaster.pid", ".s.PGSQL.5432.lock")}
    owner.leave()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=uid) as bystander:
        for name, text in locks.items():
            (data_of(home) / name).write_text(f"{bystander.pid}\n{text.partition(os.linesep)[2]}")

        assert sql(machine.start(home).url, "select 1") == [(1,)]
        assert bystander.poll() is None


def test_a_copy_of_a_running_home_starts_beside_the_original(machine, home, new_home):
    original = machine.start(home)
    sql(original.url, "create table copied as select 1 as n")
    family = family_of(home)
    machine.copy_home(home, new_home)

    copy = machine.start(new_home)
    assert sql(copy.url, "select n from copied") == [(1,)]
    copy.leave()

    assert living(family[:1]) and sql(original.url, "select 1") == [(1,)]


@pytest.mark.parametrize("installed", ["ordinary user"], indirect=True)
def test_a_postgres_started_on_the_data_by_hand_is_left_alone(machine, home):
    (program,) = machine.site.rglob("bin/postgres")
    command = [program, "-D", data_of(home), "-h", "", "-k", "."]
    with subprocess.Popen(command, user=machine.user, cwd="/") as by_hand:
        try:
            wait_for((data_of(home) / ".s.PGSQL.5432").exists)

            assert f"pid {by_hand.pid}" in machine.launch(home).refusal()
            assert postmaster_of(home).pid == by_hand.pid and by_hand.poll() is None
        finally:
            by_hand.send_signal(signal.SIGINT)


def test_a_first_start_that_is_killed_half_way_does_not_wedge_the_home(machine, new_home):
    owner = machine.launch(new_home)
    wait_for(lambda: list(new_home.glob("embedded-postgres/*/PG_VERSION")))
    process = psutil.Process(owner.pid)
    process.suspend()
    children = process.children()
    for child in children:
        child.suspend()
    owner.kill()
    owner.wait()
    assert not data_of(new_home).exists()

    assert sql(machine.start(new_home).url, "select current_database()") == [("turnkeeper",)]
    assert living(children) == []
    assert [path.name for path in data_of(new_home).parent.iterdir() if path.is_dir()] == ["data"]
