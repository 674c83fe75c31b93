"""What this process may not read on its node, and what that costs. docs/install.md has the same rows.

A privilege is lacking only where it would buy something: a node with no InfiniBand needs no umad device.
Nothing here opens a device of a driver, since that can block.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...collectors.readings.gpu import NO_PERMISSION
from ...collectors.readings.node import CollectorState, Readings
from ...collectors.readings.pci import PciDevice, PciKind
from ...collectors.readings.rdma import Adapter, Port
from ...collectors.readings.workloads import SourceState, WorkloadSource
from ..settings.node import MachineSource

_DEV = Path("/dev")
_LLDPD_SOCKET = Path("/run/lldpd.socket")
_CAP_SYS_ADMIN = 21
_READ_WRITE = os.R_OK | os.W_OK
_HOST_NAMESPACES = {"pid": 0xEFFFFFFC, "user": 0xEFFFFFFD}  # inodes, fixed in linux/proc_ns.h


class MissingPrivilege(msgspec.Struct, frozen=True):
    name: str
    needs: str
    costs: str


class Privileges(msgspec.Struct, frozen=True):
    uid: int
    lacks: tuple[MissingPrivilege, ...]


def _is_sys_admin() -> bool:
    """A capability that is held inside a user namespace opens nothing of the host's."""
    effective = re.search(rb"\nCapEff:\t(\w+)", Path("/proc/self/status").read_bytes())
    return bool(effective and int(effective[1], 16) >> _CAP_SYS_ADMIN & 1) and _in_host_namespace("user")


def _in_host_namespace(kind: str) -> bool:
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino == _HOST_NAMESPACES[kind]
    except FileNotFoundError:  # the kernel has no namespaces of this kind
        return True


def _may(path: Path, mode: int) -> bool:
    return os.access(path, mode, effective_ids=True)


def _refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _closed(path: Path, mode: int) -> bool:
    """It is there, or may be, behind a folder that cannot be entered."""
    return _refused(path.stat) or (os.path.exists(path) and not _may(path, mode))


class _PrivilegeChecks:
    """Each public method says whether one privilege is lacking."""

    def __init__(self, source: MachineSource, readings: Readings) -> None:
        self._source, self._readings = source, readings
        self._collectors = {each.name: each.state for each in readings.collectors}
        sources = readings.workloads.sources if readings.workloads else ()
        self._sources = {each.source: each.state for each in sources}
        self._gpus = readings.gpus.devices if readings.gpus else ()
        self._adapters = readings.all_adapters

    def gpu_devices(self) -> bool:
        if not (gpus := self._readings.gpus):
            return False
        driven = any(each.driver == "nvidia" for each in self._pci(PciKind.GPU))
        return bool(gpus.withheld) or (
            driven and not self._gpus and not _may(_DEV / "nvidiactl", _READ_WRITE)
        )

    def gpu_admin(self) -> bool:
        refused = any(
            NO_PERMISSION in gpu.sample.unavailable.values()
            or any(instance.placement_start is None for instance in gpu.sample.mig_instances)
            for gpu in self._gpus
            if gpu.sample
        )
        return refused and not _is_sys_admin()

    def kernel_log(self) -> bool:
        path, state = self._source.kernel_log, self._collectors.get("kernel_log")
        if state is CollectorState.ABSENT:
            return path == MachineSource.kernel_log
        return state is CollectorState.FAILED and _refused(
            lambda: os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
        )

    def pci_config(self) -> bool:
        unread = {each.acs_redirect for each in self._pci(PciKind.BRIDGE)} == {None}
        return unread and not _is_sys_admin()

    def adapter_vpd(self) -> bool:
        devices = self._source.sysfs_root / "bus/pci/devices"
        addresses = (each.pci_address for each in self._adapters if each.pci_address)
        return any(_closed(devices / address / "vpd", os.R_OK) for address in addresses)

    def umad(self) -> bool:
        devices = _DEV.glob("infiniband/umad*")
        return self._misses_a_switch("InfiniBand") and not any(_may(each, _READ_WRITE) for each in devices)

    def lldpd(self) -> bool:
        return self._misses_a_switch("Ethernet") and _closed(_LLDPD_SOCKET, os.W_OK)

    def host_network(self) -> bool:
        has_interfaces = any(port.interfaces for _, port in self._ports())
        return has_interfaces and self._collectors.get("netlink") is CollectorState.ABSENT

    def host_processes(self) -> bool:
        hidden = self._sources.get(WorkloadSource.PROCESSES) is SourceState.FAILED
        return self._attributes() and (hidden or not _in_host_namespace("pid"))

    def process_memory(self) -> bool:
        """A container has only its own cgroup, as if that were the root. But a real root has no
        cgroup.type under v2, and it alone has a release_agent under v1."""
        root = self._source.sysfs_root / "fs/cgroup"
        v2 = os.path.exists(root / "cgroup.controllers") and not os.path.exists(root / "cgroup.type")
        return self._attributes() and not (v2 or os.path.exists(root / "memory/release_agent"))

    def kubelet(self) -> bool:
        state = self._sources.get(WorkloadSource.KUBELET)
        if state is SourceState.ABSENT:
            return "KUBERNETES_SERVICE_HOST" in os.environ  # in a pod, so there is a kubelet
        return state is SourceState.FAILED and _closed(self._source.kubelet_socket, os.W_OK)

    def pod_logs(self) -> bool:
        has_kubelet = self._sources.get(WorkloadSource.KUBELET) is SourceState.OK or self.kubelet()
        return has_kubelet and not _may(self._source.pod_logs_dir, os.R_OK)

    def _pci(self, kind: PciKind) -> list[PciDevice]:
        devices = self._readings.pci.devices if self._readings.pci else ()
        return [each for each in devices if each.kind is kind]

    def _ports(self) -> list[tuple[Adapter, Port]]:
        return [(adapter, port) for adapter in self._adapters for port in adapter.ports]

    def _misses_a_switch(self, link_layer: str) -> bool:
        known = self._readings.neighbours.ports if self._readings.neighbours else {}
        return "neighbours" in self._collectors and any(
            port.link_layer == link_layer and f"{adapter.name}/{port.number}" not in known
            for adapter, port in self._ports()
            if not adapter.virtual_function
        )

    def _attributes(self) -> bool:
        return "workloads" in self._collectors and bool(self._gpus or self._pci(PciKind.GPU))


