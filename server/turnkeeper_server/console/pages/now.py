"""What is live, what waits, and what needs a person."""

import asyncio
import time
from dataclasses import dataclass

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import forensics_pb2, views_pb2
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..visit import Page, Visit

_PAGE = 50
# Of each kind of trouble, and of each agent's runs and of its queue.
_SHOWN = 5
_BUSY_AGENTS = 12
_LOOKED_AT = 200
_RECENT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Card:
    agent: views_pb2.Agent
    runs: list[views_pb2.Dispatch]
    queue: list[views_pb2.Dispatch]


def is_live(dispatch: views_pb2.Dispatch) -> bool:
    return bool(dispatch.run.id) and not dispatch.run.ended_at


async def _agent(visit: Visit, name: str) -> views_pb2.Agent:
    found: views_pb2.Agent = (await visit.keeper.call(api.ListAgentsRequest(agent=name or " "))).agents[0]
    return found


async def _card(visit: Visit, name: str) -> Card:
    agent, running = await asyncio.gather(
        _agent(visit, name), visit.dispatches(_SHOWN, agent=name, running=True)
    )
    unfinished = await visit.dispatches(min(agent.live_runs + _SHOWN, _LOOKED_AT), agent=name)
    queue = [dispatch for dispatch in unfinished.dispatches if not is_live(dispatch)]
    return Card(agent, list(running.dispatches), queue[:_SHOWN])


async def _silent(visit: Visit, running: api.ListDispatchesResponse, wanted: int) -> list[views_pb2.Dispatch]:
    found = [dispatch for dispatch in running.dispatches if dispatch.run.silent]
    if len(found) < min(wanted, _SHOWN) and running.next_page_token:
        more = await visit.dispatches(1000, running=True, page_token=running.next_page_token)
        found += [dispatch for dispatch in more.dispatches if dispatch.run.silent]
    return found[:_SHOWN]


async def now(visit: Visit) -> Page:
    call = visit.keeper.call
    statistics, agents, effects, refused = await asyncio.gather(
        call(forensics_pb2.GetStatisticsRequest()),
        call(api.ListAgentsRequest(page_size=_PAGE, page_token=visit["page"])),
        call(api.ListEffectsRequest(page_size=_SHOWN)),
        visit.events(_PAGE, topic="refused", newest_first=True),
    )
    running, unfinished, parked, unsuccessful = await asyncio.gather(
        visit.dispatches(_LOOKED_AT, running=True),
        visit.dispatches(_PAGE),
        visit.dispatches(_SHOWN, parked=True),
        visit.dispatches(_SHOWN, unsuccessful=True),
    )
    names = [dispatch.receipt.agent for dispatch in (*running.dispatches, *unfinished.dispatches)]
    names += [agent.name for agent in agents.agents if agent.live_runs or agent.pending or agent.waiting]
    busy = [] if visit["page"] else sorted(list(dict.fromkeys(names))[:_BUSY_AGENTS])
    cards = await asyncio.gather(*(_card(visit, name) for name in busy))
    others = [agent for agent in agents.agents if agent.name not in busy]
    recent = (time.time() - _RECENT_SECONDS) * 1e6
    shown = [dispatch for card in cards for dispatch in (*card.runs, *card.queue)]
    collisions = [event for event in refused.events if _is_collision(event) and event.at > recent]
    unserved = [agent for agent in (*(card.agent for card in cards), *others) if _lacks_worker(agent, shown)]
    trouble = {
        "unknown": list(effects.effects),
        "parked": list(parked.dispatches),
        "silent": await _silent(visit, running, statistics.silent_runs),
        "collisions": collisions[:_SHOWN],
        "unsuccessful": [d for d in unsuccessful.dispatches if d.receipt.answered_at > recent],
        "unserved": unserved[:_SHOWN],
    }
    shown += [*trouble["parked"], *trouble["silent"], *trouble["unsuccessful"]]
    return Page(
        "now.html",
        {
            "statistics": statistics,
            "trouble": trouble,
            "cards": cards,
            "others": others,
            "next": agents.next_page_token,
            "texts": await visit.excerpts(
                body for d in shown for body in (d.message.body, d.receipt.outcome.body)
            ),
        },
    )


def _is_collision(event: ev.Event) -> bool:
    return event.refused.reason == pb.REASON_TARGET_HELD


def _lacks_worker(agent: views_pb2.Agent, shown: list[views_pb2.Dispatch]) -> bool:
    """Work that was entered needs none, so where the queue is known, its own reasons decide."""
    if queue := [dispatch.receipt for dispatch in shown if dispatch.receipt.agent == agent.name]:
        return any(blocker.kind == pb.BLOCKER_KIND_NO_WORKER for one in queue for blocker in one.blockers)
    return bool(agent.pending and not agent.worker_count)


async def agent(visit: Visit) -> Page:
    found = await _agent(visit, visit["name"])
    running, unfinished, sessions = await asyncio.gather(
        visit.dispatches(_PAGE, agent=found.name, running=True),
        visit.dispatches(_PAGE, agent=found.name, page_token=visit["page"]),
        visit.keeper.call(api.ListSessionsRequest(agent=found.name, page_size=_SHOWN * 2)),
    )
    card = Card(found, list(running.dispatches), [d for d in unfinished.dispatches if not is_live(d)])
    return Page(
        "agent.html",
        {
            "card": card,
            "next": unfinished.next_page_token,
            "sessions": sessions,
            "texts": await visit.messages((*card.runs, *card.queue)),
        },
    )


async def unknown_effects(visit: Visit) -> Page:
    page = await visit.keeper.call(api.ListEffectsRequest(page_size=_PAGE, page_token=visit["page"]))
    return Page("effects.html", {"effects": page.effects, "next": page.next_page_token})


async def refusals(visit: Visit) -> Page:
    page = await visit.events(_PAGE + 1, topic="refused", newest_first=True, before=visit.number("page"))
    events = page.events[:_PAGE]
    return Page("refusals.html", {"events": events, "next": len(page.events) > _PAGE and events[-1].position})
