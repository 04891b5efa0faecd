"""The Why call."""

from itertools import chain, islice

from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import ids, inheritance, limits
from ..core.refusals import invalid
from ..core.state import State, Ticket
from ..events import kinds as ev
from ..store import bodies
from ..tracing import settings
from ..why import standing, story
from ..why.search import MATCHES, Match, Search
from ..why.sentences import Narrator
from .scope import Scope

_USUAL_LIMIT, _LARGEST_LIMIT = 20, 100
# A label is a key and a value.
_TEXT_BYTES = 2 * limits.NAME_BYTES + 1
_MATCHES_TOLD = 10
_FINDINGS = 100
_TRACES = 20
_EXCERPT_CHARACTERS = 80
_EXCERPTED_BYTES = 16 * 1024


async def why(scope: Scope, request: api.WhyRequest) -> api.WhyResponse:
    text = _text(request.text)
    limits.within("limit", request.limit, 0, _LARGEST_LIMIT)
    search = Search(scope.database, scope.writer.id, request.limit or _USUAL_LIMIT)
    agents: list[str] = []
    open_work: dict[str, list[str]] = {}

    def look_at_agents(state: State, ticket: Ticket, _: None) -> pb.Body:
        part = text.casefold()
        agents[:] = sorted((name for name in state.agents if part in name), key=len)[:MATCHES]
        for agent in agents:
            running_first = chain(state.live.slots.of(agent), state.live.by_agent.of(agent))
            open_work[agent] = list(islice(running_first, search.limit))
        return pb.Body()

    await scope.decide(look_at_agents)
    matches = await search.find(text, agents)
    response = api.WhyResponse(unsearched=search.unsearched)
    if not matches:
        return response
    told = ([match for match in matches if match.whole] or matches)[:_MATCHES_TOLD]
    for match in matches:
        response.matches.add(kind=match.kind, name=match.name, told=any(match is each for each in told))
    of_agents = [id for m in told if m.kind == api.MATCH_KIND_AGENT for id in open_work.get(m.name, ())]
    gathered = await story.gather(search, told, of_agents)

    narrator = Narrator(search.rows)
    steps = [(step, event) for event in gathered.events if (step := narrator.step(event))]
    response.cut_short = search.cut_short or len(steps) > story.STEPS
    steps = steps[-story.STEPS :]
    shows_bodies = scope.access.caller.role != "reader"
    if shows_bodies:
        await _add_excerpts(scope, steps)
    response.steps.extend(step for step, _ in steps)
    traces = (d.trace_id for d in gathered.members)
    earlier = (event.trace_id for _, event in reversed(steps) if isinstance(event, ev.Admitted))
    for id in list(dict.fromkeys(filter(None, chain(traces, earlier))))[:_TRACES]:
        response.traces.add(id=id, url=settings.trace_url(id))
    response.MergeFrom(await _standing(scope, search, told, gathered, shows_bodies))
    return response


def _text(given: str) -> str:
    if (size := len(given.encode())) > _TEXT_BYTES:
        raise limits.too_large("text", size, _TEXT_BYTES, "bytes", "Give a name or an id, or a part of one.")
    # As it is pasted from a sentence or a chat.
    text = given.strip().strip("`'\"").strip()
    if not text:
        raise invalid("text", "is empty. Give a ticket, a commit, an agent, a target, a key or an id.")
    return "=".join(limits.name("text", part.strip()) for part in text.split("=", 1))


async def _add_excerpts(scope: Scope, steps: list[tuple[api.Step, ev.Event]]) -> None:
    wanted = [
        (step, pb.Body(ref=e.position)) for step, e in steps if 0 < (e.body_size or 0) <= _EXCERPTED_BYTES
    ]
    if wanted:
        await bodies.fill(scope.database, scope.writer.id, [body for _, body in wanted])
    for step, body in wanted:
        if body.erased:
            step.excerpt = "(erased)"
        elif not body.content_type or body.content_type.startswith(("text/", "application/json")):
            text = " ".join(body.data.decode(errors="replace").split())
            step.excerpt = text[:_EXCERPT_CHARACTERS] + "…" * (len(text) > _EXCERPT_CHARACTERS)


async def _standing(
    scope: Scope, search: Search, told: list[Match], gathered: story.Story, shows_bodies: bool
) -> api.WhyResponse:
    rows = search.rows
    await search.fetch(
        {rows.dispatches.prefix + ids.dispatch_of(id) for d in gathered.members for id in d.adopted}
    )
    effects = {e.id: e for d in gathered.members for e in inheritance.own_effects(rows, d) if e.is_open()}

    def decide(state: State, ticket: Ticket, _: None) -> api.WhyResponse:
        findings = list(map(standing.of_unknown_effect, effects.values()))
        for d in reversed(gathered.members):
            findings += standing.of_dispatch(state, d, shows_bodies)
        if gathered.members and not findings and not search.cut_short:
            findings.append(standing.all_is_over())
        findings.sort(key=lambda finding: -finding.severity)
        del findings[_FINDINGS:]
        for match in told:
            if match.kind == api.MATCH_KIND_TARGET:
                findings.append(standing.of_target(state, match.name))
            elif match.kind == api.MATCH_KIND_AGENT:
                findings.append(standing.of_agent(state, match.name))
        return api.WhyResponse(findings=findings)

    return await scope.decide(decide)
