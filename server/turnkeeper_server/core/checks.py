"""What gates ask and tell."""

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, ids, limits, targets, traces, views
from .refusals import Refusal, quoted
from .state import State, Ticket


def check(state: State, ticket: Ticket, request: api.CheckRequest) -> api.CheckResponse:
    target = limits.name("target", request.target)
    d, run = credentials.live_run(state, request.token, target)
    response = api.CheckResponse(
        run=run.id,
        dispatch=d.id,
        agent=d.agent,
        session=d.session,
        attempt=run.attempt,
        wake=run.wake,
        traceparent=traces.traceparent(d, run.id),
    )
    if not target:
        response.holds.extend(views.holds(state, run.id))
        return response
    hold = targets.acquire(state, d, run, target) if request.take else state.live.held.get(target)
    if hold is None:
        refusal = Refusal(
            pb.REASON_TARGET_NOT_HELD,
            f"Run {run.id} does not hold {quoted(target)}. Take it first, by an effect or by `take`, "
            "or declare it in the work's `targets`.",
            run=run.id,
            target=target,
        )
        raise credentials.logged(state, refusal, d, run=run.id, target=target)
    if hold.run != run.id:
        raise targets.collision(state, d, run, hold)
    views.hold(response.holds.add(), hold)
    return response


def note(state: State, ticket: Ticket, request: api.NoteRequest) -> api.NoteResponse:
    noted = ev.Noted(
        what=limits.required("what", request.what),
        target=limits.name("target", request.target),
        labels=limits.labels("labels", request.labels),
        refused=request.refused,
        key_name=ticket.caller.key_name,
        run=state.tokens.run_of(request.token) if request.token else "",
        count=1,
    )
    # A run that is over can say what it did, but not without end.
    if noted.refused or (noted.run and noted.run not in state.live.runs):
        facts = () if noted.refused else tuple(noted.labels.items())
        noted.count = state.repeats.count(noted.run or noted.key_name, noted.what, noted.target, facts)
    if noted.count:
        noted.dispatch = ids.dispatch_of(noted.run)
        state.emit(noted)
    return api.NoteResponse()
