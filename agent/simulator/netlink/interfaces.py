"""A node's network interfaces at one time."""

from collections.abc import Iterator

from msgspec import Struct

from ..faults import Condition
from ..layout import PciPath
from ..node import SimulatedNode
from ..port import DeviceLocation, SimulatedPort

LOOPBACK, ETHERNET, INFINIBAND = 772, 1, 32  # ARPHRD_*
_IFF_UP, _IFF_BROADCAST, _IFF_LOOPBACK = 0x1, 0x2, 0x8
_IFF_MASTER, _IFF_SLAVE, _IFF_MULTICAST = 0x400, 0x800, 0x1000
_FIRST_BOND_INDEX, _FIRST_PORT_INDEX, _INDEXES_PER_PORT = 2, 16, 8
_PAUSES_PER_SECOND = 0.5  # at full load, on a healthy lossless network


class SimulatedInterface(Struct, frozen=True):
    index: int
    name: str
    hardware: int
    mtu: int
    up: bool
    address: bytes
    admin_up: bool = True
    pci_path: PciPath = ()
    master: int | None = None
    is_bond: bool = False
    pause_frames: tuple[int, int] | None = None  # sent and received
    carrier_changes: int = 0
    switch_port: tuple[bytes, str] | None = None  # in switchdev mode, the switch's id and the port's name

    @property
    def flags(self) -> int:
        """IFF_*, without RUNNING and LOWER_UP, which only netlink adds."""
        flags = _IFF_LOOPBACK if self.hardware == LOOPBACK else _IFF_BROADCAST | _IFF_MULTICAST
        optional = {_IFF_UP: self.admin_up, _IFF_MASTER: self.is_bond, _IFF_SLAVE: self.master}
        return flags | sum(flag for flag, is_set in optional.items() if is_set)


def interfaces(node: SimulatedNode, now: float) -> list[SimulatedInterface]:
    """Those in the host's namespace."""
    found = [SimulatedInterface(1, "lo", LOOPBACK, 65536, True, bytes(6))]
    ports = [port for port in node.ports if port.presence(now) is DeviceLocation.HOST]
    names = sorted({adapter.bond for adapter in node.machine.adapters if adapter.bond})
    bonds = {name: index for index, name in enumerate(names, _FIRST_BOND_INDEX)}
    for name, index in bonds.items():
        legs = [port for port in ports if port.adapter.bond == name]
        up, address = any(port.active(now) for port in legs), legs[0].mac() if legs else bytes(6)
        admin_up = not legs or any(port.admin_up(now) for port in legs)
        found.append(SimulatedInterface(index, name, ETHERNET, 9000, up, address, admin_up, is_bond=True))
    for port in ports:
        master = bonds.get(port.adapter.bond or "")
        found += (_of_function(port, function, master, now) for function in range(port.adapter.functions))
        if port.adapter.switchdev:
            found += _representors(node, port, now)
    return found


def _of_function(port: SimulatedPort, function: int, master: int | None, now: float) -> SimulatedInterface:
    adapter, up = port.adapter, port.carrier(function, now) and port.active(now)
    pause_frames = None
    if adapter.ethernet and not adapter.virtual:
        usual = int(port.work(now) * _PAUSES_PER_SECOND)
        pause_frames = usual + port.count("pause_transmit", now), usual + port.count("pause_receive", now)
    # It starts without a carrier, and each loss is two changes once it is over.
    losses = port.count("link_downed", now) + port.faults.onsets(Condition.SET_DOWN)
    if 0 < function == adapter.functions - 1:
        losses += port.faults.onsets(Condition.LEG_DOWN)
    return SimulatedInterface(
        index=_FIRST_PORT_INDEX + _INDEXES_PER_PORT * port.number + function,
        name=port.interface(function),
        hardware=ETHERNET if adapter.ethernet else INFINIBAND,
        mtu=9000 if adapter.ethernet else 4092,
        up=up,
        address=port.mac(function) if adapter.ethernet else bytes.fromhex(f"00001049fe80{port.guid:028x}"),
        admin_up=port.admin_up(now),
        pci_path=adapter.function_path(function),
        master=master,
        pause_frames=pause_frames,
        carrier_changes=2 * losses + int(up) if adapter.cabled else 0,
        switch_port=(port.card_guid.to_bytes(8), f"p{function}") if adapter.switchdev else None,
    )


def _representors(node: SimulatedNode, port: SimulatedPort, now: float) -> Iterator[SimulatedInterface]:
    """Each stands for a virtual function on the embedded switch, and has a carrier while that is up."""
    for number, function in enumerate(node.virtual_functions(port)):
        yield SimulatedInterface(
            index=_FIRST_PORT_INDEX + _INDEXES_PER_PORT * port.number + port.adapter.functions + number,
            name=f"{port.interface().removesuffix('np0')}r{number}",
            hardware=ETHERNET,
            mtu=9000,
            up=function.link_up(now),
            address=port.mac(_INDEXES_PER_PORT + number),
            pci_path=port.adapter.path,
            switch_port=(port.card_guid.to_bytes(8), f"pf0vf{number}"),
        )
