"""One job for the page: its hosts side by side, and its incidents."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ...health.diagnosis import Diagnosis
from ...health.jobs.activity import Means
from ...health.jobs.job import Job, Member
from ...history.records import Incident
from .overview import Json

MOST_HOSTS = 64


def job_view(job: Job | None, diagnosis: Diagnosis | None, incidents: Sequence[Incident]) -> Json:
    """The culprits' hosts come first, so that they are seen however large the job is."""
    blamed = {culprit.host for culprit in diagnosis.culprits} if diagnosis else set()
    members = sorted(job.members if job else (), key=lambda member: member.host not in blamed)
    return {
        "diagnosis": diagnosis,
        "hosts": [_row(member) | {"outlier": member.host in blamed} for member in members[:MOST_HOSTS]],
        "total_hosts": len(members),
        "incidents": incidents,
    }


def _row(member: Member) -> Json:
    gpus, seen = member.activity.gpus, member.silent_since is None and member.ended is None
    unseen = "silent" if member.ended is None else "exited"
    recent = [gpu.recent for gpu in gpus if gpu.recent]
    means = {
        name: fmean(known)
        for name in Means.__struct_fields__
        if (known := [value for each in recent if (value := getattr(each, name)) is not None])
    }
    return {
        "host": member.host,
        "workload": member.activity.id,
        "states": Counter(gpu.state.value if seen else unseen for gpu in gpus),
        "means": means,
    }
