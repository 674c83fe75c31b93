"""What the commands that take --cluster share."""

from collections.abc import Iterable
from pathlib import Path

import click

from ...collectors.common.errors import InputError
from ..settings.loading import variable_of
from .options import Command, client_config_file

admin_token_file = click.option(
    "--admin-token-file",
    type=Path,
    metavar="FILE",
    envvar=variable_of("admin_token_file"),
    help="A file with one of the cluster service's admin tokens. Required for changes with --cluster.",
)


def cluster_options(command: Command) -> Command:
    """It gets `cluster`, a URL or None, and `client_config_file`."""
    cluster = click.option(
        "--cluster", metavar="URL", help="Use this cluster service instead of the local node."
    )
    return cluster(client_config_file(command))


def host_list(words: Iterable[str], cluster: str | None) -> list[str]:
    """From arguments such as gpu[001-004,017] and gpu020."""
    if not (words := list(words)):
        return []
    if cluster is None:
        raise InputError(f"unexpected argument {words[0][:60]!r}; a list of hosts needs --cluster URL")
    from ..topology.cluster.hostlists import expand

    try:
        hosts = expand(",".join(words))
    except ValueError as error:
        raise InputError(str(error)) from None
    if not hosts:  # as from a shell variable that is not set
        raise InputError("the list of hosts is empty")
    return hosts


def host_query(hosts: list[str]) -> dict[str, str]:
    from ..topology.cluster.hostlists import fold

    return {"host": fold(hosts)} if hosts else {}
