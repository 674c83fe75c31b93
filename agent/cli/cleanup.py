import asyncio
from collections.abc import AsyncIterator, Callable

import click

from ...collectors.common.errors import CollectorError, InputError
from ..settings.cluster import ClusterSettings
from ..settings.schedulers import SchedulerSettings
from .options import text_or_json, with_settings
from .terminal import echo_error, echo_json, plain

_Cleanup = Callable[[SchedulerSettings, bool], AsyncIterator[str]]


@click.command("cleanup")
@click.option("--dry-run", "only_list", is_flag=True, help="List what would be removed.")
@text_or_json
@with_settings(
    SchedulerSettings, only=("kubeconfig", "kubernetes_label", "slurm", "slurm_timeout"), kind=ClusterSettings
)
def command(settings: ClusterSettings, only_list: bool, output: str) -> int:
    """Remove every label, taint and drain that railwatch added.

    Stop the cluster service first, or it will add them again. Name the schedulers with --kubeconfig and
    --slurm, or pass the service's --config. Drains that others made, and Slurm's topology file, are kept.
    """
    changes: list[str] = []
    errors: list[str] = []

    async def run(cleanup: _Cleanup) -> None:
        async for change in cleanup(settings, only_list):
            changes.append(change)
            if output == "text":
                click.echo(plain(f"would {change}" if only_list else change))

    for cleanup in _cleanups(settings):
        try:
            asyncio.run(run(cleanup))
        except CollectorError as error:  # the other scheduler is still cleaned
            errors.append(str(error))
            echo_error(str(error))
    if output == "json":
        echo_json({"schema": 1, "dry_run": only_list, "changes": changes, "errors": errors})
    elif not changes and not errors:
        click.echo("nothing to remove")
    return 1 if errors else 0


def _cleanups(settings: ClusterSettings) -> list[_Cleanup]:
    cleanups: list[_Cleanup] = []
    if settings.kubeconfig:
        from ..cluster.schedulers.kubernetes import cleanup as kubernetes

        cleanups.append(kubernetes.cleanup)
    if settings.uses_slurm:
        from ..cluster.schedulers.slurm import cleanup as slurm

        cleanups.append(slurm.cleanup)
    if not cleanups:
        raise InputError(
            "name a scheduler with --slurm or --kubeconfig, or give the cluster service's --config"
        )
    return cleanups
