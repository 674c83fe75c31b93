"""Topologies, fabrics, placement requests and the health state: what is accepted must also be usable."""

import contextlib
import functools

import msgspec

from fuzz.target import Target, text
from railwatch.agent.health.cluster.monitor import ClusterMonitor
from railwatch.agent.health.node import stored
from railwatch.agent.health.node.monitor import NodeMonitor
from railwatch.agent.health.thresholds import TUNABLE, Thresholds, parse_thresholds
from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.topology.cluster import hostlists
from railwatch.agent.topology.cluster import write as fabric_formats
from railwatch.agent.topology.cluster.model import Declaration, Fabric
from railwatch.agent.topology.cluster.read import feed, read_fabric
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.cluster.writers.labels import label_keys
from railwatch.agent.topology.node import write as topology_formats
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.read import read_topology
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.readings.gpu import Gpu, GpuIdentity, Gpus, GpuSample
from railwatch.collectors.readings.host import Host
from railwatch.collectors.readings.node import Readings
from railwatch.collectors.readings.rdma import Adapter, Port, Rdma
from support.cabling import as_port_list, as_records, scan_of
from support.needs import REPOSITORY

WALL = 1_800_000_000.0
NOT_POSSIBLE = (InputError, NoFitError)


def fixture(path):
    return (REPOSITORY / "tests/agent" / path).read_bytes()


GRAPH = fixture("topology/node/fixtures/graph-schema-1.json")
NCCL = fixture("topology/node/fixtures/nccl.xml")
HWLOC = fixture("topology/node/fixtures/hwloc.xml")
MATRIX = fixture("topology/node/fixtures/matrix.txt")
FABRIC = fixture("topology/cluster/fabric-schema-1.json")
DECLARED = fixture("topology/cluster/declared-schema-1.yaml")
STATE = fixture("health/node/state-version-1.json")
SCAN = scan_of(
    {f"gpu00{host} mlx5_{rail}": f"leaf-a{rail}" for host in range(2) for rail in range(2)},
    [("leaf-a0", "spine0"), ("leaf-a1", "spine0")],
)


def topology(data):
    return read_topology(data, "input")


def fabric(data):
    return read_fabric(data, "input")


@functools.cache
def known_graph():
    return topology(GRAPH)


@functools.cache
def known_state():
    return stored.decode(STATE)


def readings_of(devices):
    """A machine that still has the first of these GPUs and adapters, and has lost the others."""
    gpus = [each for each in devices if each.kind == "gpu"][:1]
    adapters = [each for each in devices if each.kind == "adapter"][:1]
    return Readings(
        host=Host(boot_id=known_state().boot_id, boot_time=WALL - 3600),
        gpus=Gpus(
            devices=tuple(
                Gpu(GpuIdentity(each.uuid or "GPU-a", 0, each.pci_address or ""), sample=GpuSample())
                for each in gpus
            )
        ),
        rdma=Rdma(
            tuple(
                Adapter("mlx5_0", pci_address=each.pci_address, ports=(Port(1, 4, bandwidth=50e9),))
                for each in adapters
            )
        ),
    )


def answers(ask, *arguments):
    """A refusal is an answer too. Any other must be fit to send."""
    with contextlib.suppress(*NOT_POSSIBLE):
        answer = ask(*arguments)
        assert 0 <= answer.score <= 100
        assert msgspec.json.decode(msgspec.json.encode(answer), type=type(answer)) == answer


def placer_of(joined, graphs):
    placer = ClusterPlacer()
    placer.update_fabric(joined)
    for name, graph in graphs.items():
        placer.update_host(name, graph)
    return placer


def serves_a_cluster(tracker, graphs):
    monitor = ClusterMonitor(Thresholds())
    for name, graph in graphs.items():
        tracker.update_host(name, graph)
        monitor.update_host(name, graph)
    for seconds in (0, 3600):
        marked = monitor.assess(tracker.fabric(), WALL + seconds, seconds).fabric
    placer = placer_of(marked, graphs)
    assert all(0 <= each.score <= 100 for each in placer.scores().hosts)
    assert all(0 <= points <= 10 for points in placer.preferences(list(graphs), 1))
    answers(placer.place, FleetRequest(gpus=2, gpus_per_host=1))
    return marked


