"""The `vitals` document: a node's figures that change with every sample, by the ids of its graph."""

from typing import Annotated

from msgspec import Meta, Struct

from ...topology.graph import Load


class GpuLiveStats(Struct, frozen=True, kw_only=True, omit_defaults=True):
    utilization: float | None = None  # 0 to 1
    memory_used: int | None = None
    temperature: float | None = None
    power: float | None = None
    power_limit: float | None = None


class LiveStats(Struct, frozen=True, kw_only=True):
    """What is not measured is left out."""

    schema: int = 1
    age: Annotated[float, Meta(description="Seconds since the sample.")]
    interval: Annotated[float, Meta(description="Seconds between samples.")]
    loads: dict[str, Load]
    errors: Annotated[dict[str, dict[str, int]], Meta(description="Each edge's error counters, by name.")]
    gpus: dict[str, GpuLiveStats]
