"""A real `turnkeeper serve` process, and namespaces on it."""

import json
import os
import signal
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import turnkeeper
import turnkeeper.sync
from turnkeeper.v1 import admin_pb2
from turnkeeper_server.embedded import running_url

TURNKEEPER = str(Path(sys.executable).with_name("turnkeeper"))


def clean_environment(**variables):
    """This process's environment, without what would lead a child to the developer's own server."""
    foreign = ("TURNKEEPER_", "OTEL_", "TRACEPARENT")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | {"PATH": f"{Path(TURNKEEPER).parent}{os.pathsep}{os.environ['PATH']}"} | variables


class Server:
    """Keeps its address across restarts. Without `--database-url` among the options, Postgres is embedded."""

    def __init__(self, home, *options, environment=None):
        self.home, self.options, self.environment = Path(home), options, environment or {}
        self.address = "127.0.0.1:0"
        self.process = None
        self.log = self.home.with_name(self.home.name + ".log")

    def start(self):
        command = [TURNKEEPER, "serve", "--json", "--listen", self.address, *self.options]
        environment = clean_environment(TURNKEEPER_HOME=str(self.home), **self.environment)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as output:
            line = output.readline()
        assert line, f"the server did not start: {self.log.read_text()}"
        self.started = json.loads(line)
        self.address = self.started["address"]
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
        assert "Traceback" not in (log := self.log.read_text()), log

    @property
    def key(self):
        return (self.home / "key").read_text().strip()

    @property
    def database_url(self):
        if "--database-url" in self.options:
            return self.options[self.options.index("--database-url") + 1]
        return running_url(self.home)

    @property
    def default(self):
        return Namespace(self, "default")

    def new_namespace(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        with self.default.connect_sync() as keeper:
            keeper.call(admin_pb2.CreateNamespaceRequest(name=name))
        return Namespace(self, name)


@dataclass
class Namespace:
    server: Server
    name: str

    def _settings(self, options):
        return {"key": self.server.key, "namespace": self.name, "token": ""} | options

    def connect(self, **options):
        return turnkeeper.connect(self.server.address, **self._settings(options))

    def connect_sync(self, **options):
        return turnkeeper.sync.connect(self.server.address, **self._settings(options))

    def environment(self, **variables):
        """Leads a client process here."""
        leads = {
            "TURNKEEPER_HOME": str(self.server.home),
            "TURNKEEPER_ADDRESS": self.server.address,
            "TURNKEEPER_NAMESPACE": self.name,
        }
        return clean_environment(**leads | variables)

    def cli(self, *arguments, environment=None, **options):
        """Runs a command to its end. Its output is text unless `text=False`."""
        options = {"capture_output": True, "text": True, "timeout": 60} | options
        return subprocess.run([TURNKEEPER, *arguments], env=self.environment(**environment or {}), **options)
