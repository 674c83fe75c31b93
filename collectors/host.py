"""The machine: its boot, kernel, processor, NVIDIA kernel modules and Fabric Manager's mode."""

import math
import re

from msgspec.structs import replace

from .common.clock import Clock, WallSteps
from .common.errors import CollectorError, NotPresentError
from .filetree import FileTree, resolved, text
from .readings.host import Host

_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem")
BOOT_ID = "sys/kernel/random/boot_id"
_BOOT_TIME = re.compile(r"^btime ([0-9]{1,12})$", re.MULTILINE)
_DRIVER_VERSION = re.compile(r"NVRM version:.*? ([0-9]+(?:\.[0-9]+)+) ")
_FABRIC_MODE = re.compile(r"^FABRIC_MODE *= *([0-9])\s*$", re.MULTILINE)
_FABRIC_MANAGER_CONFIG = "usr/share/nvidia/nvswitch/fabricmanager.cfg"
# The GPU Operator's driver container, the host, and what an agent without privileges sees of the host.
_DRIVER_ROOTS = ("1/root/run/nvidia/driver", "1/root", "self/root")
# /proc/stat sums every interrupt over every CPU, and its boot time moves only when the clock is stepped.
_DESCRIBE_EVERY = 300.0


class HostCollector:
    def __init__(self, procfs: FileTree, sysfs: FileTree, clock: Clock | None = None) -> None:
        self._procfs = procfs
        self._sysfs = sysfs
        self._host = Host()
        self._clock = clock or Clock()
        self._describe_at = -math.inf
        self._steps = WallSteps(self._clock)

    def boot_time(self) -> float | None:
        """By the wall clock as it now stands, even if that has been stepped since the last read."""
        return None if self._host.boot_time is None else self._host.boot_time + self._steps.pending()

    def read(self) -> Host:
        boot_id, now = self._boot_id(), self._clock.monotonic()
        if now >= self._describe_at or boot_id != self._host.boot_id or self._steps.pending():
            self._host, self._describe_at = self._describe(boot_id), now + _DESCRIBE_EVERY
            self._steps.take()
        host = replace(self._host, nvidia_module=self._nvidia_module(), peer_memory=self._peer_memory())
        if host == Host():
            raise NotPresentError("procfs does not describe this machine: check --procfs-root")
        return host

    def _boot_id(self) -> str | None:
        """Without it a reboot would go unseen, and with it the end of every latched finding."""
        try:
            return self._procfs.read(BOOT_ID).decode(errors="replace").strip() or None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CollectorError(f"cannot read /proc/{BOOT_ID}: {error.strerror}") from error

    def _describe(self, boot_id: str | None) -> Host:
        boot_time = _BOOT_TIME.search(text(self._procfs, "stat") or "")
        return replace(
            parse_cpuinfo(text(self._procfs, "cpuinfo") or ""),
            boot_id=boot_id,
            boot_time=float(boot_time[1]) if boot_time else None,
            kernel=text(self._procfs, "sys/kernel/osrelease") or None,
            fabric_mode=self._fabric_mode(),
        )

    def _fabric_mode(self) -> int | None:
        """NVML cannot tell a GPU that waits for its partition from one whose Fabric Manager is dead."""
        for root in _DRIVER_ROOTS:
            if match := _FABRIC_MODE.search(text(self._procfs, f"{root}/{_FABRIC_MANAGER_CONFIG}") or ""):
                return int(match[1])
        return None

    def _nvidia_module(self) -> str | None:
        if version := text(self._sysfs, "module/nvidia/version"):
            return version
        match = _DRIVER_VERSION.match(text(self._procfs, "driver/nvidia/version") or "")
        return match[1] if match else None

    def _peer_memory(self) -> bool | None:
        if any(resolved(self._sysfs, f"module/{name}") for name in _PEER_MEMORY_MODULES):
            return True
        return False if resolved(self._sysfs, "module") else None


def parse_cpuinfo(content: str) -> Host:
    """The first processor's vendor, family and model."""
    lines = (line.partition(":") for line in content.partition("\n\n")[0].splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    return Host(
        cpu_vendor=fields.get("vendor_id") or ("arm" if "CPU implementer" in fields else None),
        cpu_family=_number(fields.get("cpu family", "")),
        cpu_model=_number(fields.get("model", "")),
    )


def _number(field: str) -> int | None:
    return int(field) if re.fullmatch("[0-9]{1,9}", field) else None
