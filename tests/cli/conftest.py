import signal
import subprocess

import pytest

from tests.support.server import TURNKEEPER


@pytest.fixture
def keeper(namespace):
    with namespace.connect_sync() as connected:
        yield connected


@pytest.fixture
def start(namespace, tmp_path):
    """Starts a command in the test's folder, and ends it with the test."""
    processes = []

    def start(*arguments, **options):
        options = {"env": namespace.environment(), "cwd": tmp_path} | options
        processes.append(subprocess.Popen([TURNKEEPER, *arguments], **options))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.send_signal(signal.SIGCONT)
    for process in processes:
        with process:
            try:
                process.wait(30)
            finally:
                process.kill()
