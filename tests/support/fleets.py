"""Many synthetic hosts on a rail-optimised fabric, with faults to inject.

    fleet = Fleet(32)
    tracker = fleet.tracker()
    fleet.feed(tracker, fleet.pull_cable("gpu003", rail=2))
    tracker.fabric()

Hosts fill leaf groups in order, and each group has a leaf for each rail. The leaves of a pod are all cabled
to that pod's spines; several pods are joined by cores.
"""

import functools

from msgspec.structs import replace

from railwatch.agent.topology.cluster.model import (
    Scan,
    ScannedLink,
    ScannedPort,
    ScannedSwitch,
    cable_id,
    link_id,
    switch_id,
)
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.graph import AdapterVertex, GpuVertex, PeerVertex, PortVertex, Role, State

from .topologies import simulated_graph

_CORES_PER_SPINE = 8


@functools.cache
def _template(machine):
    graph = simulated_graph(machine)
    compute = sorted((a for a in graph.adapters if a.role is Role.COMPUTE), key=lambda a: a.pci_address)
    return graph, [adapter.id for adapter in compute]


class Fleet:
    """Switches are named by id. A fault returns the names of the hosts whose graphs it changed.

    With `neighbours`, each graph names the switch at the far end of its compute cables. `domain_size` is the
    number of hosts in a multi-node NVLink domain, on a machine that has them (gb200).
    """

    def __init__(
        self,
        hosts=32,
        machine="dgx-h100",
        *,
        per_leaf=16,
        spines=8,
        cables=2,
        groups_per_pod=8,
        neighbours=False,
        domain_size=None,
        prefix="gpu",
    ):
        self._template, self.adapters = _template(machine)  # adapters' names, by rail
        self.rails = len(self.adapters)
        self.names = [f"{prefix}{number:0{max(3, len(str(hosts - 1)))}}" for number in range(hosts)]
        self.groups = [self.names[first : first + per_leaf] for first in range(0, hosts, per_leaf)]
        self.bandwidth = self._template.edge[f"cable:{self.adapters[0]}/1"].bandwidth
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._per_leaf, self._groups_per_pod = per_leaf, groups_per_pod
        self._neighbours, self._domain_size = neighbours, domain_size or per_leaf
        self._switches, self._links, self._ports_used = {}, {}, {}
        self._cable_switches(spines, cables)
        self._widths, self._dead, self._moved = {}, set(), {}

    def leaf(self, group, rail):
        return switch_id(_key(4, group, rail))

    def leaf_of(self, host, rail):
        return self.leaf(self._numbers[host] // self._per_leaf, rail)

    def spine(self, number, pod=0):
        return switch_id(_key(5, pod, number))

    def cable(self, host, rail):
        return cable_id(host, f"{self.adapters[rail]}/1")

    def uplinks(self, switch):
        """The ids of the links from a switch upwards."""
        return [name for name, link in self._links.items() if switch_id(link.a) == switch]

    def pull_cable(self, host, rail):
        self._widths[host, rail] = 0
        return [host]

    def slow_cable(self, host, rail, width=1):
        self._widths[host, rail] = width
        return [host]

    def pull_uplink(self, link):
        self._widths[link] = 0
        return []

    def slow_uplink(self, link, width=1):
        self._widths[link] = width
        return []

    def kill_switch(self, switch):
        self._dead.add(key := switch.removeprefix("switch:"))
        return self._hosts_on({key})

    def swap_cables(self, a, b):
        """Each is (host, rail)."""
        self._moved[a], self._moved[b] = self._far_end(*b), self._far_end(*a)
        return sorted({a[0], b[0]})

    def heal(self):
        hurt = {each[0] for each in (*self._widths, *self._moved) if isinstance(each, tuple)}
        hurt.update(self._hosts_on(self._dead))
        self._widths, self._dead, self._moved = {}, set(), {}
        return sorted(hurt)

    def graph(self, host):
        number, template = self._numbers[host], self._template
        changed = {}
        for vertex in template.all(GpuVertex):
            clique = None if vertex.clique is None else number // self._domain_size
            changed[vertex.id] = replace(vertex, uuid=f"GPU-{number:08x}{vertex.uuid[12:]}", clique=clique)
        for vertex in template.all(AdapterVertex):
            changed[vertex.id] = replace(vertex, guid=self._guid(host, vertex.id))
        for vertex in template.all(PortVertex):
            guid, peer = self._guid(host, vertex.adapter, vertex.number), f"{vertex.id}/peer"
            changed[vertex.id] = replace(vertex, guid=guid)
            changed[peer] = PeerVertex(id=peer, state=template.vertex[peer].state, port_guid=guid)
        for rail in range(self.rails):
            self._plug(changed, host, rail)
        return replace(
            template,
            host=host,
            nodes=tuple(changed.get(vertex.id, vertex) for vertex in template.nodes),
            edges=tuple(changed.get(edge.id, edge) for edge in template.edges),
        )

    def graphs(self):
        return {host: self.graph(host) for host in self.names}

    def scan(self):
        """What ibnetdiscover would find now."""
        ports = [
            ScannedPort(
                self._guid(host, adapter),
                *self._far_end(host, rail),
                f"{host} {adapter}",
                1,
                *self._rate(width),
            )
            for host in self.names
            for rail, adapter in enumerate(self.adapters)
            if (width := self._width(host, rail))
        ]
        links = [
            link if width == 4 else ScannedLink(link.a, link.a_port, link.b, link.b_port, *self._rate(width))
            for name, link in self._links.items()
            if (width := self._widths.get(name, 4)) and link.a not in self._dead and link.b not in self._dead
        ]
        switches = [switch for key, switch in self._switches.items() if key not in self._dead]
        return Scan(switches=tuple(switches), ports=tuple(ports), links=tuple(links))

    def feed(self, tracker, hosts=None):
        """Hand a tracker a scan, and the graphs of these hosts (default: all)."""
        tracker.update_scan("ibnetdiscover", self.scan())
        for host in self.names if hosts is None else hosts:
            tracker.update_host(host, self.graph(host))
        return tracker

    def tracker(self):
        return self.feed(FabricTracker())

    def fabric(self):
        """As a tracker that starts now sees it."""
        return self.tracker().fabric()

    def _cable_switches(self, spines, cables):
        pods = -(-len(self.groups) // self._groups_per_pod)
        for group in range(len(self.groups)):
            pod = group // self._groups_per_pod
            for rail in range(self.rails):
                leaf = self._switch(_key(4, group, rail), f"leaf-su{group}-r{rail}", self._per_leaf)
                for number in range(spines):
                    self._join(leaf, self._switch(_key(5, pod, number), f"spine-p{pod}-{number}"), cables)
        to_each_core = max(1, self._groups_per_pod * self.rails * cables // _CORES_PER_SPINE)
        for pod in range(pods if pods > 1 else 0):
            for number in range(spines):
                for core in range(_CORES_PER_SPINE):
                    above = self._switch(_key(6, number, core), f"core-{number}-{core}")
                    self._join(_key(5, pod, number), above, to_each_core)

    def _switch(self, key, name, host_ports=0):
        if key not in self._switches:
            self._switches[key] = ScannedSwitch(key, name, lid=len(self._switches) + 1)
            self._ports_used[key] = host_ports
        return key

    def _join(self, below, above, cables):
        for _ in range(cables):
            self._ports_used[below] += 1
            self._ports_used[above] += 1
            ends = below, str(self._ports_used[below]), above, str(self._ports_used[above])
            self._links[link_id(*ends)] = ScannedLink(*ends, *self._rate(4))

    def _rate(self, width):
        return self.bandwidth * width / 4, width, "NDR" if self.bandwidth == 50e9 else "HDR"

    def _guid(self, host, adapter, port=1):
        place = next(place for place, each in enumerate(self._template.adapters) if each.id == adapter)
        return f"0002c903{self._numbers[host]:06x}{place:x}{port - 1:x}"

    def _far_end(self, host, rail):
        group, place = divmod(self._numbers[host], self._per_leaf)
        return self._moved.get((host, rail)) or (_key(4, group, rail), str(place + 1))

    def _width(self, host, rail):
        return 0 if self._far_end(host, rail)[0] in self._dead else self._widths.get((host, rail), 4)

    def _hosts_on(self, keys):
        return [h for h in self.names if any(self._far_end(h, rail)[0] in keys for rail in range(self.rails))]

    def _plug(self, changed, host, rail):
        port = f"{self.adapters[rail]}/1"
        if self._neighbours:
            key, far_port = self._far_end(host, rail)
            far = {"switch_id": key, "switch_name": self._switches[key].name, "switch_port": far_port}
            changed[f"{port}/peer"] = replace(changed[f"{port}/peer"], **far)
        if (width := self._width(host, rail)) == 4:
            return
        bandwidth, _, speed = self._rate(width)
        now = f"{bandwidth * 8e-9:g} Gb/s ({width}x {speed})" if width else "no link"
        changed[f"cable:{port}"] = replace(
            self._template.edge[f"cable:{port}"],
            state=State.DEGRADED if width else State.DOWN,
            detail=f"{now}, expected {self.bandwidth * 8e-9:g} Gb/s",
            bandwidth=bandwidth,
            width=width or None,
            no_carrier=not width,
        )
        if not width:
            changed[port] = replace(changed[port], state=State.DOWN)


def _key(tier, major, minor):
    return f"0002c90{tier}{major:06x}{minor:02x}"
