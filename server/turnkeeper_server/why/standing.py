"""How the things in a story stand now, and what a person can do about it. This reads the writer's state."""

import shlex
from collections.abc import Iterator
from itertools import islice

from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import views
from ..core.refusals import listed, quoted
from ..core.rows import FAILED, STALLED, WAITING, Dispatch, Effect
from ..core.state import State
from .words import name, word


def _finding(sentence: str, advice: str = "", command: str = "", **ids: str) -> api.Finding:
    severity = api.SEVERITY_WARNING if advice else api.SEVERITY_FINE
    return api.Finding(severity=severity, sentence=sentence, advice=advice, command=command, ids=ids)


def _who(d: Dispatch) -> str:
    return f"{name(d.agent)} ({d.id})"


def of_dispatch(state: State, stored: Dispatch, shows_bodies: bool) -> Iterator[api.Finding]:
    ids = {"dispatch": stored.id, "agent": stored.agent, "session": stored.session}
    d = state.live.dispatches.get(stored.id)
    if d is None:
        if stored.state in (STALLED, FAILED):
            yield _finding(
                f"{_who(stored)} {word(pb.DispatchState, stored.state)}. {stored.reason}",
                "Unless it has been done since, continue its session. What it did do is not done again.",
                f"turnkeeper resume {shlex.quote(stored.agent)} --session {stored.session} MESSAGE",
                **ids,
            )
    elif run := d.live_run:
        sentence = f"{_who(d)} is {'stopping' if run.stop_reason else 'running'} as {run.id}"
        sentence += f" on {name(run.worker)}" if run.worker else ""
        if holds := state.live.holds.of(run.id):
            sentence += f", and holds {listed(map(name, holds))}"
        sentence += "."
        if blocked := state.live.blocked.of(d.id):
            sentence += f" It waits for {listed(islice(blocked, 6))}."
        if shows_bodies and (activity := state.activity.get(run.id)) and activity.progress:
            sentence += f" Its last progress: {quoted(activity.progress)}."
        if views.is_silent(state, d) and not run.stop_reason:
            advice = "If it is stuck, cancel it."
            yield _finding(
                f"{sentence} It has gone silent.", advice, f"turnkeeper cancel {d.id}", run=run.id, **ids
            )
        else:
            yield _finding(sentence, run=run.id, **ids)
    elif d.host or d.offered_to:
        yield _finding(f"The message {d.id} is with {d.host or d.offered_to}, and ends with that.", **ids)
    else:
        opening = f"{_who(d)} is {'waiting' if d.state == WAITING else 'pending'}."
        blockers = views.blockers(state, d)
        for blocker in blockers:
            yield _finding(f"{opening} {blocker.message}", *_remedy(d, blocker), **ids)
        if not blockers:
            yield _finding(opening, **ids)


def _remedy(d: Dispatch, blocker: pb.Blocker) -> tuple[str, str]:
    if blocker.kind == pb.BLOCKER_KIND_NO_WORKER:
        return "Start a worker.", f"turnkeeper work {shlex.quote(d.agent)} -- CMD"
    if blocker.kind == pb.BLOCKER_KIND_PARKED:
        return "Release it, or cancel the loop.", f"turnkeeper release {next(iter(blocker.dispatches), d.id)}"
    return "", ""


def of_unknown_effect(effect: Effect) -> api.Finding:
    where = name(effect.target) if effect.target else "the resource"
    return _finding(
        f"Nobody knows whether the effect {name(effect.key)} of {name(effect.agent)} ({effect.run}) "
        "happened. It is not run again until someone says.",
        f"Look at {where}, then say `succeeded` or, if it did not happen, `failed`.",
        f"turnkeeper resolve {shlex.quote(effect.id)} OUTCOME",
        effect=effect.id,
        run=effect.run,
        agent=effect.agent,
    )


def of_target(state: State, target: str) -> api.Finding:
    hold = state.live.held.get(target)
    if hold is None:
        return _finding(f"{name(target)} is free.", target=target)
    holder = f"{name(hold.agent)} ({hold.run})"
    if hold.run in state.live.runs:
        sentence = f"{name(target)} is held by {holder}, with fence {hold.fence}."
    else:
        sentence = f"{name(target)} is closed for now: {holder} ended while it may have been changing it."
    return _finding(sentence, target=target, run=hold.run, agent=hold.agent)


def of_agent(state: State, agent: str) -> api.Finding:
    live, limit = len(state.live.slots.of(agent)), state.policies[agent].max_live
    return _finding(
        f"{name(agent)}: {live} of at most {limit} runs live, {len(state.live.by_agent.of(agent)) - live} "
        f"more dispatches unfinished, {len(state.servers.of(agent))} workers.",
        agent=agent,
    )


def all_is_over() -> api.Finding:
    return _finding("All of this work has ended, and there is nothing to do.")