class _Row(NamedTuple):
    is_missing: Callable[[_PrivilegeChecks], bool]
    needs: str
    costs: str


# fmt: off
_ROWS = {
    "gpu_devices": _Row(_PrivilegeChecks.gpu_devices,
        "read and write on /dev/nvidiactl and each /dev/nvidiaN",
        "every reading of those GPUs"),
    "gpu_admin": _Row(_PrivilegeChecks.gpu_admin,
        "CAP_SYS_ADMIN; for MIG, the monitor device in /dev/nvidia-caps",
        "the fields that the driver refuses, such as SRAM errors and MIG placement"),
    "kernel_log": _Row(_PrivilegeChecks.kernel_log,
        "the device /dev/kmsg and CAP_SYSLOG, or read on the --kernel-log file",
        "SXids, adapter errors, and Xids from before the start"),
    "pci_config": _Row(_PrivilegeChecks.pci_config,
        "CAP_SYS_ADMIN",
        "ACS that sends peer traffic through the CPU goes unnoticed"),
    "adapter_vpd": _Row(_PrivilegeChecks.adapter_vpd,
        "root, to read an adapter's vpd",
        "switch-management cards (B200, B300) are taken for adapters"),
    "umad": _Row(_PrivilegeChecks.umad,
        "read and write on /dev/infiniband/umad*",
        "which switch each InfiniBand port is cabled to"),
    "lldpd": _Row(_PrivilegeChecks.lldpd,
        f"write on {_LLDPD_SOCKET}",
        "which switch each RoCE port is cabled to"),
    "host_network": _Row(_PrivilegeChecks.host_network,
        "the host's network namespace",
        "state, flaps and pause frames of the RDMA ports' interfaces"),
    "host_processes": _Row(_PrivilegeChecks.host_processes,
        "the host's PID namespace, without hidepid",
        "the job, user and queue pairs of GPU processes"),
    "process_memory": _Row(_PrivilegeChecks.process_memory,
        "the host's /sys/fs/cgroup",
        "memory on the wrong NUMA node goes unnoticed, unless a cpuset puts it there"),
    "kubelet": _Row(_PrivilegeChecks.kubelet,
        "write on the kubelet's pod-resources socket",
        "which pod holds which GPU"),
    "pod_logs": _Row(_PrivilegeChecks.pod_logs,
        "read on the pod log directory",
        "on a shared GPU, which pod a process belongs to"),
}
# fmt: on


def own_privileges(source: MachineSource, readings: Readings) -> Privileges:
    """`readings` must be this very process's: another's were taken with other rights."""
    checks = _PrivilegeChecks(source, readings)
    lacks = (
        MissingPrivilege(name, row.needs, row.costs) for name, row in _ROWS.items() if row.is_missing(checks)
    )
    return Privileges(os.geteuid(), tuple(lacks))
