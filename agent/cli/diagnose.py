from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from ...collectors.common.errors import InputError
from ..common.http import decode_json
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
    """Say why a job is stalled or slow. Exit 0 healthy, 1 slow, 2 stalled, 3 could not tell.

    JOB is a Slurm job's number, or NAMESPACE/NAME of a Kubernetes job or one of its pods. With the job's
    own records, --cluster also ties each culprit to its rail and its faults, and JOB may be left out.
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
        return decode_json(remote.get(f"/v1/diagnosis?job={quote(job, safe='')}"), Diagnosis)
    except RemoteError as error:
        if error.status != HTTPStatus.NOT_FOUND or not error.cause.startswith("job: "):
            raise
        unknown = "The cluster service knows no running job of that name, and no incident of one."
        return Diagnosis(job=job, verdict=Verdict.UNKNOWN, reasons=(unknown,))
    except ValueError as error:
        raise RemoteError(f"{remote.url}: not the answer of railwatch cluster: {error}") from None
