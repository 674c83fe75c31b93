"""What network interfaces tell of a RoCE port: whether it is meant to be up, and which bond it is."""

from collections.abc import Collection

from .....collectors.readings.network import Interface
from .....collectors.readings.node import Readings
from .....collectors.readings.rdma import Adapter, Port


class Interfaces:
    def __init__(self, readings: Readings) -> None:
        interfaces = readings.network.interfaces if readings.network else ()
        self._named = {each.name: each for each in interfaces}
        self._adapters = readings.all_adapters

    def are_admin_down(self, port: Port) -> bool:
        """A RoCE port is down whenever its interface is not running: set down, or moved into a pod."""
        if port.link_layer != "Ethernet":
            return False
        if port.interface_moved or port.admin_up is False:
            return True
        own = [self._named.get(name) for name in port.interfaces]
        return port.admin_up is None and bool(own) and all(each and _is_off(each) for each in own)

    def bonds(self, names: Collection[str]) -> set[str]:
        """Those that these interfaces are members of."""
        return {each.bond for name in names if (each := self._named.get(name)) and each.bond}

    def have_partner(self, names: Collection[str]) -> bool:
        """Whether these interfaces are in a bond that works without them."""
        bonds = self.bonds(names)
        return any(e.bond in bonds and e.up and e.name not in names for e in self._named.values())

    def legs(self, adapter: Adapter, port: Port) -> list[Interface]:
        """The members of the bond that this one port stands for, less those that were set down."""
        merged = "_bond_" in adapter.name or (adapter.merged_functions and len(adapter.ports) == 1)
        bonds = {*port.interfaces, *(self.bonds(port.interfaces) if merged else ())}
        legs = [each for each in self._named.values() if each.bond in bonds]
        # In a bond over two cards, each leg is a port of its own and is judged as one.
        names = bonds | {leg.name for leg in legs}
        others = (p for a in self._adapters if a.present and a is not adapter for p in a.ports)
        if not legs or any(names.intersection(other.interfaces) for other in others):
            return []
        return [leg for leg in legs if not _is_off(leg)]


def _is_off(interface: Interface) -> bool:
    return interface.admin_up is False or interface.state == "missing"
