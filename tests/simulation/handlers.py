"""What runs do with their tokens: everything, in any order, also after they should have stopped."""

from tests.simulation.workers import Worker
from tests.support.memory import PERSON, WORKER
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

REQUESTS = {"Send": api.SendRequest, "Spawn": api.SpawnRequest, "Resume": api.ResumeRequest}
_ENDINGS = (
    pb.EFFECT_STATE_SUCCEEDED,
    pb.EFFECT_STATE_SUCCEEDED,
    pb.EFFECT_STATE_FAILED,
    pb.EFFECT_STATE_UNKNOWN,
)


class Handler:
    ACTIONS = {  # noqa: RUF012
        "complete": 6,
        "send": 6,
        "send_back": 2,
        "spawn": 3,
        "resume": 1,
        "repeat": 2,
        "enter": 1,
        "wait": 2,
        "begin_effect": 5,
        "finish_effect": 3,
        "resolve_effect": 1,
        "check": 1,
        "acknowledge": 3,
        "answer_steer": 1,
        "fail": 2,
        "cancel": 0.5,
        "close_session": 0.3,
        "note": 0.3,
        "progress": 0.3,
        "overreach": 0.5,
    }

    def __init__(self, world, worker, run):
        self.world, self.worker, self.run = world, worker, run
        self._dice, self._token = world.dice, run.token
        self.steers = dict.fromkeys(message.dispatch for message in run.steers)
        self._outcomes, self._effects, self._errands, self._entries = [], [], [], []
        # What this dispatch has asked for, over all of its runs.
        self._asked = world.asked.setdefault(run.message.dispatch, [])
        self.stopped = self.over = False

    @property
    def blocked(self):
        self._errands = [errand for errand in self._errands if not errand.done]
        return bool(self._errands) or any(entry in self.world.workers for entry in self._entries)

    def act(self):
        dice = self._dice
        if self.stopped and dice.random() < 0.5:
            self.complete()
        elif self.blocked and not dice.rolls("parallel calls", 0.1):
            if self._errands and dice.rolls("give up", 0.03):
                self.world.network.give_up(dice.choice(self._errands))
        elif self.world.crowded and dice.random() < 0.4:
            self.complete()
        else:
            dice.action(self)()

    def _call(self, method, request, then=None):
        def answered(answer):
            if then and not isinstance(answer, pb.Refusal):
                then(answer)

        self._errands.append(self.world.network.call(method, request, answered))

    def _got_receipt(self, answer):
        self.world.learn(answer)
        if answer.receipt.HasField("outcome"):
            self._outcomes.append(answer.receipt.dispatch)

    def _admit(self, method, work):
        self._asked.append((method, work))
        self._call(
            method, REQUESTS[method](work=work, call=self._dice.call(token=self._token)), self._got_receipt
        )

    def send(self):
        self._admit("Send", self._dice.work("Send", True))

    def send_back(self):
        work = self._dice.work("Send", True) if self._dice.random() < 0.3 else pb.Work(body=self._dice.body())
        work.agent = self.run.message.provenance.source_agent or self.run.agent
        self._admit("Send", work)

    def spawn(self):
        self._admit("Spawn", self._dice.work("Spawn", True))

    def resume(self):
        self._admit("Resume", self._dice.work("Resume", True))

    def repeat(self):
        if self._asked:
            self._admit(*self._dice.choice(self._asked))

    def enter(self):
        entrant, work = Worker(self.world, ()), self._dice.work("Enter", True)
        entrant.enter(work, self._dice.call(token=self._token), WORKER, self.world.learn)
        if not work.reply:
            self._entries.append(entrant)

    def wait(self):
        dice = self._dice
        until = dice.choice(api.Stage.values()) if dice.rolls("stages", 0.3) else api.STAGE_ANSWERED
        dispatch = dice.recent(dice.dispatches[-4:])
        request = api.WaitRequest(
            token=self._token, dispatch=dispatch, until=until, timeout_seconds=dice.timeout()
        )
        self._call("Wait", request, self._got_receipt)

    def begin_effect(self):
        def begun(answer):
            dice.effects.append(answer.effect)
            if answer.verdict == api.VERDICT_PROCEED:
                self._effects.append(api.EffectReport(effect=answer.effect, attempt=answer.attempt))

        dice = self._dice
        key, target = dice.choice((("pay", dice.targets[0]), ("tag", dice.targets[-1]), ("mail", "")))
        request = api.BeginEffectRequest(token=self._token, key=key, target=target, request_id=dice.name())
        request.digest = b"other" if dice.rolls("digest", 0.1) else b""
        request.idempotent = dice.rolls("idempotent", 0.2)
        request.target_scope = bool(target) and dice.rolls("target scope", 0.1)
        self._call("BeginEffect", request, begun)

    def _report(self):
        report = self._effects.pop()
        report.state = self._dice.choice(_ENDINGS)
        report.output.CopyFrom(self._dice.body())
        return report

    def finish_effect(self):
        if self._effects:
            self._call("FinishEffect", api.FinishEffectRequest(token=self._token, report=self._report()))

    def resolve_effect(self):
        effect, state = self._dice.choice(("pay", "tag", "mail")), self._dice.choice(_ENDINGS[:3])
        self._call("ResolveEffect", api.ResolveEffectRequest(token=self._token, effect=effect, state=state))

    def check(self):
        target, take = self._dice.choice(("", *self._dice.targets)), self._dice.random() < 0.5
        self._call("Check", api.CheckRequest(token=self._token, target=target, take=take))

    def _seen(self):
        seen = [self.run.message.dispatch, *self.steers, *self._outcomes]
        self.steers, self._outcomes = {}, []
        return seen

    def acknowledge(self):
        self._call("Acknowledge", api.AcknowledgeRequest(token=self._token, dispatches=self._seen()))

    def answer_steer(self):
        if self.steers:
            steer, failed = self.steers.popitem()[0], self._dice.random() < 0.2
            request = api.CompleteRequest(
                token=self._token, dispatch=steer, body=self._dice.body(), failed=failed
            )
            self._call("Complete", request)

    def cancel(self):
        dice = self._dice
        id = dice.recent(dice.choice((dice.dispatches, dice.dispatches, dice.sessions)))
        self._call("Cancel", api.CancelRequest(token=self._token, id=id, tree=dice.random() < 0.4))

    def close_session(self):
        session = self._dice.recent(self._dice.sessions)
        self._call("CloseSession", api.CloseSessionRequest(token=self._token, session=session))

    def note(self):
        self._call(
            "Note", api.NoteRequest(token=self._token, what="commit", refused=self._dice.random() < 0.5)
        )

    def progress(self):
        self._call("Progress", api.ProgressRequest(token=self._token, text="halfway"))

    def overreach(self):
        """It speaks as a person, or reports on an effect that may be another's."""
        dice = self._dice
        if dice.random() < 0.5:
            call = dice.call(token=self._token, as_user=True)
            self.world.network.call(
                "Send", api.SendRequest(work=dice.work("Send", True), call=call), caller=PERSON
            )
        else:
            report = api.EffectReport(effect=dice.recent(dice.effects[-3:]), state=pb.EFFECT_STATE_FAILED)
            self._call("FinishEffect", api.FinishEffectRequest(token=self._token, report=report))

    def fail(self):
        self.complete(failed=True, retry=self._dice.random() < 0.7)

    def complete(self, **fields):
        dice = self._dice
        request = api.CompleteRequest(token=self._token, body=dice.body(), **fields)
        request.wake_on_first = dice.rolls("wake on first", 0.2)
        if not dice.rolls("careless", 0.15):
            request.acknowledged.extend(self._seen())
            request.effects.extend([self._report() for _ in self._effects[:]])
        self.world.network.call("Complete", request, lambda answer: self.worker.forget(self))
        self.end(noticed=dice.random() < 0.5)

    def end(self, *, noticed):
        """With `noticed`, the server sees its open calls go."""
        if not self.over:
            self.over = True
            self.world.retire(self)
            for errand in self._errands if noticed else ():
                if not errand.done:
                    self.world.network.give_up(errand)
