"""`policy`: an agent's settings. Its options come from the proto's `Policy`, so none can be forgotten."""

from __future__ import annotations

from typing import Any

import click

from turnkeeper.cli.invocation import COUNT, SECONDS, command, connect, options
from turnkeeper.cli.terminal import print_json, print_table
from turnkeeper.v1 import admin_pb2, types_pb2

_FIELDS: dict[str, Any] = {
    field.name.removesuffix("_seconds").replace("_", "-"): field
    for field in types_pb2.Policy.DESCRIPTOR.fields
}
_HELP = {
    "max-live": "Live runs at once, over all sessions and workers.",
    "workspace": "A target that every run holds.",
    "one-session": "All senders share one conversation.",
    "attempts": "Runs that may be lost, or ask for a retry.",
    "backoff": "The pause before the second attempt. It doubles each time.",
    "lease": "How long a worker may be silent before its runs are lost.",
    "run-timeout": "Stop a run after this long. 0 means never.",
    "silence": "Flag a run that shows no progress for this long.",
    "effect-timeout": "How long a target stays closed behind an unreported effect.",
    "key-ttl": "How long a work key is kept once its work has completed.",
    "max-hops": "Hops after which a message is parked.",
    "max-depth": "Spawn depth past which a spawn is refused.",
    "max-per-root": "Unfinished dispatches that one root may have.",
}


def _option(name: str, field: Any) -> Any:
    if field.type == field.TYPE_BOOL:
        return click.option(f"--{name}/--no-{name}", field.name, default=None, help=_HELP.get(name))
    kind, metavar = {field.TYPE_INT32: (COUNT, "N"), field.TYPE_DOUBLE: (SECONDS, None)}.get(
        field.type, (str, "TARGET")
    )
    return click.option(f"--{name}", field.name, type=kind, metavar=metavar, help=_HELP.get(name))


policy_options = options(*(_option(name, field) for name, field in _FIELDS.items()))


@command()
@click.argument("agent")
@policy_options
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice(list(_FIELDS)),
    metavar="SETTING",
    help="Hand a setting back to the workers and the defaults. Repeatable.",
)
def policy(agent: str, unset: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Show an agent's policy, or change it as an operator.

    An operator's value beats a worker's, which beats the default.
    """
    if not agent.strip():  # A listing would take it for every agent.
        raise click.BadParameter("Name an agent.", param_hint="AGENT")
    keeper = connect()
    if unset or any(value is not None for value in settings.values()):
        found = keeper.policy(agent, unset=[_FIELDS[name].name for name in unset], **settings)
    else:
        [found] = keeper.agents(agent)
    if as_json:
        print_json(admin_pb2.SetPolicyResponse(agent=found))
        return
    rows = []
    for name, field in _FIELDS.items():
        value = getattr(found.policy, field.name)
        shown = f"{value:.10g}s" if isinstance(value, float) else value
        rows.append((name, shown, "operator" if found.operator_policy.HasField(field.name) else ""))
    print_table(("SETTING", "VALUE", "SET BY"), rows)
