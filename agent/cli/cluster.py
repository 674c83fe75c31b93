import click

from ..settings.cluster import ClusterService, ClusterSettings, FabricSources
from ..settings.schedulers import SchedulerSettings
from .options import with_settings


@click.command("cluster")
@with_settings(ClusterService, FabricSources, SchedulerSettings, service=True, kind=ClusterSettings)
def command(settings: ClusterSettings) -> None:
    """Run the cluster service: fleet health and job placement."""
    from ..cluster.process import run

    run(settings)
