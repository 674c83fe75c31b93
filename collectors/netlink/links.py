"""The links that are being watched, kept up to date from dumps and events. No I/O."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ..readings.network import Interface

if TYPE_CHECKING:
    from .messages import Link, LinkMessage, PauseFrames


class LinkTable:
    """Holds the wanted interfaces, their bonds and those bonds' members."""

    def __init__(self, on_transition: Callable[[str, bool], None]) -> None:
        self.wanted: frozenset[str] = frozenset()
        self.needs_dump = True
        self._on_transition = on_transition
        self._links: dict[int, Link] = {}
        self._missing: set[str] = set()
        self._bonds: set[int] = set()

    def want(self, names: frozenset[str]) -> None:
        if names != self.wanted:
            self.wanted, self.needs_dump = names, True
            self._missing &= names

    def load(self, dump: Mapping[int, "LinkMessage"]) -> None:
        links = {index: link.decode() for index, link in dump.items() if link.name in self.wanted}
        masters = [
            dump[link.master].decode() for link in links.values() if link.master and link.master in dump
        ]
        links |= {master.index: master for master in masters if master.is_bond}
        self._bonds = {index for index, link in links.items() if link.is_bond}
        if self._bonds:
            links |= {index: link.decode() for index, link in dump.items() if link.master() in self._bonds}
        names = {link.name for link in links.values()}
        before = {link.name: link for link in self._links.values()}
        for link in before.values():
            if link.index not in dump and link.name not in names:
                self._vanish(link)
        for link in links.values():
            self._compare(before.get(link.name), link)
        self._links = links

    def apply(self, message: "LinkMessage") -> bool:
        """Take in one event, and return whether it changed anything."""
        before = self._links.get(message.index)
        if message.deleted:
            if before:
                self._vanish(self._links.pop(message.index))
            return before is not None
        if not (before or message.name in self.wanted or (self._bonds and message.master() in self._bonds)):
            return False
        link = self._links[message.index] = message.decode()
        self._compare(before, link)
        if before is None or (before.name, before.master) != (link.name, link.master):
            self.needs_dump = True  # other links may have become relevant, or ceased to be
        return link != before

    def _compare(self, before: "Link | None", link: "Link") -> None:
        # Finding a link for the first time is no event.
        was_up = before.up if before else link.up and link.name not in self._missing
        self._missing.discard(link.name)
        if link.up != was_up:
            self._on_transition(link.name, link.up)

    def _vanish(self, link: "Link") -> None:
        if link.name in self.wanted:
            self._missing.add(link.name)
        if link.up:
            self._on_transition(link.name, False)

    def ethernet_ports(self) -> list[int]:
        return [index for index, link in self._links.items() if link.is_ethernet and not link.is_bond]

    def interfaces(self, pause_frames: Mapping[int, "PauseFrames"]) -> tuple[Interface, ...]:
        found = [Interface(name, up=False, state="missing") for name in self._missing]
        for link in self._links.values():
            master = self._links.get(link.master or 0)
            bond = master.name if master and master.is_bond else None
            sent, received = pause_frames.get(link.index, (None, None))
            interface = Interface(
                name=link.name,
                up=link.up,
                state=link.state,
                mtu=link.mtu,
                bond=bond,
                carrier_changes=link.carrier_changes,
                pause_transmit_frames=sent,
                pause_receive_frames=received,
                admin_up=link.admin_up,
                pci_address=link.pci_address,
            )
            found.append(interface)
        return tuple(sorted(found, key=lambda interface: interface.name))
