"""Turns what a run is handed into text for a model.

A header is a line that starts with `[turnkeeper]`. Every line of a body starts with `> `, so no body can
forge one. The one exception is a person's message, which comes first and as it is.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from turnkeeper._bodies import Body
from turnkeeper._results import DISPATCH_STATES, EFFECT_STATES
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from turnkeeper._results import Message, Outcome

__all__ = ["render", "render_bytes", "render_message", "render_outcome"]

# A header, and the text under it.
_Section = tuple[str, str]

_ORIGINS = {
    types_pb2.ORIGIN_USER: "Message from a person",
    types_pb2.ORIGIN_INTER_SESSION: "Message from an agent, not from a person",
    types_pb2.ORIGIN_REPLY: "Reply from an agent, not from a person",
    types_pb2.ORIGIN_CHILD_RESULT: "Result of a child, not from a person",
    types_pb2.ORIGIN_ANNOUNCE: "Outcome to announce, not from a person",
}

# What would not show in a name. A fixed list, since `isprintable` changes with the version of Unicode and
# every client must give the same text.
_HIDDEN = re.compile(
    r"[\x7f-\xa0\xad\u061c\u1680\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufeff\ufff9-\ufffb"
    r"\U000e0000-\U000e0fff]"
)


def render(run: types_pb2.Run) -> str:
    """A run's message, history, outcomes and notices. Steers are left to whoever acknowledges them."""
    return render_bytes(run).decode(errors="replace")


def render_bytes(run: types_pb2.Run, *, steers: Iterable[types_pb2.Message] = (), raw: bool = False) -> bytes:
    """As `render`, with every byte of a body kept. `raw` gives only the bodies of messages and outcomes."""
    if raw:
        bodies = [run.message.body, *(message.body for message in run.history.steers)]
        for outcome in run.outcomes:
            bodies += [*(report.body for report in outcome.reports), outcome.body]
        return b"\n".join(Body(body).data for body in [*bodies, *(message.body for message in steers)])
    sections = [
        *_history(run),
        *(section for outcome in run.outcomes for section in _outcome(outcome)),
        *(_message(message) for message in steers),
        *(("Notice", notice.message) for notice in run.notices),
    ]
    if run.message.provenance.kind != types_pb2.ORIGIN_USER:
        return _join([_message(run.message), *sections])
    said = Body(run.message.body).data
    return said + b"\n\n" + _join(sections) if sections else said


def render_message(message: Message) -> str:
    """One message, such as a steer: a person's as it is, any other under its origin."""
    if message.proto.provenance.kind == types_pb2.ORIGIN_USER:
        return message.text
    return _join([_message(message.proto)]).decode(errors="replace")


def render_outcome(outcome: Outcome) -> str:
    """One outcome with its reports and evidence, such as the answer of a tool that asks another agent."""
    return _join(_outcome(outcome.proto)).decode(errors="replace")


def _message(message: types_pb2.Message, lead: str = "") -> _Section:
    origin = message.provenance
    facts = _facts(
        sender=origin.source_agent,
        session=origin.source_session,
        run=origin.source_run,
        dispatch=message.dispatch,
        key=message.key,
        state=DISPATCH_STATES.get(message.outcome_state),
        declared_channel=origin.declared_channel,
        declared_tool=origin.declared_tool,
    )
    return f"{lead}{_ORIGINS.get(origin.kind, 'Message from the system')}:{facts}", _text(message.body)


def _outcome(outcome: types_pb2.Outcome, lead: str = "") -> Iterator[_Section]:
    for report in outcome.reports:
        yield _message(report, f"{lead}Report. ")
    facts = _facts(
        agent=outcome.agent,
        dispatch=outcome.dispatch,
        key=outcome.key,
        state=DISPATCH_STATES.get(outcome.state),
        reason=outcome.reason,
        effects=outcome.effect_count,
        children=outcome.child_count,
    )
    yield f"{lead}Outcome of work that you asked for:{facts}", _text(outcome.body)


def _history(run: types_pb2.Run) -> Iterator[_Section]:
    if run.attempt > 1:
        yield f"This is attempt {run.attempt}. Do not repeat what an earlier attempt did.", ""
    if run.wake:
        yield "You have worked on this message before, and waited. Go on from there.", ""
    for message in run.history.steers:
        yield _message(message, "Read earlier. ")
    unread = {outcome.dispatch for outcome in run.outcomes}
    for call in run.history.calls:
        if call.dispatch in unread:
            continue
        if call.HasField("outcome"):
            yield from _outcome(call.outcome, "Read earlier. ")
        else:
            state = DISPATCH_STATES.get(call.state)
            yield f"Sent earlier:{_facts(agent=call.agent, dispatch=call.dispatch, state=state)}", ""
    for effect in run.history.effects:
        facts = _facts(key=effect.key, target=effect.target, state=EFFECT_STATES.get(effect.state))
        yield f"Earlier effect:{facts}", _text(effect.output)


def _facts(**facts: str | int | None) -> str:
    # Names are users' text too. As JSON strings they cannot end their own quotes, or the line.
    quoted = "".join(
        f" {name}={json.dumps(fact, ensure_ascii=False)}" for name, fact in facts.items() if fact
    )
    return _HIDDEN.sub(lambda found: json.dumps(found[0])[1:-1], quoted)


def _text(body: types_pb2.Body) -> str:
    return Body(body).describe(errors="surrogateescape")


def _join(sections: Iterable[_Section]) -> bytes:
    blocks = []
    for header, text in sections:
        # `splitlines` knows every character that anything might show as a line break.
        quoted = "".join(f"> {line}" for line in text.splitlines(keepends=True))
        blocks.append(f"[turnkeeper] {header}\n{quoted}".removesuffix("\n") + "\n")
    return "\n".join(blocks).encode(errors="surrogateescape")
