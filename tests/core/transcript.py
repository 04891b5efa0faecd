"""Plays commands against the real core and reads back its events and answers.

A dispatch goes by the text of its message, so `core.send("builder", "batch C")` is "batch C" from then
on. Enums are lower-case words. Each command is committed at once, and judged by the simulator's checker.
"""

import itertools
from contextlib import contextmanager

import pytest

from tests.simulation.checker import Checker
from tests.support.memory import OPERATOR, PERSON, WORKER, Call, MemoryWriter
from turnkeeper.v1 import admin_pb2 as admin
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

_PREFIXES = {"if_busy": "IF_BUSY_", "reply": "REPLY_"}
_DETAILS = {"finished": "state", "run_ended": "end", "outcome_routed": "route", "folded": "rule"}
_DETAILS |= {"effect_ended": "state", "refused": "reason"}


def word(message, field):
    """An enum field's value, such as `completed`."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return (
        values[getattr(message, field)].name.removeprefix(values[0].name.removesuffix("UNSPECIFIED")).lower()
    )


def text(holder):
    return holder.body.data.decode()


def texts(holders):
    return [text(holder) for holder in holders]


def _body(content):
    return content if isinstance(content, pb.Body) else pb.Body(data=content.encode())


class Refused(Exception):
    def __init__(self, refusal):
        self.refusal = refusal


@contextmanager
def refused(reason):
    """Yields the Refusal, which is filled in once the block has ended."""
    refusal = pb.Refusal()
    with pytest.raises(Refused) as raised:
        yield refusal
    refusal.CopyFrom(raised.value.refusal)
    assert word(refusal, "reason") == reason, refusal.message


class Exchange:
    """A call. Its attributes are those of its answer or of the receipt in that, and raise its refusal."""

    def __init__(self, core, call):
        self._core, self._call = core, call

    @property
    def is_open(self):
        return self._call.answer is None

    @property
    def answer(self):
        assert not self.is_open, f"{self._call.method} has not been answered"
        if isinstance(self._call.answer, pb.Refusal):
            raise Refused(self._call.answer)
        return self._call.answer

    @property
    def refusal(self):
        """The reason for which a call that was open has been refused."""
        return word(self._call.answer, "reason")

    def __getattr__(self, name):
        answer = self.answer
        return getattr(answer if hasattr(answer, name) else answer.receipt, name)

    def interrupt(self):
        self._core.writer.interrupt(self._call)
        self._core.commit()

    def retry(self):
        return self._core.call(self._call.method, self._call.request, self._call.caller)


class Caller:
    """What can be done both with a key and with a run's token."""

    core, token, key = None, "", PERSON

    def _admission(self, method, agent, body, key_of=None, fields=None, **options):
        options.setdefault("request_id", self.core.unique())
        if options.get("after") in self.core.ids:
            options["after"] = self.core.ids[options["after"]]
        call = {
            name: options.pop(name) for name in list(options) if name in api.Call.DESCRIPTOR.fields_by_name
        }
        for name in _PREFIXES.keys() & options.keys():
            if isinstance(options[name], str):
                options[name] = _PREFIXES[name] + options[name].upper()
        work = pb.Work(**{"agent": agent, "body": _body(body), **options})
        request = getattr(api, method + "Request")(
            work=work, call=api.Call(token=self.token, **call), **fields or {}
        )
        return self.core.call(method, request, key_of or self.key)

    def send(self, agent, body, **options):
        return self._admission("Send", agent, body, **options)

    def ask(self, agent, body, **options):
        return self.send(agent, body, reply="inline", **options)

    def spawn(self, agent, body, **options):
        return self._admission("Spawn", agent, body, **options)

    def resume(self, agent, body, **options):
        return self._admission("Resume", agent, body, **options)

    def enter(self, agent, body, child=False, lease=None, **options):
        lease = lease or self.core.worker()
        return self._admission("Enter", agent, body, fields={"lease": lease.lease, "child": child}, **options)

    def wait(self, name, until="answered", **fields):
        stage = "STAGE_" + until.upper()
        return self._call("Wait", dispatch=self.core.id(name), until=stage, **fields)

    def cancel(self, name, **fields):
        return self._call("Cancel", id=self.core.id(name), **fields)

    def close(self, session, **fields):
        return self._call("CloseSession", session=session, **fields)

    def resolve(self, effect, state, output=""):
        state = "EFFECT_STATE_" + state.upper()
        return self._call("ResolveEffect", effect=effect, state=state, output=_body(output))

    def note(self, what, **fields):
        return self._call("Note", what=what, **fields)

    def _call(self, method, **fields):
        return self.core.call(method, getattr(api, method + "Request")(token=self.token, **fields), self.key)


