"""The machine itself, from procfs."""

from .base import Reading


class Host(Reading, frozen=True):
    boot_id: str | None = None
    boot_time: float | None = None  # Unix time
    kernel: str | None = None
    cpu_vendor: str | None = None  # GenuineIntel, AuthenticAMD; "arm" where the kernel names none
    cpu_family: int | None = None
    cpu_model: int | None = None
    nvidia_module: str | None = None  # the loaded kernel module's version
    peer_memory: bool | None = None  # nvidia_peermem or nv_peer_mem is loaded
    fabric_mode: int | None = None  # Fabric Manager's: 0 bare metal, 1 shared NVSwitch, 2 vGPU
