"""A question to the history, and its answer: the `history` document."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from .records import Records

DEFAULT_LIMIT, MAX_LIMIT = 1000, 5000


class Grouping(StrEnum):
    HOST = "host"
    PART = "part"
    CHECK = "check"


class Order(StrEnum):
    COUNT = "count"
    OUT_OF_SERVICE = "out-of-service"
    GPU_HOURS = "gpu-hours"


PARAMETERS = {
    "host": "Only these hosts, such as gpu[001-016].",
    "job": "Only incidents that this job met: 812, slurm:812 or ml/trainer-0.",
    "serial": "Only this part, on any host. A serial number, UUID or GUID.",
    "check": "Only this check.",
    "since": "From this time: an age such as 7d, a date or time in ISO 8601, or Unix time.",
    "until": "Up to this time.",
    "by": f"Rank instead of listing: {', '.join(Grouping)}.",
    "sort": f"What to rank by: {', '.join(Order)}. The default is {Order.COUNT}.",
    "limit": f"At most so many, up to {MAX_LIMIT}. The default is {DEFAULT_LIMIT}.",
}


class Query(Struct, frozen=True, kw_only=True):
    """An incident must match every filter that is given."""

    hosts: tuple[str, ...] = ()
    job: str | None = None  # slurm:812 or 812; pod:ml/trainer-0 or ml/trainer-0
    workloads: tuple[str, ...] = ()  # any of these, by their ids
    serial: str | None = None  # or a UUID or GUID
    check: str | None = None
    since: float | None = None  # it was open at some time from `since` to `until`
    until: float | None = None
    by: Grouping | None = None
    sort: Order = Order.COUNT
    limit: int = DEFAULT_LIMIT


class Rank(Struct, frozen=True, kw_only=True):
    """The totals of one host, part or check. Only `excused` counts incidents that have an excuse."""

    name: str
    incidents: int
    critical: int
    excused: int
    out_of_service_seconds: Annotated[float, Meta(description="Overlapping incidents count once.")]
    gpu_seconds: float
    last_opened: float
    host: Annotated[str | None, Meta(description="Where a part had its latest incident.")] = None
    device: str | None = None


class HistoryReport(Records, frozen=True, kw_only=True):
    """Newest first. With `by`, it has the ranking in place of the records."""

    schema: int = 1
    ranking: tuple[Rank, ...] = ()
    truncated: Annotated[bool, Meta(description="More match than `limit` lets through.")] = False


class Reliability(Struct, frozen=True):
    """The rankings behind the metrics."""

    checks: tuple[Rank, ...] = ()
    hosts: tuple[Rank, ...] = ()
    parts: tuple[Rank, ...] = ()