class Run(Caller):
    """A grant. Its other attributes are the grant's."""

    key = WORKER

    def __init__(self, core, grant):
        self.core, self.grant, self.token = core, grant, grant.token
        self.steers, self.notices = list(grant.steers), list(grant.notices)
        self.stop = None
        self.is_over = False

    def __getattr__(self, name):
        return getattr(self.grant, name)

    def complete(self, result="", acknowledged=(), **fields):
        self.is_over = True
        return self._call(
            "Complete", body=_body(result), acknowledged=map(self.core.id, acknowledged), **fields
        )

    def fail(self, error="", **fields):
        return self.complete(error, failed=True, **fields)

    def answer(self, steer, result):
        return self._call("Complete", dispatch=self.core.id(steer), body=_body(result))

    def acknowledge(self, *names):
        return self._call("Acknowledge", dispatches=map(self.core.id, names))

    def begin(self, key, target="", **fields):
        fields.setdefault("request_id", self.core.unique())
        return self._call("BeginEffect", key=key, target=target, **fields)

    def finish(self, begun, state="succeeded", output=""):
        state = "EFFECT_STATE_" + state.upper()
        report = api.EffectReport(
            effect=begun.effect, attempt=begun.attempt, state=state, output=_body(output)
        )
        return self._call("FinishEffect", report=report)

    def effect(self, key, target="", state="succeeded", output="", **fields):
        begun = self.begin(key, target, **fields)
        assert begun.verdict == api.VERDICT_PROCEED
        self.finish(begun, state, output)
        return begun

    def verdict(self, key, target="", **fields):
        return word(self.begin(key, target, **fields).answer, "verdict")

    def check(self, target="", **fields):
        return self._call("Check", target=target, **fields)

    def progress(self, text):
        return self._call("Progress", text=text)


class Worker:
    """Renews and polls by itself until it is frozen."""

    def __init__(self, core, lease):
        self.core, self.lease = core, lease
        self.runs, self.poll = {}, None
        self.is_frozen, self.loses_answers = False, False

    def renew(self, **fields):
        runs = [run for run in self.runs.values() if not run.is_over]
        steers = [message.dispatch for run in runs for message in run.steers]
        request = api.RenewRequest(lease=self.lease, runs=[run.id for run in runs], steers=steers, **fields)
        return self.core.call("Renew", request, WORKER)

    def freeze(self):
        self.is_frozen = True
        if self.poll and self.poll.answer is None:
            self.core.writer.interrupt(self.poll)
            self.core.commit()
        self.poll = None

    def thaw(self):
        self.is_frozen = False
        return self.renew()

    def release(self):
        self.freeze()
        self.renew(release=True)

    def take(self, grant):
        if grant.id not in self.runs:
            self.core.grants.append(self.runs.setdefault(grant.id, Run(self.core, grant)))

    def obey(self, orders):
        for grant in orders.runs:
            self.take(grant)
        for steer in orders.steers:
            if steer.message not in self.runs[steer.run].steers:
                self.runs[steer.run].steers.append(steer.message)
        for stop in orders.stops:
            self.runs[stop.run].stop = stop
        for order in orders.notices:
            if order.notice not in self.runs[order.run].notices:
                self.runs[order.run].notices.append(order.notice)