def is_usable_graph(graph):
    for write in topology_formats.WRITERS.values():
        with contextlib.suppress(InputError):
            write(graph).encode()
    assert topology(topology_formats.write_topology(graph, "json").encode()) == graph
    for request in (
        PlacementRequest(),
        PlacementRequest(gpus=2),
        PlacementRequest(gpus=len(graph.gpus) or 1),
        PlacementRequest(mig_profile="1g.10gb"),
        PlacementRequest(share_memory=1),
    ):
        answers(place, graph, request)
    joined = serves_a_cluster(FabricTracker(), {"a": graph, "b": known_graph()})
    assert fabric(fabric_formats.write_fabric(joined, "json").encode()) == joined
    GraphBuilder(corrections=graph).build(readings_of(graph.nodes))


def is_writable(joined):
    for name in fabric_formats.WRITERS:
        with contextlib.suppress(InputError):
            fabric_formats.write_fabric(joined, name).encode()
    assert fabric(fabric_formats.write_fabric(joined, "json").encode()) == joined


def is_usable_fabric(found):
    if isinstance(found, Declaration) and sum(map(len, msgspec.structs.astuple(found))) > 400:
        return  # a few bytes can rightly declare a fleet that takes seconds to lay out
    tracker = FabricTracker()
    feed(tracker, "input", found)
    is_writable(found if isinstance(found, Fabric) else tracker.fabric())
    tracker.update_scan("other", SCAN)
    hosts = list(tracker.fabric().hosts)
    serves_a_cluster(tracker, dict.fromkeys((hosts[0], hosts[-1]) if hosts else (), known_graph()))


def folds_back(names):
    assert sorted(hostlists.expand(hostlists.fold(names))) == sorted(names)


def is_placed_on_a_node(request):
    answers(place, known_graph(), request)


@functools.cache
def known_fleet():
    tracker = FabricTracker()
    feed(tracker, "declared", fabric(DECLARED))
    return placer_of(tracker.fabric(), {f"gpu00{number}": known_graph() for number in range(4)})


def is_placed_on_a_fleet(request):
    answers(known_fleet().place, request)


def is_judged(thresholds, state):
    monitor, builder = NodeMonitor(thresholds, state), GraphBuilder()
    readings = readings_of(known_state().expected.nodes)
    for seconds in (0, 3600):
        report, graph = monitor.assess(readings, builder.build(readings, monitor.expected), WALL, seconds)
        assert msgspec.json.decode(msgspec.json.encode(report), type=type(report)) == report
        assert topology(topology_formats.write_topology(graph, "json").encode()) == graph
        answers(place, graph, PlacementRequest())
        assert stored.decode(stored.encode(monitor.stored)) == monitor.stored
    monitor.accept(None)


def is_usable_state(state):
    assert stored.decode(stored.encode(state)) == state
    is_judged(Thresholds(), state)


def thresholds(data):
    """A line for each of `--threshold`, `--xid`, `--sxid` and `--expect-port-rate`."""
    items, xids, sxids, rates = (line.split(",") for line in (text(data) + "\n" * 3).split("\n")[:4])
    return parse_thresholds(
        filter(None, items),
        xids=filter(None, xids),
        sxids=filter(None, sxids),
        port_rates=filter(None, rates),
    )


def topology_target(name, seed, *regressions):
    return Target(name, topology, [seed], (InputError,), is_usable_graph, regressions, examples=40)


def fabric_target(name, seeds, *regressions):
    return Target(name, fabric, seeds, (InputError,), is_usable_fabric, regressions, examples=30)


