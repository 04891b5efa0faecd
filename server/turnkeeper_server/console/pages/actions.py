"""What a person can change. One that stops work has a page before it, which is the same call as a dry run."""

import asyncio
from typing import Literal

import turnkeeper
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..excerpts import excerpt
from ..visit import Done, Page, Visit
from ..wording import count, dispatch_of
from .sessions import one_session

_NAMED = 10
_RESOLUTIONS: dict[str, Literal["succeeded", "failed"]] = {"succeeded": "succeeded", "failed": "failed"}
_IF_BUSY = {
    "": pb.IF_BUSY_QUEUE,
    "queue": pb.IF_BUSY_QUEUE,
    "steer": pb.IF_BUSY_STEER,
    "refuse": pb.IF_BUSY_REFUSE,
}


def _for_those_who_act(visit: Visit) -> None:
    if visit.is_reader:
        raise turnkeeper.Forbidden("A reader's key changes nothing. Sign in with another key.")


async def compose(visit: Visit) -> Page:
    _for_those_who_act(visit)
    return Page("send.html", {"agents": await visit.keeper.agents(limit=200)})


async def send(visit: Visit) -> Done:
    if visit["if_busy"] not in _IF_BUSY:
        raise turnkeeper.Invalid("`if_busy` is queue, steer or refuse.")
    work = pb.Work(
        agent=visit["agent"],
        session=visit["session"],
        key=visit["key"],
        body=pb.Body(data=visit["body"].encode()),
        if_busy=_IF_BUSY[visit["if_busy"]],
        source_channel="console",
    )
    request = api.SendRequest(work=work, call=api.Call(request_id=visit["request_id"]))
    receipt = (await visit.keeper.call(request)).receipt
    notice = (
        f"That work key is in use, so this joined {receipt.dispatch}."
        if receipt.fold == pb.FOLD_KEY
        else "Sent."
    )
    return Done(visit.url(f"/sessions/{receipt.session}"), notice)


async def _confirmation(
    visit: Visit, plan: api.CancelResponse | api.CloseSessionResponse, **values: object
) -> Page:
    reached = set(plan.dispatches)
    running = await visit.dispatches(1000, running=True)
    live = [d for d in running.dispatches if d.receipt.dispatch in reached]
    reached -= {d.receipt.dispatch for d in live}
    others = await asyncio.gather(*map(visit.dispatch, sorted(reached)[:_NAMED]))
    victims = live[: 2 * _NAMED]
    texts = await visit.messages(victims)
    return Page(
        "confirm.html",
        {
            "count": plan.count,
            "live": len(live),
            "all_counted": not running.next_page_token and plan.count == len(plan.dispatches),
            "victims": [(d, texts.get(d.message.body.ref)) for d in victims]
            + [(d, excerpt(d.message.body)) for d in others],
            **values,
        },
    )


def _stopped(result: api.CancelResponse | api.CloseSessionResponse) -> str:
    runs = f", and told {count(len(result.stops), 'run')} to stop" if result.stops else ""
    return f"Cancelled {count(result.count, 'dispatch', 'dispatches')}{runs}."


async def confirm_cancel(visit: Visit) -> Page:
    _for_those_who_act(visit)
    id = (await visit.dispatch(visit["id"])).receipt.dispatch
    alone, tree = await asyncio.gather(
        *(visit.keeper.cancel(id, tree=t, dry_run=True) for t in (False, True))
    )
    plan = tree if visit["tree"] else alone
    return await _confirmation(visit, plan, id=id, session=None, spared=tree.count - plan.count)


async def cancel(visit: Visit) -> Done:
    id = (await visit.dispatch(visit["id"])).receipt.dispatch
    result = await visit.keeper.cancel(id, tree=bool(visit["tree"]))
    return Done(visit.url(f"/trees/{id}" if visit["tree"] else f"/dispatches/{id}"), _stopped(result))


async def confirm_close(visit: Visit) -> Page:
    _for_those_who_act(visit)
    session = await one_session(visit, visit["id"])
    plan = await visit.keeper.close(session.id, dry_run=True)
    return await _confirmation(visit, plan, id=session.id, session=session, spared=0)


async def close(visit: Visit) -> Done:
    session = await one_session(visit, visit["id"])
    result = await visit.keeper.close(session.id)
    notice = f"Closed the session. {_stopped(result) if result.count else ''}"
    return Done(visit.url(f"/sessions/{session.id}"), notice.strip())


async def release(visit: Visit) -> Done:
    receipt = await visit.keeper.release(visit["id"])
    return Done(visit.url(f"/dispatches/{receipt.dispatch}"), "Released, with a fresh hop budget.")


async def confirm_resolve(visit: Visit) -> Page:
    if not visit.is_operator:
        raise turnkeeper.Forbidden("Only an operator's key resolves an effect.")
    request = api.ListEffectsRequest(dispatch=dispatch_of(visit["effect"]) or " ", page_size=1000)
    while True:
        page = await visit.keeper.call(request)
        if effect := next((effect for effect in page.effects if effect.id == visit["effect"]), None):
            return Page("resolve.html", {"effect": effect})
        if not page.next_page_token:
            raise turnkeeper.NotFound("There is no such effect.")
        request.page_token = page.next_page_token


async def resolve(visit: Visit) -> Done:
    if not (state := _RESOLUTIONS.get(visit["state"])):
        raise turnkeeper.Invalid("Say whether the effect happened.")
    effect = await visit.keeper.resolve(visit["effect"], state, visit["output"] or None)
    return Done(
        visit.url(f"/dispatches/{dispatch_of(effect.id)}"), f"The effect is recorded as {effect.state}."
    )
