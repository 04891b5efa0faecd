"""Workers that keep the protocol, as long as they are neither frozen nor dead."""

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb


class Worker:
    """One lease. With no agents it is the lease of an Enter, which is given up when its run is over."""

    def __init__(self, world, agents):
        self.world, dice = world, world.dice
        self.lease = api.Lease(id=dice.name(), worker="host", term_seconds=dice.choice((0, 4, 10)))
        for agent in agents:
            self.lease.agents.add(agent=agent, policy=dice.policy() if dice.rolls("declare", 0.3) else None)
        if agents and dice.rolls("capacity", 0.4):
            self.lease.capacity = dice.randint(1, 2)
        self.handlers, self._started = {}, set()
        self.frozen_until, self._renew_at = 0, 0
        self._poll = self._renewal = self.entry = None
        world.workers.append(self)

    @property
    def awake(self):
        return self.frozen_until <= self.world.clock

    def keep_lease(self):
        network = self.world.network
        if self.world.clock >= self._renew_at and (self._renewal is None or self._renewal.done):
            steers = [id for handler in self.handlers.values() for id in handler.steers]
            request = api.RenewRequest(lease=self.lease, runs=self.handlers, steers=steers)
            self._renewal = network.call("Renew", request, self._renewed)
        elif self._renew_at and (self._poll is None or self._poll.done):
            self._poll = network.call(
                "Poll", api.PollRequest(lease=api.Lease(id=self.lease.id)), self._polled
            )

    def _renewed(self, answer):
        self._renew_at = self.world.clock + answer.term_seconds / 3
        self._obey(answer.orders)

    def _polled(self, answer):
        if answer.unknown_lease:
            self._renew_at = 0
        self._obey(answer.orders)

    def _obey(self, orders):
        if self not in self.world.workers:
            return
        for run in orders.runs:
            self.start(run)
        for steer in orders.steers:
            if handler := self.handlers.get(steer.run):
                handler.steers[steer.message.dispatch] = None
        for stop in orders.stops:
            if handler := self.handlers.get(stop.run):
                handler.stopped = True

    def start(self, run):
        if run.id not in self._started:
            self._started.add(run.id)
            self.handlers[run.id] = self.world.start_handler(self, run)

    def enter(self, work, call, caller, then=None):
        def entered(answer):
            if then:
                then(answer)
            if self in self.world.workers and not isinstance(answer, pb.Refusal) and answer.HasField("run"):
                self.start(answer.run)
            else:
                self.release()

        child = not (work.session or work.fork) and self.world.dice.rolls("enter child", 0.3)
        request = api.EnterRequest(work=work, call=call, lease=self.lease, child=child)
        self.entry = self.world.network.call("Enter", request, entered, caller)

    def forget(self, handler):
        self.handlers.pop(handler.run.id, None)
        if self.entry:
            self.release()

    def release(self):
        if self in self.world.workers:
            self.die(noticed=True)
            self.world.network.call(
                "Renew", api.RenewRequest(lease=self.lease, runs=self.handlers, release=True)
            )

    def die(self, *, noticed):
        """Its handlers may live on with their tokens, as a stray process would."""
        self.world.workers.remove(self)
        for errand in filter(None, (self._poll, self._renewal, self.entry)):
            if noticed:
                self.world.network.give_up(errand)
            errand.done = True
        for handler in self.handlers.values():
            handler.end(noticed=noticed)
