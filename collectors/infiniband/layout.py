"""What an entry of /sys/class/infiniband stands for. Told from the wiring, never from a port's state."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from .. import pci_address
from ..filetree import FileTree, content, names, numbered, resolved, text

CLASS = "class/infiniband"
_SMI_NAME = re.compile(r"smi[0-9]+")  # as rdma-core names them
_SWITCH_MANAGEMENT_MARK = b"SW_MNG"
_NETWORK_CLASS = "0x02"
_MOST_CABLES = 2  # of a device that is not in switchdev mode


class Entry(NamedTuple):
    """What can be told without asking the firmware."""

    name: str
    device: str | None  # where its `device` link leads
    parent: str | None  # the physical function of a virtual function or sub-function
    ports: tuple[int, ...]

    @property
    def path(self) -> str:
        return f"{CLASS}/{self.name}"


class PortLayout(NamedTuple):
    ports: dict[int, str]  # the physical ones, and the folder of each one's PCI function
    merged: tuple[str, ...] = ()  # the folders of the card's other functions that the device stands for
    switchdev: bool = False


def locate(sysfs: FileTree, name: str, device: str | None) -> Entry:
    folder, _, leaf = (device or "").rpartition("/")
    parent = None
    if device:
        parent = folder if ".sf." in leaf else resolved(sysfs, f"{device}/physfn")
    return Entry(name, device, parent, tuple(numbered(names(sysfs, f"{CLASS}/{name}/ports"))))


def address_of(folder: str | None) -> str | None:
    """Of the PCI function that a folder is, or is below."""
    steps = reversed((folder or "").split("/"))
    return next((step for step in steps if pci_address.normalize(step) == step), None)


def has_management_name(name: str) -> bool:
    return _SMI_NAME.fullmatch(name) is not None


def management_devices(entries: Mapping[str, Entry]) -> set[str]:
    """sysfs does not give a device's type. But an SMI device shares its PCI function with the real one,
    and has a port for each of that one's planes."""
    single = {entry.device for entry in entries.values() if entry.device and len(entry.ports) == 1}
    return {name for name, entry in entries.items() if entry.device in single and len(entry.ports) > 1}


def manages_switches(sysfs: FileTree, device: str) -> bool:
    """Whether this is a function of the card that manages the NVSwitches on B200 and B300.

    Reading its counters floods the kernel log. Only some of the card's functions carry the mark.
    """
    functions = (device, *_siblings(sysfs, device))
    return any(_SWITCH_MANAGEMENT_MARK in content(sysfs, f"{each}/vpd") for each in functions)


def lay_out(sysfs: FileTree, entry: Entry, taken: Collection[str | None]) -> PortLayout:
    """`taken` are the PCI functions that are known to have an RDMA device."""
    own = f"{entry.path}/device"
    several = len(entry.ports) > 1
    merged = (
        _merged(sysfs, entry.device, taken) if entry.device and (several or _is_bond(sysfs, entry)) else ()
    )
    if not several:
        return PortLayout(dict.fromkeys(entry.ports, own), merged)
    first, last = entry.ports[0], entry.ports[-1]
    if len(entry.ports) > _MOST_CABLES and _is_vport(sysfs, entry, first) and _is_vport(sysfs, entry, last):
        return PortLayout(_uplinks(entry.ports, [own, *merged]), merged, switchdev=True)
    # With RoCE turned off, real ports have no GIDs either.
    real = [number for number in entry.ports if not _is_vport(sysfs, entry, number)] or entry.ports
    return PortLayout(dict.fromkeys(real, own), merged)


def _is_vport(sysfs: FileTree, entry: Entry, number: int) -> bool:
    """mlx5 gives the ports of its embedded switch no GID table (mlx5_query_port_roce)."""
    path = f"{entry.path}/ports/{number}"
    try:
        sysfs.read(f"{path}/gids/0")
    except OSError as error:
        return isinstance(error, FileNotFoundError) and text(sysfs, f"{path}/link_layer") == "Ethernet"
    return False


def _uplinks(ports: tuple[int, ...], functions: list[str]) -> dict[int, str]:
    """Each function adds a block of ports that ends in its uplink (mlx5_esw_vports_init).

    The functions of a bond share the first one's uplink, so the other blocks are one port shorter
    (mlx5_ib_vport_rep_load).
    """
    block, rest = divmod(len(ports), len(functions))
    if block and rest == 0:
        return {ports[block * count - 1]: function for count, function in enumerate(functions, 1)}
    return {ports[block] if rest == 1 else ports[-1]: functions[0]}


def _is_bond(sysfs: FileTree, entry: Entry) -> bool:
    net = f"{entry.path}/device/net"  # udev may have renamed the device
    return "_bond_" in entry.name or any(resolved(sysfs, f"{net}/{leg}/master") for leg in names(sysfs, net))


def _merged(sysfs: FileTree, device: str, taken: Collection[str | None]) -> tuple[str, ...]:
    """The card's working network functions that have no RDMA device of their own."""
    driver = resolved(sysfs, f"{device}/driver")
    return tuple(
        function
        for function in _siblings(sysfs, device)
        if function not in taken
        and "infiniband" not in names(sysfs, function)
        and (text(sysfs, f"{function}/class") or "").startswith(_NETWORK_CLASS)
        and resolved(sysfs, f"{function}/driver") == driver
    )


def _siblings(sysfs: FileTree, device: str) -> list[str]:
    """The card's other physical functions."""
    bus, _, address = device.rpartition("/")
    slot = f"{pci_address.slot(address)}."
    others = [f"{bus}/{name}" for name in names(sysfs, bus) if name.startswith(slot) and name != address]
    return [function for function in others if resolved(sysfs, f"{function}/physfn") is None]
