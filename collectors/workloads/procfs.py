"""The files of /proc/PID that attribution needs. Of a job, only stat, status and cgroup are read: numa_maps,
smaps, maps, cmdline and environ all take the lock that its mmap needs."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..cpu_sets import parse_list

# A user may make any cgroup below their own systemd manager, so names there prove nothing.
_DELEGATED = re.compile(r"/user@[0-9]+\.service/.*")
# From Slurm 26.05 a job's cgroup v2 folder is its SLUID: `s` and 13 digits of Crockford's base 32.
_SLURM = re.compile(
    r"/slurm(?:_[^/]+)?/uid_(?P<uid>[0-9]{1,10})/job_(?P<v1>[0-9]{1,10})(?:/|$)"
    r"|/(?:[^/]+_)?slurmstepd\.scope/(?:job_(?P<v2>[0-9]{1,10})|(?P<sluid>s[0-9A-Z]{13}))(?:/|$)"
)
# The systemd driver writes a UID's dashes as underscores. A static pod's UID is a hash, with none.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice|/|$)")
_CONTAINER = re.compile(r"[/:-]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?(?:/|$)")


class ProcessOwner(NamedTuple):
    job: str | None = None  # a Slurm job id or SLUID
    uid: int | None = None  # of the job's user, which only cgroup v1 tells
    pod_uid: str | None = None
    container: str | None = None  # its id, shortened as `docker ps` does


def parse_cgroup(content: str) -> ProcessOwner:
    job = uid = pod = container = None
    for line in content.split("\n"):
        path = line.split(":", 2)[-1]
        undelegated = _DELEGATED.sub("", path)
        if found := _SLURM.search(undelegated):
            job = found["v1"] or found["v2"] or found["sluid"]
            uid = int(found["uid"]) if found["uid"] else uid
        if pods := _POD.findall(undelegated):
            pod = pods[0].replace("_", "-")
        if containers := _CONTAINER.findall(path):
            container = containers[-1]
    return ProcessOwner(job, uid, pod, container)


_UID = re.compile(rb"\nUid:\t([0-9]{1,10})")
_TGID = re.compile(rb"\nTgid:\t([0-9]{1,10})")
_CPUS = re.compile(rb"\nCpus_allowed_list:\t([0-9,-]+)")
_MEMORY_NODES = re.compile(rb"\nMems_allowed_list:\t([0-9,-]+)")
_ANONYMOUS = re.compile(rb"\nRssAnon:\s+([0-9]{1,15}) kB")
_STEP_TITLE = re.compile(rb"slurmstepd: \[([0-9]{1,10})\.")


class Stat(NamedTuple):
    parent: int
    start: int  # ticks since boot; with the pid, it names a process for good
    stopped: bool  # by a signal. A tracer's stop, `t`, comes and goes with each sample of a profiler


class ProcessStatus(NamedTuple):
    uid: int | None
    cpus: tuple[int, ...]
    memory_nodes: tuple[int, ...]


def parse_stat(content: bytes) -> Stat | None:
    fields = content.rpartition(b")")[2].split(None, 20)  # the name before it may hold anything
    try:
        parent, start = int(fields[1]), int(fields[19])
    except (IndexError, ValueError):
        return None
    return Stat(parent, start, fields[0] == b"T") if 0 <= parent < 2**64 and 0 <= start < 2**64 else None


def parse_status(content: bytes) -> ProcessStatus:
    uid, cpus, nodes = _UID.search(content), _CPUS.search(content), _MEMORY_NODES.search(content)
    return ProcessStatus(
        int(uid[1]) if uid else None, _list(cpus[1]) if cpus else (), _list(nodes[1]) if nodes else ()
    )


def parse_anonymous(status: bytes) -> int | None:
    """Bytes of resident anonymous memory."""
    return int(found[1]) << 10 if (found := _ANONYMOUS.search(status)) else None


def parse_thread_group(status: bytes) -> int | None:
    return int(found[1]) if (found := _TGID.search(status)) else None


def parse_step_title(cmdline: bytes) -> str | None:
    """The job id in `slurmstepd: [812.batch]`."""
    return found[1].decode() if (found := _STEP_TITLE.match(cmdline)) else None


@lru_cache(maxsize=64)
def _list(listed: bytes) -> tuple[int, ...]:
    return parse_list(listed.decode())
