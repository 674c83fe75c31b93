"""Every metric of the cluster service.

It repeats none of the agents' findings, so that nothing pages twice. Links between switches are summed by
switch, and only those in trouble have series of their own: 2,048 nodes have 32,768 of them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ...health.cluster.causes import Stranded
from ...health.cluster.host_findings import OF_STRANDED_ADAPTER
from ...health.finding import Finding, Status
from ...health.maintenance import Maintenance
from ...placement.cluster.document import NodeScore
from ...snapshot import AgentUsage, Origin
from ...topology.cluster.model import Cable, FabricHost, FabricSwitch, Group, Level, host_of
from ...topology.graph import Load, State
from ...version import VERSION
from ..model import Labels, Metric, ScopeOf
from ..node import findings
from . import history, jobs
from .snapshot import AgentState, AgentStatus, ClusterSnapshot, SourceStatus

MOST_IMPAIRED_LINKS = 1000


class _Uplinks(NamedTuple):
    links: list[Cable]
    loads: list[Load]


def _uplinks(snapshot: ClusterSnapshot) -> Iterator[tuple[Labels, _Uplinks]]:
    by_switch: dict[str, list[Cable]] = {}
    for link in snapshot.fabric.links.values():
        by_switch.setdefault(link.source, []).append(link)
    loads = snapshot.link_loads
    for switch, links in by_switch.items():
        yield (switch,), _Uplinks(links, [loads[link.id] for link in links if link.id in loads])


def _impaired(snapshot: ClusterSnapshot) -> Iterator[tuple[Labels, Cable]]:
    links = (link for link in snapshot.fabric.links.values() if link.state is not State.UP)
    for link in islice(links, MOST_IMPAIRED_LINKS):
        yield (link.id, link.source, link.target or "", link.state), link


def _total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _counted(kinds: Iterable[str], items: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(kinds, 0) | Counter(items)


_LINK_STATES = [state for state in State if state is not State.UNUSED]

_SERVICE: ScopeOf[ClusterSnapshot, ClusterSnapshot] = ScopeOf((), lambda s: [((), s)])
_PROCESS: ScopeOf[ClusterSnapshot, AgentUsage] = ScopeOf((), lambda s: [((), s.usage)], prefix="process_")
_AGENT: ScopeOf[ClusterSnapshot, AgentStatus] = ScopeOf(
    ("agent", "host"), lambda s: [((agent.url, agent.host or ""), agent) for agent in s.agents]
)
_SOURCE: ScopeOf[ClusterSnapshot, SourceStatus] = ScopeOf(
    ("source",), lambda s: [((source.name,), source) for source in s.sources]
)
_SCORE: ScopeOf[ClusterSnapshot, NodeScore] = ScopeOf(
    ("host",), lambda s: [((score.host,), score) for score in s.scores]
)
_HOST: ScopeOf[ClusterSnapshot, FabricHost] = ScopeOf(
    ("host",), lambda s: [((name,), host) for name, host in s.fabric.hosts.items() if host.placed]
)
_MAINTENANCE: ScopeOf[ClusterSnapshot, Maintenance] = ScopeOf(
    ("host", "source"), lambda s: [((host, each.source), each) for host, each in s.maintenance.items()]
)
_GROUP: ScopeOf[ClusterSnapshot, Group] = ScopeOf(
    ("level", "group"),
    lambda s: [((g.level, g.name), g) for g in s.fabric.groups.values() if g.switches or len(g.hosts) > 1],
)
_SWITCH: ScopeOf[ClusterSnapshot, FabricSwitch] = ScopeOf(
    ("switch",), lambda s: [((name,), switch) for name, switch in s.fabric.switches.items()]
)
_UPLINKS = ScopeOf(("switch",), _uplinks)
_IMPAIRED = ScopeOf(("link", "switch", "peer", "state"), _impaired)
_STRANDED: ScopeOf[ClusterSnapshot, Stranded] = ScopeOf(
    Stranded._fields, lambda s: [(each, each) for each in s.stranded]
)
_FINDING: ScopeOf[ClusterSnapshot, Finding] = ScopeOf(
    ("check", "severity", "component", "host"),
    lambda s: [((f.check, f.severity, f.component, host_of(f.component) or ""), f) for f in s.findings],
)
_PORT_FINDING: ScopeOf[ClusterSnapshot, Finding] = ScopeOf(
    ("host", "check", "component"),
    lambda s: [
        ((host, f.check, f.component), f)
        for host, findings in s.host_findings.items()
        for f in findings
        if f.component.startswith("cable:") or f.check in OF_STRANDED_ADAPTER
    ],
)

_NODES = (
    _SCORE.gauge(
        "node_score",
        "How good the host is for a job of many hosts: 100 is healthy, 0 has no GPU that can be used.",
        lambda score: score.score,
    ),
    _SCORE.gauge("node_usable_gpus", "GPUs that a job can be given.", lambda score: score.gpus),
    _SCORE.gauge("node_free_gpus", "Usable GPUs that no workload holds.", lambda score: score.free_gpus),
    _HOST.gauge(
        "node_groups_info",
        "The host's group at each level of the fabric.",
        lambda host: {tuple(host.levels.get(level) for level in Level): 1},
        by=tuple(level.value for level in Level),
    ),
    _MAINTENANCE.gauge(
        "cluster_host_maintenance",
        "1 for a host in maintenance, even while it is off: by operator, slurm, kubernetes or gpu-operator.",
        lambda _: 1,
    ),
    _SERVICE.gauge(
        "cluster_hosts",
        "Hosts by health: ok, warning, critical, or unknown, which includes those whose agent is silent.",
        lambda s: _counted(Status, s.statuses),
        by="status",
    ),
)

_FABRIC = (
    _GROUP.gauge(
        "group_hosts", "Hosts in a group. A host that is alone is no group.", lambda g: len(g.hosts)
    ),
    _GROUP.gauge(
        "group_oversubscription_ratio",
        "The bandwidth into a group's switches from below, over that out of them.",
        lambda group: group.oversubscription,
    ),
    _SWITCH.info(
        "switch_info",
        "A switch's name, its tier (1 for a leaf), its network and its group.",
        name=lambda switch: switch.name,
        tier=lambda switch: switch.tier,
        network=lambda switch: switch.network,
        group=lambda switch: switch.group,
    ),
    _SWITCH.gauge(
        "switch_up",
        "Whether the switch works. It has no series while that is not known.",
        lambda switch: None if switch.state is State.UNKNOWN else switch.state.works,
    ),
    _STRANDED.gauge(
        "switch_stranded_adapter",
        "1 for each HCA behind a dead switch, with the device that its own agent's finding names.",
        lambda _: 1,
    ),
    _PORT_FINDING.info(
        "cluster_host_finding_info",
        "For an agent's finding on a cable: its far end, and what to do, as the fabric shows them.",
        peer=lambda finding: finding.peer,
        action=lambda finding: finding.action,
    ),
    _UPLINKS.gauge(
        "switch_uplink_bandwidth_bytes_per_second",
        "What a switch's links to the tier above can carry, one way.",
        lambda up: _total(link.bandwidth for link in up.links),
    ),
    _UPLINKS.gauge(
        "switch_uplink_expected_bandwidth_bytes_per_second",
        "The same with every link healthy.",
        lambda up: _total(link.expected_bandwidth for link in up.links),
    ),
    _UPLINKS.gauge(
        "switch_uplink_load_bytes_per_second",
        "The traffic on those links between the last two readings of the counters, up and down.",
        lambda up: {
            "up": _total(load.transmit for load in up.loads),
            "down": _total(load.receive for load in up.loads),
        },
        by="direction",
    ),
    _SERVICE.gauge(
        "switch_links",
        "Links between switches, by state.",
        lambda s: _counted(_LINK_STATES, (link.state for link in s.fabric.links.values())),
        by="state",
    ),
    _IMPAIRED.gauge(
        "switch_link_impaired_info",
        f"A link between switches that is not up. Only the first {MOST_IMPAIRED_LINKS} are listed.",
        lambda _: 1,
    ),
)

_ITSELF = (
    _SERVICE.info(
        "cluster_info",
        "The service's version, and its origin: simulated if any of its agents is, else live.",
        version=lambda _: VERSION,
        origin=lambda s: Origin.SIMULATED if s.simulated else Origin.LIVE,
    ),
    _SERVICE.gauge(
        "cluster_ready",
        "Whether every agent and source has answered or timed out since the start.",
        lambda s: s.ready,
    ),
    _SERVICE.gauge(
        "cluster_agents",
        "Agents by state: pending, up, silent, or refused because their answers are not valid.",
        lambda s: _counted(AgentState, (agent.state for agent in s.agents)),
        by="state",
    ),
    _AGENT.gauge(
        "cluster_agent_state",
        "1 for the agent's state. /v1/agents says why it is silent or refused.",
        lambda agent: {agent.state: 1},
        by="state",
    ),
    _SOURCE.gauge(
        "cluster_source_up",
        "Whether a list of agents, or a source of the fabric, could be read the last time.",
        lambda source: source.up,
    ),
    _SOURCE.gauge(
        "cluster_source_last_success_timestamp_seconds",
        "When the source last gave something new.",
        lambda source: source.last_success,
    ),
    _PROCESS.gauge("start_time_seconds", "When the service started.", lambda usage: usage.start_time),
    _PROCESS.counter("cpu_seconds_total", "CPU time of the service.", lambda usage: usage.cpu_seconds),
    _PROCESS.gauge("resident_memory_bytes", "Resident memory of the service.", lambda u: u.resident_bytes),
)

SECTIONS: dict[str, tuple[Metric, ...]] = {
    "Hosts": _NODES,
    "Fabric": _FABRIC,
    # Declared once, for the agent. Here they gain the host, where the component is a host or its cable.
    "Findings": tuple(
        Metric(each.name, each.kind, each.help, _FINDING, each.get, each.by)
        for each in findings.METRICS
        if "check" in each.scope.labels
    ),
    "Jobs": jobs.METRICS,
    "History": history.METRICS,
    "Agents and sources": _ITSELF,
}
METRICS = tuple(metric for metrics in SECTIONS.values() for metric in metrics)
