"""Calls from outside any run: people, operators, timers and other runtimes."""

from tests.simulation.handlers import REQUESTS
from tests.simulation.workers import Worker
from tests.support.memory import OPERATOR, PERSON, WORKER
from turnkeeper.v1 import admin_pb2 as admin
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb


class People:
    ACTIONS = {  # noqa: RUF012
        "send": 12,
        "spawn": 3,
        "resume": 2,
        "enter": 3,
        "look": 4,
        "wait": 1,
        "cancel": 1.5,
        "close_session": 0.7,
        "release": 1,
        "resolve_effect": 1,
        "set_policy": 1,
        "set_target_rule": 0.3,
        "blunder": 0.7,
    }

    def __init__(self, world):
        self.world, self._dice = world, world.dice
        self._call = world.network.call

    def act(self):
        action = self._dice.action(self)
        # Most of the work is to come from runs, which can do more.
        if action not in (self.send, self.spawn, self.resume, self.enter) or self.world.wants_work:
            action()

    def _sender(self):
        dice = self._dice
        sender = dice.choice(("", "", dice.agents[0]))
        caller = dice.choice((PERSON, PERSON, WORKER))
        return dice.call(sender=sender, as_user=dice.random() < 0.1), caller

    def _admit(self, method):
        call, caller = self._sender()
        self._call(
            method, REQUESTS[method](work=self._dice.work(method, False), call=call), self.world.learn, caller
        )

    def send(self):
        self._admit("Send")

    def spawn(self):
        self._admit("Spawn")

    def resume(self):
        self._admit("Resume")

    def enter(self):
        Worker(self.world, ()).enter(self._dice.work("Enter", False), *self._sender(), self.world.learn)

    def look(self):
        if unfinished := list(self.world.unfinished):
            self.look_at(self._dice.choice(unfinished))

    def look_at(self, dispatch):
        self._call("GetDispatch", api.GetDispatchRequest(dispatch=dispatch))

    def wait(self):
        dice = self._dice
        until, dispatch = dice.choice(api.Stage.values()), dice.recent(dice.dispatches)
        self._call("Wait", api.WaitRequest(dispatch=dispatch, until=until, timeout_seconds=dice.timeout()))

    def cancel(self):
        dice = self._dice
        id = dice.recent(dice.choice((dice.dispatches, list(self.world.unfinished)[:3], dice.sessions)))
        options = {name: dice.random() < 0.3 for name in ("tree", "wait", "dry_run")}
        self._call("Cancel", api.CancelRequest(id=id, **options), caller=PERSON)

    def close_session(self):
        session, wait = self._dice.recent(self._dice.sessions), self._dice.random() < 0.3
        self._call("CloseSession", api.CloseSessionRequest(session=session, wait=wait), caller=PERSON)

    def release(self):
        for d in [d for d in self.world.unfinished.values() if d.parked]:
            self._call("Release", admin.ReleaseRequest(dispatch=d.id), caller=OPERATOR)

    def resolve_effect(self):
        state = self._dice.choice((pb.EFFECT_STATE_SUCCEEDED, pb.EFFECT_STATE_FAILED))
        request = api.ResolveEffectRequest(effect=self._dice.recent(self._dice.effects), state=state)
        self._call("ResolveEffect", request, caller=OPERATOR)

    def set_policy(self):
        dice = self._dice
        unset = dice.sample([field.name for field in pb.Policy.DESCRIPTOR.fields], 2)
        request = admin.SetPolicyRequest(agent=dice.choice(dice.agents), policy=dice.policy(), unset=unset)
        self._call("SetPolicy", request, caller=OPERATOR)

    def set_target_rule(self):
        rule = admin.TargetRule(pattern="re*", agents=self._dice.some(self._dice.agents))
        request = admin.SetTargetRuleRequest(rule=rule, remove=self._dice.random() < 0.6)
        self._call("SetTargetRule", request, caller=OPERATOR)

    def blunder(self):
        dice = self._dice
        work = pb.Work(agent=dice.choice(dice.agents), body=dice.body())
        call = dice.choice((api.Call(token="garbled"), api.Call(request_id="always the same"), api.Call()))
        work.key = dice.choice(("", "", "", "k" * 513, " "))
        self._call("Send", api.SendRequest(work=work, call=call), self.world.learn)
