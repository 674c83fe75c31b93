"""The `placement` document."""

from typing import Annotated

from msgspec import Meta, Struct

SCHEMA = 1


class HostPlacement(Struct, frozen=True, kw_only=True):
    """What the job gets on one host. What is not known is left empty."""

    host: str
    node: Annotated[str, Meta(description="Slurm's name for the host, where that is another.")] = ""
    gpus: Annotated[tuple[int, ...], Meta(description="The driver's indexes, ascending.")]
    gpu_uuids: Annotated[tuple[str, ...], Meta(description="In the order of gpus.")]
    mig_uuids: Annotated[tuple[str, ...], Meta(description="The MIG device, if one was asked for.")] = ()
    nics: Annotated[tuple[str, ...], Meta(description="Working compute HCAs, in the order of gpus.")]
    numa_nodes: tuple[int, ...]
    cpus: Annotated[str, Meta(description="The CPUs of those NUMA nodes.", examples=["0-55,112-167"])]


class Placement(Struct, frozen=True, kw_only=True):
    """Where a job should run, how fast it is likely to be there, and why."""

    schema: int = SCHEMA
    simulated: bool = False
    score: Annotated[
        int, Meta(ge=0, le=100, description="100 is the best that the hardware gives when idle and healthy.")
    ]
    bandwidth: Annotated[
        float | None,
        Meta(
            description="Estimated ring all-reduce bus bandwidth in bytes per second; for one GPU, the "
            "bandwidth from host memory. Null where the speed of the bottleneck is not known."
        ),
    ]
    bottleneck: Annotated[str | None, Meta(description="The id of the graph edge that limits the bandwidth.")]
    reasons: Annotated[tuple[str, ...], Meta(description="For people; the wording may change.")]
    hosts: tuple[HostPlacement, ...]


def points(score: float) -> int:
    """Rounded down, so that only a perfect choice has 100; and 0 is kept for one that cannot work."""
    return max(1, int(round(100 * score, 6))) if score else 0
