"""Plays each incident twice, and prints the two counts side by side."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from turnkeeper import Keeper, TurnkeeperError

from .incident import Counts, Incident
from .uncoordinated import uncoordinated

_INCIDENT_SECONDS = 30
_LABEL_WIDTH, _COUNT_WIDTH = 40, 15


@dataclass(frozen=True)
class Result:
    incident: Incident
    without: Counts
    guarded: Counts
    # Why the guarded half did not reach its end.
    error: str = ""

    @property
    def held(self) -> bool:
        return self.guarded == self.incident.right


async def compare(
    keeper: Keeper, incidents: Sequence[Incident], on_result: Callable[[Result], None]
) -> list[Result]:
    results = []
    for incident in incidents:
        without = await incident.play(uncoordinated())
        try:
            result = Result(
                incident, without, await asyncio.wait_for(incident.play(keeper), _INCIDENT_SECONDS)
            )
        except (TurnkeeperError, TimeoutError) as error:
            result = Result(incident, without, {}, str(error) or f"Not over in {_INCIDENT_SECONDS} seconds.")
        on_result(result)
        results.append(result)
    return results


def print_heading() -> None:
    click.echo("Five incidents from public bug reports. The same scripted agents play each twice:")
    click.echo("on a small runtime with the reported habits, then on a real Turnkeeper server.\n")
    click.secho(f"{'':{_LABEL_WIDTH}}{'uncoordinated':{_COUNT_WIDTH}}with Turnkeeper", bold=True)


def print_result(result: Result) -> None:
    incident = result.incident
    click.echo(f"{click.style(incident.name, bold=True)}: {incident.story}")
    for label, right in incident.right.items():
        without, guarded = result.without[label], result.guarded.get(label, "?")
        click.echo(
            f"  {label}".ljust(_LABEL_WIDTH)
            + click.style(f"{without!s:{_COUNT_WIDTH - 1}} ", fg="green" if without == right else "red")
            + click.style(guarded, fg="green" if guarded == right else "red")
            + ("" if guarded == right else f"  WRONG: should be {right}")
        )
    if result.error:
        click.secho(f"  {result.error}", fg="red")


def print_summary(results: Sequence[Result]) -> None:
    happened = sum(result.without != result.incident.right for result in results)
    still = sum(not result.held for result in results)
    click.secho(
        f"\n{'Incidents that happened':{_LABEL_WIDTH}}{f'{happened} of {len(results)}':{_COUNT_WIDTH}}"
        f"{still} of {len(results)}",
        bold=True,
    )


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    incidents = [
        {
            "name": result.incident.name,
            "uncoordinated": result.without,
            "turnkeeper": result.guarded,
            "right": result.incident.right,
            "held": result.held,
        }
        | ({"error": result.error} if result.error else {})
        for result in results
    ]
    return {"incidents": incidents, "held": all(result.held for result in results)}
