import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ...collectors.common.errors import CollectorError, InputError
from ..health.engine.check import Check
from ..health.finding import Report, Status, worst_status
from ..health.node.checks import CHECKS
from ..health.node.idle import idle_blind_spot, with_idle_blind_spot
from ..health.overrides import overridden
from ..settings.node import HealthSettings, MachineSource, Settings
from ..snapshot import Snapshot
from ..topology.words import plural
from .findings_text import fleet_lines, report_lines
from .fleet import cluster_options, host_list, host_query
from .options import text_or_json, with_settings
from .snapshots import agents_snapshot, fresh_snapshot
from .terminal import echo_error, echo_result

_UNKNOWN = 3
_EXIT_STATUSES = {Status.OK: 0, Status.WARNING: 1, Status.CRITICAL: 2, Status.UNKNOWN: _UNKNOWN}

_log = logging.getLogger(__name__)


class PluginCommand(click.Command):
    """As in a Nagios plugin, 1 and 2 describe the node, so the command's own errors exit 3."""

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        try:
            return super().make_context(*arguments, **options)
        except click.ClickException as error:
            raise _exit_unknown(error.format_message()) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, CollectorError) as error:
            raise _exit_unknown(str(error)) from None
        except Exception as error:
            _log.debug("the check failed", exc_info=True)
            raise _exit_unknown(f"the check failed with {type(error).__name__}: {error}") from None


def _exit_unknown(message: str) -> click.exceptions.Exit:
    echo_error(message)
    return click.exceptions.Exit(_UNKNOWN)


@click.command("check", cls=PluginCommand)
@click.option(
    "--fail-on",
    type=click.Choice(["warning", "critical"]),
    default="warning",
    show_default=True,
    help="With critical, exit 0 for a warning or an unknown status.",
)
@click.argument("hosts", nargs=-1)
@cluster_options
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    fail_on: str,
    hosts: tuple[str, ...],
    cluster: str | None,
    client_config_file: Path | None,
    output: str,
) -> int:
    """List this node's findings.

    Exits 0 if healthy, 1 for a warning, 2 if critical, and 3 if unknown. The first line of output is short
    enough to be a Slurm drain reason.

    If an agent is running, the command reports the agent's findings, with the agent's thresholds. Otherwise
    it takes one sample, which cannot show error rates or trends. With --kernel-log FILE, it lists and
    evaluates every event in a saved log, however old, and does not store them.

    With --cluster, it checks the fleet, or only HOSTS, a list such as gpu[001-004].
    """
    names = host_list(hosts, cluster)
    status = (
        _check_node(settings, output)
        if cluster is None
        else _check_fleet(cluster, client_config_file, names, output)
    )
    passes = fail_on == "critical" and status is not Status.CRITICAL
    return 0 if passes else _EXIT_STATUSES[status]


def _check_node(settings: Settings, output: str) -> Status:
    running = agents_snapshot(settings)
    report = _report_of(running) if running else _one_reading(settings)
    echo_result(output, report, report_lines(report))
    return report.status


def _check_fleet(url: str, client_config_file: Path | None, hosts: list[str], output: str) -> Status:
    from ..cluster.documents import FleetReport, Hosts
    from .remote import Remote

    remote, query = Remote(url, client_config_file), host_query(hosts)
    report = remote.ask("/v1/findings", FleetReport, query)
    summaries = remote.ask("/v1/hosts", Hosts, query).hosts
    if idle := [each.host for each in summaries if each.fresh and not each.workloads]:
        which = f"{len(idle)} hosts are" if idle[1:] else f"{idle[0]} is"
        report = replace(report, blind_spots=(*report.blind_spots, idle_blind_spot(which)))
    echo_result(output, report, fleet_lines(report, summaries))
    return report.status


def _report_of(snapshot: Snapshot) -> Report:
    return with_idle_blind_spot(snapshot.report, snapshot.readings, snapshot.graph)


def _one_reading(settings: Settings) -> Report:
    checks = overridden(CHECKS, settings.check)
    # A file that the configuration names is this node's running log, where earlier boots are over.
    flagged = click.get_current_context().params["kernel_log"] is not None
    if (
        flagged
        and not settings.kernel_log.is_char_device()
        and "kernel_log" not in settings.disable_collector
    ):
        report = _with_saved_log(settings, checks)
    else:
        report = _report_of(fresh_snapshot(settings, remember=True))
    found = {finding.check for finding in report.findings}
    if names := [check.name for check in checks.values() if check.over_time and check.name not in found]:
        spot = f"rates and trends, which need a running agent: {', '.join(names)}"
        return replace(report, blind_spots=(*report.blind_spots, spot))
    return report


def _with_saved_log(settings: Settings, checks: Mapping[str, Check]) -> Report:
    from ...collectors.kernel_log.collector import saved_events
    from ..health.node.post_mortem import post_mortem
    from ..node.assembly import thresholds_of

    without_log = dataclasses.replace(settings, disable_collector=(*settings.disable_collector, "kernel_log"))
    snapshot = fresh_snapshot(without_log, remember=True)
    host = snapshot.readings.host
    events, ignored = saved_events(settings.kernel_log, host.boot_time if host else None)
    report = snapshot.report
    if ignored:
        spot = f"the log has {plural(ignored, 'Xid')} in lines that are damaged, or not from the kernel"
        status = worst_status((report.status, Status.UNKNOWN))
        report = replace(report, status=status, blind_spots=(spot, *report.blind_spots))
    return post_mortem(report, snapshot.graph, events, thresholds_of(settings), checks, snapshot.time)
