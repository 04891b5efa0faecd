"""The random choices of one simulation, from a vocabulary so small that things collide."""

from random import Random

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

_POLICY = {
    "max_live": (1, 2, 2, 3),
    "workspace": ("", "repo", "ticket"),
    "one_session": (True, False),
    "attempts": (1, 2, 3),
    "backoff_seconds": (0, 0.5, 3),
    "lease_seconds": (4, 10),
    "run_timeout_seconds": (0, 0, 6),
    "effect_timeout_seconds": (0, 3, 8),
    "key_ttl_seconds": (0, 5, 100),
    "max_hops": (2, 4, 50),
    "max_depth": (1, 2, 5),
    "max_per_root": (4, 1000),
}


class Dice(Random):
    """Each seed switches some features off and makes others common, so that rare paths get their turn."""

    def __init__(self, seed):
        super().__init__(seed)
        self._scales, self._menus, self._names = {}, {}, 0
        self.agents = ["ada", "bob", "cyd", "dee"][: self.randint(2, 4)]
        self.targets = ["repo", "ticket", "bank"][: self.randint(1, 3)]
        # What answers have named, newest last.
        self.dispatches, self.sessions, self.effects = [], [], []

    def scale(self, feature):
        if feature not in self._scales:
            self._scales[feature] = self.choice((0, 0.3, 1, 1, 1, 3))
        return self._scales[feature]

    def rolls(self, feature, chance):
        return self.random() < chance * self.scale(feature)

    def action(self, actor):
        """One of the actor's methods, by the weights in its `ACTIONS`. The first is never switched off."""
        menu = self._menus.get(type(actor))
        if menu is None:
            menu = self._menus[type(actor)] = []
            for name, weight in actor.ACTIONS.items():
                menu += [name] * round(3 * weight * (self.scale(name) if menu else 1))
        return getattr(actor, self.choice(menu))

    def name(self):
        self._names += 1
        return f"n{self._names}"

    def recent(self, ids):
        return self.choice(ids[-12:]) if ids else "unheard-of"

    def body(self):
        return pb.Body(data=self.choice((b"", b"one", b"two", b"three", b"\xff\x00")))

    def policy(self):
        names = self.sample(list(_POLICY), self.randint(0, 4))
        return pb.Policy(**{name: self.choice(_POLICY[name]) for name in names})

    def some(self, names):
        return self.sample(names, self.randint(1, min(2, len(names))))

    def work(self, method, in_run):
        rolls = self.rolls
        work = pb.Work(agent=self.choice(self.agents), body=self.body())
        if method != "Spawn":
            if rolls("named", 0.2):
                work.session = self.choice(("left", "right"))
            elif rolls("session id", 0.1):
                work.agent, work.session = "", self.recent(self.sessions)
            elif method != "Resume" and rolls("fork", 0.05):
                work.fork = True
        if rolls("key", 0.2):
            work.key = self.choice(("batch-C", "batch-D"))
            if rolls("key ttl", 0.3):
                work.key_ttl_seconds = self.choice((0, 3))
        if rolls("targets", 0.2):
            work.targets.extend(self.some(self.targets))
        if rolls("expect", 0.04):
            work.expect.extend(self.some(self.targets))
        if rolls("after", 0.06):
            work.after = self.choice((self.recent(self.dispatches), "batch-C"))
        if method != "Enter" and rolls("steer", 0.2):
            work.if_busy = pb.IF_BUSY_STEER
        elif rolls("replace", 0.04):
            work.if_busy = pb.IF_BUSY_REPLACE
        elif rolls("refuse", 0.05):
            work.if_busy = pb.IF_BUSY_REFUSE
        elif method == "Resume" and self.random() < 0.5:
            work.if_busy = pb.IF_BUSY_QUEUE
        if method != "Enter" and rolls("inline", 0.25):
            work.reply = pb.REPLY_INLINE
        elif in_run and rolls("inbox", 0.15):
            work.reply, work.max_exchanges = pb.REPLY_INBOX, self.choice((0, 0, 1, 3))
            work.steer_reply = self.random() < 0.4
        elif in_run and self.random() < 0.2:
            work.reply = self.choice((pb.REPLY_NONE, pb.REPLY_JOIN))
        if rolls("announce", 0.05):
            work.announce_to = self.choice(self.agents)
        if rolls("declared", 0.1):
            work.source_channel, work.source_tool, work.labels["team"] = "chat", "send", "red"
        return work

    def call(self, **fields):
        call = api.Call(request_id=self.name(), timeout_seconds=self.timeout(), **fields)
        if self.random() < 0.2:
            call.allow_duplicate, call.again = self.random() < 0.5, self.random() < 0.5
            call.create_agent = self.random() < 0.5
        return call

    def timeout(self):
        return self.choice((0.5, 4)) if self.rolls("timeout", 0.2) else 0
