from typing import Any

import click

from ..health.admin import EndMaintenance, StartMaintenance
from . import admin
from .findings_text import maintenance_line
from .fleet import admin_token_file


@click.group("maintenance")
def command() -> None:
    """Suspend paging and placement for planned work.

    A node in maintenance still shows its findings. With --cluster, HOSTS is a list such as gpu[001-004].
    """


@command.command()
@click.argument("hosts", nargs=-1)
@click.option("--reason", type=admin.reason_text, metavar="TEXT", required=True, help="What the work is.")
@click.option(
    "--for",
    "seconds",
    type=admin.duration,
    metavar="DURATION",
    required=True,
    help="End the maintenance after this long.",
)
@admin_token_file
@admin.target_options
def start(hosts: tuple[str, ...], reason: str, seconds: float, **flags: Any) -> int:
    """Start maintenance, or change its reason and end time."""
    return admin.Target(**flags).change(StartMaintenance(reason=reason, seconds=seconds), hosts)


@command.command()
@click.argument("hosts", nargs=-1)
@admin_token_file
@admin.target_options
def end(hosts: tuple[str, ...], **flags: Any) -> int:
    """End maintenance early.

    This does not remove a Slurm drain or a Kubernetes cordon.
    """
    return admin.Target(**flags).change(EndMaintenance(), hosts)


@command.command("list")
@click.argument("hosts", nargs=-1)
@admin.target_options
def list_(hosts: tuple[str, ...], **flags: Any) -> int:
    """List the nodes that are in maintenance.

    With --cluster, the list includes nodes that an administrator has drained or cordoned.
    """
    return admin.Target(**flags).show(
        hosts,
        lambda host: [maintenance_line(host.maintenance)] if host.maintenance else [],
        "nothing is in maintenance",
    )
