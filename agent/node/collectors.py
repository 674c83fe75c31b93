"""The list of collectors, and what each is told of the others."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ...collectors.collector import Collector
from ...collectors.events import EventStore
from ...collectors.host import HostCollector
from ...collectors.infiniband.collector import InfinibandCollector
from ...collectors.kernel_log.collector import KernelLogCollector
from ...collectors.neighbours.collector import NeighbourCollector
from ...collectors.netlink.collector import NetlinkCollector
from ...collectors.numa import NumaCollector
from ...collectors.nvml.collector import NvmlCollector
from ...collectors.pcie.collector import PcieCollector
from ...collectors.readings.dcgm import Dcgm
from ...collectors.readings.gpu import DriverState, Gpus
from ...collectors.readings.node import CollectorState, Readings
from ...collectors.readings.pci import PciKind
from ...collectors.threaded import Threaded
from ...collectors.watch import Watch
from ...collectors.workloads.collector import WorkloadCollector
from .collector_runner import CollectorRunner, StateAndDetail
from .hardware import Hardware
from .privacy import hidden_names
from .release import GpuHolder
from .steadiness import ports_send_events

Reading = TypeVar("Reading")

_DRIVER_STATES = {
    DriverState.OK: CollectorState.OK,
    DriverState.UNKNOWN: CollectorState.STALE,
    DriverState.HUNG: CollectorState.STALE,
    DriverState.RELEASED: CollectorState.RELEASED,
}
_NO_DRIVER = (DriverState.NO_LIBRARY, DriverState.NOT_LOADED)
_WORKER_GRACE = 5.0  # a driver worker has a deadline of its own, and may first have to be replaced


class Collectors:
    """`runners` is in the order of reading: a collector comes after those whose readings it uses."""

    def __init__(self, hardware: Hardware) -> None:
        settings, clock, sysfs = hardware.settings, hardware.clock, hardware.sysfs
        self._hardware = hardware
        self._events = EventStore(clock)
        self.runners: list[CollectorRunner[Any]] = []

        nvml = NvmlCollector(
            hardware.nvml_command,
            self._events.add,
            clock,
            settings.collector_timeout,
            module_version=self._nvidia_module,
            hang_timeout=settings.hang_timeout,
            per_link=settings.all_series or settings.compat_on,
        )
        host = HostCollector(hardware.procfs, sysfs, clock)
        rdma = InfinibandCollector(
            sysfs, clock, settings.infiniband_include, settings.infiniband_exclude, settings.collector_timeout
        )
        log = KernelLogCollector(hardware.kernel_log, self._events, host.boot_time, clock)
        links = NetlinkCollector(hardware.open_netlink, self._events, clock, self._rdma_interfaces)
        watch = self._watch = Watch()
        self._infiniband = rdma

        self._host = self._add("host", Threaded(host.read))
        self._numa = self._add("numa", Threaded(NumaCollector(sysfs).read))
        self._pcie = self._add("pcie", Threaded(PcieCollector(sysfs).read))
        self._nvml = self._add("nvml", nvml, _WORKER_GRACE, state_of=self._driver_state)
        self._rdma = self._add(
            "infiniband", Threaded(rdma.read, rdma.probe, is_quiet=rdma.is_quiet, watch=watch)
        )
        self._links = self._add("netlink", links)
        neighbours = NeighbourCollector(lambda: self._rdma.reading, hardware.run_program, clock)
        self._neighbours = self._add("neighbours", neighbours)
        self._add("kernel_log", Threaded(log.read, log.read, log.close, is_quiet=log.is_quiet, watch=watch))
        self._kernel_log = log
        self.gpu_holders: list[GpuHolder] = [nvml]
        self._last_known_dcgm: Callable[[], Dcgm | None] = lambda: None
        self._dcgm = self._add_dcgm()
        self._attribution = self._workload_collector()
        self._workloads = self._add("workloads", self._attribution)

    @property
    def catching_up(self) -> bool:
        return self._kernel_log.behind

    @contextlib.contextmanager
    def reading_briefly(self, brief: bool) -> Iterator[None]:
        self._infiniband.brief = self._attribution.brief = brief
        try:
            yield
        finally:
            self._infiniband.brief = self._attribution.brief = False

    def poll(self) -> None:
        """Look at the ports and the kernel log every second."""
        if self._watch.paused:
            self._watch.resume()

    def rely_on_events(self, readings: Readings) -> None:
        """Stop polling if the kernel would tell of all that it finds, and else go on."""
        if not ports_send_events(readings):
            self.poll()
        elif not self._watch.paused:
            with contextlib.suppress(OSError):
                self._watch.pause(self._kernel_log.open_notifier(), self._kernel_log.mark_caught_up)

    def readings(self) -> Readings:
        return Readings(
            host=self._host.reading,
            gpus=self._gpus(),
            rdma=self._rdma.reading,
            network=self._links.reading,
            neighbours=self._neighbours.reading,
            pci=self._pcie.reading,
            numa=self._numa.reading,
            dcgm=self._dcgm.reading if self._dcgm else None,
            workloads=self._workloads.reading,
            events=self._events.reading(),
            collectors=tuple([runner.status for runner in self.runners]),
        )

    def _add(
        self,
        name: str,
        collector: Collector[Reading],
        grace: float = 0,
        **state_of: Callable[[Reading], StateAndDetail],
    ) -> CollectorRunner[Reading]:
        hardware = self._hardware
        timeout = hardware.settings.collector_timeout + grace
        runner = CollectorRunner(
            name, hardware.recorded.get(name, collector), hardware.clock, timeout, **state_of
        )
        if name not in hardware.settings.disable_collector:
            self.runners.append(runner)
        return runner

    def _add_dcgm(self) -> CollectorRunner[Dcgm] | None:
        settings = self._hardware.settings
        if "dcgm" in self._hardware.recorded:
            return self._add("dcgm", self._hardware.recorded["dcgm"])
        if not settings.dcgm or "dcgm" in settings.disable_collector:
            return None
        from ...collectors.dcgm.collector import DcgmCollector, worker_command
        from ..metrics.compat.dcgm_exporter import dcgm_fields

        dcgm = DcgmCollector(
            worker_command(settings.dcgm, str(settings.dcgm_library) if settings.dcgm_library else None),
            self._events.add,
            self._hardware.clock,
            settings.interval,
            settings.collector_timeout,
            dcgm_fields(settings) if settings.compat_on else (),
            beside_nvml=self._nvml_reads,
            nvml_reading=lambda: self._nvml.reading,
        )
        self.gpu_holders.append(dcgm)
        self._last_known_dcgm = dcgm.last_known
        return self._add("dcgm", dcgm, _WORKER_GRACE, state_of=lambda dcgm: self._driver_state(dcgm.gpus))

    def _workload_collector(self) -> WorkloadCollector:
        hardware = self._hardware
        return WorkloadCollector(
            hardware.processes,
            self._gpus,
            lambda: self._rdma.reading,
            hardware.open_netlink,
            hardware.clock,
            cgroups=hardware.cgroups,
            kubelet_socket=hardware.kubelet_socket,
            job_mapping_dir=hardware.settings.job_mapping_dir,
            pod_logs_dir=hardware.pod_logs,
            hide=hidden_names(hardware.settings),
        )

    def _gpus(self) -> Gpus | None:
        if not self._dcgm:
            return self._nvml.reading
        from ...collectors.dcgm.merge import merge

        return merge(self._nvml.reading, self._dcgm.reading or self._last_known_dcgm())

    def _nvml_reads(self) -> bool:
        """Also before its first reading, so that DCGM does not start GPM in the meantime."""
        reading = self._nvml.reading
        return self._nvml in self.runners and (
            reading is None or reading.driver is not DriverState.NO_LIBRARY
        )

    def _nvidia_module(self) -> str | None:
        return self._host.reading.nvidia_module if self._host.reading else None

    def _rdma_interfaces(self) -> list[str]:
        adapters = self._rdma.reading.adapters if self._rdma.reading else ()
        return [name for adapter in adapters for port in adapter.ports for name in port.interfaces]

    def _driver_state(self, gpus: Gpus) -> StateAndDetail:
        """A missing driver is a failure only on a machine that has a GPU."""
        devices = self._pcie.reading.devices if self._pcie.reading else ()
        if gpus.driver in _NO_DRIVER and not gpus.devices and all(d.kind is not PciKind.GPU for d in devices):
            return CollectorState.ABSENT, f"no NVIDIA GPU is on the PCI bus, and {gpus.detail}"
        return _DRIVER_STATES.get(gpus.driver, CollectorState.FAILED), gpus.detail
