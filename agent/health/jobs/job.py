"""A job across its hosts, the faults on its path, and what is concluded of it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..cluster.checks import FABRIC_CHECKS
from ..diagnosis import Culprit, Verdict
from ..engine.check import Check, Effect
from ..finding import Finding, Severity
from ..node.checks import CHECKS
from .activity import GpuActivity, WorkloadActivity


class Member(NamedTuple):
    """One of a job's workloads. Times are monotonic."""

    host: str
    activity: WorkloadActivity
    received: float
    silent_since: float | None = None  # its activity is then what it said last
    timed_out: bool = False  # its silence began with no answer at all, and not with a closed connection
    ended: float | None = None  # when it was gone from a host that answers


class Job(NamedTuple):
    id: str
    members: tuple[Member, ...]  # the one that is likeliest to have rank 0 comes first
    unmeasured: int = 0  # its workloads whose agents report no activity
    grouped: bool = True  # false for a pod or container whose fellows on other hosts are not known

    @property
    def gpus(self) -> int:
        return sum(len(member.activity.gpus) for member in self.members)

    @property
    def hosts(self) -> int:
        return len({member.host for member in self.members})

    @property
    def present(self) -> list[Member]:
        return [member for member in self.members if member.silent_since is None and member.ended is None]

    @property
    def steady(self) -> bool:
        """An agent that has just restarted cannot tell, and soon after it knows too little of the past."""
        activities = [member.activity for member in self.present]
        uneven = sum(each.uneven for each in activities)
        return any(each.steady for each in activities) and 2 * uneven < len(activities)

    @property
    def within_one_node(self) -> bool:
        """Then its findings are its agent's to raise."""
        return len(self.members) == 1 and self.members[0].activity.local and not self.unmeasured

    @property
    def may_have_others(self) -> bool:
        """Ranks that no member shows. Without a count of its RDMA traffic, even a local one may use TCP."""
        if self.unmeasured or self.members[1:]:
            return bool(self.unmeasured)
        only = self.members[0].activity
        return not only.local or any(gpu.usual and gpu.usual.network is None for gpu in only.gpus)

    def ranks(self) -> Iterator[tuple[Member, GpuActivity]]:
        return ((member, gpu) for member in self.present for gpu in member.activity.gpus)


class PathFault(NamedTuple):
    """A finding on a part that the job relies on."""

    host: str | None
    finding: Finding

    @property
    def check(self) -> Check | None:
        """None for one of a later release."""
        return CHECKS.get(self.finding.check) or FABRIC_CHECKS.get(self.finding.check)

    @property
    def stops_jobs(self) -> bool:
        if self.check is None:
            return self.finding.severity is Severity.CRITICAL
        # Routing goes round a link between switches.
        fails = self.check.effect is Effect.FAILS and self.check.name != "uplink_down"
        return fails or self.check.name == "host_unplugged"

    @property
    def slows_jobs(self) -> bool:
        return self.check is None or self.check.effect is not Effect.NONE or "congested" in self.check.name

    def culprit(self) -> Culprit:
        finding = self.finding
        far_end = f"; its cable goes to {finding.peer}" if (finding.peer or "") not in finding.summary else ""
        return Culprit(
            host=self.host,
            gpu=finding.device if finding.device.startswith("gpu") else None,
            component=finding.component,
            evidence=(f"{finding.check}: {finding.summary}{far_end}",),
        )


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: tuple[str, ...]
    culprits: tuple[Culprit, ...] = ()
    since: float | None = None  # Unix time
    cause: str = ""  # the finding's `reason`


def likeliest_first(faults: Sequence[PathFault]) -> list[PathFault]:
    """A switch comes before the ports that it took down."""
    return sorted(faults, key=lambda each: (not each.stops_jobs, each.host is not None, each.finding.since))


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
