import threading

import pytest

from tests.support.server import Server

_TABLES = []


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("turnkeeper") / "home") as running:
        yield running


@pytest.fixture
def keeper(running):
    """`running` is the test module's runtime."""
    with running.namespace.connect_sync() as connected:
        yield connected


@pytest.fixture
def gate():
    """Holds a scripted model's answer back until it is set."""
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def record_counts():
    return lambda *row: _TABLES.append(row)


def pytest_terminal_summary(terminalreporter):
    """Rows are (incident, column, counts)."""
    for incident in dict.fromkeys(row[0] for row in _TABLES):
        columns = {column: counts for title, column, counts in _TABLES if title == incident}
        terminalreporter.section(incident)
        terminalreporter.line(" " * 48 + "".join(f"{column:>20}" for column in columns))
        for name in next(iter(columns.values())):
            terminalreporter.line(f"{name:<48}" + "".join(f"{each[name]:>20}" for each in columns.values()))
