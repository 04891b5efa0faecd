"""Holds on targets: taking, passing on, giving back and releasing them."""

from collections.abc import Iterable
from functools import partial

from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, ids, limits
from .refusals import Refusal, listed, quoted
from .rows import Dispatch, Run, Target
from .state import State, Ticket


def needed(state: State, d: Dispatch) -> tuple[str, ...]:
    """What a run of this dispatch must hold from its start."""
    workspace = state.policies[d.agent].workspace
    return (workspace, *d.targets) if workspace and workspace not in d.targets else d.targets


def waiting_for(state: State, d: Dispatch) -> dict[str, bool]:
    """The dispatches that wait for this one, directly or through others, each with whether its run is
    blocked.
    """
    live = state.live
    found: dict[str, bool] = {}
    frontier = [d]
    while frontier:
        callee = frontier.pop()
        for id in callee.subscribers:
            # A wait for a receipt would return while the callee still had the hold.
            blocked = (call := live.blocked.of(id).get(callee.id)) is not None and not call.for_receipt
            if blocked or callee.id in live.missing.of(id):
                if id not in found:
                    frontier.append(live.dispatches[id])
                found[id] = blocked or found.get(id, False)
    return found


def runs_waiting_for(state: State, d: Dispatch) -> set[str]:
    runs = (state.live.dispatches[id].run for id, blocked in waiting_for(state, d).items() if blocked)
    return {run.id for run in runs if run}


def passes_to(state: State, hold: Target, d: Dispatch) -> bool:
    return bool(d.subscribers) and not hold.unreported and hold.run in runs_waiting_for(state, d)


def stays_open(state: State, hold: Target) -> bool:
    """Its live holder has left an effect open there past the timeout, so the hold is not about to pass."""
    if not hold.unreported or hold.run not in state.live.runs:
        return False
    timeout = state.policies[hold.agent].effect_timeout_seconds
    first_seen = state.activity_of(hold.run).open_since
    for effect in filter(None, map(state.effect, hold.unreported)):
        # The wall clock alone would put this off for as long as it has stepped back.
        watched = state.clock - first_seen.setdefault((effect.id, effect.attempt), state.clock)
        if watched >= timeout or state.remaining(effect.begun_at, timeout) <= 0:
            return True
    return False


def take(state: State, d: Dispatch, run: str, name: str) -> None:
    """Takes a target that is free, or whose hold passes to this run."""
    former = state.targets[name]
    _hand(state, name, former, d, run, (*former.lenders, former.run) if former and former.held else ())


def _hand(
    state: State, name: str, former: Target | None, d: Dispatch, run: str, lenders: Iterable[str]
) -> None:
    taken = ev.TargetTaken(dispatch=d.id, target=name, run=run, agent=d.agent, lenders=tuple(lenders))
    if former and former.run != run:
        taken.previous_run, taken.previous_agent = former.run, former.agent
    elif former:
        taken.previous_run, taken.previous_agent = former.previous_run, former.previous_agent
    state.emit(taken)


def acquire(state: State, d: Dispatch, run: Run, name: str) -> Target:
    """A live run's hold on a target, taken now if need be."""
    hold = state.live.held.get(name)
    if hold and hold.run == run.id:
        return hold
    require_permitted(state, d.agent, (name,), d, run=run.id)
    if hold and not passes_to(state, hold, d):
        raise collision(state, d, run, hold)
    take(state, d, run.id, name)
    return state.live.held[name]


def collision(state: State, d: Dispatch, run: Run, hold: Target) -> Refusal:
    """Refuses a run a target that another has, and tells both runs and their parents."""
    holder = state.dispatches.row(ids.dispatch_of(hold.run))
    if hold.run in state.live.runs:
        problem = f"is held by run {hold.run} of {quoted(hold.agent)}"
    else:
        problem = (
            f"is closed: run {hold.run} of {quoted(hold.agent)} ended while it may have been changing it"
        )
    refusal = Refusal(
        pb.REASON_TARGET_HELD,
        f"{quoted(hold.name)} {problem}. Leave it alone. To wait for it, declare it in the work's `targets`.",
        target=hold.name,
        holder=hold.run,
        run=run.id,
    )
    if credentials.log(state, refusal, d, run=run.id, target=hold.name, other=hold.run) == 1:
        notice = ev.Notice(
            id=state.position,
            message=f"Run {run.id} of {quoted(d.agent)} was refused {quoted(hold.name)}, which {problem}. "
            "Check that the same work was not handed out twice.",
            target=hold.name,
            holder_run=hold.run,
            refused_run=run.id,
        )
        for id in dict.fromkeys((d.id, holder.id, d.cause, holder.cause)):
            if id in state.live.dispatches:
                state.emit(ev.Noticed(dispatch=id, notice=notice))
    return refusal


