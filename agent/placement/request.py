"""What a job asks for, and what is already taken."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from ...collectors.common.errors import InputError


class NoFitError(Exception):
    """There is no room for the job now. The message is one line, and says what is short."""


_MOST_GPUS = 1 << 20
_Index = Annotated[int, Meta(ge=0, le=_MOST_GPUS)]
_Uuid = Annotated[str, Meta(min_length=1, max_length=128)]
_Profile = Annotated[str, Meta(pattern=r"^[0-9a-z.+-]+$(?!\n)", max_length=64)]


class PlacementRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Whole GPUs, or one fraction of a GPU: a MIG device or a time-sliced share."""

    gpus: Annotated[
        int, Meta(ge=1, le=_MOST_GPUS, description="How many GPUs the job needs; 1 for a fraction of a GPU.")
    ] = 1
    busy: Annotated[
        tuple[_Index | _Uuid, ...],
        Meta(
            max_length=1024,
            description="What to leave alone, beyond what is known to be taken: "
            "GPUs by index or UUID, and MIG devices by UUID.",
            examples=[[0, 3]],
        ),
    ] = ()
    mig_profile: Annotated[
        _Profile | None,
        Meta(description="Ask for one existing MIG device of this profile.", examples=["1g.10gb"]),
    ] = None
    share_memory: Annotated[
        Annotated[int, Meta(ge=1, le=1 << 50)] | None,
        Meta(description="Ask for a time-sliced share of a GPU that has this many bytes of memory free."),
    ] = None
    max_sharers: Annotated[
        Annotated[int, Meta(ge=1, le=1 << 16)] | None,
        Meta(description="With share_memory: the most jobs that may share the GPU, this one included."),
    ] = None

    def __post_init__(self) -> None:
        if self.mig_profile is not None and self.share_memory is not None:
            raise InputError("ask for mig_profile or share_memory, not both")
        if self.gpus != 1 and (self.mig_profile is not None or self.share_memory is not None):
            raise InputError(f"gpus must be 1 for a MIG device or a time-sliced share, not {self.gpus}")
        if self.max_sharers is not None and self.share_memory is None:
            raise InputError("max_sharers needs share_memory")


class Occupancy(Struct, frozen=True, kw_only=True):
    """What a node's workloads hold, all by UUID. A UUID that the graph lacks is ignored."""

    gpus: frozenset[str] = frozenset()  # wholly taken
    mig_devices: frozenset[str] = frozenset()
    sharers: Mapping[str, int] = {}  # how many workloads hold a time-sliced share of each GPU
    memory_used: Mapping[str, int] = {}  # bytes, of each GPU


IDLE = Occupancy()
