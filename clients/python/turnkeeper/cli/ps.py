"""`ps`: who works, what runs, what waits and why, and what needs a person."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from turnkeeper.cli.invocation import command, connect
from turnkeeper.cli.terminal import age, how_to_resolve, print_json, print_table, show
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from turnkeeper import EffectRecord
    from turnkeeper.v1.views_pb2 import Agent, Dispatch

_ROWS = 50


@command()
@click.argument("agent", default="")
@click.option("--all", "everything", is_flag=True, help=f"Show more than {_ROWS} rows of each list.")
def ps(agent: str, everything: bool, as_json: bool) -> None:
    """Show agents, live runs, waiting work and unknown effects."""
    keeper = connect()
    limit = None if everything or as_json else _ROWS + 1
    agents = keeper.agents(agent, limit=limit)
    running = keeper.dispatches(agent, running=True, limit=limit)
    live = {dispatch.receipt.dispatch for dispatch in running}
    unfinished = keeper.dispatches(agent, limit=limit and limit + len(running))
    waiting = [each for each in unfinished if each.receipt.dispatch not in live and not _has_run(each)]
    names = {each.name for each in agents}
    unknown = [
        each for each in keeper.effects(limit=None if agent else limit) if not agent or each.agent in names
    ]
    if as_json:
        print_json(
            keeper_pb2.ListAgentsResponse(agents=agents),
            keeper_pb2.ListDispatchesResponse(dispatches=[*running, *waiting]),
            keeper_pb2.ListEffectsResponse(effects=[effect.proto for effect in unknown]),
        )
        return
    if not agents:
        show("No agents yet.")
        show("Start one: turnkeeper work echo -- cat")
        return
    tables = [
        (("AGENT", "LIVE", "PENDING", "WAITING", "WORKERS"), [_agent_row(each) for each in agents]),
        (("RUN", "AGENT", "FROM", "AGE", "HOLDS", "PROGRESS"), [_run_row(each) for each in running]),
        (("WAITS", "AGENT", "FROM", "AGE", "WHY"), [_waiting_row(each) for each in waiting]),
        (("UNKNOWN EFFECT", "AGENT", "AGE", "TARGET"), [_effect_row(each) for each in unknown]),
    ]
    for heading, rows in tables:
        if rows:
            print_table(heading, rows if everything else rows[:_ROWS])
            if not everything and len(rows) > _ROWS:
                show("… and more: turnkeeper ps --all")
            show()
    for step in list(dict.fromkeys(_next_steps(running, waiting, unknown)))[:10]:
        show(step)


def _has_run(dispatch: Dispatch) -> bool:
    return bool(dispatch.run.id) and not dispatch.run.ended_at and not dispatch.run.end


def _agent_row(agent: Agent) -> Sequence[object]:
    workers = ", ".join(worker.name for worker in agent.workers[:3]) or "none"
    if agent.worker_count > 3:
        workers += f" and {agent.worker_count - 3} more"
    return agent.name, f"{agent.live_runs}/{agent.policy.max_live}", agent.pending, agent.waiting, workers


def _sender(dispatch: Dispatch) -> str:
    origin = dispatch.message.provenance
    if origin.kind == types_pb2.ORIGIN_USER:
        return f"person {origin.source_agent}".strip()
    return origin.source_agent or "-"


def _run_row(dispatch: Dispatch) -> Sequence[object]:
    run = dispatch.run
    facts = [
        run.stop_reason and f"stopping: {run.stop_reason}",
        run.silent and f"SILENT for {age(run.progress_at or run.started_at)}",
        run.attempt > 1 and f"attempt {run.attempt}",
        run.waits_for and f"waits for {', '.join(run.waits_for[:3])}",
        run.progress and f"{run.progress[:100]} ({age(run.progress_at)} ago)",
    ]
    holds = ", ".join(hold.target for hold in run.holds) or "-"
    status = "; ".join(str(fact) for fact in facts if fact) or "-"
    return run.id, dispatch.receipt.agent, _sender(dispatch), age(run.started_at), holds, status


def _waiting_row(dispatch: Dispatch) -> Sequence[object]:
    receipt = dispatch.receipt
    why = " ".join(blocker.message for blocker in receipt.blockers) or "-"
    return receipt.dispatch, receipt.agent, _sender(dispatch), age(receipt.stored_at), why


def _effect_row(effect: EffectRecord) -> Sequence[object]:
    return effect.id, effect.agent, age(effect.begun_at), effect.target or "-"


def _next_steps(
    running: list[Dispatch], waiting: list[Dispatch], unknown: list[EffectRecord]
) -> Iterator[str]:
    for effect in unknown[:3]:
        yield how_to_resolve(effect.id)
    for dispatch in running:
        if dispatch.run.silent and not dispatch.run.stop_reason:
            yield f"If it is stuck: turnkeeper cancel {dispatch.receipt.dispatch}"
    for receipt in (dispatch.receipt for dispatch in waiting):
        for blocker in receipt.blockers:
            if blocker.kind == types_pb2.BLOCKER_KIND_NO_WORKER:
                yield f"Start a worker: turnkeeper work {shlex.quote(receipt.agent)} -- CMD"
            elif blocker.kind == types_pb2.BLOCKER_KIND_PARKED:
                yield f"Let it go on: turnkeeper release {next(iter(blocker.dispatches), receipt.dispatch)}"
