"""The sync SDK, plain gRPC, the command line and the console."""

import http.client
import json
import subprocess
from contextlib import closing
from typing import Any

import grpc

from bench.interfaces import Interface
from bench.processes import started
from bench.scene import ECHO
from bench.server import TURNKEEPER
from turnkeeper.v1 import forensics_pb2, keeper_pb2, types_pb2

# As many as `turnkeeper ps` shows.
_ROWS = 50


class Sdk(Interface):
    def send(self, agent: str, body: str) -> str:
        return self.scene.keeper.send(agent, body).dispatch

    def spawn(self, agent: str, body: str) -> str:
        return self.scene.keeper.spawn(agent, body).dispatch

    def ask(self, body: str) -> str:
        return self.scene.keeper.ask(ECHO, body).text

    def wait(self, dispatch: str) -> str:
        outcome = self.scene.keeper.wait(dispatch).outcome
        return outcome.text if outcome else ""

    def enter(self, agent: str) -> None:
        with self.scene.keeper.enter(agent):
            pass

    def effect(self, key: str, output: str) -> str:
        # Adopted, because the holder of the lease would report the result after the timed call.
        return self.scene.keeper.adopt(self.scene.run.token).effect(key, lambda: output).text

    def check(self) -> str:
        return self.scene.run.check().agent

    def cancel(self, dispatch: str) -> None:
        self.scene.keeper.cancel(dispatch, tree=True)

    def ps(self) -> object:
        return self.scene.keeper.agents(limit=_ROWS), self.scene.keeper.dispatches(limit=_ROWS)

    def why(self, text: str) -> object:
        return self.scene.keeper.call(forensics_pb2.WhyRequest(text=text))

    def log(self, count: int) -> int:
        return len(self.scene.keeper.events(limit=count, newest_first=True))


class Grpc(Interface):
    """Unary calls with nothing of the SDK but its messages."""

    def start(self) -> None:
        options = [("grpc.enable_http_proxy", 0)]
        self._channel = self.enter_context(grpc.insecure_channel(self.scene.server.address, options))
        self._metadata = (("authorization", f"Bearer {self.scene.server.key}"),)

    def _call(self, method: str, messages: Any = keeper_pb2, **fields: object) -> Any:
        [service] = messages.DESCRIPTOR.services_by_name.values()
        request, response = (getattr(messages, method + kind) for kind in ("Request", "Response"))
        rpc = self._channel.unary_unary(
            f"/{service.full_name}/{method}", request.SerializeToString, response.FromString
        )
        return rpc(request(**fields), metadata=self._metadata)

    def _submit(self, method: str, agent: str, body: str, **work: object) -> Any:
        return self._call(method, work={"agent": agent, "body": {"data": body.encode()}, **work}).receipt

    def _result(self, receipt: types_pb2.Receipt) -> str:
        body = receipt.outcome.body
        return (body.data or self._call("GetBody", ref=body.ref).body.data).decode()

    def send(self, agent: str, body: str) -> str:
        return str(self._submit("Send", agent, body).dispatch)

    def spawn(self, agent: str, body: str) -> str:
        return str(self._submit("Spawn", agent, body).dispatch)

    def ask(self, body: str) -> str:
        return self._result(self._submit("Send", ECHO, body, reply=types_pb2.REPLY_INLINE))

    def wait(self, dispatch: str) -> str:
        return self._result(self._call("Wait", dispatch=dispatch).receipt)

    def enter(self, agent: str) -> None:
        run = self._call("Enter", work={"agent": agent}, lease={"id": self.scene.fresh("lease")}).run
        self._call("Complete", token=run.token)

    def effect(self, key: str, output: str) -> str:
        token, state = self.scene.run.token, types_pb2.EFFECT_STATE_SUCCEEDED
        effect = self._call("BeginEffect", token=token, key=key).effect
        report = {"effect": effect, "state": state, "output": {"data": output.encode()}}
        return output if self._call("FinishEffect", token=token, report=report).state == state else ""

    def check(self) -> str:
        return str(self._call("Check", token=self.scene.run.token).agent)

    def cancel(self, dispatch: str) -> None:
        self._call("Cancel", id=dispatch, tree=True)

    def ps(self) -> object:
        return self._call("ListAgents", page_size=_ROWS), self._call("ListDispatches", page_size=_ROWS)

    def why(self, text: str) -> object:
        return self._call("Why", forensics_pb2, text=text)

    def log(self, count: int) -> int:
        events: list[Any] = []
        while len(events) < count:
            page = {"before": events[-1].position if events else 0, "page_size": count - len(events)}
            events += self._call("ListEvents", newest_first=True, **page).events
        return len(events)


class Cli(Interface):
    """Each call is a whole process."""

    def _run(self, *words: str, stdin: str = "", as_run: bool = False) -> str:
        token = {"TURNKEEPER_TOKEN": self.scene.run.token} if as_run else {}
        environment = self.scene.server.environment | token
        done = subprocess.run(
            [TURNKEEPER, *words], env=environment, input=stdin, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def send(self, agent: str, body: str) -> str:
        return self._run("send", agent, body).strip()

    def spawn(self, agent: str, body: str) -> str:
        return self._run("spawn", agent, body).strip()

    def ask(self, body: str) -> str:
        return self._run("send", ECHO, "-", "--wait", stdin=body)

    def wait(self, dispatch: str) -> str:
        return self._run("wait", dispatch)

    def enter(self, agent: str) -> None:
        self._run("run", agent, "--", "true")

    def effect(self, key: str, output: str) -> str:
        return self._run("effect", key, "--", "cat", stdin=output, as_run=True)

    def check(self) -> str:
        return self._run("check", as_run=True)

    def cancel(self, dispatch: str) -> None:
        self._run("cancel", dispatch, "--tree")

    def ps(self) -> str:
        return self._run("ps")

    def why(self, text: str) -> str:
        return self._run("why", text)

    def log(self, count: int) -> int:
        return self._run("log", "--last", str(count)).count("\n")

    def log_of(self, agent: str, until: int) -> str:
        """Backwards, so that each dispatch is met before its admission."""
        return self._run("log", "--agent", agent, "--until", str(until), "--last", "1000")


class Work(Interface):
    """The SDK asks, and `turnkeeper work` answers with a process for each message."""

    def start(self) -> None:
        command = [str(TURNKEEPER), "work", "cat", "--", "cat"]
        quiet = subprocess.DEVNULL
        self.enter_context(started(command, self.scene.server.environment, quiet, quiet))
        self.scene.keeper.ask("cat", "Are you there?", create_agent=True, timeout=60)

    def ask(self, body: str) -> str:
        return self.scene.keeper.ask("cat", body).text


class Console(Interface):
    def start(self) -> None:
        self._connection = self.enter_context(closing(http.client.HTTPConnection(self.scene.console)))
        self._headers: dict[str, str] = {}
        ticket = json.loads(self.page("/sign-in", json.dumps({"key": self.scene.server.key})))["ticket"]
        self._headers = {"authorization": f"Bearer {ticket}"}

    def page(self, path: str, form: str | None = None) -> bytes:
        self._connection.request("POST" if form else "GET", path, form, self._headers)
        response = self._connection.getresponse()
        data = response.read()
        assert response.status == 200, f"{path} answered {response.status}: {data[-500:]!r}"
        return data
