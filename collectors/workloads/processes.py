"""What procfs says about the processes on the GPUs. Everything here can block, and runs in threads."""

import os
import pwd
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..filetree import FileTree, printable
from ..readings.workloads import SourceState
from . import procfs
from .poller import Answer
from .procfs import ProcessOwner, parse_cgroup

_MOST_ANCESTORS = 32
_UNSEEN = "the GPUs' processes are not in procfs: run in the host's PID namespace, without hidepid"


class Process(NamedTuple):
    pid: int
    start: int
    owner: ProcessOwner
    uid: int | None
    cpus: tuple[int, ...]
    memory_nodes: tuple[int, ...]
    stopped: bool = False


class ProcessTable:
    """Reads no file that waits for a GPU process's memory lock, which a call stuck in the driver can hold.

    Should a read hang all the same, the next thread to call `read` passes that process by.
    """

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self._known: dict[int, Process] = {}
        self._job_numbers: dict[str, str] = {}  # by SLUID
        self._being_read: set[int] = set()
        self._unseen: set[int] = set()

    def read(self, listed: Collection[int], remembered: Collection[int]) -> Answer[dict[int, Process]]:
        """`listed` are the driver's pids. A `remembered` one counts only while it is the same process."""
        known, found = self._known, {}
        for pid in sorted({*listed, *remembered}):
            before = known.get(pid)
            process = before if pid in self._being_read else self._read_one(pid, before)
            if process and (pid in listed or (before and before.start == process.start)):
                found[pid] = process
        # One that has just exited is missing once. One that is hidden from us is missing again.
        unseen = set(listed) - found.keys() - self._being_read
        hidden = unseen & self._unseen
        self._known, self._unseen = found, unseen
        if self._job_numbers:
            jobs = {process.owner.job for process in found.values()}
            self._job_numbers = {sluid: job for sluid, job in self._job_numbers.copy().items() if job in jobs}
        return Answer(found, SourceState.FAILED, _UNSEEN) if hidden and not found else Answer(found)

    def _read_one(self, pid: int, before: Process | None) -> Process | None:
        self._being_read.add(pid)
        try:
            if (stat := procfs.parse_stat(self._tree.read(f"{pid}/stat"))) is None:
                return None
            owner = before.owner if before and before.start == stat.start else self._owner(pid, stat.parent)
            status = procfs.parse_status(self._tree.read(f"{pid}/status"))
            uid = status.uid if owner.uid is None else owner.uid
            return Process(pid, stat.start, owner, uid, status.cpus, status.memory_nodes, stat.stopped)
        except OSError:
            return None
        finally:
            self._being_read.discard(pid)

    def _owner(self, pid: int, parent: int) -> ProcessOwner:
        owner = self._cgroup(pid)
        if (sluid := owner.job) is None or sluid.isdigit():
            return owner
        if job := self._job_numbers.get(sluid) or self._job_number(sluid, parent):
            self._job_numbers[sluid] = job
        return owner._replace(job=job or sluid)

    def _cgroup(self, pid: int) -> ProcessOwner:
        return parse_cgroup(self._tree.read(f"{pid}/cgroup").decode(errors="replace"))

    def _job_number(self, sluid: str, pid: int) -> str | None:
        """The title of the step's slurmstepd has it. SLURM_JOB_ID does too, but the user can change that."""
        try:
            for _ in range(_MOST_ANCESTORS):
                content = self._tree.read(f"{pid}/stat")
                if (stat := procfs.parse_stat(content)) is None or self._cgroup(pid).job != sluid:
                    break
                if (
                    b" (slurmstepd) " in content
                    and procfs.parse_status(self._tree.read(f"{pid}/status")).uid == 0
                ):
                    return procfs.parse_step_title(self._tree.read(f"{pid}/cmdline"))
                pid = stat.parent
        except OSError:
            pass
        return None


def system_user_name(uid: int) -> str | None:
    try:
        return printable(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return None


def pod_name(logs: Path, uid: str) -> tuple[str, str] | None:
    """Namespace and name, from the kubelet's folder for the pod's logs: NAMESPACE_NAME_UID."""
    try:
        folders = [printable(name).split("_") for name in os.listdir(logs)]
    except OSError:
        return None
    return next(((parts[0], parts[1]) for parts in folders if parts[2:] == [uid]), None)
