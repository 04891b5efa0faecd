"""One seed's simulation: a storm of work and faults, and then a calm in which everything must end."""

from collections import deque
from random import Random

from tests.simulation.checker import Broken
from tests.simulation.dice import Dice
from tests.simulation.handlers import Handler
from tests.simulation.network import Network
from tests.simulation.people import People
from tests.simulation.workers import Worker
from turnkeeper.v1 import types_pb2 as pb

STORM_STEPS = 2_000
# Longer than any backoff, lease or effect timeout that the dice choose.
_QUIET_SECONDS = 70
_CALM_ROUNDS = 5_000


class World:
    # What goes wrong, and how often.
    ACTIONS = {  # noqa: RUF012
        "take_census": 3,
        "break_connection": 6,
        "kill_worker": 2,
        "freeze_worker": 2,
        "stop_worker": 1,
        "restart_writer": 2,
        "pause_writer": 1,
        "step_wall_clock": 1,
    }

    def __init__(self, seed, *, evictions, slow_fetches=False, trace=lambda history: None):
        """`evictions` is the chance that a commit empties the cache. It changes no other choice."""
        self.dice, cache_dice = Dice(seed), Random(seed)
        self.network = Network(
            self.dice, lambda writer: cache_dice.random() < evictions and writer.evict(), trace
        )
        if slow_fetches:
            self.network.writer.fetch_seconds = lambda: cache_dice.choice((0, 0, 0.001, 0.3))
        self.unfinished = self.network.checker.ledger.unfinished
        self.people = People(self)
        self.workers, self._handlers, self._strays = [], [], deque(maxlen=6)
        self.asked = {}
        self._room = self.dice.choice((6, 12, 24))
        self._other_steps = 0

    @property
    def steps(self):
        """Calls, ticks and faults."""
        return self.network.calls_made + self._other_steps

    @property
    def clock(self):
        return self.network.writer.clock

    @property
    def crowded(self):
        return len(self.unfinished) > self._room

    @property
    def wants_work(self):
        return len(self.unfinished) < self._room / 2 or self.dice.random() < 0.1

    def learn(self, answer):
        if not isinstance(answer, pb.Refusal):
            self.dice.dispatches.append(answer.receipt.dispatch)
            self.dice.sessions.append(answer.receipt.session)

    def start_handler(self, worker, run):
        self._handlers.append(handler := Handler(self, worker, run))
        return handler

    def retire(self, handler):
        self._handlers.remove(handler)
        self._strays.append(handler)

    def run(self):
        dice = self.dice
        for _ in dice.agents:
            self.people.set_policy()
        # In some worlds an agent has no worker, and is only ever entered.
        served = dice.agents[: -1 if dice.random() < 0.3 else None]
        while self.steps < STORM_STEPS:
            self._storm(served)
        self.network.faulty = False
        self._calm(served)
        self.take_census()
        self._calm(dice.agents, release_parked=True)
        _require(not self.unfinished, "Nothing accepted is lost: these never end:", list(self.unfinished))
        self._close_down()

    def _storm(self, served):
        dice = self.dice
        roll = dice.random()
        if roll < 0.68:
            for handler in dice.sample(self._handlers, min(2, len(self._handlers))):
                if handler.worker.awake and not handler.over:
                    handler.act()
        elif roll < 0.78:
            self.people.act()
        elif roll < 0.80 and self._strays:
            dice.action(dice.choice(self._strays))()
        elif roll < 0.825:
            self._other_steps += 1
            dice.action(self)()
        elif roll < 0.90:
            self._tick(dice.choice((0.001, 0.05, 0.2, 0.6)))
            if sum(not worker.entry for worker in self.workers) < 3 and dice.random() < 0.3:
                Worker(self, dice.some(served) if dice.random() < 0.5 else served)
        if dice.random() < 0.5:
            self._exchange()

    def _tick(self, seconds, **options):
        self._other_steps += 1
        self.network.writer.advance(seconds, **options)

    def _exchange(self):
        self.network.commit()
        self.network.deliver_delayed()
        for worker in self.workers[:]:
            if worker.awake:
                worker.keep_lease()

    def take_census(self):
        self.network.commit()
        for dispatch in list(self.unfinished)[:40]:
            self.people.look_at(dispatch)
        self.network.commit()
        while self.network.commit():
            pass
        differences = self.network.writer.indexes_that_a_load_differs_on()
        _require(not differences, "The log is the truth: a load gives other indexes:", differences)

    def break_connection(self):
        self.network.break_connection()

    def _some_workers(self):
        return self.dice.sample(self.workers, min(1, len(self.workers)))

    def kill_worker(self):
        for worker in self._some_workers():
            worker.die(noticed=self.dice.random() < 0.7)

    def freeze_worker(self):
        for worker in self._some_workers():
            worker.frozen_until = self.clock + self.dice.choice((2, 5, 12))

    def stop_worker(self):
        for worker in self._some_workers():
            worker.release()

    def restart_writer(self):
        survives, away = self.dice.random() < 0.5, self.dice.choice((0, 0.1, 5))
        self.network.restart(batch_survives=survives, away_seconds=away)

    def pause_writer(self):
        self._tick(self.dice.choice((1.5, 12)), away=True)

    def step_wall_clock(self):
        self._tick(0, wall_seconds=self.dice.choice((-3_600, -2, 2, 4_000, 90_000)))

    def _calm(self, served, release_parked=False):
        """Every run that is not blocked completes. No call is given up, so a missed deadlock stays."""
        if not any(len(worker.lease.agents) == len(served) for worker in self.workers):
            Worker(self, served)
        log, quiet_since = self.network.writer.store.log, self.clock
        for _ in range(_CALM_ROUNDS):
            position = len(log)
            for handler in self._handlers[:]:
                if handler.worker.awake and (handler.stopped or not handler.blocked):
                    handler.complete()
            if release_parked:
                self.people.release()
            self._exchange()
            self._exchange()
            if len(log) > position:
                quiet_since = self.clock
            elif not self.unfinished or self.clock - quiet_since > (_QUIET_SECONDS if release_parked else 5):
                return
            else:
                self._tick(1.2)
        raise Broken("Nothing accepted is lost: the work never comes to rest")

    def _close_down(self):
        network = self.network
        for worker in self.workers[:]:
            worker.release()
        for _ in range(3):
            self._exchange()
            self._tick(_QUIET_SECONDS)
        network.commit()
        waits = [(call.method, call.request) for call in network.open]
        _require(not waits, "Nothing accepted is lost: these calls are never answered:", waits)
        _require(not (leaks := network.writer.leaks()), "Memory follows live work, but this is left:", leaks)
        differences = network.writer.rows_that_replay_differs_on()
        _require(not differences, "The log is the truth: replay gives other rows:", differences)


def _require(holds, problem, evidence):
    if not holds:
        raise Broken(f"{problem} {evidence}")


def simulate(seed, trace=lambda history: None):
    """Returns the finished world. Every fourth seed runs twice, to compare a warm cache with a cold one."""
    evictions = (1, 0.3, 0.02, 0.3)[seed % 4]
    world = World(seed, evictions=evictions, slow_fetches=seed % 4 == 1, trace=trace)
    world.run()
    if evictions == 1:
        twin = World(seed, evictions=0)
        twin.run()
        logs = zip(world.network.writer.store.log, twin.network.writer.store.log, strict=False)
        same = world.network.checksum == twin.network.checksum
        _require(
            same,
            "A warm cache gives other events or answers:",
            same or next((p for p in logs if p[0] != p[1]), ""),
        )
    return world
