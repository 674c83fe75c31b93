"""Joins every source into one Fabric, and remembers what has been seen."""

from collections.abc import Container, Mapping
from typing import TypeVar

import msgspec

from ..graph import Graph
from .declared import merged
from .groups import Levels, levels_of
from .layout import FabricLayout
from .link_status import StatusResolver
from .model import Cable, Declaration, Fabric, FabricHost, FabricSwitch, Level, Scan, host_of
from .names import is_safe
from .reports import HostReport, extract
from .scan_results import ScanChanges, ScanResults

_T = TypeVar("_T")


class Baseline(msgspec.Struct, frozen=True):
    """All that has been seen of the fabric. A part is known to be missing only against this."""

    scans: ScanResults = msgspec.field(default_factory=ScanResults)
    hosts: dict[str, HostReport] = {}


class FabricTracker:
    """Updates only take note; `fabric()` does the work, once for any number of them.

    A change of state costs only the parts that it touches. New or moved hardware costs a new layout, which
    is linear in the number of cables.
    """

    def __init__(self) -> None:
        self._scans = ScanResults()
        self._reports: dict[str, HostReport] = {}
        self._restored: set[str] = set()  # hosts that are known from before a restart alone
        self._awaited: set[str] = set()  # hosts whose agents have never answered
        self._declarations: dict[str, Declaration] = {}
        self._published: dict[str, dict[str, str]] = {}
        self._fabric = Fabric()
        self._changes = ScanChanges()
        self._layout, self._resolver = self._lay_out()

    def baseline(self) -> Baseline:
        return Baseline(self._scans.of(self._scans.complete), dict(self._reports))

    def restore(self, baseline: Baseline) -> None:
        """Before any update. Its hosts are silent until their agents answer."""
        self._scans = baseline.scans.of(baseline.scans.complete)
        self._reports = {name: report.silenced() for name, report in baseline.hosts.items()}
        self._restored = set(self._reports)
        self._changes.layout = True

    def keep_sources(self, sources: Container[str]) -> None:
        """Forgets what other sources showed before a restart: nothing would ever bring it up to date."""
        if not all(source in sources for source in self._scans.complete):
            self._scans = self._scans.of(sources)
            self._changes.layout = True

    def update_scan(self, source: str, scan: Scan) -> None:
        """The latest scan of one source, such as one subnet. It says nothing of what others have shown."""
        self._scans.add(source, scan, self._changes)

    def update_host(self, name: str, graph: Graph | None) -> None:
        """An agent's latest graph, or None while it is silent. The graph is not kept."""
        known = self._reports.get(name)
        before = known or HostReport()
        if graph:
            report = extract(graph, before)
        elif known:
            report = known.silenced()
        else:
            # It claims no port yet, so its adapters may still be known by their descriptions.
            self._changes.layout |= name not in self._awaited
            self._awaited.add(name)
            return
        self._awaited.discard(name)
        if report == known:
            return
        self._reports[name] = report
        self._changes.hosts.add(name)
        if not known or known.layout != report.layout:
            self._changes.layout = True
        if name in self._restored:  # its ports have not come up; they are only heard of again
            self._restored.remove(name)
            return
        for port in report.ports:
            if _works(report, port.name) and not _works(before, port.name):
                self._scans.mark_unknown(port.guid, self._changes)

    def declare(self, declaration: Declaration, source: str = "") -> None:
        """Replaces what that source declared before."""
        if declaration != self._declarations.get(source):
            self._declarations[source] = declaration
            self._changes.layout = True

    def remember(self, levels: Levels) -> None:
        """Group names that were published before, by host and level. Hosts that are not named keep theirs."""
        for host, names in levels.items():
            kept = {level.value: names[level] for level in Level if is_safe(names.get(level, ""))}
            if kept != self._published.get(host, {}):
                self._published[host] = kept
                if now := self._fabric.hosts.get(host):
                    self._changes.layout |= any(now.levels[Level(level)] != kept[level] for level in kept)

    def forget_host(self, name: str) -> None:
        """Drop a host that is gone for good. What a source still reports comes back with its next report."""
        self._reports.pop(name, None)
        self._awaited.discard(name)
        self._restored.discard(name)
        self._published.pop(name, None)
        if host := self._fabric.hosts.get(name):
            for cable in host.cables:
                self._forget_cable(cable)
        self._changes.layout = True

    def fabric(self) -> Fabric:
        """The same object for as long as nothing has changed."""
        changes, self._changes = self._changes, ScanChanges()
        before = self._fabric
        after = self._rebuilt() if changes.layout else self._updated(changes)
        if self._forget_retired(after):
            after = self._rebuilt_under_the_names_of(after)
        complete = all(self._scans.complete.values())
        if complete != after.complete:
            after = msgspec.structs.replace(after, complete=complete)
        self._fabric = before if after == before else after
        return self._fabric

    def _forget_retired(self, fabric: Fabric) -> bool:
        """Returns whether anything was dropped. A part that works is there, whatever is declared."""
        dropped = False
        for component in (each for declared in self._declarations.values() for each in declared.retired):
            named = fabric.part(component)
            parts = named.cables if isinstance(named, FabricHost) else (named,)
            for part in parts:
                if isinstance(part, FabricSwitch) and not part.state.works:
                    dropped |= self._scans.forget_switch(part.key)
                elif isinstance(part, Cable) and not part.state.works:
                    dropped |= self._forget_cable(part)
        return dropped

    def _forget_cable(self, cable: Cable) -> bool:
        scanned = self._scans.forget_cable(cable.id, cable.guid)
        report = self._reports.get(host := host_of(cable.id) or "", HostReport())
        ports = tuple(port for port in report.ports if port.name != cable.source_port)
        if reported := ports != report.ports:
            self._reports[host] = msgspec.structs.replace(report, ports=ports)
        return scanned or reported

    def _rebuilt_under_the_names_of(self, old: Fabric) -> Fabric:
        """A group may be named after the very host or leaf that has gone."""
        new = self._rebuilt()
        names, renamed = levels_of(old), {}
        for host, now in levels_of(new).items():
            if names.get(host, now) != now:
                renamed[host] = dict(names[host])
        self._published |= renamed
        return self._rebuilt() if renamed else new

    def _lay_out(self) -> tuple[FabricLayout, StatusResolver]:
        previous = levels_of(self._fabric)
        declaration = merged([self._declarations[source] for source in sorted(self._declarations)])
        layout = FabricLayout(
            self._scans, self._reports, self._awaited, declaration, self._published, previous
        )
        return layout, StatusResolver(layout, self._scans, self._reports)

    def _rebuilt(self) -> Fabric:
        layout, resolver = self._layout, self._resolver = self._lay_out()
        old = self._fabric
        switches = {switch.id: resolver.switch(key) for key, switch in layout.switches.items()}
        return Fabric(
            switches=_reusing(old.switches, switches),
            hosts=_reusing(old.hosts, {name: resolver.host(name) for name in layout.levels}),
            links=_reusing(old.links, {name: resolver.link(name) for name in sorted(layout.wiring.links)}),
            unclaimed=_reusing(
                old.unclaimed, {cable.id: cable for cable in map(resolver.unclaimed, layout.wiring.unclaimed)}
            ),
            networks=_reusing(old.networks, layout.networks),
            groups=_reusing(old.groups, layout.groups),
            simulated=any(report.simulated for report in self._reports.values()),
        )

    def _updated(self, changes: ScanChanges) -> Fabric:
        layout, resolver, old = self._layout, self._resolver, self._fabric
        hosts = changes.hosts | {host for guid in changes.ports if (host := layout.host_by_guid.get(guid))}
        keys = changes.switches | {
            link.switch for h in hosts for link in layout.wiring.host_links[h] if link.switch
        }
        switches = _with(old.switches, {switch.id: switch for switch in map(resolver.switch, keys)})
        links = set(changes.links)
        for key in keys:
            if (switch := switches[layout.switches[key].id]) is not old.switches[switch.id]:
                links.update(switch.links)
                hosts.update(link.host for link in layout.host_links_on.get(key, ()))
        unclaimed = layout.wiring.unclaimed if changes.ports or switches is not old.switches else ()
        return msgspec.structs.replace(
            old,
            switches=switches,
            hosts=_with(old.hosts, {name: resolver.host(name) for name in hosts}),
            links=_with(old.links, {name: resolver.link(name) for name in links}),
            unclaimed=_with(old.unclaimed, {cable.id: cable for cable in map(resolver.unclaimed, unclaimed)}),
        )


def _works(report: HostReport, port: str) -> bool:
    return port in report.statuses and report.statuses[port].state.works


def _with(old: dict[str, _T], fresh: Mapping[str, _T]) -> dict[str, _T]:
    changed = {key: part for key, part in fresh.items() if part != old[key]}
    return old | changed if changed else old


def _reusing(old: dict[str, _T], new: dict[str, _T]) -> dict[str, _T]:
    kept = {key: old[key] if old.get(key) == part else part for key, part in new.items()}
    return old if kept == old and list(kept) == list(old) else kept
