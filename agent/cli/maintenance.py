from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ..health.admin import AdminRequest, EndMaintenance, StartMaintenance
from ..settings.node import HealthSettings, MachineSource, Settings
from . import admin
from .findings_text import maintenance_line
from .fleet import admin_token_file, cluster_options, host_list
from .options import Command, text_or_json, with_settings
from .remote import Remote
from .terminal import echo_result


@click.group("maintenance")
def command() -> None:
    """Suspend paging and placement for planned work.

    Its findings stay visible. With --cluster, HOSTS is a list such as gpu[001-004].
    """


def _on_hosts(subcommand: Command) -> Command:
    configured = with_settings(HealthSettings, MachineSource)(subcommand)
    decorated: Command = click.argument("hosts", nargs=-1)(cluster_options(text_or_json(configured)))
    return decorated


@command.command()
@click.option("--reason", type=admin.reason_text, metavar="TEXT", required=True, help="What the work is.")
@click.option(
    "--for",
    "seconds",
    type=admin.seconds_of,
    metavar="DURATION",
    required=True,
    help="End the maintenance after this long.",
)
@admin_token_file
@_on_hosts
def start(reason: str, seconds: float, **target: Any) -> int:
    """Start maintenance, or change its reason and end time."""
    return _change(StartMaintenance(reason=reason, seconds=seconds), **target)


@command.command()
@admin_token_file
@_on_hosts
def end(**target: Any) -> int:
    """End maintenance early. A scheduler's drain or cordon stays."""
    return _change(EndMaintenance(), **target)


@command.command("list")
@_on_hosts
def list_(
    settings: Settings,
    hosts: tuple[str, ...],
    cluster: str | None,
    client_config_file: Path | None,
    output: str,
) -> None:
    """List what is in maintenance. With --cluster, that includes what people have drained or cordoned."""
    remote = None if cluster is None else Remote(cluster, client_config_file)
    found = admin.summaries(settings, remote, host_list(hosts, cluster))
    found = replace(found, hosts=tuple(each for each in found.hosts if each.maintenance))
    lines = [f"{each.host}: {maintenance_line(each.maintenance)}" for each in found.hosts if each.maintenance]
    echo_result(output, found, lines or ["nothing is in maintenance"])


def _change(
    request: AdminRequest,
    settings: Settings,
    hosts: tuple[str, ...],
    cluster: str | None,
    client_config_file: Path | None,
    admin_token_file: Path | None,
    output: str,
) -> int:
    names = host_list(hosts, cluster)
    if cluster is None:
        return admin.report(admin.change_node(settings, request), output)
    remote = Remote(cluster, client_config_file)
    return admin.report(admin.change_fleet(remote, request, names, admin_token_file), output)
