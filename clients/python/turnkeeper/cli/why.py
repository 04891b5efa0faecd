"""`why`: the story of whatever a few characters name."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from turnkeeper._results import words
from turnkeeper.cli.invocation import FAILED, command, connect
from turnkeeper.cli.moments import clock
from turnkeeper.cli.terminal import print_json, say, show
from turnkeeper.v1 import forensics_pb2

if TYPE_CHECKING:
    from collections.abc import Iterable

_KINDS = words(forensics_pb2.MatchKind.DESCRIPTOR)
_NAMED = 8


@command()
@click.argument("text", nargs=-1, required=True)
@click.option(
    "--limit",
    type=click.IntRange(1, 100),
    default=20,
    help="The most dispatches to start from, newest first.",
)
def why(text: tuple[str, ...], limit: int, as_json: bool) -> int:
    """Tell the story of a ticket, commit, agent, target, key, label or id, or of a part of one.

    It exits 1 if nothing matches.
    """
    asked = " ".join(text)
    story = connect().call(forensics_pb2.WhyRequest(text=asked, limit=limit))
    if as_json:
        print_json(story)
    elif story.matches:
        _tell(story)
    else:
        say(
            f"Nothing is called {asked!r}, even in part. Bodies are not searched. `turnkeeper log` shows all."
        )
    if story.unsearched:
        say(f"{story.unsearched:,} events have yet to be indexed for parts of names. Ask again shortly.")
    return 0 if story.matches else FAILED


def _tell(story: forensics_pb2.WhyResponse) -> None:
    show(f"About {_names(match for match in story.matches if match.told)}")
    day = ""
    for step in story.steps:
        date, time = clock(step.at).split()
        if date != day:
            show()
            show(day := date)
        show(f"{'!' if step.trouble else ' '} {time}  {step.sentence}")
        if step.excerpt:
            show(f"{'':16}> {step.excerpt}")
    if story.cut_short:
        show("  There is more. Raise --limit, or ask about one of these ids.")
    if story.findings:
        show()
        show("Now")
        show_findings(story.findings)
    if story.traces:
        show()
        for trace in story.traces[:_NAMED]:
            show(f"Trace {trace.url or trace.id}")
    if others := [match for match in story.matches if not match.told]:
        show()
        show(f"It also matches {_names(others)}")


def _names(matches: Iterable[forensics_pb2.Match]) -> str:
    names = [f"{_KINDS.get(match.kind, 'name')} {shlex.quote(match.name)}" for match in matches]
    return ", ".join(names[:_NAMED]) + (", and more." if len(names) > _NAMED else ".")


def show_findings(
    findings: Iterable[forensics_pb2.Finding], marks: tuple[str, ...] = (" ", "!", "!")
) -> None:
    """`marks` stand before what is fine, a warning and a fault."""
    for finding in findings:
        mark = marks[min(max(finding.severity, 1), len(marks)) - 1]
        show(f"{mark} {finding.sentence}")
        for line in filter(None, (finding.advice, finding.command and f"$ {finding.command}")):
            show(f"{' ' * len(mark)}   {line}")