def request_target(name, kind, seeds, invariant):
    refusals = (InputError, msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # as the routes do
    return Target(name, msgspec.json.Decoder(kind).decode, seeds, refusals, invariant)


TARGETS = [
    topology_target(
        "graph_json",
        GRAPH,
        GRAPH.replace(b'"index": 0', b'"index": 7', 1),
        GRAPH.replace(b'"memory": ', b'"memory": ' + b"9" * 400),
        GRAPH.replace(b'"host": "', rb'"host": "\u00a0[4mGPU'),
    ),
    topology_target("nccl_xml", NCCL, NCCL.replace(b'speed="', b'speed="999999')),
    topology_target("hwloc_xml", HWLOC, HWLOC.replace(b"300000", b"9" * 12)),
    topology_target("matrix", MATRIX, MATRIX.replace(b"4-7", b"4-9999")),
    fabric_target("ibnetdiscover", [as_records(SCAN).encode(), as_port_list(SCAN).encode()]),
    fabric_target(
        "slurm",
        [
            b"SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3 LinkSpeed=9\nSwitchName=top Switches=a,b\n",
            b"BlockName=nvlink-a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2\n",
            b"- topology: t\n  tree:\n    switches:\n    - switch: a\n      nodes: n[1-2]\n"
            b"- topology: b\n  block:\n    blocks:\n    - block: nvlink-a\n      nodes: n[1-2]\n",
        ],
    ),
    fabric_target("declared_fabric", [DECLARED, b"schema: 1\nretired:\n- switch:leaf-a0\n- host:gpu000\n"]),
    fabric_target("fabric_json", [FABRIC]),
    Target(
        "host_list",
        lambda data: hostlists.expand(text(data)),
        seeds=[b"gpu[000-015,020],nas", b"r[1-2]n[08-11] login1"],
        refusals=(ValueError,),
        invariant=folds_back,
        regressions=[b"gpu[000-030,020]2147483648a", b"6,1e999[0-66,53250]"],
        examples=60,
    ),
    Target(
        "label_keys",
        lambda data: label_keys(pair.partition("=")[::2] for pair in text(data).split(",")),
        seeds=[b"leaf=example.org/leaf,spine=pod"],
        refusals=(InputError,),
        invariant=lambda keys: fabric_formats.write_fabric(Fabric(), "kueue", keys=keys).encode(),
        examples=60,
    ),
    request_target(
        "node_request",
        PlacementRequest,
        [
            b'{"gpus": 1, "busy": [0]}',
            b'{"mig_profile": "1g.10gb"}',
            b'{"share_memory": 1024, "max_sharers": 2}',
        ],
        is_placed_on_a_node,
    ),
    request_target(
        "fleet_request",
        FleetRequest,
        [
            b'{"gpus": 3, "min_score": 9, "gpu_model": "A100", "exclude": ["gpu001"], "near": ["nas"]}',
            b'{"gpus": 2, "among": ["gpu000", "gpu002"], "fabric": "compute", "partition": 1}',
            b'{"gpus": 2, "repair": ["gpu000", "gpu003"], "name": "a", "bandwidth": 2e9, "priority": 1, '
            b'"running": [{"name": "b", "hosts": ["gpu001", "gpu002"], "bandwidth": 1e9, "priority": 2}]}',
        ],
        is_placed_on_a_fleet,
    ),
    Target(
        "health_state",
        stored.decode,
        seeds=[STATE],
        refusals=(InputError,),
        invariant=is_usable_state,
        regressions=[
            STATE.replace(b'"cpus":[0,', b'"cpus":[-1,'),
            STATE.replace(b'"index":1,"cpus"', b'"index":4485,"cpus"'),
            STATE.replace(b'"pci_address":"', b'"pci_address":"('),
            STATE.replace(b'"width":16', b'"width":4294967296'),
        ],
        examples=60,
    ),
    Target(
        "thresholds",
        thresholds,
        seeds=[
            b"quiet=5m,slower_share=0.5\n109=ignore,62=warning\n20034=critical\n400,mlx5_[12]=0",
            ",".join(f"{name}={each.default}" for name, each in TUNABLE.items()).encode(),
        ],
        refusals=(InputError,),
        invariant=lambda parsed: is_judged(parsed, known_state()),
        examples=60,
    ),
]
