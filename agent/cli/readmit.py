import getpass
import os
from pathlib import Path

import click
from msgspec.structs import replace

from ...collectors.common.errors import InputError
from ..health.admin import Readmit
from ..settings.node import HealthSettings, MachineSource, Settings
from . import admin
from .findings_text import readmission_lines
from .fleet import admin_token_file, cluster_options, host_list
from .options import text_or_json, with_settings
from .remote import Remote
from .terminal import echo_result


@click.command("readmit")
@click.argument("hosts", nargs=-1)
@click.option("--reason", type=admin.reason_text, metavar="TEXT", help="What was done about its faults.")
@click.option("--list", "listing", is_flag=True, help="List the hosts that are held back or on probation.")
@cluster_options
@admin_token_file
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    hosts: tuple[str, ...],
    reason: str | None,
    listing: bool,
    cluster: str | None,
    client_config_file: Path | None,
    admin_token_file: Path | None,
    output: str,
) -> int:
    """Let a repeat offender back into service.

    Its earlier outages no longer count against it. With --cluster, HOSTS is a list such as gpu[001-004].
    """
    names = host_list(hosts, cluster)
    remote = None if cluster is None else Remote(cluster, client_config_file)
    if listing:
        if remote is None or reason:
            raise InputError("--list goes with --cluster URL, and without --reason")
        found = admin.summaries(settings, remote, names)
        found = replace(found, hosts=tuple(each for each in found.hosts if each.readmission))
        lines = [f"{each.host}: {'; '.join(readmission_lines(each.readmission))}" for each in found.hosts]
        echo_result(output, found, lines or ["no host is held back or on probation"])
        return 0
    if reason is None:
        raise InputError("say why with --reason, such as the part that was replaced")
    request = Readmit(reason=reason, user=_user())
    if remote:
        return admin.report(admin.change_fleet(remote, request, names, admin_token_file), output)
    return admin.report(admin.change_node(settings, request), output)


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
