"""The fleet's `placement` and `scores` documents."""

from typing import Annotated

from msgspec import Meta, Struct

from ..document import SCHEMA, Placement

_Score = Annotated[int, Meta(ge=0, le=100)]


class Replacement(Struct, frozen=True, kw_only=True):
    old: str
    new: str
    reason: str


class AvoidedHost(Struct, frozen=True, kw_only=True):
    host: str
    reason: str


class Repair(Struct, frozen=True, kw_only=True):
    """What moving a running job would change. With no replacements, it is best left where it is."""

    replacements: tuple[Replacement, ...]
    score_before: _Score
    bandwidth_before: Annotated[float | None, Meta(description="0 if the job cannot run where it is.")]
    gain: Annotated[float | None, Meta(description="The estimated rise in bandwidth, in bytes per second.")]


class FleetPlacement(Placement, frozen=True, kw_only=True):
    """Where a whole job should run, with its hosts in rank order.

    A bottleneck inside a host is an id of that host's graph, and `bottleneck_host` names the host.
    Any other is an id of the fabric.
    """

    bottleneck_host: str | None
    hops: Annotated[
        int | None,
        Meta(description="The most switches between neighbouring ranks; null if the fabric is not known."),
    ]
    latency: Annotated[
        float | None, Meta(description="Estimated seconds for a small message, one way, on that path.")
    ]
    avoided: Annotated[
        tuple[AvoidedHost, ...], Meta(description="Each host that is faulty, out of service or on probation.")
    ] = ()
    repair: Annotated[Repair | None, Meta(description="The answer to a request that has repair.")] = None


class NodeScore(Struct, frozen=True, kw_only=True):
    """How good a host is for a job of many hosts, whether or not it is free."""

    host: str
    score: Annotated[int, Meta(ge=0, le=100, description="100 is healthy; 0 has no GPU that can be used.")]
    known: Annotated[bool, Meta(description="False while its agent is silent.")]
    gpus: Annotated[int, Meta(description="How many GPUs can be used.")]
    free_gpus: Annotated[int, Meta(description="How many of them no workload holds.")]
    reasons: Annotated[tuple[str, ...], Meta(description="What lowers the score; the wording may change.")]


class Scores(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    simulated: bool = False
    hosts: tuple[NodeScore, ...]
