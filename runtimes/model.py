"""A scripted model behind the OpenAI chat API. Nothing else here is scripted."""

import json
import sys
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"id": f"call{uuid.uuid4().hex[:20]}", "type": "function", "function": function}


def doing(*steps):
    """A script of these steps. Unless the last is an answer, it answers with the results."""
    return lambda request: [*steps, "\n".join(request.results)][len(request.results)]


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


@dataclass
class Request:
    """What the model is shown. Each agent is given a model of its own name."""

    agent: str
    messages: list
    tools: dict

    @property
    def _turn(self):
        """The messages since the model's last answer."""
        answers = [
            i for i, m in enumerate(self.messages) if m["role"] == "assistant" and not m.get("tool_calls")
        ]
        return self.messages[answers[-1] + 1 if answers else 0 :]

    @property
    def prompt(self):
        return "\n".join(_text(message) for message in self._turn if message["role"] == "user")

    @property
    def results(self):
        """Of this turn's tool calls so far."""
        return [_text(message) for message in self._turn if message["role"] == "tool"]

    @property
    def system(self):
        return "\n".join(_text(m) for m in self.messages if m["role"] in ("system", "developer"))

    @property
    def transcript(self):
        return "\n".join(_text(message) for message in self.messages if message["role"] != "system")

    @property
    def told(self):
        """The messages that it was given, as against those that it wrote."""
        return [_text(message) for message in self.messages if message["role"] in ("user", "tool")]

    @property
    def calls(self):
        made = (each for message in self.messages for each in message.get("tool_calls") or ())
        return [json.loads(each["function"]["arguments"]) for each in made]


class Model(ThreadingHTTPServer):
    """`scripts[agent](request)` returns text, a `call`, or a list of calls."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts, self.requests = {}, []
        self.most_at_once, self._thinking = Counter(), Counter()
        self.last_asked = 0.0
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def asked(self, agent):
        return [request for request in self.requests if request.agent == agent]

    def turns(self, agent):
        return [request for request in self.asked(agent) if not request.results]

    def forget(self):
        for remembered in self.scripts, self.requests, self.most_at_once:
            remembered.clear()

    def quiet_for(self, seconds):
        return not self._thinking.total() and time.monotonic() - self.last_asked > seconds

    def answer(self, body):
        if not body.get("tools"):
            return "Untitled"  # A chat's title, or a probe of what the model can do.
        tools = {tool["function"]["name"]: tool["function"] for tool in body["tools"]}
        request = Request(agent := body["model"], body["messages"], tools)
        with self._lock:
            self.requests.append(request)
            self.last_asked = time.monotonic()
            self._thinking[agent] += 1
            self.most_at_once |= self._thinking
        try:
            return self.scripts.get(agent, lambda request: "Noted.")(request)
        finally:
            with self._lock:
                self._thinking[agent] -= 1
                self.last_asked = time.monotonic()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A stopped run hangs up.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(body)
        if isinstance(answer, str):
            message, reason = {"role": "assistant", "content": answer}, "stop"
        else:
            calls = [
                each | {"index": i} for i, each in enumerate(answer if isinstance(answer, list) else [answer])
            ]
            message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
        usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
        frame = {"id": uuid.uuid4().hex, "created": int(time.time()), "model": body["model"], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        self.end_headers()
        if body.get("stream"):
            for choice in {"delta": message, "finish_reason": None}, {"delta": {}, "finish_reason": reason}:
                chunk = frame | {"object": "chat.completion.chunk", "choices": [choice | {"index": 0}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")
        else:
            choices = [{"index": 0, "message": message, "finish_reason": reason}]
            self.wfile.write(json.dumps(frame | {"object": "chat.completion", "choices": choices}).encode())

    def log_message(self, *line):
        pass
