"""Match RDMA devices with PCI functions, and tell why a function has no device."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from .....collectors.infiniband.layout import has_management_name
from .....collectors.pci_address import slot
from .....collectors.readings.node import CollectorState, Readings
from .....collectors.readings.pci import PciDevice, PciKind
from .....collectors.readings.rdma import Adapter, Rdma
from ...graph import AdapterVertex, Role, State, adapter_id
from ..draft import Draft
from ..models import MELLANOX, empty_rail_slots
from ..roles import are_many, is_removable

_RDMA_COLLECTOR = "infiniband"
_DRIVERS = ("mlx4_core", "mlx5_core")
_INFINIBAND_CLASSES = (0x0207, 0x0C06)
_IN_POD = "in another network namespace"


def listed_adapters(readings: Readings) -> list[Adapter]:
    """A virtual function that has gone was removed on purpose."""
    return [adapter for adapter in readings.all_adapters if adapter.present or not adapter.virtual_function]


def rdma_is_known(readings: Readings) -> bool:
    """A machine that has lost its only adapter reads like one that never had any."""
    return readings.rdma is not None or any(
        status.name == _RDMA_COLLECTOR and status.state is CollectorState.ABSENT
        for status in readings.collectors
    )


def drop_removed(draft: Draft) -> None:
    for adapter in draft.so_far().adapters:
        if adapter.state is State.DOWN and is_removable(adapter):
            draft.remove(adapter.id)


class Adapters:
    """Every vertex has the compute role until the draft assigns the true ones."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._rdma = readings.rdma or Rdma()
        devices = readings.pci.devices if readings.pci else ()
        self.empty_rail_slots = empty_rail_slots(devices)
        self._gpus = sum(device.kind is PciKind.GPU for device in devices)
        self._bus = {device.address: device for device in devices if device.kind is PciKind.NIC}
        self._dead_ports = {device.address for device in devices if device.max_width and not device.width}
        self._at = {
            adapter.pci_address: adapter
            for adapter in self._rdma.adapters
            if adapter.present and adapter.pci_address and not adapter.virtual_function
        }

    def listed(self) -> Iterator[AdapterVertex]:
        """Those that the collector has seen. One that is still there comes after one that had its name."""
        for adapter in sorted(listed_adapters(self._readings), key=lambda adapter: adapter.present):
            function = self._bus.get(adapter.pci_address or "")
            vertex = AdapterVertex(
                id=adapter_id(adapter.name),
                state=State.UP,
                pci_address=adapter.pci_address,
                role=Role.COMPUTE,
                name=adapter.name,
                guid=adapter.guid,
                model=adapter.model or (_hca_type(function) if function else None),
                virtual_function=adapter.virtual_function,
                physical_function=adapter.physical_function,
                switchdev=adapter.switchdev,
                board_id=adapter.board_id,
                pci_id=_pci_id(function) if function else None,
            )
            if adapter.present:
                yield vertex
            elif absent := self.absent(vertex):
                yield absent

    def absent(self, known: AdapterVertex) -> AdapterVertex | None:
        """An adapter that was seen before and is not listed now, or None if it has ceased to be one."""
        address = known.pci_address or ""
        skipped = known.name in self._rdma.skipped or address in self._rdma.skipped_functions
        if skipped or has_management_name(known.name or ""):
            return None
        if not rdma_is_known(self._readings):
            return replace(known, state=State.UNKNOWN, detail="cannot be read")
        function = self._bus.get(address)
        if address and self._is_merged(address):
            return None
        if self._rdma.exclusive and self._readings.pci is None:
            return replace(known, state=State.UNKNOWN, detail="missing, or given to a pod")
        if function and self._is_in_pod(function):
            return replace(known, state=State.UNUSED, detail=_IN_POD)
        return replace(known, state=State.DOWN, detail="no RDMA device" if function else "missing")

    def unlisted(self, known: Sequence[AdapterVertex], accepted: Sequence[str]) -> Iterator[AdapterVertex]:
        """Functions that are meant for RDMA, and that only the PCI bus or the tray's model tells of."""
        if not rdma_is_known(self._readings):
            return
        taken = {adapter.pci_address for adapter in known}
        missed = [each.pci_address for each in known if each.pci_address and each.state is State.DOWN]
        left_alone = set(map(slot, (*self._rdma.skipped_functions, *accepted, *missed)))
        for address in self.empty_rail_slots:
            if address not in taken and slot(address) not in left_alone:
                yield AdapterVertex(
                    id=f"nic-{address}",
                    state=State.DOWN,
                    detail="missing",
                    pci_address=address,
                    role=Role.COMPUTE,
                )
        for address, function in self._bus.items():
            if address in taken or function.virtual_function or slot(address) in left_alone:
                continue
            like = self._like(function)
            merged_elsewhere = {each[-1] for adapter in like for each in adapter.merged_functions}
            if self._is_merged(address) or address[-1] in merged_elsewhere:
                continue
            drivers = {None, *_DRIVERS, *(self._bus[each.pci_address or ""].driver for each in like)}
            # Another driver hands the function to a VM or to DPDK.
            rdma_driver = function.driver in drivers
            if self._is_in_pod(function) and (function.has_rdma_device or rdma_driver):
                state, detail = State.UNUSED, _IN_POD
            elif rdma_driver and not function.has_rdma_device and self._should_have_device(function):
                state, detail = State.DOWN, "no RDMA device"
            else:
                continue
            yield AdapterVertex(
                id=f"nic-{address}",
                state=state,
                detail=detail,
                pci_address=address,
                role=Role.COMPUTE,
                model=like[0].model if like else _hca_type(function),
                pci_id=_pci_id(function),
            )

    def link_layer(self, address: str | None) -> str | None:
        """Of a function whose device cannot be asked: that of its like, or else what its PCI class says."""
        if not (function := self._bus.get(address or "")):
            return None
        layers = Counter(port.link_layer for adapter in self._like(function) for port in adapter.ports)
        del layers[None]
        if layers:
            return layers.most_common(1)[0][0]
        return "InfiniBand" if _is_infiniband(function) else "Ethernet"

    def _like(self, function: PciDevice) -> list[Adapter]:
        """The devices of functions with the same chip and class."""
        return [self._at[each.address] for each in self._same_chip(function) if each.address in self._at]

    def _same_chip(self, function: PciDevice) -> list[PciDevice]:
        wanted = (function.vendor, function.device, function.class_code)
        return [each for each in self._bus.values() if (each.vendor, each.device, each.class_code) == wanted]

    def _on_card(self, address: str) -> list[Adapter]:
        return [adapter for at, adapter in self._at.items() if slot(at) == slot(address)]

    def _is_merged(self, address: str) -> bool:
        """A bond, or a switch with several uplinks, is one device for all the functions of a card."""
        return any(
            address in each.merged_functions or "_bond_" in each.name for each in self._on_card(address)
        )

    def _is_in_pod(self, function: PciDevice) -> bool:
        # A card that has fallen off the bus stays bound. Its port tells, since a VF never shows a width.
        answers = bool(function.width) or function.parent not in self._dead_ports
        exists = bool(function.driver) and function.has_rdma_device is not False
        return bool(self._rdma.exclusive) and exists and answers

    def _should_have_device(self, function: PciDevice) -> bool:
        """Many Ethernet cards are never used for RDMA, so theirs is missed only on further evidence."""
        if others := self._on_card(function.address):
            bound = (self._bus.get(each.pci_address or "", function).driver for each in others)
            return not function.driver and any(bound)
        if function.vendor != MELLANOX:  # other makes turn RDMA on and off card by card
            return not function.driver and bool(self._like(function))
        cards = len({slot(each.address) for each in self._same_chip(function)})
        return _is_infiniband(function) or bool(self._like(function)) or are_many(cards, self._gpus)


def _is_infiniband(function: PciDevice) -> bool:
    return (function.class_code or 0) >> 8 in _INFINIBAND_CLASSES


def _hca_type(function: PciDevice) -> str | None:
    return f"MT{function.device}" if function.vendor == MELLANOX and function.device else None


def _pci_id(function: PciDevice) -> str | None:
    return f"{function.vendor:04x}:{function.device:04x}" if function.vendor and function.device else None
