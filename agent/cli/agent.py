import click

from ..settings.compat import Compat
from ..settings.drills import Drills
from ..settings.node import HealthSettings, MachineSource, Series, Service, Settings
from .options import with_settings


@click.command("agent")
@with_settings(Service, Series, Compat, HealthSettings, MachineSource, Drills, service=True)
def command(settings: Settings) -> None:
    """Run the node agent."""
    from ..node.service import run

    run(settings)
