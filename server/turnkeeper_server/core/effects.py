"""Outside mutations: each is logged before it happens, and none is repeated blindly."""

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, ids, inheritance, limits, targets, views
from .refusals import Refusal, invalid, quoted
from .rows import Dispatch, Effect, Run
from .state import State, Ticket

INTENDED = pb.EFFECT_STATE_INTENDED
SUCCEEDED = pb.EFFECT_STATE_SUCCEEDED
FAILED = pb.EFFECT_STATE_FAILED
UNKNOWN = pb.EFFECT_STATE_UNKNOWN


def begin(state: State, ticket: Ticket, request: api.BeginEffectRequest) -> api.BeginEffectResponse:
    key, target = limits.required("key", request.key), limits.name("target", request.target)
    request_id, digest, target_scope = request.request_id, request.digest, request.target_scope
    if len(digest) > limits.NAME_BYTES:
        raise limits.too_large("digest", len(digest), limits.NAME_BYTES, "bytes", "Pass a hash of it.")
    request_id = limits.name("request_id", request_id)
    if target_scope and not target:
        raise invalid("target", "is empty, but the key is to belong to the target. Name the target.")
    d, run = credentials.live_run(state, request.token, target)

    effect = _of_target(state, target, key) if target_scope else _of_dispatch(state, d, key, target, digest)
    if effect is None:
        # One dispatch may use one key on several targets, so the id of such an effect needs more.
        owner = ids.run_id(d.id, state.next_serial()) if target_scope else d.id
        id = f"{owner}/{key}"
    else:
        id = effect.id
        _require_same(effect, target, digest)
        if (
            request_id
            and effect.request_id == request_id
            and effect.run == run.id
            and effect.state == INTENDED
        ):
            return _proceed(state, effect)
        if request_id and effect.request_id == request_id and effect.state == FAILED:
            raise Refusal(
                pb.REASON_REQUEST_REUSED,
                f"The call with this request id has ended: effect {quoted(id)} failed. "
                "Try again under a new id.",
                effect=id,
            )
        repeatable = (
            effect.state == UNKNOWN and request.idempotent and effect.request_id != (request_id or None)
        )
        if effect.state != FAILED and not (repeatable and not _may_be_in_flight(state, effect)):
            return _withhold(state, ticket, d, run, effect, repeatable)

    begun = ev.EffectBegun(dispatch=d.id, effect=id, run=run.id, digest=digest, request_id=request_id)
    if target:
        begun.fence = targets.acquire(state, d, run, target).fence
        begun.target, begun.target_scope = target, target_scope
    if effect and effect.state == UNKNOWN:
        begun.idempotent = request.idempotent
    state.emit(begun)
    if state.now - run.started_at > 1_000_000:
        state.activity_of(run.id).active_at = state.now
    return _proceed(state, state.effects[ids.dispatch_of(id)][id])


def _of_target(state: State, target: str, key: str) -> Effect | None:
    pointer = state.target_effects[target + ids.SEPARATOR + key]
    return state.effect(pointer.effect) if pointer else None


def _of_dispatch(state: State, d: Dispatch, key: str, target: str | None, digest: bytes) -> Effect | None:
    effect = state.effects.of(d).get(f"{d.id}/{key}")
    if effect is None and (d.inherits or d.heir):
        return inheritance.find(state, d, key, target, digest)
    return effect


def _require_same(effect: Effect, target: str, digest: bytes) -> None:
    if effect.digest != digest or effect.target != target:
        raise Refusal(
            pb.REASON_EFFECT_MISMATCH,
            f"The effect key {quoted(effect.key)} was used before with another "
            f"{'digest' if effect.target == target else 'target'}. "
            "Repeat that action exactly to learn how it ended, or give a different action its own key.",
            effect=effect.id,
        )


def _may_be_in_flight(state: State, effect: Effect) -> bool:
    hold = state.live.held.get(effect.target)
    return hold is not None and effect.id in hold.unreported


def _proceed(state: State, effect: Effect) -> api.BeginEffectResponse:
    response = api.BeginEffectResponse()
    response.verdict, response.effect, response.attempt = api.VERDICT_PROCEED, effect.id, effect.attempt
    response.idempotency_key = f"{state.tokens.tag}{effect.serial:016x}"
    if effect.target:
        views.hold(response.hold, state.live.held[effect.target])
    return response


