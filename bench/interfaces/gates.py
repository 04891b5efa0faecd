"""HTTP, SQL and git, each bare and through its gate. Every mutation also takes a new target, if it can."""

import http.client
import subprocess
import sys
from contextlib import AbstractContextManager, closing

import psycopg

from bench.interfaces import Interface, upstreams
from bench.processes import Command, free_addresses, listening, running
from bench.server import TURNKEEPER
from turnkeeper.gates.sql import SCHEMA, fenced

_GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "bench" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


class BareHttp(Interface):
    def start(self) -> None:
        self._connection = self.enter_context(closing(http.client.HTTPConnection(self._address())))

    def _address(self) -> str:
        return self._serve([sys.executable, "-P", upstreams.__file__, "http"])

    def _serve(self, command: Command) -> str:
        [address] = free_addresses(1)
        environment = self.scene.server.environment
        self.enter_context(running([*command, address], lambda: listening(address), environment))
        return address

    def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self._connection.request(method, path, body, {"Authorization": f"Bearer {self.scene.run.token}"})
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status < 300 and not response.getheader("Turnkeeper-Replayed"), answer
        return answer

    def mutate(self, size: int) -> int:
        return int(self._request("POST", f"/issue/{self.scene.fresh('OPS')}/comment", bytes(size)))

    def read(self, size: int) -> int:
        return len(self._request("GET", f"/attachment?size={size}"))


class HttpGate(BareHttp):
    def _address(self) -> str:
        options = ["--upstream", f"http://{super()._address()}", "--target", "/issue/{key}=jira:{key}"]
        return self._serve([TURNKEEPER, "gate", "http", *options, "--listen"])


class BareSql(Interface):
    def start(self) -> None:
        self._database = self.enter_context(psycopg.connect(self.scene.server.database_url, autocommit=True))
        self._database.execute("create schema if not exists shop; set search_path = shop")
        self._database.execute(SCHEMA)
        self._database.execute("create table if not exists comments (body bytea)")

    def _transaction(self) -> AbstractContextManager[object]:
        return self._database.transaction()

    def mutate(self, size: int) -> int:
        with self._transaction():
            insert = "insert into comments values (%b) returning length(body)"
            [(stored,)] = self._database.execute(insert, [bytes(size)])
        return int(stored)


class SqlGate(BareSql):
    def _transaction(self) -> AbstractContextManager[object]:
        return fenced(self._database, self.scene.run, self.scene.fresh("sql:ticket"))


class BareGit(Interface):
    def start(self) -> None:
        self._repository = self.scene.folder / self.scene.fresh("repository")
        self._repository.mkdir()
        self._run("git", "init")
        self.commit()
        self._head = self._run("git", "rev-parse", "HEAD")

    def _run(self, *command: str, stdin: str = "") -> str:
        token = {"TURNKEEPER_TOKEN": self.scene.run.token}
        environment = self.scene.server.environment | _GIT_SETTINGS | token
        done = subprocess.run(
            command, cwd=self._repository, env=environment, input=stdin, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def commit(self) -> None:
        self._run("git", "commit", "--allow-empty", "-m", "x")

    def tag(self, count: int) -> int:
        """In one transaction."""
        updates = [f"create refs/tags/{self.scene.fresh('v')} {self._head}" for _ in range(count)]
        self._run("git", "update-ref", "--stdin", stdin="".join(updates))
        return count

    def pack(self, count: int) -> int:
        """As `git gc` does. The tags are written as files, which shows the hook nothing."""
        tags = [self._repository / ".git/refs/tags" / self.scene.fresh("v") for _ in range(count)]
        for tag in tags:
            tag.write_text(self._head)
        self._run("git", "pack-refs", "--all")
        return sum(not tag.exists() for tag in tags)


class GitGate(BareGit):
    def start(self) -> None:
        super().start()
        self._run(str(TURNKEEPER), "gate", "git", "install")
