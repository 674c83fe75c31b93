"""Our own JSON. Any fabric that this accepts is safe to write out in every format."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec

from ....common.files import FormatError
from ....common.validation import describe
from ...node.readers.text import json_error, json_of
from ..model import (
    SCHEMA,
    Cable,
    Fabric,
    FabricHost,
    FabricNetwork,
    FabricSwitch,
    Group,
    Level,
    host_id,
    switch_id,
)
from ..names import is_safe

_T = TypeVar("_T")


class _Outline(msgspec.Struct):
    schema: int
    nodes: list[msgspec.Raw] | None = None
    edges: list[msgspec.Raw] | None = None
    networks: list[msgspec.Raw] | None = None
    groups: list[msgspec.Raw] | None = None
    complete: bool = True
    simulated: bool = False


class _Head(msgspec.Struct):
    kind: str
    id: str


class _InvalidError(Exception):
    def __init__(self, raw: msgspec.Raw | None, cause: str) -> None:
        self.raw, self.cause = raw, cause


def read(text: str) -> Fabric:
    data = json_of(text)
    try:
        return _Reader(msgspec.json.decode(data, type=_Outline)).fabric()
    except _InvalidError as error:
        place = data.find(bytes(error.raw) if error.raw else b"{")
        raise FormatError(
            data.count(b"\n", 0, place) + 1, f"not a railwatch fabric: {error.cause[:200]}"
        ) from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise FormatError(1, f"not a railwatch fabric: {describe(error)[:200]}") from None
    except msgspec.DecodeError as error:
        raise json_error(text, error) from None


class _Reader:
    def __init__(self, outline: _Outline) -> None:
        if outline.schema != SCHEMA:
            raise _InvalidError(None, f"schema {outline.schema}, but this railwatch reads schema {SCHEMA}")
        if None in (outline.nodes, outline.edges, outline.networks, outline.groups):
            hint = "; `railwatch topology --from` reads a node's graph" if outline.nodes else ""
            raise _InvalidError(None, f"it needs `nodes`, `edges`, `networks` and `groups`{hint}")
        self._outline = outline
        self._kinds: dict[str, list[msgspec.Raw]] = defaultdict(list)
        self._ids: dict[str, str] = {}
        for raw in (*(outline.nodes or ()), *(outline.edges or ())):
            head = _decode(raw, _Head)
            if head.id in self._ids:
                raise _InvalidError(raw, f"the id {head.id!r} is used twice")
            self._ids[head.id] = head.kind
            self._kinds[head.kind].append(raw)

    def fabric(self) -> Fabric:
        self._networks = {
            each.name: each for each in _all(self._outline.networks or (), FabricNetwork, lambda _: None)
        }
        self._groups: dict[str, Group] = {}
        for group in _all(self._outline.groups or (), Group, self._group_error):
            self._groups[group.name] = group
        self._members = {(name, host) for name, group in self._groups.items() for host in group.hosts}
        cables: dict[str, list[Cable]] = defaultdict(list)
        for cable in self._cables("cable", "host"):
            cables[cable.source].append(cable)
        links = {link.id: link for link in self._cables("link", "switch")}
        ends = defaultdict(list)
        for link in links.values():
            for end in {link.source, link.target}:
                ends[end].append(link.id)
        return Fabric(
            hosts={
                host.name: msgspec.structs.replace(
                    host, levels={level: host.levels[level] for level in Level}, cables=tuple(cables[host.id])
                )
                for host in _all(self._kinds["host"], FabricHost, self._host_error)
            },
            switches={
                switch.id: msgspec.structs.replace(switch, links=tuple(ends[switch.id]))
                for switch in _all(self._kinds["switch"], FabricSwitch, self._switch_error)
            },
            links=links,
            unclaimed={unclaimed.id: unclaimed for unclaimed in self._cables("stray", "adapter")},
            networks=self._networks,
            groups=self._groups,
            complete=self._outline.complete,
            simulated=self._outline.simulated,
        )

    def _cables(self, kind: str, source: str) -> list[Cable]:
        def check(cable: Cable) -> str | None:
            targets = ("switch",) if kind == "link" else ("switch", "peer")
            if self._ids.get(cable.source) != source or self._ids.get(cable.target or "") not in targets:
                return f"a {kind} leads from a listed {source} to a listed switch"
            if cable.expected_target and self._ids.get(cable.expected_target) != "switch":
                return f"no switch {cable.expected_target!r}"
            sane = all(0 <= (rate or 0) < 1e15 for rate in (cable.bandwidth, cable.expected_bandwidth))
            return None if sane else "a bandwidth is negative or absurd"

        return [
            msgspec.structs.replace(cable, target=None) if self._ids[cable.target or ""] == "peer" else cable
            for cable in _all(self._kinds[kind], Cable, check)
        ]

    def _group_error(self, group: Group) -> str | None:
        if not is_safe(group.name) or group.name in self._groups:
            return f"the group name {group.name!r} is not a valid label, or is used twice"
        parent = self._groups.get(group.parent or "")
        if (parent.level if parent else group.parent) != group.level.above:
            return f"{group.name} needs a parent of the level above, listed before it"
        known = all(self._ids.get(host_id(host)) == "host" for host in group.hosts)
        if not (group.hosts and known and all(self._ids.get(each) == "switch" for each in group.switches)):
            return f"{group.name} has no host, or a host or switch that is not listed"
        return None

    def _host_error(self, host: FabricHost) -> str | None:
        if host.id != host_id(host.name):
            return f"the id of {host.name!r} must be {host_id(host.name)}"
        for level in Level:
            group = self._groups.get(host.levels.get(level, ""))
            if not group or group.level is not level or (group.name, host.name) not in self._members:
                return f"{host.name!r} is in no listed {level} group"
            if level.above and group.parent != host.levels[level.above]:
                return f"the groups of {host.name!r} do not nest"
        return None

    def _switch_error(self, switch: FabricSwitch) -> str | None:
        if switch.id != switch_id(switch.key):
            return f"the id of {switch.key!r} must be {switch_id(switch.key)}"
        return None if switch.network in self._networks else f"no network {switch.network!r}"


def _all(raws: Iterable[msgspec.Raw], kind: type[_T], check: Callable[[_T], str | None]) -> Iterable[_T]:
    for raw in raws:
        part = _decode(raw, kind)
        if cause := check(part):
            raise _InvalidError(raw, cause)
        yield part


def _decode(raw: msgspec.Raw, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError as error:
        raise _InvalidError(raw, describe(error)) from None
