"""What the agent and its DCGM worker say to each other."""

import msgspec

from ..gpu.report import DriverReport
from ..readings.dcgm import Dcgm


class DcgmRequest(msgspec.Struct, frozen=True):
    now: float  # by the agent's clock, which may be simulated
    answer_by: float  # by `time.monotonic`, which the two processes share
    deadline: float
    interval: float
    extra_fields: tuple[int, ...]
    major: int | None  # the engine's, once a library has turned out not to match it
    nvml_lacks: frozenset[int] | None  # fields; None unless the NVML collector reads the GPUs too


class Sample(msgspec.Struct, frozen=True):
    """The reading's counters are this worker's own, and its GPUs have yet to go through the inventory."""

    reading: Dcgm
    driver: DriverReport


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    detail: str
    silent: bool = False  # a call has not returned
    final: bool = False  # this process will do no better
    major: int | None = None  # of the library that would


class DcgmReport(msgspec.Struct, frozen=True, omit_defaults=True):
    sample: Sample | None = None
    failure: Failure | None = None


class DcgmXid(msgspec.Struct, frozen=True):
    code: int
    microseconds: int  # Unix time
    pci_address: str
    gpu_instance: int | None = None
    compute_instance: int | None = None


class XidUpdate(msgspec.Struct, frozen=True):
    """Xids travel apart from the report, which the agent may have stopped waiting for.

    With none, it says that a slow engine has answered.
    """

    xids: tuple[DcgmXid, ...] = ()
