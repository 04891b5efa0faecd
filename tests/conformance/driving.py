"""Remote control of a client, through a driver program in its own language.

A driver connects as its environment says, reads one JSON command from each line of its input, and ends
when that does. Commands run at the same time. Each is answered with `{id, value}` or `{id, error}`.

A handler, or the block of an `enter`, prints `{run}` and then itself performs the commands that name its run,
one at a time, until one is `return` or `throw`. If the client interrupts it, it prints `{stopped}` and
returns "half a result", which must never count.
"""

import itertools
import json
import queue
import subprocess
import threading
from collections import defaultdict

import pytest

from tests.support.waiting import PATIENCE

# For tests that use `abort`. A thread of the sync SDK cannot be interrupted.
interruptible = pytest.mark.parametrize("client", ["python-async", "typescript", "go"])


class Failure(Exception):
    """What the client raised. `kind` is a refusal's reason, or the name of another error."""

    def __init__(self, kind, message, outcome, ids=None):
        super().__init__(f"{kind}: {message}")
        self.kind, self.message, self.outcome, self.ids = kind, message, outcome, ids


class Call:
    def __init__(self, driver, number):
        self._driver, self.number = driver, number

    def answered(self):
        return not self._driver.queue(self.number).empty()

    def result(self):
        answer = self._driver.next_event(self.number)
        if "error" in answer:
            raise Failure(**answer["error"])
        return answer.get("value")

    def failure(self):
        try:
            value = self.result()
        except Failure as failure:
            return failure
        raise AssertionError(f"The call succeeded with {value!r}.")


class Actor:
    """A connection, a handler or an adopted run."""

    def __init__(self, driver, **address):
        self._driver, self._address = driver, address

    def begin(self, op, options=None, **fields):
        return self._driver.submit({"op": op, "options": options or {}} | self._address | fields)

    def do(self, op, options=None, **fields):
        return self.begin(op, options, **fields).result()

    def fails(self, op, options=None, **fields):
        return self.begin(op, options, **fields).failure()


class Run(Actor):
    def __init__(self, driver, facts):
        super().__init__(driver, run=facts["id"])
        vars(self).update(facts)

    def returns(self, body=None, **fields):
        self.begin("return", body=body, **fields)

    def throws(self, message, retry=False):
        self.begin("throw", message=message, retry=retry)

    def await_stop(self):
        self._driver.next_event(self.id)

    def was_stopped(self):
        return not self._driver.queue(self.id).empty()


class Driver(Actor):
    def __init__(self, command, environment, log):
        super().__init__(self)
        self.log = log
        self.runs_started = []
        self._events = defaultdict(queue.Queue)
        self._numbers = itertools.count(1)
        self._making = threading.Lock()
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(command, env=environment, cwd="/", encoding="utf-8", **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def serve(self, *agents, lease=None, **policy):
        self.do("serve", agents=dict.fromkeys(agents, policy), **{"lease": lease} if lease else {})
        return self

    def next_run(self):
        return Run(self, self.next_event("run")["run"])

    def adopt(self, token):
        return Actor(self, token=token)

    def submit(self, command):
        number = next(self._numbers)
        print(json.dumps(command | {"id": number}), file=self.process.stdin, flush=True)
        return Call(self, number)

    def next_event(self, topic):
        try:
            return self.queue(topic).get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError(f"The driver said nothing of {topic!r}.\n{self.log.read_text()}") from None

    def end(self):
        """The driver's exit status. Nothing of the client's may keep its process alive."""
        try:
            self.process.stdin.close()
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join()

    def queue(self, topic):
        with self._making:
            return self._events[topic]

    def _read(self):
        with self.process.stdout as lines:
            for event in map(json.loads, lines):
                if "run" in event:
                    self.runs_started.append(event["run"]["id"])
                self.queue(event.get("id") or event.get("stopped") or "run").put(event)
