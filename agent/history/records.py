"""The records that history keeps. They are stored and served as JSON, so a new field needs a default."""

import hashlib
from enum import StrEnum
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..common.dates import UnixTime
from ..health.finding import Severity
from ..health.verification import Verification


class Excuse(StrEnum):
    """Why an incident is not held against its node."""

    DRILL = "drill"
    PLANNED = "planned"  # it began during maintenance
    SHARED = "shared"  # it began on many hosts at once, or behind a dead switch
    JOB = "job"  # it is about a job, such as a stall, and not about hardware


class Incident(Struct, frozen=True, kw_only=True):
    """One finding, from its onset until it cleared. The evidence is that of the onset."""

    id: Annotated[str, Meta(max_length=64)]
    host: Annotated[str | None, Meta(description="Null for a switch, or a link between switches.")]
    scope: Annotated[
        Literal["host", "fabric"], Meta(description="Who saw it: the host's agent, or the cluster service.")
    ] = "host"
    check: str
    severity: Severity
    component: str
    device: str
    part: Annotated[str | None, Meta(description="The component, as a technician would name it.")] = None
    serial: str | None = None
    uuid: Annotated[str | None, Meta(description="A GPU's UUID, or an adapter's GUID.")] = None
    opened: UnixTime
    closed: UnixTime | None = None
    workloads: Annotated[tuple[str, ...], Meta(description="The jobs that were there at the onset.")] = ()
    later_workloads: Annotated[tuple[str, ...], Meta(description="Those that then ran on the fault.")] = ()
    gpu_seconds: Annotated[
        float, Meta(ge=0, le=1e15, description="GPU time that these jobs held while it was critical.")
    ] = 0
    excused: Excuse | None = None
    summary: str = ""
    reason: str | None = None
    observed: float | str | None = None
    expected: float | str | None = None
    unit: str | None = None
    peer: str | None = None
    hosts: Annotated[tuple[str, ...], Meta(description="Those behind a dead switch.")] = ()
    kernel_lines: tuple[str, ...] = ()
    counts: Annotated[
        dict[str, int], Meta(description="The part's error counts, which a reboot clears.")
    ] = {}
    simulated: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.check, self.component

    @property
    def part_id(self) -> str:
        """What follows a part from host to host, where it has such a name."""
        return self.uuid or self.serial or "/".join(filter(None, (self.host, self.device)))


class Release(Struct, frozen=True, kw_only=True):
    """A person has let a repeat offender back into service."""

    host: str
    time: UnixTime
    reason: str = ""
    user: str = ""
    awaits_agent: Annotated[bool, Meta(description="Only this cluster service has it so far.")] = False


Record = Incident | Verification | Release


class Records(Struct, frozen=True, kw_only=True):
    incidents: tuple[Incident, ...] = ()
    verifications: tuple[Verification, ...] = ()
    releases: tuple[Release, ...] = ()

    @property
    def all(self) -> tuple[Record, ...]:
        return *self.incidents, *self.verifications, *self.releases

    def without_users(self) -> Self:
        return replace(self, releases=tuple(replace(each, user="") for each in self.releases))


class Page(Records, frozen=True, kw_only=True):
    """What an agent has recorded or changed after a cursor, oldest first."""

    schema: int = 1
    cursor: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$(?!\n)", description="For the next request.")]
    more: bool = False
    open: Annotated[tuple[str, ...], Meta(description="The ids of all incidents that are open.")] = ()
    started: Annotated[
        UnixTime, Meta(description="When the agent started. An incident that it has lost ended by then.")
    ] = 0


class Outage(Struct, frozen=True, gc=False):
    """Critical incidents of one host that overlap and have no excuse. It is named after the first."""

    began: float
    ended: float | None  # None while it lasts
    check: str
    component: str


class HostHistory(Struct, frozen=True, kw_only=True):
    """What a host's return to service depends on."""

    outages: tuple[Outage, ...] = ()  # oldest first
    last_fault: float = 0  # when its latest critical fault began, even a shared or planned one
    verification: Verification | None = None  # the latest, without its steps
    failed_verification: Verification | None = None  # the latest that failed, unless one has passed since
    release: Release | None = None  # the latest


def record_id(*identity: object) -> str:
    """The same for one event however often it is recorded, so that a repeat replaces the first."""
    return hashlib.blake2b(msgspec.json.encode(identity), digest_size=8).hexdigest()
