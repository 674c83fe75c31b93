"""What an agent tells the cluster service, beside its graph and its findings."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from .topology.graph import Load

LONGEST_DRILL = 3600
TOKEN_HEADER = "Railwatch-Drill-Token"  # Authorization may be taken by the agent's own password


class DrillRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A finding that has no fault behind it."""

    check: Annotated[str, Meta(max_length=253, examples=["port_down"])]
    component: Annotated[str, Meta(max_length=253, examples=["cable:mlx5_0/1"])]
    seconds: Annotated[float, Meta(gt=0, le=LONGEST_DRILL, description="It ends by itself after so long.")]
    enforce: Annotated[
        bool, Meta(description="Let it filter, taint or drain the node, as a real one would.")
    ] = False


FOLLOWED = ("topology", "findings", "workloads")


class Loads(Struct, frozen=True, kw_only=True):
    """Traffic by edge id, averaged over `seconds`."""

    schema: int = 1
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

    schema: int = 1
    host: str = ""
    simulated: bool = False
    workloads: tuple[WorkloadAllocation, ...] = ()
    # What is taken, by UUID. A process takes a GPU even if nothing can say whose the process is.
    taken_gpus: tuple[str, ...] = ()
    taken_mig_devices: tuple[str, ...] = ()
    sharers: dict[str, int] = {}  # how many workloads hold a time-sliced share of each GPU


class Change(Struct, frozen=True):
    etag: str
    document: dict[str, Any]


class Changes(Struct, frozen=True, kw_only=True):
    """The documents that differ from the client's copies. The others are left out."""

    schema: int = 1
    topology: Change | None = None
    findings: Change | None = None
    workloads: Change | None = None
