import os

import click

from ...collectors.common.errors import InputError
from ..health.finding import Report, Status
from ..settings.node import HealthSettings, MachineSource, Settings
from .findings_text import report_lines
from .options import with_settings
from .snapshots import agents_snapshot, fresh_snapshot

_REFUSE_JOB = os.EX_TEMPFAIL  # no failure of the command itself has this status


@click.command("prolog")
@with_settings(HealthSettings, MachineSource)
def command(settings: Settings) -> int:
    """Check this node from a Slurm prolog.

    The command waits while the node is booting. It exits 75 if the node has a critical finding and is already
    drained. Otherwise it exits 0, because Slurm would drain a node whose prolog fails. The script
    deploy/slurm/railwatch-check runs it.
    """
    node, job = os.environ.get("SLURMD_NODENAME"), os.environ.get("SLURM_JOB_ID")
    if not (node and job):
        raise InputError("run this from Slurm's Prolog, which sets SLURMD_NODENAME and SLURM_JOB_ID")

    def read() -> Report:
        return (agents_snapshot(settings) or fresh_snapshot(settings, remember=True)).report

    report = read()
    if not report.booting and report.status is not Status.CRITICAL:
        return 0
    import asyncio

    from ..cluster.schedulers.slurm.prolog import must_fail

    click.echo(next(report_lines(report)))
    return _REFUSE_JOB if asyncio.run(must_fail(node, job, report, read)) else 0
