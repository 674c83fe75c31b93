import getpass
import os
from typing import Any

import click

from ...collectors.common.errors import InputError
from ..cluster.documents import HostSummary
from ..health.admin import Readmit
from . import admin
from .findings_text import readmission_lines
from .fleet import admin_token_file


@click.command("readmit")
@click.argument("hosts", nargs=-1)
@click.option("--reason", type=admin.reason_text, metavar="TEXT", help="What was repaired or checked.")
@click.option("--list", "listing", is_flag=True, help="List the hosts that are held back or on probation.")
@admin_token_file
@admin.target_options
def command(hosts: tuple[str, ...], reason: str | None, listing: bool, **flags: Any) -> int:
    """Return a repeat offender to service.

    Its earlier outages no longer count against it. With --cluster, HOSTS is a list such as gpu[001-004].
    """
    target = admin.Target(**flags)
    if listing:
        if target.cluster is None or reason:
            raise InputError("--list needs --cluster, and cannot be used with --reason")
        return target.show(hosts, _restrictions, "no host is held back or on probation")
    if reason is None:
        raise InputError("--reason is required, such as the part that was replaced")
    return target.change(Readmit(reason=reason, user=_user()), hosts)


def _restrictions(host: HostSummary) -> list[str]:
    lines = readmission_lines(host.readmission)
    return ["; ".join(lines)] if lines else []


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
