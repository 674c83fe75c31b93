import os

import click

from ...collectors.common.errors import InputError
from ..health.finding import Report, Status
from ..settings.node import HealthSettings, MachineSource, Settings
from .findings_text import report_lines
from .options import with_settings
from .snapshots import agents_snapshot, fresh_snapshot

TURN_AWAY = os.EX_TEMPFAIL  # no failure of the command itself has this status


@click.command("prolog")
@with_settings(HealthSettings, MachineSource)
def command(settings: Settings) -> int:
    """Hold a Slurm job while this node boots. Exit 75 if the node is broken and drained.

    Slurm drains a node whose prolog fails, so this refuses a job only on a node that is drained already.
    deploy/slurm/railwatch-check runs it.
    """
    node, job = os.environ.get("SLURMD_NODENAME"), os.environ.get("SLURM_JOB_ID")
    if not (node and job):
        raise InputError("this is for Slurm's Prolog, which sets SLURMD_NODENAME and SLURM_JOB_ID")

    def read() -> Report:
        return (agents_snapshot(settings) or fresh_snapshot(settings, remember=True)).report

    report = read()
    if not report.booting and report.status is not Status.CRITICAL:
        return 0
    import asyncio

    from ..cluster.schedulers.slurm.prolog import must_fail

    click.echo(next(report_lines(report)))
    return TURN_AWAY if asyncio.run(must_fail(node, job, report, read)) else 0
