"""The `activity` document: what each workload's GPUs are doing, beside what they have done before.

It changes once a minute while a job runs, and whenever a GPU of a paused job changes its state. It holds
lengths of time and no dates, so the hosts' clocks need not agree.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from ..finding import Finding

Amount = Annotated[float, Meta(ge=0, le=1e15)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Name = Annotated[str, Meta(max_length=600)]


class RankState(StrEnum):
    WORKING = "working"
    SPINNING = "spinning"  # busy, with no work done: it waits in a collective
    IDLE = "idle"
    STOPPED = "stopped"  # by a signal, such as SIGSTOP
    EXITED = "exited"  # it has worked, and now has no process
    UNUSED = "unused"  # the job holds it, and runs no rank on it
    UNKNOWN = "unknown"


class Means(Struct, frozen=True, omit_defaults=True, gc=False):
    """Of one GPU. What is not measured is left out."""

    utilization: Amount | None = None
    power: Amount | None = None
    clock: Amount | None = None
    tensor: Amount | None = None
    nvlink: Amount | None = None  # bytes sent a second
    network: Amount | None = None


class GpuActivity(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: Name
    state: RankState
    power: Annotated[Amount | None, Meta(description="Watts at the last sample.")] = None
    recent: Annotated[Means | None, Meta(description="Over its last `sustained` of work.")] = None
    usual: Annotated[Means | None, Meta(description="The median of those, over 8 hours of work.")] = None
    longest_idle: Annotated[Seconds, Meta(description="Seconds for which it has kept others waiting.")] = 0


class Pause(Struct, frozen=True, gc=False):
    seconds: Annotated[Seconds, Meta(description="Since any of the GPUs worked.")]
    unchanged: Annotated[Seconds, Meta(description="Since any of them changed its state.")]


class WorkloadActivity(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: Name
    gpus: Annotated[tuple[GpuActivity, ...], Meta(min_length=1, max_length=256)]
    model: Name = ""
    power_limit: Amount | None = None  # the highest of its GPUs'
    local: Annotated[bool, Meta(description="It shows no sign of other hosts: its agent judges it.")] = False
    steady: Annotated[bool, Meta(description="It has sent at an even pace, as training does.")] = False
    uneven: Annotated[bool, Meta(description="Its pace varied in its last day of work.")] = False
    pause: Pause | None = None
    longest_spin: Annotated[
        Seconds, Meta(description="Seconds for which all have spun, and then gone on.")
    ] = 0


class JobFinding(Finding, frozen=True, kw_only=True):
    """Its component is the job's id."""

    gpus: int
    culprit_host: str | None = None
    culprit_component: str | None = None


class Activity(Struct, frozen=True, kw_only=True):
    schema: int = 1
    host: str = ""
    workloads: Annotated[tuple[WorkloadActivity, ...], Meta(max_length=256)] = ()
    findings: Annotated[tuple[JobFinding, ...], Meta(description="Of jobs within this node.")] = ()
