from http import HTTPStatus
from pathlib import Path
from typing import Any

import click

from ...collectors.common.errors import InputError
from ..health.diagnosis import Diagnosis, Verdict, combined
from ..settings import values
from .check import PluginCommand
from .diagnosis_text import diagnosis_lines
from .job_records.sources import Sources, from_records, record_options
from .options import client_config_file, text_or_json
from .remote import Remote, RemoteError
from .terminal import echo_result

_EXIT_STATUSES = {Verdict.HEALTHY: 0, Verdict.SLOW: 1, Verdict.STALLED: 2, Verdict.UNKNOWN: 3}


@click.command("diagnose", cls=PluginCommand)
@click.argument("job", required=False, type=values.utf8)
@click.option("--cluster", metavar="URL", help="Ask the cluster service about JOB, running or past.")
@record_options
@client_config_file
@text_or_json
def command(
    job: str | None, cluster: str | None, client_config_file: Path | None, output: str, **records: Any
) -> int:
    """Explain why a job is stalled or slow.

    JOB is a Slurm job ID, or the NAMESPACE/NAME of a Kubernetes job or one of its pods. With --dumps, --ras
    or --log, JOB is optional, and --cluster adds the HCAs and hardware faults of each culprit.

    Exits 0 if healthy, 1 if slow, 2 if stalled, and 3 if unknown.
    """
    if job and not cluster:
        raise InputError("JOB needs --cluster URL")
    remote = Remote(cluster, client_config_file) if cluster else None
    diagnoses = [_from_cluster(remote, job)] if remote and job else []
    diagnoses = [*from_records(Sources(**records), remote), *diagnoses]
    if not diagnoses:
        raise InputError("give --cluster URL JOB, --dumps DIR, --ras FILE or --log FILE")
    diagnosis = combined(diagnoses)
    echo_result(output, diagnosis, diagnosis_lines(diagnosis))
    return _EXIT_STATUSES[diagnosis.verdict]


def _from_cluster(remote: Remote, job: str) -> Diagnosis:
    try:
        return remote.ask("/v1/diagnosis", Diagnosis, {"job": job})
    except RemoteError as error:
        if error.status != HTTPStatus.NOT_FOUND or not error.cause.startswith("job: "):
            raise
        unknown = "The cluster service knows no running job with that name, and has no incident for one."
        return Diagnosis(job=job, verdict=Verdict.UNKNOWN, reasons=(unknown,))