class Core(Caller):
    def __init__(self, *, cold=False, judged=True):
        self.core, self.writer = self, MemoryWriter()
        self._cold, self._checker = cold, Checker() if judged else None
        self._numbers, self._workers, self._lines = itertools.count(), {}, []
        self.grants, self.ids, self._names = [], {}, {}

    def unique(self):
        return f"n{next(self._numbers)}"

    def id(self, name):
        return self.ids.get(name, name)

    def names(self, ids):
        return [self._names[id.partition(".")[0]] for id in ids]

    def call(self, method, request, key=OPERATOR):
        self.writer.submit(call := Call(key, method, request))
        self.commit()
        if isinstance(call.answer, pb.Refusal):
            raise Refused(call.answer)
        return Exchange(self, call)

    def commit(self):
        while history := self.writer.commit():
            if self._checker:
                self._checker.check(history)
            if self._cold:
                self.writer.evict()
            for kind, thing in history:
                if isinstance(thing, tuple):
                    self._write_down(kind, *thing)
                elif kind == "answered" and not isinstance(thing.answer, pb.Refusal):
                    self._deliver(thing)
            for worker in self._workers.values():
                answer = worker.poll and worker.poll.answer
                if not worker.is_frozen and (worker.poll is None or (answer and not answer.unknown_lease)):
                    worker.poll = Call(WORKER, "Poll", api.PollRequest(lease=api.Lease(id=worker.lease.id)))
                    self.writer.submit(worker.poll)

    def _write_down(self, kind, event, body):
        if kind == "admitted":
            name = body[1].decode(errors="replace") if body else "nothing"
            if event.admitted.outcome_state:
                stamp = event.admitted.provenance
                way = "announcement" if stamp.kind == pb.ORIGIN_ANNOUNCE else "reply"
                name = f"{way} to {self._names[stamp.cause]}"
            self.ids[name], self._names[event.dispatch] = event.dispatch, name
        detail = f" ({word(getattr(event, kind), _DETAILS[kind])})" if kind in _DETAILS else ""
        about = f": {self._names[event.dispatch]}" if event.dispatch else ""
        self._lines.append((kind, f"{kind}{about}{detail}"))

    def _deliver(self, call):
        worker = self._workers.get(call.request.lease.id) if hasattr(call.request, "lease") else None
        if worker is None or worker.loses_answers:
            return
        if call.method != "Enter":
            worker.obey(call.answer.orders)
            worker.poll = (
                worker.poll if call.method == "Poll" or not (worker.poll and worker.poll.answer) else None
            )
        elif call.answer.HasField("run"):
            worker.take(call.answer.run)

    def worker(self, *agents, capacity=0, term=0, **policy):
        offers = [api.Offer(agent=agent, policy=pb.Policy(**policy)) for agent in agents]
        lease = api.Lease(id=self.unique(), agents=offers, capacity=capacity, term_seconds=term)
        worker = Worker(self, lease)
        self._workers[lease.id] = worker
        worker.renew()
        return worker

    def policy(self, agent, unset=(), **policy):
        return self.call(
            "SetPolicy", admin.SetPolicyRequest(agent=agent, policy=pb.Policy(**policy), unset=unset)
        ).agent

    def target_rule(self, pattern, *agents, remove=False):
        rule = admin.TargetRule(pattern=pattern, agents=agents)
        return self.call("SetTargetRule", admin.SetTargetRuleRequest(rule=rule, remove=remove))

    def release(self, name):
        return self.call("Release", admin.ReleaseRequest(dispatch=self.id(name)))

    def pass_time(self, seconds):
        """In steps, between which the workers that are not frozen renew."""
        while seconds > 0:
            self.writer.advance(step := min(seconds, 5))
            seconds -= step
            self.commit()
            self._renew()

    def step_wall_clock(self, seconds):
        self.writer.advance(0, wall_seconds=seconds)

    def restart(self):
        self.writer.restart()
        for worker in self._workers.values():
            worker.poll = None
        self.commit()
        self._renew()

    def _renew(self):
        for worker in self._workers.values():
            if not worker.is_frozen:
                worker.renew()

    def run(self, name):
        """The newest run of this dispatch."""
        runs = self.runs(name)
        assert runs, f"{name} has not started: {self.why(name)}"
        return runs[-1]

    def runs(self, name):
        return [run for run in self.grants if run.message.dispatch == self.id(name)]

    def start(self, agent, body, **options):
        """Sends a message that can start at once, and returns its run."""
        self.send(agent, body, **options)
        return self.run(body)

    def started(self):
        """Every grant so far, in order."""
        return self.names(run.id for run in self.grants)

    def get(self, name, key=OPERATOR):
        return self.call("GetDispatch", api.GetDispatchRequest(dispatch=self.id(name)), key).answer.dispatch

    def state(self, name):
        return word(self.get(name).receipt, "state")

    def states(self, *names):
        return [self.state(name) for name in names]

    def outcome(self, name):
        return self.get(name).receipt.outcome

    def why(self, name):
        return [word(blocker, "kind") for blocker in self.get(name).receipt.blockers]

    def log(self, *kinds):
        """The events since the last look, of these kinds or of all."""
        lines, self._lines = self._lines, []
        return [line for kind, line in lines if kind in kinds or not kinds]

    def events(self, kind):
        return [getattr(event, kind) for event in self.writer.store.log if event.HasField(kind)]
