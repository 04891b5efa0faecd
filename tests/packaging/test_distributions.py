import re
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import turnkeeper_server
from tests.packaging.installing import LOCK, build, install, run
from tests.support.manual import ROOT

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLIENT = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())


def files_in(folder, prefix):
    return {
        f"{prefix}/{path.relative_to(folder)}"
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def wheel_of(project, through_sdist, folder):
    """The wheel's files, without its metadata."""
    wheel = build(build(project, "sdist", folder) if through_sdist else project, "wheel", folder)
    with zipfile.ZipFile(wheel) as archive:
        (licence,) = [name for name in archive.namelist() if name.endswith("/licenses/LICENSE")]
        assert b"Apache License" in archive.read(licence)
        return {name for name in archive.namelist() if ".dist-info/" not in name}


both_ways = pytest.mark.parametrize("through_sdist", [False, True], ids=["direct", "through the sdist"])


@both_ways
def test_the_wheel_holds_both_packages_and_the_migrations_and_nothing_else(source, through_sdist, tmp_path):
    files = wheel_of(source, through_sdist, tmp_path)

    assert files == (
        files_in(source / "clients/python/turnkeeper", "turnkeeper")
        | files_in(source / "server/turnkeeper_server", "turnkeeper_server")
        | files_in(source / "migrations", "turnkeeper_server/migrations")
    )
    assert {
        "turnkeeper/py.typed",
        "turnkeeper_server/py.typed",
        "turnkeeper_server/migrations/env.py",
    } <= files


@both_ways
def test_the_client_builds_alone(source, through_sdist, tmp_path):
    files = wheel_of(source / "clients/python", through_sdist, tmp_path)

    assert files == files_in(source / "clients/python/turnkeeper", "turnkeeper")


def test_an_editable_install_finds_the_migrations():
    assert (Path(turnkeeper_server.__file__).parent / "migrations").samefile(ROOT / "migrations")


@pytest.fixture(scope="module")
def oldest_client(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    # The generator's Python is one that the oldest grpcio has wheels for.
    python = ROOT / ".tools/generator/bin/python"
    wheel = build(source / "clients/python", "wheel", folder)
    dependencies = CLIENT["project"]["dependencies"]
    return install(wheel, folder, "--resolution=lowest-direct", *dependencies, python=python)


def test_the_generated_code_loads_on_the_oldest_dependencies(oldest_client, source):
    modules = [f"turnkeeper.v1.{path.stem}" for path in source.glob("clients/python/turnkeeper/v1/*_pb2.py")]

    version = run(
        oldest_client / "python",
        "-c",
        f"import turnkeeper, google.protobuf, {', '.join(modules)}; print(google.protobuf.__version__)",
    )

    assert f"protobuf>={version.rpartition('.')[0]}" in CLIENT["project"]["dependencies"]


def test_the_client_has_a_command_line_without_the_server(oldest_client):
    assert re.search(r"^ +send\b", run(oldest_client / "turnkeeper", "--help"), re.MULTILINE)


def test_both_distributions_describe_the_same_client():
    full, client = FULL["project"], CLIENT["project"]

    assert (client["version"], client["scripts"]) == (full["version"], full["scripts"])
    assert set(client["dependencies"]) <= set(full["dependencies"])
    for extra, requirements in client.get("optional-dependencies", {}).items():
        assert full["optional-dependencies"][extra] == requirements


def test_the_lock_pins_every_dependency():
    pins = [Requirement(line) for line in LOCK.read_text().splitlines()]
    groups = [
        FULL["project"]["dependencies"],
        *FULL["project"].get("optional-dependencies", {}).values(),
        FULL["dependency-groups"]["dev"],
    ]

    for wanted in (Requirement(line) for group in groups for line in group):
        assert any(
            pin.name == canonicalize_name(wanted.name) and str(pin.specifier)[2:] in wanted.specifier
            for pin in pins
        ), f"{wanted} is not pinned: run `make lock`"


def test_the_locks_name_no_registry_or_path():
    locks = list(LOCK.parent.glob("*.txt"))

    assert LOCK in locks
    assert [line for lock in locks for line in lock.read_text().splitlines() if "/" in line] == []
