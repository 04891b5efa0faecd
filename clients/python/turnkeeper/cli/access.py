"""`namespace` and `key`: who may call, and where."""

from __future__ import annotations

import os
from typing import Any

import click

from turnkeeper.cli.invocation import agent_names, command, connect
from turnkeeper.cli.terminal import age, print_json, print_table, say, show
from turnkeeper.v1 import admin_pb2

_ROLES = {name.removeprefix("ROLE_").lower(): role for name, role in admin_pb2.Role.items() if role}
_TYPED = click.core.ParameterSource.COMMANDLINE
_ROLE_NAMES = {role: name for name, role in _ROLES.items()}


def _choose_namespace(context: click.Context, option: click.Parameter, name: str | None) -> None:
    if name is not None:
        os.environ["TURNKEEPER_NAMESPACE"] = name


_in_namespace = click.option(
    "--namespace",
    metavar="NAME",
    expose_value=False,
    callback=_choose_namespace,
    help="The default is TURNKEEPER_NAMESPACE.",
)
_everywhere = click.option("--all-namespaces", is_flag=True, help="Keys that are for all namespaces.")


def _all_pages(request: Any) -> Any:
    keeper = connect()
    listed = keeper.call(request)
    while listed.next_page_token:
        request.page_token, listed.next_page_token = listed.next_page_token, ""
        listed.MergeFrom(keeper.call(request))
    return listed


@command(name="create")
@click.argument("name")
def _create_namespace(name: str, as_json: bool) -> None:
    """Make a namespace, unless it exists."""
    response = connect().call(admin_pb2.CreateNamespaceRequest(name=name))
    if as_json:
        print_json(response)
    else:
        show(response.name)


@command(name="list")
def _list_namespaces(as_json: bool) -> None:
    """List the namespaces that your key is for, and the server that writes each."""
    response = _all_pages(admin_pb2.ListNamespacesRequest())
    if as_json:
        print_json(response)
    else:
        print_table(("NAMESPACE", "WRITER"), [(each.name, each.writer) for each in response.namespaces])


@command(name="create")
@click.argument("name")
@click.option("--role", type=click.Choice(list(_ROLES)), required=True)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    callback=agent_names,
    help="Limit a worker's key to this agent. Repeatable.",
)
@_in_namespace
@_everywhere
def _create_key(name: str, role: str, agents: list[str], all_namespaces: bool, as_json: bool) -> None:
    """Make a key, and print its secret this once."""
    if all_namespaces and click.get_current_context().get_parameter_source("namespace") is _TYPED:
        raise click.UsageError("Give --namespace or --all-namespaces, not both.")
    request = admin_pb2.CreateKeyRequest(
        name=name, role=_ROLES[role], agents=agents, all_namespaces=all_namespaces
    )
    response = connect().call(request)
    if as_json:
        print_json(response)
    else:
        where = response.key.namespace or "all namespaces"
        say(f"This {role} key is for {where}. Set TURNKEEPER_KEY to it. It is not shown again.")
        show(response.secret)


@command(name="list")
@_in_namespace
@_everywhere
def _list_keys(all_namespaces: bool, as_json: bool) -> None:
    """List keys, without their secrets."""
    listed = _all_pages(admin_pb2.ListKeysRequest(all_namespaces=all_namespaces))
    if as_json:
        print_json(listed)
    else:
        print_table(("NAME", "ROLE", "AGENTS", "CREATED", "REVOKED"), map(_row, listed.keys))


def _row(key: admin_pb2.Key) -> tuple[str, ...]:
    revoked = f"{age(key.revoked_at)} ago" if key.revoked_at else ""
    return key.name, _ROLE_NAMES[key.role], ", ".join(key.agents), f"{age(key.created_at)} ago", revoked


@command(name="revoke")
@click.argument("name")
@_in_namespace
@_everywhere
def _revoke_key(name: str, all_namespaces: bool, as_json: bool) -> None:
    """Revoke a key on every server, and end its streams."""
    request = admin_pb2.RevokeKeyRequest(name=name, all_namespaces=all_namespaces)
    response = connect().call(request)
    if as_json:
        print_json(response)
    else:
        show(f"revoked {response.key.name}")


namespace = click.Group("namespace", [_create_namespace, _list_namespaces], help="Make and list namespaces.")
key = click.Group("key", [_create_key, _list_keys, _revoke_key], help="Make, list and revoke keys.")
