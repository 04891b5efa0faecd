"""A running QwenPaw and a running OpenClaw, each in a home of its own, driven as their users drive them."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

from runtimes import isolation, pinned
from runtimes.model import Model
from tests.support.server import TURNKEEPER
from tests.support.waiting import until

PATIENCE = 240


class Host:
    """With a `namespace`, the plugin is installed before the runtime starts."""

    def __init__(self, home, agents, namespace=None):
        isolation.require_only_loopback()
        self.home, self.agents, self.namespace = Path(home), agents, namespace
        self.home.mkdir(exist_ok=True)
        self.model = Model()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.log = self.home / "runtime.log"
        # The runtime learns where Turnkeeper is from the install alone.
        self.environment = {"HOME": str(self.home), "PATH": os.defpath, "LANG": "C.UTF-8", **self.variables}

    def __enter__(self):
        self.configure()
        if self.namespace:
            environment = self.namespace.environment(HOME=str(self.home))
            environment = {
                k: v for k, v in environment.items() if not k.startswith(("QWENPAW_", "OPENCLAW_"))
            }
            subprocess.run([TURNKEEPER, "adapter", "install", self.name], env=environment, check=True)
        try:
            self.start()
            self.set_up()
        except BaseException:
            self.__exit__()
            print(self.log.read_text())
            raise
        return self

    def __exit__(self, *raised):
        self.stop()
        self.model.shutdown()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command(),
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(lambda: self.process.poll() is not None or self._answers(), PATIENCE)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def configure(self):
        pass

    def set_up(self):
        pass

    def request(self, path, body=None, method=None, **headers):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"}
            | {k.replace("_", "-"): v for k, v in headers.items()},
            method=method,
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=PATIENCE
            ) as answer:
                return answer.read().decode()
        except urllib.error.HTTPError as error:
            raise OSError(f"{error.code}: {error.read().decode()}") from None

    def _answers(self):
        with suppress(OSError):
            return self.is_ready()


class QwenPaw(Host):
    name = "qwenpaw"
    variables = {"QWENPAW_TELEMETRY_DISABLED": "1", "QWENPAW_DISABLE_KEYRING": "1"}  # noqa: RUF012

    def command(self):
        return [pinned.qwenpaw(), "app", "--host", "127.0.0.1", "--port", str(self.port)]

    def is_ready(self):
        """QwenPaw calls itself healthy before it has loaded its plugins."""
        self.request("/api/healthz")
        return all(plugin["loaded"] for plugin in json.loads(self.request("/api/plugins")))

    def set_up(self):
        models = [{"id": agent, "name": agent} for agent in self.agents]
        provider = {
            "id": "scripted",
            "name": "Scripted",
            "default_base_url": self.model.url,
            "api_key": "none",
        }
        self.request("/api/models/custom-providers", provider | {"models": models})
        for agent in self.agents:
            model = {"provider_id": "scripted", "model": agent}
            self.request("/api/agents", {"id": agent, "name": agent, "language": "en", "active_model": model})

    def say(self, agent, text, session=None):
        """A person's message in the console. Returns the answer."""
        message = {"role": "user", "content": [{"type": "text", "text": text}]}
        body = {"session_id": session or uuid.uuid4().hex, "user_id": "operator", "input": [message]}
        lines = self.request("/api/console/chat", body, X_Agent_Id=agent).splitlines()
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
        response = [event for event in events if event.get("object") == "response"][-1]
        if response["status"] != "completed":
            return f"{response['status']}: {response.get('error')}"
        return "".join(part.get("text") or "" for part in response["output"][-1]["content"])

    def chats(self, agent):
        return json.loads(self.request("/api/chats", X_Agent_Id=agent))


class OpenClaw(Host):
    name = "openclaw"
    session = "main"
    variables = {"OPENCLAW_DISABLE_BONJOUR": "1", "OPENCLAW_NO_RESPAWN": "1"}  # noqa: RUF012

    def configure(self):
        self.token = uuid.uuid4().hex
        models = [{"id": agent, "name": agent, "contextWindow": 200_000} for agent in self.agents]
        provider = {
            "baseUrl": self.model.url,
            "apiKey": "none",
            "api": "openai-completions",
            "models": models,
        }
        config = {
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": self.token},
                "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
            },
            "logging": {"file": str(self.home / "openclaw.log")},
            "models": {"providers": {"scripted": provider}},
            "agents": {
                "ownership": "explicit",
                "defaults": {
                    "heartbeat": {"every": "0m"},
                    "skipBootstrap": True,
                    "model": f"scripted/{self.agents[0]}",
                },
                "entries": {agent: {"model": f"scripted/{agent}"} for agent in self.agents},
            },
            "tools": {"sessions": {"visibility": "all"}, "agentToAgent": {"enabled": True}},
        }
        (self.home / ".openclaw").mkdir()
        (self.home / ".openclaw" / "openclaw.json").write_text(json.dumps(config, indent=2))

    def command(self):
        return [*pinned.openclaw(), "gateway", "run"]

    def is_ready(self):
        return self.request("/readyz")

    def say(self, agent, text, session=None):
        """A person's message. Returns the answer, or the error."""
        body = {"model": f"openclaw/{agent}", "messages": [{"role": "user", "content": text}]}
        headers = {
            "x_openclaw_session_key": f"agent:{agent}:{session or self.session}",
            "x_openclaw_message_channel": "slack",
        }
        try:
            answer = self.request(
                "/v1/chat/completions", body, Authorization=f"Bearer {self.token}", **headers
            )
        except OSError as error:
            return str(error)
        return json.loads(answer)["choices"][0]["message"]["content"]

    def chat(self, agent, text):
        """A person's message by the Control UI's way in, which is also a channel's. It does not wait."""
        key = f"agent:{agent}:{self.session}"
        params = json.dumps({"sessionKey": key, "message": text, "idempotencyKey": uuid.uuid4().hex})
        command = [
            *pinned.openclaw(),
            "gateway",
            "call",
            "chat.send",
            "--timeout",
            "120000",
            "--params",
            params,
        ]
        subprocess.run(command, env=self.environment, check=True)
