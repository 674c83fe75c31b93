from pathlib import Path

import click
from msgspec.structs import replace

from ...collectors.common.errors import InputError
from ..health.admin import Accept, AdminRequest, UndoAccept
from ..settings import values
from ..settings.node import HealthSettings, MachineSource, Settings
from . import admin
from .findings_text import accepted_line
from .fleet import admin_token_file, cluster_options, host_list
from .options import text_or_json, with_settings
from .remote import Remote
from .terminal import echo_result


@click.command("accept")
@click.argument("words", metavar="[COMPONENT] [HOSTS]", type=values.utf8, nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every finding, in place of a COMPONENT.")
@click.option("--reason", type=admin.reason_text, metavar="TEXT", help="Why the fault is accepted.")
@click.option(
    "--for", "seconds", type=admin.seconds_of, metavar="DURATION", help="End the acceptance after this long."
)
@click.option("--list", "listing", is_flag=True, help="List what is accepted.")
@click.option("--undo", is_flag=True, help="Withdraw an acceptance.")
@cluster_options
@admin_token_file
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    words: tuple[str, ...],
    everything: bool,
    reason: str | None,
    seconds: float | None,
    listing: bool,
    undo: bool,
    cluster: str | None,
    client_config_file: Path | None,
    admin_token_file: Path | None,
    output: str,
) -> int:
    """Accept the findings of a component.

    COMPONENT is as a finding gives it, such as gpu3 or cable:mlx5_0/1.

    An accepted fault no longer pages or drains the node. It stays listed, lowers its part's score, and is a
    finding again if it changes. With --cluster, HOSTS is a list such as gpu[001-004]. The exit status is 1 if
    a finding still stands.
    """
    remote = None if cluster is None else Remote(cluster, client_config_file)
    if (listing or undo) and (reason or seconds or (listing and undo)):
        raise InputError("--list and --undo go alone, with neither --reason nor --for")
    if listing:
        return _list(settings, remote, host_list(words, cluster), output)
    if not (everything or words):
        raise InputError("name a component that `railwatch check` shows, or give --all")
    component, hosts = (None, words) if everything else (words[0], words[1:])
    request: AdminRequest = UndoAccept(component=component)
    if not undo:
        if reason is None:
            raise InputError("say why with --reason, such as a ticket's number")
        request = Accept(component=component, reason=reason, seconds=seconds)
    names = host_list(hosts, cluster)
    if remote:
        return admin.report(admin.change_fleet(remote, request, names, admin_token_file), output)
    return admin.report(admin.change_node(settings, request), output)


def _list(settings: Settings, remote: Remote | None, hosts: list[str], output: str) -> int:
    found = admin.summaries(settings, remote, hosts)
    found = replace(found, hosts=tuple(each for each in found.hosts if each.accepted))
    lines = [f"{each.host}: {accepted_line(fault)}" for each in found.hosts for fault in each.accepted]
    echo_result(output, found, lines or ["nothing is accepted"])
    return 0