def review(state: State, name: str, timed_out_fence: int = 0) -> None:
    """Once its holder has ended, a target goes back to the run that passed it on, or is free."""
    live = state.live
    hold = live.held.get(name)
    if hold is None or hold.run in live.runs:
        return
    if hold.unreported and not hold.closed_at:
        # Its run has only just ended. What that left open is about to be logged, which brings us here again.
        return
    if hold.unreported and timed_out_fence != hold.fence:
        remaining = state.remaining(hold.closed_at, hold.closed_seconds)
        if remaining > 0:
            state.after(remaining, partial(review, state, name, hold.fence))
            return
    lenders = [run for run in hold.lenders if run in live.runs]
    if not lenders:
        state.emit(ev.TargetReleased(dispatch=ids.dispatch_of(hold.run), target=name, run=hold.run))
        return
    lender = live.runs[lenders[-1]]
    # A stopped lender may still be executing. Its end brings us here again.
    if lender.run and not lender.run.stop_reason:
        _hand(state, name, hold, lender, lenders[-1], lenders[:-1])


def matches(pattern: str, name: str) -> bool:
    """`*` stands for any text. Takes linear time whatever the pattern."""
    first, *rest = pattern.split("*")
    if not rest:
        return name == pattern
    at = len(first)
    for part in rest[:-1]:
        at = name.find(part, at)
        if at < 0:
            return False
        at += len(part)
    return name.startswith(first) and name.endswith(rest[-1]) and len(name) - len(rest[-1]) >= at


def forbidden(state: State, agent: str, names: Iterable[str]) -> Refusal | None:
    for rule in state.target_rules.values():
        if rule is None or rule.removed or agent in rule.agents:
            continue
        for name in names:
            if matches(rule.pattern, name):
                return Refusal(
                    pb.REASON_FORBIDDEN,
                    f"{quoted(agent)} may not hold {quoted(name)}: the rule {quoted(rule.pattern)} allows "
                    f"{listed(rule.agents) or 'no agent'}. Leave it to them, "
                    "or ask an operator to change the rule.",
                    agent=agent,
                    target=name,
                )
    return None


def require_permitted(
    state: State, agent: str, names: Iterable[str], d: Dispatch | None, **parties: str
) -> None:
    if refusal := forbidden(state, agent, names):
        raise credentials.logged(
            state, refusal, d, agent=agent, target=refusal.proto.ids["target"], **parties
        )


def set_rule(
    state: State, ticket: Ticket, request: admin_pb2.SetTargetRuleRequest
) -> admin_pb2.SetTargetRuleResponse:
    if request.HasField("rule"):
        pattern = limits.required("rule.pattern", request.rule.pattern)
        agents = limits.name_set("rule.agents", (agent.casefold() for agent in request.rule.agents))
        if not request.remove:
            limits.few("rules", {rule.pattern for rule in _rules(state)} | {pattern}, limits.TARGET_RULES)
        changed = ev.TargetRuleSet(pattern=pattern, agents=agents, removed=request.remove)
        changed.by = ticket.caller.key_name
        state.emit(changed)
    return admin_pb2.SetTargetRuleResponse(rules=_rules(state))


def _rules(state: State) -> list[admin_pb2.TargetRule]:
    rules = (rule for rule in state.target_rules.values() if rule and not rule.removed)
    return [
        admin_pb2.TargetRule(pattern=r.pattern, agents=r.agents)
        for r in sorted(rules, key=lambda r: r.pattern)
    ]
