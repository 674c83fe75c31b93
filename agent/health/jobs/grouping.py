"""Joins the workloads that agents report into jobs: a Slurm job, or the pods of one Kubernetes job."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ...common.sorting import natural
from .activity import RankState, WorkloadActivity
from .job import Job, Member

_order = lru_cache(maxsize=1 << 14)(natural)


def pod_job(workload: str, pod_jobs: Mapping[str, str]) -> str:
    """A pod's job, or else the workload itself. `pod_jobs` is by NAMESPACE/NAME."""
    kind, _, name = workload.partition(":")
    return f"job:{pod_jobs[name]}" if kind == "pod" and name in pod_jobs else workload


def job_id(workload: str, host: str, pod_jobs: Mapping[str, str], local: bool = True) -> str:
    """A user's bare processes that talk between hosts are one job."""
    if (kind := workload.partition(":")[0]) == "pod":
        return pod_job(workload, pod_jobs)
    return workload if kind == "slurm" or (kind == "user" and not local) else f"{workload}@{host}"


class JobMembers:
    """Each host's latest activity, and the members that have lately left a job."""

    def __init__(self) -> None:
        self._by_host: dict[str, dict[str, Member]] = {}
        self._job_of: dict[tuple[str, str], str] = {}

    def update(self, host: str, workloads: Sequence[WorkloadActivity], now: float) -> None:
        before = self._by_host.get(host, {})
        members = {
            name: old._replace(ended=now if old.ended is None else old.ended, silent_since=None)
            for name, old in before.items()
            if any(gpu.usual and gpu.state is not RankState.EXITED for gpu in old.activity.gpus)
        }
        for each in workloads:
            # The document also changes with the host's other workloads, and a pause is aged from its report.
            old = before.get(each.id)
            unchanged = old and old.activity == each
            members[each.id] = Member(host, each, old.received if old and unchanged else now)
        self._by_host[host] = members

    def silence(self, host: str, now: float, timed_out: bool = False) -> None:
        for name, member in self._by_host.get(host, {}).items():
            if member.silent_since is None and member.ended is None:
                self._by_host[host][name] = member._replace(silent_since=now, timed_out=timed_out)

    def forget(self, host: str) -> None:
        self._by_host.pop(host, None)

    def jobs(
        self, held: Mapping[str, Sequence[str]], pod_jobs: Mapping[str, str], ended_before: float
    ) -> dict[str, Job]:
        """`held` is by host, the workloads that have whole GPUs. A member that `ended_before` is dropped
        once its job works without it."""
        by_job: dict[str, list[Member]] = defaultdict(list)
        known, self._job_of = self._job_of, {}
        for host, members in self._by_host.items():
            for name, member in members.items():
                job = job_id(name, host, pod_jobs, member.activity.local)
                if job == name:  # Kubernetes may forget a pod before its agent does
                    job = known.get((host, name), job)
                self._job_of[host, name] = job
                by_job[job].append(member)
        unmeasured = Counter(
            job_id(name, host, pod_jobs)
            for host, names in held.items()
            for name in names
            if (host, name) not in self._job_of
        )
        jobs = {}
        for name, every in by_job.items():
            if staying := self._staying(every, ended_before):
                staying.sort(key=lambda member: (_order(member.activity.id), _order(member.host)))
                grouped = not name.startswith(("pod:", "container:")) or staying[0].activity.local
                jobs[name] = Job(name, tuple(staying), unmeasured[name], grouped)
        return jobs

    def _staying(self, members: list[Member], ended_before: float) -> list[Member]:
        running = [each for each in members if each.ended is None]
        if len(running) == len(members):
            return members
        waits = all(each.activity.pause for each in running if each.silent_since is None)
        for each in members:
            if each.ended is not None:
                if running and (waits or each.ended >= ended_before):
                    running.append(each)
                else:
                    del self._by_host[each.host][each.activity.id]
        return running
