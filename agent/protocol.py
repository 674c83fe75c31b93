"""The documents that an agent and its clients exchange, beside the graph and the findings.

Both sides use these declarations. A release may add fields and values: see docs/upgrade.md.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from .topology.graph import Load

SCHEMA = 1
WATCHED = ("topology", "findings", "workloads")  # the documents of /v1/changes
LONGEST_DRILL = 3600
TOKEN_HEADER = "Railwatch-Drill-Token"  # Authorization may be taken by the agent's own password


class Change(Struct, frozen=True):
    etag: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$(?!\n)")]  # it goes back in a query
    document: Annotated[Raw, Meta(extra_json_schema={"type": "object"})]


class Changes(Struct, frozen=True, kw_only=True):
    """The documents that differ from the client's copies. The others are left out."""

    schema: int = SCHEMA
    topology: Change | None = None
    findings: Change | None = None
    workloads: Change | None = None
    activity: Change | None = None  # only for a client that names it: an earlier one would never catch up
    history: Change | None = None  # its tag says how far /v1/records goes


class Loads(Struct, frozen=True, kw_only=True):
    """Traffic by edge id, averaged over `seconds`."""

    schema: int = SCHEMA
    seconds: float
    edges: dict[str, Load]


class WorkloadAllocation(Struct, frozen=True, kw_only=True, gc=False):
    """A workload, and what it holds."""

    id: str  # pod:ml/trainer-0, slurm:812, container:3f2a9c1b7e44, user:alice
    gpus: tuple[str, ...] = ()  # UUIDs of the GPUs that it has all or part of
    mig_devices: tuple[str, ...] = ()  # UUIDs
    adapters: tuple[str, ...] = ()  # ids in the graph: its GPUs' rails, and any that it was given or uses


class Allocations(Struct, frozen=True, kw_only=True):
    """The `workloads` document. It holds no measure of load, so it changes only when jobs come and go."""

    schema: int = SCHEMA
    host: str = ""
    simulated: bool = False
    workloads: tuple[WorkloadAllocation, ...] = ()
    # What is taken, by UUID. A process takes a GPU even if nothing can say whose the process is.
    taken_gpus: tuple[str, ...] = ()
    taken_mig_devices: tuple[str, ...] = ()
    sharers: dict[str, int] = {}  # how many workloads hold a time-sliced share of each GPU
    known: bool = True  # False while the workloads collector is off or has no reading


class GpuLiveStats(Struct, frozen=True, kw_only=True, omit_defaults=True):
    utilization: float | None = None  # 0 to 1
    memory_used: int | None = None
    temperature: float | None = None
    power: float | None = None
    power_limit: float | None = None


class LiveStats(Struct, frozen=True, kw_only=True):
    """What is not measured is left out."""

    schema: int = SCHEMA
    age: Annotated[float, Meta(description="Seconds since the sample.")]
    interval: Annotated[float, Meta(description="Seconds between samples.")]
    loads: dict[str, Load]
    errors: Annotated[dict[str, dict[str, int]], Meta(description="Each edge's error counters, by name.")]
    gpus: dict[str, GpuLiveStats]


class DrillRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A finding that has no fault behind it."""

    check: Annotated[str, Meta(max_length=253, examples=["port_down"])]
    component: Annotated[str, Meta(max_length=253, examples=["cable:mlx5_0/1"])]
    seconds: Annotated[float, Meta(gt=0, le=LONGEST_DRILL, description="It ends by itself after so long.")]
    enforce: Annotated[
        bool, Meta(description="Let it filter, taint or drain the node, as a real one would.")
    ] = False
