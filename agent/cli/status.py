import logging
from pathlib import Path

import click

from ...collectors.common.errors import CollectorError
from ..node.privileges import Privileges, own_privileges
from ..settings.node import HealthSettings, MachineSource, Settings
from ..snapshot import Origin, Snapshot
from .findings_text import readmission_lines
from .fleet import cluster_options, host_list, host_query
from .options import text_or_json, with_settings
from .running_agent import ask_agent
from .snapshots import current_snapshot
from .terminal import echo_json

_log = logging.getLogger(__name__)


def privileges_behind(snapshot: Snapshot, source: MachineSource) -> Privileges | None:
    """None for a machine that is not this one, and for an agent that does not say."""
    if snapshot.origin is not Origin.LIVE:
        return None
    if snapshot.usage is None:
        return own_privileges(source, snapshot.readings)
    try:
        return ask_agent(source, "privileges", Privileges)
    except CollectorError as error:
        _log.warning("cannot get the agent's privileges: %s", error)
        return None


@click.command("status")
@click.argument("hosts", nargs=-1)
@cluster_options
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    hosts: tuple[str, ...],
    cluster: str | None,
    client_config_file: Path | None,
    output: str,
) -> None:
    """Show this node's health, GPUs, ports and workloads.

    The output ends with the state of each collector, and any missing privileges.

    With --cluster, it shows one row for each host of the fleet, or of HOSTS, a list such as gpu[001-004]. A
    single host is shown in full.
    """
    from ..node.status import summarize
    from .status_tables import print_status

    names = host_list(hosts, cluster)
    if cluster is not None:
        return _show_fleet(cluster, client_config_file, names, output)
    snapshot = current_snapshot(settings)
    status = summarize(snapshot, privileges_behind(snapshot, settings))
    return echo_json(status) if output == "json" else print_status(status)


def _show_fleet(url: str, client_config_file: Path | None, hosts: list[str], output: str) -> None:
    from ..cluster.documents import Hosts
    from ..node.status import NodeSummary
    from .remote import Remote
    from .status_tables import print_hosts, print_status

    remote = Remote(url, client_config_file)
    fleet = remote.ask("/v1/hosts", Hosts, host_query(hosts))
    if len(hosts) == 1 and output == "json":
        echo_json(remote.ask(f"/v1/hosts/{hosts[0]}/status", NodeSummary))
    elif output == "json":
        echo_json(fleet)
    elif len(hosts) == 1 and fleet.hosts[0].fresh:
        status = remote.ask(f"/v1/hosts/{hosts[0]}/status", NodeSummary)
        print_status(status, readmission_lines(fleet.hosts[0].readmission))
    else:
        print_hosts(fleet)
