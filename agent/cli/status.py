import logging

import click

from ...collectors.common.errors import CollectorError
from ..node.privileges import Privileges, own_privileges
from ..settings.node import HealthSettings, MachineSource, Settings
from ..snapshot import Origin, Snapshot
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
        _log.warning("the agent does not say which privileges it lacks: %s", error)
        return None


@click.command("status")
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(settings: Settings, output: str) -> None:
    """Show this node at a glance.

    It ends with what each collector can see, and which privileges are lacking.
    """
    from .status_document import summarize
    from .status_tables import print_status

    snapshot = current_snapshot(settings)
    status = summarize(snapshot, privileges_behind(snapshot, settings))
    if output == "json":
        echo_json(status)
    else:
        print_status(status)
