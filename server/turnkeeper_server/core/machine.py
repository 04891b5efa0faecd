"""The core's face. The writer and the simulator drive a namespace through these few calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import Message

from . import (
    admit,
    agents,
    cancels,
    checks,
    credentials,
    effects,
    forgetting,
    leases,
    orders,
    reads,
    runs,
    targets,
    waits,
)
from .intake import ENTER, RESUME, SEND, SPAWN, Intake
from .refusals import Refusal
from .settle import react, recover, settle
from .state import Caller, State, Ticket

# Returns the answer, or None if the call is suspended.
Decide = Callable[[State, Ticket, Any], Message | None]


def always(request: object) -> bool:
    return True


def never(request: object) -> bool:
    return False


class Command(NamedTuple):
    decide: Decide
    # Checks and normalizes the request before it is queued. What it returns is what `decide` gets.
    prepare: Callable[[Caller, Any], Any] | None = None
    hints: Callable[[State, Ticket, Any, list[str]], None] | None = None
    # It keeps runs alive or ends them, so it goes first and is never refused for load.
    urgent: bool = False
    # Whether a request is decided the same before the grants and answers that earlier calls have made due.
    # Those are then worked out for several calls at once, which is a tenth faster.
    routine: Callable[[Any], bool] = never


def _admission(verb: str) -> Command:
    return Command(admit.admit, partial(Intake, verb), admit.hints, routine=admit.is_routine)


COMMANDS: dict[str, Command] = {
    "Send": _admission(SEND),
    "Spawn": _admission(SPAWN),
    "Resume": _admission(RESUME),
    "Enter": _admission(ENTER),
    "Wait": Command(waits.wait),
    "Acknowledge": Command(runs.acknowledge, urgent=True),
    "Cancel": Command(cancels.cancel, urgent=True),
    "CloseSession": Command(cancels.close_session, urgent=True),
    "Poll": Command(leases.poll, urgent=True, routine=always),
    "Renew": Command(leases.renew, urgent=True),
    "Complete": Command(runs.complete, urgent=True, routine=always),
    "Progress": Command(runs.progress),
    "BeginEffect": Command(effects.begin, routine=lambda request: not request.target),
    "FinishEffect": Command(effects.finish, urgent=True, routine=always),
    "ResolveEffect": Command(effects.resolve),
    "Check": Command(checks.check),
    "Note": Command(checks.note),
    "GetDispatch": Command(reads.get_dispatch),
    "ListAgents": Command(reads.list_agents),
    "SetPolicy": Command(agents.set_policy),
    "SetTargetRule": Command(targets.set_rule),
    "Release": Command(admit.release),
}


def start(state: State, now: int, clock: float) -> None:
    """Begins, once the open rows and the rows that they refer to are installed."""
    state.now, state.clock = now, clock
    recover(state)


def advance(state: State, now: int, clock: float, was_away: bool = False) -> None:
    """The Tick. What is due is dealt with before the next command, so no command sees an expired lease."""
    state.now, state.clock = now, clock
    if was_away:
        leases.forgive(state)
    while action := state.timers.take_due(clock):
        state.chores.append(action)


def execute(state: State, ticket: Ticket, decide: Decide, request: Any, routine: bool = False) -> None:
    """Decides one call. Like `abandon` and `flush`, it may raise `Cold`, and is then called again.

    `settle` follows it, or only `react` if it is routine.
    """
    if not routine:
        settle(state)
    elif state.chores or state.unsettled:
        react(state)
    try:
        answer = decide(state, ticket, request)
    except Refusal as refusal:
        answer = refusal.proto
    if answer is not None:
        state.answers.append((ticket, answer))


def for_live_bearer(decide: Decide) -> Decide:
    """A read by one who has only a token. It lasts as long as the run."""

    def checked(state: State, ticket: Ticket, request: Any) -> Message | None:
        credentials.live_run(state, ticket.caller.token)
        return decide(state, ticket, request)

    return checked


def for_true_bearer(decide: Decide) -> Decide:
    def checked(state: State, ticket: Ticket, request: Any) -> Message | None:
        state.tokens.run_of(ticket.caller.token)
        return decide(state, ticket, request)

    return checked


def abandon(state: State, ticket: Ticket) -> None:
    settle(state)
    if ticket.suspended:
        ticket.suspended.abandon()


def flush(state: State) -> None:
    """Ends a batch, once the last is stored. Its events, changed rows and answers can then be taken."""
    settle(state)
    orders.flush(state)
    forgetting.forget(state)
