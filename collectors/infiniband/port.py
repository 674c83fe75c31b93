"""One port of an RDMA adapter. One thread may read its status while another reads its counters."""

import re
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ..common.clock import Clock
from ..filetree import FileTree, content, integer, printable, text
from ..readings.rdma import PORT_ACTIVE, Port
from .layout import PortLayout
from .port_counters import PortCounters
from .values import parse_gid, parse_rate, parse_state

_DESCRIBE_EVERY = 600.0
_UPLINK_NAME = re.compile(r"p[0-9]+")  # a representor's is like pf0vf3
_IFF_UP = 0x1


@lru_cache(maxsize=32)
def _state_of(raw: bytes) -> int | None:
    return parse_state(raw.decode(errors="replace").strip())


class PortReader:
    def __init__(self, sysfs: FileTree, clock: Clock, adapter: str, number: int, layout: PortLayout) -> None:
        self.status = Port(number)
        self._sysfs = sysfs
        self._clock = clock
        self._path = f"{adapter}/ports/{number}"
        self._state_path = f"{self._path}/state"
        self._net = f"{layout.ports[number]}/net"
        self._only_port = len(layout.ports) == 1
        self._uplink = layout.switchdev
        self._description = Port(number)
        self._described_for: object = None
        self._describe_at = 0.0
        self._changes = 0
        self._rate: str | None = None
        # On every port of a switchdev device, mlx5 gives the first function's counters (process_pma_cmd).
        self._has_counters = not layout.switchdev or number == min(layout.ports)
        self._counters = PortCounters(sysfs, clock, adapter, number, only_port=self._only_port)
        self._counted: tuple[int | None, dict[str, Any]] = None, {}  # after how many changes, and what

    def watch(self, *, rate: bool) -> None:
        """One file, or two with `rate`, unless they say that something has happened."""
        if self.read_state() != self.status.state or (rate and self._read_rate() != self._rate):
            self.read_status()

    def read_status(self) -> None:
        """All is published at once: a new state beside an old rate would look like a slow link."""
        sysfs, path, now = self._sysfs, self._path, self._clock.monotonic()
        state = self.read_state()
        gid = None if self._uplink else text(sysfs, f"{path}/gids/0")  # from the kernel's cache
        interfaces = self._interfaces()
        changed = (state, gid, interfaces) != self._described_for
        if changed or now >= self._describe_at:
            self._description = self._describe(gid, interfaces or [])
            self._described_for, self._describe_at = (state, gid, interfaces), now + _DESCRIBE_EVERY
        self._rate = self._read_rate()
        rate = parse_rate(self._rate)
        status = replace(
            self._description,
            state=state,
            physical_state=_state_of(content(sysfs, f"{path}/phys_state")),
            bandwidth=rate.bandwidth,
            width=rate.width,
            speed=rate.speed,
        )
        if status.link_layer != "Ethernet":
            status = replace(status, **self._lids())
        elif interfaces == []:  # the folder stays while its interfaces are in another namespace
            status = replace(status, interface_moved=True)
        elif state != PORT_ACTIVE and status.interfaces:
            status = replace(status, admin_up=self._is_set_up(status.interfaces[0], interfaces or []))
        if changed:
            self._changes += 1
        self.status = status

    def read_counters(self) -> None:
        if self._has_counters:
            changes = self._changes
            self._counted = changes, self._counters.read(port_changed=changes != self._counted[0])

    def reading(self, *, with_counters: bool) -> Port:
        changes, fields = self._counted if with_counters else (None, {})
        outdated = changes not in (None, self._changes)
        return replace(self.status, **fields, counters_outdated=outdated, read_errors=self._counters.errors)

    def unread(self, state: int | None) -> Port:
        keys = self._counted[1].get("partition_keys", ())
        return replace(self._description, state=state, partition_keys=keys, read_errors=self._counters.errors)

    def read_state(self) -> int | None:
        return _state_of(content(self._sysfs, self._state_path))

    def _read_rate(self) -> str | None:
        return text(self._sysfs, f"{self._path}/rate")

    def _lids(self) -> dict[str, Any]:
        return {name: integer(self._sysfs, f"{self._path}/{name}", 16) for name in ("lid", "sm_lid")}

    def _interfaces(self) -> list[str] | None:
        """Those of the port's PCI function. None if it has never had any."""
        try:
            return self._sysfs.names(self._net)
        except OSError:
            return None

    def _is_set_up(self, interface: str, of_function: list[str]) -> bool | None:
        folder = self._net if interface in of_function else "class/net"  # a bond is no function's
        flags = integer(self._sysfs, f"{folder}/{interface}/flags", 16)
        return None if flags is None else bool(flags & _IFF_UP)

    def _describe(self, gid: str | None, interfaces: list[str]) -> Port:
        known = self._description
        prefix, guid = parse_gid(gid)
        if not guid:  # a RoCE port can lose its GIDs while it is down, and is still the same port
            prefix, guid = known.subnet_prefix, known.guid
        link_layer = text(self._sysfs, f"{self._path}/link_layer") or known.link_layer
        return Port(
            number=known.number,
            link_layer=link_layer,
            guid=guid,
            gid=gid,
            subnet_prefix=prefix,
            interfaces=self._own_interfaces(interfaces) or known.interfaces,
            **(self._lids() if link_layer == "Ethernet" else {}),  # there they never change
        )

    def _own_interfaces(self, interfaces: list[str]) -> tuple[str, ...]:
        if self._uplink:
            return tuple(printable(name) for name in interfaces if self._is_uplink(name))
        # RoCE's first GID belongs to the port's own interface, or its bond. Later ones belong to VLANs
        # and to pods, whose interfaces are in other namespaces.
        if name := content(self._sysfs, f"{self._path}/gid_attrs/ndevs/0").strip():
            return (printable(name),)
        # InfiniBand GIDs have no interface; IPoIB ones are found through the PCI device.
        return tuple(printable(name) for name in interfaces if self._only_port or self._owns(name))

    def _is_uplink(self, interface: str) -> bool:
        return bool(
            _UPLINK_NAME.fullmatch(text(self._sysfs, f"{self._net}/{interface}/phys_port_name") or "")
        )

    def _owns(self, interface: str) -> bool:
        # Both count from 0. IPoIB set only dev_id before Linux 4.20.
        path = f"{self._net}/{interface}"
        index = integer(self._sysfs, f"{path}/dev_port") or integer(self._sysfs, f"{path}/dev_id", 16) or 0
        return index + 1 == self._description.number
