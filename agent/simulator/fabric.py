"""A rail-optimised InfiniBand fabric with faults to inject, as ibnetdiscover would print it.

That text is also a net file for ibsim. Hosts fill leaf groups in order, each group has a leaf for each rail,
and every leaf is cabled to every spine. A device is named by its description: `gpu003 mlx5_2`,
`leaf-su0-r2`, `spine-5`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

End = tuple[str, int]  # a device's name, and a port's number

_LEAVES, _SPINES = 0x0002C904_00000000, 0x0002C905_00000000
_FULL_WIDTH = 4


class FabricDevice(NamedTuple):
    guid: int  # of a switch, or of an adapter's one port
    lid: int
    ports: int | None = None  # of a switch

    @property
    def id(self) -> str:
        # ibsim numbers an adapter's ports on from the adapter's own GUID.
        return f"S-{self.guid:016x}" if self.ports else f"H-{self.guid - 1:016x}"


class SimulatedFabric:
    """`hosts` gives the GUIDs of each host's ports, by adapter, in the order of rails."""

    def __init__(
        self,
        hosts: Mapping[str, Mapping[str, int]],
        *,
        per_leaf: int = 16,
        spines: int = 8,
        cables: int = 2,
        speed: str = "NDR",
    ) -> None:
        self.devices: dict[str, FabricDevice] = {}
        self.cabling: dict[End, End] = {}  # each cable from both ends, whether or not it has a link
        self._speed = speed
        self._widths: dict[End, int] = {}
        self._dead: set[str] = set()
        leaves = []
        for number, (host, adapters) in enumerate(hosts.items()):
            group, place = divmod(number, per_leaf)
            for rail, (adapter, guid) in enumerate(adapters.items()):
                self._add(f"{host} {adapter}", guid)
                if (leaf := f"leaf-su{group}-r{rail}") not in self.devices:
                    self._add(leaf, _LEAVES + 256 * group + 16 * rail, per_leaf + spines * cables)
                    leaves.append(leaf)
                self._join((f"{host} {adapter}", 1), (leaf, place + 1))
        for number in range(spines):
            self._add(spine := f"spine-{number}", _SPINES + 16 * number, len(leaves) * cables)
            for place, leaf in enumerate(leaves):
                for cable in range(1, cables + 1):
                    self._join((leaf, per_leaf + cables * number + cable), (spine, cables * place + cable))
        self._planned = dict(self.cabling)

    def narrow(self, end: End, width: int = 1) -> None:
        self._widths[end] = self._widths[self.cabling[end]] = width

    def kill(self, switch: str) -> None:
        self._dead.add(switch)

    def swap(self, a: End, b: End) -> None:
        """Each gets the far end that the other had."""
        far_a, far_b = self.cabling[a], self.cabling[b]
        self._join(a, far_b)
        self._join(b, far_a)

    def heal(self) -> None:
        self.cabling, self._widths, self._dead = dict(self._planned), {}, set()

    def ibnetdiscover(self) -> str:
        """A device with no link at all is not found."""
        records = ((name, "".join(self._port_lines(name))) for name in self.devices)
        return "\n".join(self._heading(name) + lines for name, lines in records if lines)

    def _add(self, name: str, guid: int, ports: int | None = None) -> None:
        self.devices[name] = FabricDevice(guid, len(self.devices) + 1, ports)

    def _join(self, a: End, b: End) -> None:
        self.cabling[a], self.cabling[b] = b, a

    def _heading(self, name: str) -> str:
        device = self.devices[name]
        guid = f"{int(device.id[2:], 16):#x}"
        if device.ports:
            own = f'Switch\t{device.ports} "{device.id}"\t\t# "{name}" base port 0 lid {device.lid} lmc 0'
            return f"vendid=0x2c9\ndevid=0xd2f2\nsysimgguid={guid}\nswitchguid={guid}\n{own}\n"
        own = f'Ca\t1 "{device.id}"\t\t# "{name}"'
        return f"vendid=0x2c9\ndevid=0x1021\nsysimgguid={guid}\ncaguid={guid}\n{own}\n"

    def _port_lines(self, name: str) -> Iterator[str]:
        device = self.devices[name]
        for port in range(1, (device.ports or 1) + 1):
            far_name, far_port = self.cabling.get((name, port), ("", 0))
            width = self._widths.get((name, port), _FULL_WIDTH)
            if not far_name or not width or self._dead & {name, far_name}:
                continue
            far = self.devices[far_name]
            near_guid, far_guid = ("" if each.ports else f"({each.guid:x}) " for each in (device, far))
            own_lid = "" if device.ports else f"lid {device.lid} lmc 0 "
            yield (
                f'[{port}]{near_guid}\t"{far.id}"[{far_port}]{far_guid}\t\t'
                f'# {own_lid}"{far_name}" lid {far.lid} {width}x{self._speed}\n'
            )