def _withhold(
    state: State, ticket: Ticket, d: Dispatch, run: Run, effect: Effect, repeatable: bool
) -> api.BeginEffectResponse:
    response = api.BeginEffectResponse(effect=effect.id, verdict=api.VERDICT_DONE)
    if effect.state == INTENDED or repeatable:
        response.verdict = api.VERDICT_IN_FLIGHT
        response.message = (
            f"Run {effect.run} may be doing {quoted(effect.key)} now. Do not do it; ask again later."
        )
    elif effect.state == UNKNOWN:
        response.verdict = api.VERDICT_UNKNOWN
        response.message = (
            f"Run {effect.run} began {quoted(effect.key)}, and nobody knows whether it happened. "
            "Do not do it "
            f"again. Look at the resource, then resolve effect {quoted(effect.id)} as succeeded or failed."
        )
    views.open_answer(ticket)
    views.body(state, ticket, response.output, effect.output)
    unadopted = ids.dispatch_of(effect.id) != d.id and effect.id not in d.adopted
    if state.repeats.count(run.id, effect.id, effect.state) or unadopted:
        state.emit(
            ev.EffectReused(
                dispatch=d.id, effect=effect.id, run=run.id, state=effect.state, target=effect.target
            )
        )
    return response


def _find(state: State, id: str) -> Effect:
    owner = ids.dispatch_of(id)
    effect = state.effect(id) if owner in state.effects or ids.is_dispatch(owner) else None
    if effect is None:
        raise Refusal(
            pb.REASON_NOT_FOUND,
            f"There is no effect {quoted(id)}. Pass the id that BeginEffect gave or that `turnkeeper ps` "
            "shows.",
        )
    return effect


def report(state: State, run: str, given: api.EffectReport) -> int:
    """Takes a run's word on an effect that it began, even after the run is over.

    Returns the effect's state.
    """
    ending = given.state
    if not SUCCEEDED <= ending <= UNKNOWN:
        raise invalid("state", "says nothing of how the effect ended. Give SUCCEEDED, FAILED or UNKNOWN.")
    output = limits.body("output", given.output)
    effect = _find(state, given.effect)
    if effect.run != run or given.attempt not in (0, effect.attempt):
        return effect.state
    if effect.state == INTENDED or (
        effect.state == UNKNOWN and (ending != UNKNOWN or _may_be_in_flight(state, effect))
    ):
        _end(state, effect, ending, run, output)
    return effect.state


def finish(state: State, ticket: Ticket, request: api.FinishEffectRequest) -> api.FinishEffectResponse:
    return api.FinishEffectResponse(
        state=report(state, credentials.named_run(state, request.token), request.report)
    )


def resolve(state: State, ticket: Ticket, request: api.ResolveEffectRequest) -> api.ResolveEffectResponse:
    if request.state not in (SUCCEEDED, FAILED):
        raise invalid("state", "does not settle the effect. Give SUCCEEDED or FAILED.")
    name, output = request.effect.strip(), limits.body("output", request.output)
    if request.token:
        d, run = credentials.live_run(state, request.token)
        effect, by = _met_by(state, d, name), run.id
    else:
        effect, by = _find(state, name), ticket.caller.key_name
    if effect.state == UNKNOWN:
        _end(state, effect, request.state, by, output)
    elif effect.state != request.state:
        raise Refusal(
            pb.REASON_WRONG_STATE,
            f"Effect {quoted(effect.id)} is {pb.EffectState.Name(effect.state).split('_')[-1].lower()}, "
            "and only an "
            f"unknown one can be resolved. "
            f"{'Wait for its run to report.' if effect.state == INTENDED else 'Leave it.'}",
            effect=effect.id,
        )
    response = api.ResolveEffectResponse()
    views.effect(response.effect, effect)
    return response


def _met_by(state: State, d: Dispatch, name: str) -> Effect:
    for effect in reversed((*inheritance.effects(state, d.inherits), *inheritance.own_effects(state, d))):
        if name in (effect.id, effect.key):
            return effect
    raise Refusal(
        pb.REASON_NOT_FOUND,
        f"This run has met no effect {quoted(name)}. Begin it first, or ask an operator to resolve it.",
    )


def _end(state: State, effect: Effect, ending: int, by: str, output: limits.Body | None) -> None:
    ended = ev.EffectEnded(dispatch=ids.dispatch_of(effect.run), effect=effect.id, state=ending, by=by)
    state.emit(ended, output)


def abandon(state: State, d: Dispatch, run: str) -> None:
    """What a run left open may or may not have happened, and may still be happening."""
    for effect in inheritance.own_effects(state, d):
        if effect.state == INTENDED and effect.run == run:
            closed_seconds = state.policies[d.agent].effect_timeout_seconds if effect.target else 0.0
            state.emit(
                ev.EffectEnded(dispatch=d.id, effect=effect.id, state=UNKNOWN, closed_seconds=closed_seconds)
            )


def unmet(state: State, d: Dispatch) -> list[str]:
    """The targets on which the dispatch was expected to have an effect, and neither it nor its work had
    one.
    """
    effects = inheritance.effects(state, d.inherits)
    for member in inheritance.family(state, d, joined_too=True):
        effects += inheritance.own_effects(state, member)
    touched = {effect.target for effect in effects if effect.state == SUCCEEDED}
    return [target for target in d.expect if target not in touched]
