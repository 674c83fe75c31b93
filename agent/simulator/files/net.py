"""/sys/class/net."""

from collections.abc import Sequence

from ..netlink.interfaces import LOOPBACK, SimulatedInterface
from . import pci
from .disk import Entries, Symlink, under


def _directory(interface: SimulatedInterface) -> str:
    parent = pci.directory(interface.pci_path) if interface.pci_path else "devices/virtual"
    return f"{parent}/net/{interface.name}"


def devices(interfaces: Sequence[SimulatedInterface]) -> Entries:
    entries: Entries = {}
    for interface in interfaces:
        state = "up" if interface.up else "down"
        files: Entries = {
            "ifindex": str(interface.index),
            "type": str(interface.hardware),
            "dev_port": "0",
            "dev_id": "0x0",
            "flags": hex(interface.flags),
            "operstate": "unknown" if interface.hardware == LOOPBACK else state,
            "carrier": str(int(interface.up)) if interface.admin_up else None,  # EINVAL while it is set down
        }
        if interface.pci_path:
            files["device"] = Symlink(pci.directory(interface.pci_path))
        if interface.switch_port:
            switch, port = interface.switch_port
            files |= {"phys_switch_id": switch.hex(), "phys_port_name": port}
        if interface.master:
            bond = next(each for each in interfaces if each.index == interface.master)
            files |= dict.fromkeys(("master", f"upper_{bond.name}"), Symlink(_directory(bond)))
            files["bonding_slave/mii_status"] = state
        if interface.is_bond:
            legs = [each for each in interfaces if each.master == interface.index]
            files |= {"bonding/mode": "802.3ad 4", "bonding/slaves": " ".join(leg.name for leg in legs)}
            files |= {f"lower_{leg.name}": Symlink(_directory(leg)) for leg in legs}
        entries |= under(_directory(interface), files)
        entries[f"class/net/{interface.name}"] = Symlink(_directory(interface))
    return entries
