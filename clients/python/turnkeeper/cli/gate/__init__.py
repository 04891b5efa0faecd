"""`gate`: make a repository, a database, an HTTP API or an MCP server ask for the token."""

from __future__ import annotations

import shlex
from importlib.resources import files

import click

from turnkeeper.cli.gate import git, proxies
from turnkeeper.cli.invocation import agent_names, command, connect
from turnkeeper.cli.terminal import announce, print_body, print_json, print_table, show


@command()
def sql(as_json: bool) -> None:
    """Print the fence table and its functions, for your own Postgres: turnkeeper gate sql | psql"""
    schema = files("turnkeeper.gates").joinpath("fence.sql").read_bytes()
    announce("", as_json, sql=schema.decode()) if as_json else print_body(schema)


@command()
@click.argument("pattern", default="")
@click.argument("agents", nargs=-1, metavar="[AGENT]...", callback=agent_names)
@click.option("--nobody", is_flag=True, help="Let no agent hold these targets.")
@click.option("--remove", is_flag=True, help="Remove the rule for PATTERN.")
def allow(pattern: str, agents: list[str], nobody: bool, remove: bool, as_json: bool) -> None:
    """Let only these agents hold the targets that match PATTERN, such as 'git:/srv/*'. Or list the rules.

    An agent may take a target only if every rule that matches it lists the agent.
    """
    from turnkeeper.v1.admin_pb2 import SetTargetRuleResponse

    if bool(agents) + nobody + remove != bool(pattern):
        raise click.UsageError(
            "Give PATTERN with one of: agents, --nobody or --remove. Or nothing, to list the rules."
        )
    rules = connect().target_rule(pattern, agents, remove=remove)
    if as_json:
        print_json(SetTargetRuleResponse(rules=rules))
    elif rules:
        print_table(("PATTERN", "AGENTS"), ((rule.pattern, shlex.join(rule.agents) or "-") for rule in rules))
    else:
        show("There are no rules: any agent may hold any target.")


gate = click.Group(
    "gate",
    [git.git, sql, proxies.http, proxies.mcp, allow],
    help="Make what agents change ask for their token.",
)
