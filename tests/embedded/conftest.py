import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.embedded.machine import Machine, data_of, wait_for

DOCKER_CAPABILITIES = (
    "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,"
    "+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap"
)


@pytest.fixture(scope="session", params=["ordinary user", "root", "root in a container"])
def installed(request):
    is_root = os.geteuid() == 0
    options = {}
    if request.param == "ordinary user":
        options["user"] = "daemon" if is_root else None
    elif not is_root:
        pytest.skip("needs root")
    elif request.param == "root in a container":
        if not shutil.which("setpriv"):
            pytest.skip("needs setpriv, to leave root only the capabilities that Docker does")
        options["prefix"] = ["setpriv", f"--bounding-set={DOCKER_CAPABILITIES}"]
    # Not tmp_path, whose parents only the user who runs the tests may enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        yield Machine(Path(private).resolve(), **options)


@pytest.fixture
def machine(installed):
    yield installed
    installed.close_owners()


@pytest.fixture
def new_home(machine):
    """A home that does not exist yet."""
    parent = Path(tempfile.mkdtemp(dir=machine.private))
    machine.give(parent)
    yield parent / "home"
    machine.close_owners()
    shutil.rmtree(parent)


@pytest.fixture(scope="session")
def used_home(installed):
    home = installed.private / "used"
    installed.start(home).leave()
    return home


@pytest.fixture
def home(machine, used_home):
    """A home that has had its first start. Tests share it to save time, and leave it fit to start."""
    yield used_home
    machine.close_owners()
    wait_for(lambda: not (data_of(used_home) / "postmaster.pid").exists())
