"""What a worker says of the driver and its GPUs, before they go through the inventory."""

import msgspec

from ..readings.gpu import DriverState, GpuIdentity, GpuSample, GpuState


class GpuReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is at one of the driver's indexes."""

    index: int
    identity: GpuIdentity | None  # the last that it gave, if any
    state: GpuState = GpuState.OK
    detail: str = ""
    sample: GpuSample | None = None
    late: bool = False  # it was begun for an earlier read
    abridged: bool = False  # on the pipe alone: what seldom changes is left out, being as in the last report


class Versions(msgspec.Struct, frozen=True):
    driver: str | None = None
    nvml: str | None = None
    cuda: str | None = None


class DriverReport(msgspec.Struct, frozen=True):
    driver: DriverState
    detail: str = ""
    versions: Versions = Versions()
    gpus: tuple[GpuReport, ...] = ()
    overdue: bool = False  # the driver or a GPU is unknown for want of an answer that may yet come
    withheld: int = 0
    number: int = 0  # by which the next request can refer to it
