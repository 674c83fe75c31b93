"""What the collectors read from: this machine, a simulated one, or a capture."""

import contextlib
import os
import resource
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ...collectors.collector import Collector
from ...collectors.common import program
from ...collectors.common.clock import Clock, ManualClock
from ...collectors.common.errors import InputError
from ...collectors.filetree import DiskTree, FileTree, KeptOpenTree, printable
from ...collectors.neighbours.collector import Run
from ...collectors.netlink.collector import open_kernel_socket
from ...collectors.nvml.collector import worker_command
from ..settings.node import COLLECTORS, Settings
from ..snapshot import Origin
from .privacy import hidden_names

if TYPE_CHECKING:
    from ..simulator.simulation import Simulation

_DESCRIPTORS = 4096  # the sysfs files of a DGX that are kept open number about 1,050


@dataclass(frozen=True, kw_only=True)
class Hardware:
    settings: Settings
    host: str
    origin: Origin
    clock: Clock
    sysfs: FileTree
    procfs: FileTree
    processes: FileTree  # procfs again, apart, because a capture must not record it
    kernel_log: Path
    nvml_command: list[str]
    cgroups: FileTree | None = None  # apart from sysfs, for the same reason as `processes`
    open_netlink: Callable[[int, int], socket.socket] = open_kernel_socket
    run_program: Run | None = None  # only where the ports in `sysfs` are this machine's own
    kubelet_socket: Path | None = None
    pod_logs: Path | None = None
    refresh: Callable[[], None] | None = None  # called before each full sample
    recorded: Mapping[str, Collector[Any]] = field(default_factory=dict)  # stand in for live collectors


@contextlib.contextmanager
def open_hardware(settings: Settings, simulated_load: str = "varying") -> Iterator[Hardware]:
    allow_more_descriptors()
    if not (settings.simulate or settings.replay):
        yield live(settings)
        return
    with tempfile.TemporaryDirectory(prefix="railwatch-") as folder:
        if settings.replay:
            yield _with_given_log(replayed(settings.replay, settings, Path(folder)))
            return
        from ..simulator.simulation import Simulation

        with Simulation(
            str(settings.simulate),
            Path(folder),
            hostname=settings.node_name,
            faults=settings.fault,
            load=settings.simulate_load or simulated_load,
        ) as simulation:
            yield _with_given_log(simulated(simulation, settings, Clock()))


def _with_given_log(hardware: Hardware) -> Hardware:
    given = hardware.settings.kernel_log
    return hardware if given == Settings.kernel_log else replace(hardware, kernel_log=given)


def live(settings: Settings) -> Hardware:
    for flag, root in (("--sysfs-root", settings.sysfs_root), ("--procfs-root", settings.procfs_root)):
        if not os.path.isdir(root):
            raise InputError(f"{flag}: {root} is not a directory")
    return Hardware(
        settings=settings,
        host=printable(settings.node_name or os.environ.get("NODE_NAME") or socket.gethostname()),
        origin=Origin.LIVE,
        clock=Clock(),
        sysfs=KeptOpenTree(settings.sysfs_root),
        procfs=DiskTree(settings.procfs_root),
        processes=DiskTree(settings.procfs_root),
        cgroups=DiskTree(settings.sysfs_root / "fs/cgroup"),
        kernel_log=settings.kernel_log,
        run_program=program.run if _is_this_kernels(settings.sysfs_root) else None,
        kubelet_socket=settings.kubelet_socket,
        pod_logs=settings.pod_logs_dir,
        nvml_command=worker_command(str(settings.nvml_library) if settings.nvml_library else None),
    )


def _is_this_kernels(sysfs_root: Path) -> bool:
    """A container may have the host's sysfs at another path. A copy of one is on another file system."""
    try:
        mounts = Path("/proc/self/mounts").read_bytes().splitlines()
    except OSError:
        return False
    return [os.fsencode(os.path.realpath(sysfs_root)), b"sysfs"] in (line.split()[1:3] for line in mounts)


def simulated(simulation: "Simulation", settings: Settings, clock: Clock) -> Hardware:
    given = settings.kubelet_socket != Settings.kubelet_socket
    return Hardware(
        settings=settings,
        host=printable(simulation.hostname),
        origin=Origin.SIMULATED,
        clock=clock,
        sysfs=KeptOpenTree(simulation.sysfs_root),
        procfs=DiskTree(simulation.procfs_root),
        processes=DiskTree(simulation.procfs_root),
        cgroups=DiskTree(simulation.sysfs_root / "fs/cgroup"),
        kernel_log=simulation.kernel_log,
        nvml_command=simulation.nvml_command,
        open_netlink=simulation.open_netlink,
        # This machine's own pods have nothing to do with a simulated one.
        kubelet_socket=settings.kubelet_socket if given else None,
        refresh=simulation.refresh,
    )


def replayed(path: Path, settings: Settings, scratch: Path) -> Hardware:
    from .capture.document import read_capture
    from .capture.replay import recorded_collectors
    from .capture.trees import RecordedTree, ReplayedTree

    capture = read_capture(path)
    kernel_log, nvml = scratch / "kernel.log", scratch / "nvml.json"
    kernel_log.write_text("".join(f"{line}\n" for line in capture.kernel_log), encoding="utf-8")
    nvml.write_bytes(msgspec.json.encode(capture.nvml))
    left_out = [name for name in COLLECTORS if name not in capture.collectors]
    return Hardware(
        settings=replace(
            settings,
            disable_collector=(*settings.disable_collector, *left_out),
            infiniband_include=settings.infiniband_include or capture.infiniband_include,
            infiniband_exclude=(*settings.infiniband_exclude, *capture.infiniband_exclude),
        ),
        host=settings.node_name or capture.host,
        origin=Origin.SIMULATED if capture.simulated else Origin.REPLAY,
        clock=ManualClock(capture.time),
        sysfs=ReplayedTree(capture.sysfs),
        procfs=ReplayedTree(capture.procfs),
        processes=ReplayedTree(RecordedTree()),
        kernel_log=kernel_log,
        nvml_command=worker_command(replay=nvml),
        recorded=recorded_collectors(capture, path, hidden_names(settings)),
    )


def allow_more_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
