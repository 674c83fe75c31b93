"""What the agent and its NVML worker say to each other. The reply is a `gpu.report.DriverReport`."""

import msgspec


class NvmlRequest(msgspec.Struct, frozen=True):
    now: float  # by the agent's clock, which may be simulated
    answer_by: float  # by `time.monotonic`, which the two processes share
    watch_interval: float
    per_link: bool = False  # read each NVLink's own traffic, even where NVSwitches spread it evenly
    taken: int = 0  # the number of the last report that the agent has


class NvmlXid(msgspec.Struct, frozen=True):
    code: int
    pci_address: str
    gpu_instance: int | None


class NvmlUpdate(msgspec.Struct, frozen=True):
    """A reason to read before the interval is up."""

    xid: NvmlXid | None = None
