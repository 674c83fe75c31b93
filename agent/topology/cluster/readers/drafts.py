"""A declaration as it grows, for the readers of declared fabrics."""

from collections import Counter
from collections.abc import Sequence

from ....common.files import FormatError
from ...graph import Role
from ..model import MAX_HOST_CABLES, Declaration, DeclaredCable, ScannedLink, ScannedSwitch

MAX_PARTS = 1 << 19


class DeclarationDraft:
    """Switches are called by name, and a link may name one that is defined later."""

    def __init__(self) -> None:
        self._nvlink_domains: dict[str, str] = {}
        self.retired: list[str] | None = None
        self._switches: dict[str, ScannedSwitch] = {}
        self._cables: list[DeclaredCable] = []
        self._cables_of: Counter[str] = Counter()
        self._parts = 0
        self._links: dict[tuple[str, str, int], tuple[int, float | None]] = {}

    def switch(self, line: int, name: str, key: str | None = None, link_layer: str | None = None) -> None:
        if name in self._switches:
            raise FormatError(line, f"{name[:64]} is defined twice")
        self._switches[name] = ScannedSwitch(key or name, name, link_layer=link_layer)
        self._count(line, 1)

    def connect(
        self,
        line: int,
        switch: str,
        hosts: Sequence[str],
        adapter: str | None = None,
        role: Role = Role.COMPUTE,
        bandwidth: float | None = None,
    ) -> None:
        key = self._switches[switch].key
        self._cables += [DeclaredCable(host, key, adapter, role, bandwidth) for host in hosts]
        self._count(line, len(hosts))
        self._cables_of.update(hosts)
        if host := next((host for host in hosts if self._cables_of[host] > MAX_HOST_CABLES), None):
            raise FormatError(line, f"{host[:64]} has more than {MAX_HOST_CABLES} cables")

    def domain(self, line: int, name: str, hosts: Sequence[str]) -> None:
        for host in hosts:
            if self._nvlink_domains.setdefault(host, name) != name:
                raise FormatError(line, f"{host[:64]} is in two NVLink domains")
        self._count(line, len(hosts))

    def link(
        self, line: int, below: str, above: str, cables: int = 1, bandwidth: float | None = None
    ) -> None:
        if below == above:
            raise FormatError(line, f"{below[:64]} is cabled to itself")
        self._links.update({(below, above, number + 1): (line, bandwidth) for number in range(cables)})
        self._count(line, cables)

    def finish(self, *, whole_tree: bool = False) -> Declaration:
        """In a `whole_tree` no uplink is left out, as it may be in a list of leaves or blocks."""
        keys = {name: switch.key for name, switch in self._switches.items()}
        links = []
        for (below, above, number), (line, bandwidth) in self._links.items():
            if missing := next((name for name in (below, above) if name not in keys), None):
                raise FormatError(line, f"no switch is called {missing[:64]}")
            links.append(
                ScannedLink(keys[below], f"declared{number}", keys[above], f"declared{number}", bandwidth)
            )
        if not self._cables and not self._nvlink_domains and self.retired is None:
            raise FormatError(1, "names no host")
        return Declaration(
            switches=tuple(self._switches.values()),
            cables=tuple(self._cables),
            links=tuple(links),
            nvlink_domains=self._nvlink_domains,
            roots=tuple(sorted(set(keys.values()) - {link.a for link in links})) if whole_tree else (),
            retired=tuple(self.retired or ()),
        )

    def _count(self, line: int, parts: int) -> None:
        """Repeats count too, since a short line can stand for a great many."""
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise FormatError(line, f"declares more than {MAX_PARTS:,} switches, cables and domain members")
