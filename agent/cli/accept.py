from typing import TYPE_CHECKING

import click

from ..health.finding import Report
from ..node.control_messages import Accept
from ..settings import values
from ..settings.node import HealthSettings, MachineSource, Settings
from ..snapshot import Snapshot
from .findings_text import report_lines
from .options import text_or_json, with_settings
from .running_agent import tell_agent
from .snapshots import agents_snapshot, fresh_snapshot
from .terminal import echo_result, plain

if TYPE_CHECKING:
    from ..node.node import Node


@click.command("accept")
@click.argument("component", type=values.utf8, required=False)
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(settings: Settings, component: str | None, output: str) -> None:
    """Take the present hardware as the new normal.

    Latched findings are cleared, and a fault that is still present is raised again. COMPONENT limits this to
    one device or link, such as gpu3 or cable:mlx5_0/1. What remains is printed as by `railwatch check`.
    """
    if running := agents_snapshot(settings):
        before, after = running.report, tell_agent(settings, "accept", Accept(component)).report
    else:
        before, after = _without_agent(settings, component)
    remaining = {(finding.check, finding.component) for finding in after.findings}
    for finding in before.findings:
        if (finding.check, finding.component) not in remaining:
            click.echo(plain(f"accepted {finding.check} on {finding.component}"), err=True)
    echo_result(output, after, report_lines(after))


def _without_agent(settings: Settings, component: str | None) -> tuple[Report, Report]:
    reports = []

    async def accept(node: "Node") -> Snapshot:
        reports.append((await node.latest()).report)
        return await node.accept(component)

    after = fresh_snapshot(settings, remember=True, then=accept).report
    return reports[0], after
