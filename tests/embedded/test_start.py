import os
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.embedded.machine import data_of, family_of, living, postmaster_of, sql
from turnkeeper_server.embedded import EmbeddedPostgres, EmbeddedPostgresError, running_url

one_user = pytest.mark.parametrize("installed", ["ordinary user"], indirect=True)


def test_the_database_is_durable_utf8_and_off_the_network(machine, home):
    url = machine.start(home).url

    settings = dict(sql(url, "select name, setting from pg_settings"))
    assert [settings[name] for name in ("fsync", "synchronous_commit", "full_page_writes")] == ["on"] * 3
    assert (settings["server_encoding"], settings["listen_addresses"]) == ("UTF8", "")
    assert sql(url, "select datname, datcollate from pg_database where datname = current_database()") == [
        ("turnkeeper", "C")
    ]


def test_leaving_stops_postgres_though_a_client_is_connected_and_keeps_the_data(machine, home):
    owner = machine.start(home)
    sql(owner.url, "create table kept as select '好' as word")
    with psycopg.connect(owner.url):
        family = family_of(home)
        owner.leave()

    assert living(family) == []
    assert not (data_of(home) / "postmaster.pid").exists(), "the shutdown was not clean"
    assert sql(machine.start(home).url, "select word from kept") == [("好",)]


def test_the_url_can_be_found_only_while_the_owner_lives(machine, home):
    assert running_url(home / "never made") is None
    owner = machine.start(home)
    assert running_url(home) == owner.ask("running_url") == owner.url
    owner.leave()
    assert running_url(home) is None

    owner = machine.start(home)
    owner.kill()
    owner.wait()
    assert running_url(home) is None


@one_user
def test_a_second_owner_is_told_who_has_the_home_and_harms_nothing(machine, home):
    first = machine.start(home)
    postmaster = postmaster_of(home)

    message = machine.launch(home).refusal()

    assert message.startswith("HomeInUse") and f"pid {first.pid}" in message
    assert living([postmaster]) and running_url(home) == first.url


@one_user
def test_of_several_first_starts_at_once_exactly_one_wins(machine, new_home):
    owners = [machine.launch(new_home) for _ in range(3)]

    assert sorted(owner.read().split(":")[0] for owner in owners) == ["HomeInUse", "HomeInUse", "postgresql"]


def test_ctrl_c_reaches_the_owner_and_not_postgres(machine, home):
    owner = machine.start(home)
    with psycopg.connect(owner.url) as connection:
        os.killpg(owner.pid, signal.SIGINT)

        assert owner.read() == "interrupted"
        assert connection.execute("select 1").fetchone() == (1,)
        assert owner.pid not in {os.getsid(process.pid) for process in living(family_of(home))}


def test_a_home_may_be_deep_and_oddly_named_and_its_parents_keep_their_modes(machine, new_home):
    home = new_home / "Zoë's 家, 100% & $more" / ("deep " * 30)
    home.mkdir(parents=True)
    home.chmod(0o750)
    machine.give(new_home)
    folders = [home, *home.parents, machine.site, *filter(Path.is_dir, machine.site.rglob("*"))]
    before = [(folder.stat().st_mode, folder.stat().st_uid) for folder in folders]

    owner = machine.start(home)

    assert sql(owner.url, "show data_directory") == [(str(data_of(home)),)]
    assert [(folder.stat().st_mode, folder.stat().st_uid) for folder in folders] == before
    shortcut = Path(conninfo_to_dict(owner.url)["host"]).parent
    assert stat.S_IMODE(shortcut.stat().st_mode) == 0o700
    owner.kill()
    owner.wait()
    owner = machine.start(home)
    owner.leave()
    assert not shortcut.exists() and not Path(conninfo_to_dict(owner.url)["host"]).parent.exists()


@one_user
def test_a_short_home_with_odd_characters_works_wherever_it_is_moved(machine, new_home):
    machine.start(new_home).leave()
    home = new_home
    for name in ["é 家 +%41?&=#", "a,b", os.fsdecode(b"latin-\xe9")]:
        home = home.rename(home.with_name(name))
        owner = machine.start(home)
        assert sql(owner.url, "select 1") == [(1,)]
        owner.leave()


@one_user
def test_the_users_own_postgres_variables_change_nothing(machine, home, monkeypatch):
    variables = {"PGHOST": "/nowhere", "PGHOSTADDR": "not an address", "PGPORT": "1", "PGUSER": "someone"}
    url = machine.start(home, PGDATA="/nowhere", LC_ALL="xx_XX", **variables).url
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert sql(url, "select current_user") == [("turnkeeper",)]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")
def test_no_other_user_reaches_the_database_even_in_an_open_home(machine, used_home):
    with tempfile.TemporaryDirectory(dir="/tmp") as public:
        os.chmod(public, 0o755)
        home = Path(public) / "home"
        machine.copy_home(used_home, home)
        home.chmod(0o755)
        owner = machine.start(home)

        def can_use(user, path):
            return subprocess.run(["test", "-w", path], user=user, extra_groups=[]).returncode == 0

        # As root, Postgres runs as nobody, whose other processes must be kept out too.
        for folder in (data_of(home), Path(f"/proc/{postmaster_of(home).pid}/cwd")):
            assert not can_use("nobody", folder / ".s.PGSQL.5432")
        assert can_use(machine.user or "root", data_of(home) / ".s.PGSQL.5432")
        owner.leave()


@one_user
def test_a_failed_statement_leaves_its_values_out_of_the_log(machine, home):
    owner = machine.start(home)
    sql(owner.url, "create table checked (body text check (body = ''))")
    with pytest.raises(psycopg.errors.CheckViolation):
        sql(owner.url, "insert into checked values ('a private prompt')")
    owner.leave()

    log = data_of(home).with_name("postgres.log").read_text()
    assert "violates check constraint" in log and "a private prompt" not in log


@one_user
def test_data_of_another_major_version_is_refused_untouched(machine, new_home):
    data_of(new_home).mkdir(parents=True)
    (data_of(new_home) / "PG_VERSION").write_text("16\n")
    machine.give(new_home)

    message = machine.launch(new_home).refusal()

    assert message.startswith("WrongMajorVersion") and "Postgres 16" in message and "pg_upgrade" in message
    assert [path.name for path in data_of(new_home).iterdir()] == ["PG_VERSION"]


@one_user
def test_a_damaged_data_folder_is_explained_and_never_replaced(machine, used_home, new_home):
    machine.copy_home(used_home, new_home)
    (data_of(new_home) / "global" / "pg_control").unlink()
    message = machine.launch(new_home).refusal()
    assert "did not start" in message and "pg_control" in message

    (data_of(new_home) / "PG_VERSION").unlink()
    assert "Restore it from a backup" in machine.launch(new_home).refusal()
    assert (data_of(new_home) / "base").is_dir()


@one_user
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_does_not_take_over_another_users_home(home):
    with pytest.raises(EmbeddedPostgresError, match="belongs to another user"), EmbeddedPostgres(home):
        pass


def test_a_home_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()

    with (
        pytest.raises(EmbeddedPostgresError, match="Set TURNKEEPER_HOME"),
        EmbeddedPostgres(tmp_path / "file"),
    ):
        pass


def test_revive_does_nothing_after_the_block_is_left(tmp_path):
    with EmbeddedPostgres(tmp_path) as postgres:
        pass

    assert postgres.revive() is False
    assert not (data_of(tmp_path) / "postmaster.pid").exists()
