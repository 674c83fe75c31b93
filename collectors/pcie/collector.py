"""GPUs, NVSwitches and network adapters on the PCI bus, with every bridge above them."""

from dataclasses import dataclass

from msgspec.structs import replace

from ..common.errors import NotPresentError
from ..cpu_sets import read_cpus
from ..filetree import FileTree, content, devices, integer, names, printable, resolved
from ..readings.pci import Pci, PciDevice, PciKind
from .values import kind_of, parse_acs_redirect, parse_aer_total, parse_link, parse_path

_DEVICES = "bus/pci/devices"
_VFIO = "bus/pci/drivers/vfio-pci"
_AER_SEVERITIES = ("correctable", "nonfatal", "fatal")


@dataclass(slots=True)
class _Device:
    path: str
    reading: PciDevice
    faces_down: bool  # a root port or a switch's downstream port
    far_end: "_Device | None" = None  # the device below, whose link is also this port's
    aer_paths: tuple[str, ...] = ()
    aer_content: list[bytes] | None = None
    link_content: tuple[bytes, bytes] | None = None
    bindings: set[str] | None = None


class PcieCollector:
    def __init__(self, sysfs: FileTree) -> None:
        self._sysfs = sysfs
        self._listing: list[str] | None = None
        self._devices: list[_Device] = []
        self._reads = 0
        self._vfio_bound: list[str] = []

    def read(self) -> Pci:
        listing = devices(self._sysfs, _DEVICES)
        if listing != self._listing:
            self._devices, self._listing = self._discover(listing), listing
        elif self._devices:
            # Drivers and ACS change unannounced, and are slow to read. One device a time keeps the cost flat.
            self._describe(self._devices[self._reads % len(self._devices)])
            self._reads += 1
            self._update_bindings()
            self._update()
        if not self._devices:
            raise NotPresentError("no NVIDIA GPU, NVSwitch or network adapter on the PCI bus")
        return Pci(tuple([device.reading for device in self._devices]))

    def _update_bindings(self) -> None:
        """Whether a missing GPU or adapter is a fault depends on these, so they cannot wait their turn."""
        before, self._vfio_bound = self._vfio_bound, names(self._sysfs, _VFIO)
        moved = set(before).symmetric_difference(self._vfio_bound)
        for device in self._devices:
            reading = device.reading
            unbound = reading.driver is None and reading.kind is PciKind.GPU
            if (
                reading.address in moved
                or (unbound and resolved(self._sysfs, f"{device.path}/driver"))
                or (not reading.virtual_function and self._bindings(device) != device.bindings)
            ):
                self._describe(device)

    def _bindings(self, device: _Device) -> set[str] | None:
        """The `infiniband` folder stays while its device is in another namespace, though it looks empty."""
        entries = names(self._sysfs, device.path) if device.reading.kind is PciKind.NIC else []
        return {"driver", "infiniband"}.intersection(entries) if entries else None

    def _discover(self, listing: list[str]) -> list[_Device]:
        found: dict[str, _Device] = {}
        for name in listing:
            self._add_endpoint(f"{_DEVICES}/{name}", found)
        known = {device.reading.address: device.reading for device in self._devices}
        for address, device in found.items():
            if before := known.get(address):
                device.reading = replace(
                    device.reading, max_speed=before.max_speed, max_width=before.max_width
                )
            self._describe(device)
            self._update_link(device)
            self._update_errors(device)
        for device in found.values():
            port = found.get(device.reading.parent or "")
            # Ends that disagree are no ordinary link: a hypervisor has made them up.
            if port and port.faces_down and not port.far_end and port.link_content == device.link_content:
                port.far_end = device
        return sorted(
            found.values(), key=lambda device: (len(device.reading.address), device.reading.address)
        )

    def _add_endpoint(self, link: str, found: dict[str, _Device]) -> None:
        class_code = integer(self._sysfs, f"{link}/class", 16) or 0
        kind = kind_of(class_code, integer(self._sysfs, f"{link}/vendor", 16))
        path = resolved(self._sysfs, link) if kind else None
        if not kind or not path or not (place := parse_path(path)):
            return
        root, chain = place
        for depth, address in enumerate(chain):
            height = len(chain) - 1 - depth  # going up, ports face down and up in turn
            parent = chain[depth - 1] if depth else None
            reading = PciDevice(address, PciKind.BRIDGE if height else kind, root, parent)
            own_path = path[: path.index(f"/{address}")] + f"/{address}"
            found.setdefault(address, _Device(own_path, reading, height % 2 == 1))

    def _describe(self, device: _Device) -> None:
        sysfs, path, known = self._sysfs, device.path, device.reading
        best = parse_link(content(sysfs, f"{path}/max_link_speed"), content(sysfs, f"{path}/max_link_width"))
        numa_node = integer(sysfs, f"{path}/numa_node")
        device.bindings = self._bindings(device)
        driver = resolved(sysfs, f"{path}/driver")
        config = content(sysfs, f"{path}/config") if known.kind is PciKind.BRIDGE else b""
        device.reading = replace(
            known,
            vendor=integer(sysfs, f"{path}/vendor", 16),
            device=integer(sysfs, f"{path}/device", 16),
            class_code=integer(sysfs, f"{path}/class", 16),
            driver=printable(driver.rpartition("/")[2]) if driver else None,
            virtual_function=resolved(sysfs, f"{path}/physfn") is not None,
            numa_node=numa_node if numa_node is not None and numa_node >= 0 else None,
            cpus=read_cpus(sysfs, f"{path}/local_cpulist", f"{path}/local_cpus"),
            max_speed=best.speed or known.max_speed,  # a device off the bus no longer says
            max_width=best.width or known.max_width,
            acs_redirect=parse_acs_redirect(config),
            has_rdma_device=None if device.bindings is None else "infiniband" in device.bindings,
        )
        paths = tuple(f"{path}/aer_dev_{severity}" for severity in _AER_SEVERITIES)
        device.aer_paths = paths if any(content(sysfs, each) for each in paths) else device.aer_paths

    def _update(self) -> None:
        # A virtual function has no link of its own, and a card can have hundreds.
        physical = [device for device in self._devices if not device.reading.virtual_function]
        for device in physical:
            if not device.far_end:
                self._update_link(device)
        for port in physical:
            if below := port.far_end:
                # When the device below stops answering, the port alone knows whether the link is up.
                self._update_link(port, below.link_content if below.reading.width else None)
        for device in physical:
            self._update_errors(device)

    def _update_link(self, device: _Device, raw: tuple[bytes, bytes] | None = None) -> None:
        raw = raw or (
            content(self._sysfs, f"{device.path}/current_link_speed"),
            content(self._sysfs, f"{device.path}/current_link_width"),
        )
        if raw != device.link_content:
            link = parse_link(*raw)
            device.link_content = raw
            device.reading = replace(device.reading, speed=link.speed, width=link.width)

    def _update_errors(self, device: _Device) -> None:
        raw = [content(self._sysfs, path) for path in device.aer_paths]
        if raw != device.aer_content:
            totals = zip(_AER_SEVERITIES, map(parse_aer_total, raw), strict=False)
            device.aer_content = raw
            device.reading = replace(
                device.reading,
                aer_errors={severity: total for severity, total in totals if total is not None},
            )
