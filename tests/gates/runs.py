"""Runs to hold tokens, and what the log says of them. As a program: a worker whose run obeys its stdin."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import turnkeeper
from turnkeeper.v1 import types_pb2

PATIENCE = 60


class Runs(ExitStack):
    def __init__(self, namespace):
        super().__init__()
        self.keeper = self.enter_context(namespace.connect_sync())
        self._workers = {}

    def start(self, agent="programmer", **options):
        """A live run of a new dispatch. It lasts until it is completed or failed."""
        self._serve(agent)
        self.keeper.spawn(agent, "work", allow_duplicate=True, **options)
        return self.next(agent)

    def next(self, agent="programmer"):
        return self._serve(agent).get(timeout=PATIENCE)

    def next_attempt(self, run):
        run.fail("Try again.", retry=True)
        return self.next(run.agent)

    def _serve(self, agent):
        if agent not in self._workers:
            self._workers[agent] = granted = queue.Queue()
            worker, over = self.keeper.worker(), threading.Event()

            @worker.agent(agent, max_live=10, backoff_seconds=0)
            def hold(run):
                granted.put(run)
                over.wait()

            self.enter_context(worker)
            self.callback(over.set)
        return self._workers[agent]

    def notes(self, what):
        return [event.noted for event in self.keeper.events() if event.noted.what.startswith(what)]

    def refusals(self):
        """The reason of each refusal in the log, be it the server's or a gate's."""
        return [
            event.noted.what or types_pb2.Reason.Name(event.refused.reason).removeprefix("REASON_")
            for event in self.keeper.events(topic="refused")
        ]


class Agent:
    def __init__(self, namespace):
        self._namespace = namespace

    def __enter__(self):
        command, environment = [sys.executable, __file__], self._namespace.environment()
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        with self._namespace.connect_sync() as keeper:
            keeper.send("programmer", "work", create_agent=True)
        self.id, self.token = self.do("run.id, run.token")
        return self

    def __exit__(self, *raised):
        self._process.kill()
        self._process.communicate()

    def do(self, expression):
        """The value of an expression that the run evaluates. `call(*cmd)` runs a program with its token."""
        print(json.dumps(expression), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def freeze_replace_and_thaw(self, runs, meanwhile=lambda successor: None):
        """Returns the next attempt, which starts once the frozen worker's lease has run out."""
        self._process.send_signal(signal.SIGSTOP)
        successor = runs.next()
        assert successor.attempt == 2
        meanwhile(successor)
        self._process.send_signal(signal.SIGCONT)
        return successor


def _obey(granted):
    """Like most code that is not ours, it takes no notice of being stopped."""
    if granted.attempt > 1:
        raise turnkeeper.Retry
    run = turnkeeper.sync.connect().adopt(granted.token)

    def call(*cmd, **variables):
        environment = os.environ | variables | {"TURNKEEPER_TOKEN": run.token}
        done = subprocess.run(cmd, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    scope = {"run": granted, "adopted": run, "call": call}
    for line in sys.stdin:
        try:
            value = eval(json.loads(line), scope)
        except Exception as error:
            value = f"{type(error).__name__}: {error}"
        print(json.dumps(value), flush=True)


if __name__ == "__main__":
    with turnkeeper.sync.connect() as connected, suppress(KeyboardInterrupt):
        serving = connected.worker(lease_seconds=2)
        serving.agent("programmer", backoff_seconds=0)(_obey)
        serving.serve()
