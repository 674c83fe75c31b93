"""What the cluster service reads: lists of agents, their answers, requests, and the schedulers' objects."""

import asyncio
import json
from functools import cache

import msgspec
from aiohttp.test_utils import make_mocked_request
from msgspec.structs import replace
from yarl import URL

from fuzz.target import Target, as_file, text
from fuzz.targets.web import no_error_logged
from railwatch.agent.cluster.answers import read_live_stats, read_loads, read_update
from railwatch.agent.cluster.api import ClusterApi
from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.page import detail_views
from railwatch.agent.cluster.page.overview import overview
from railwatch.agent.cluster.schedulers.action_log import ActionLog
from railwatch.agent.cluster.schedulers.kubernetes import objects
from railwatch.agent.cluster.schedulers.kubernetes.api import ApiError, KubernetesClient, decode
from railwatch.agent.cluster.schedulers.kubernetes.changes import condition_change, label_change
from railwatch.agent.cluster.schedulers.kubernetes.claims import size_of
from railwatch.agent.cluster.schedulers.kubernetes.devices import (
    Device,
    Rule,
    devices_in,
    slice_of,
    stored_rule,
)
from railwatch.agent.cluster.schedulers.kubernetes.discovery import targets_of
from railwatch.agent.cluster.schedulers.kubernetes.extender import Extender, ExtenderArgs
from railwatch.agent.cluster.schedulers.kubernetes.informer import Informer, _Event
from railwatch.agent.cluster.schedulers.kubernetes.jobs import JobIndex
from railwatch.agent.cluster.schedulers.kubernetes.nodes import Nodes, state_of
from railwatch.agent.cluster.schedulers.kubernetes.pods import job_pod
from railwatch.agent.cluster.schedulers.names import HostNames
from railwatch.agent.cluster.targets import from_file_sd, from_host_list
from railwatch.agent.common.http import InvalidResponseError
from railwatch.agent.placement.cluster.request import DeclaredJob, FleetRequest
from railwatch.agent.placement.request import NoFitError
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.topology.cluster.writers.labels import label_keys
from railwatch.agent.topology.graph import NumaVertex
from railwatch.agent.web.bodies import decode_body
from railwatch.agent.web.responses import as_json
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import InputError
from support.clusters import allocations_of, answer, documents_of, finding
from support.fleets import Fleet

FLEET = Fleet(4, per_leaf=2, spines=1, cables=1, neighbours=True)
STRANGER, *OTHERS = FLEET.names
LABEL_KEYS = label_keys(())
POD = {
    "metadata": {
        "name": "w-0",
        "namespace": "ml",
        "uid": "1",
        "labels": {"job-name": "j"},
        "ownerReferences": [{"kind": "MPIJob", "name": "j"}],
        "annotations": {
            "railwatch.io/bandwidth": "12.5GB/s",
            "railwatch.io/priority": "7",
            "railwatch.io/pods": "3",
            "railwatch.io/near": "gpu001,store1",
            "railwatch.io/partition": "0x7fff",
            "leaderworkerset.sigs.k8s.io/size": "4",
        },
    },
    "spec": {
        "nodeName": "gpu001",
        "priority": 5,
        "containers": [{"resources": {"limits": {"nvidia.com/gpu": "8", "nvidia.com/mig-1g.10gb": 1}}}],
    },
}
NODE = {
    "metadata": {"name": "gpu001", "uid": "1", "resourceVersion": "9", "labels": {"railwatch.io/leaf": "a"}},
    "spec": {"taints": [{"key": "railwatch.io/fault", "effect": "NoSchedule"}], "unschedulable": False},
    "status": {
        "capacity": {"nvidia.com/gpu": "8"},
        "conditions": [{"type": "Ready", "status": "True"}, {"type": "RailwatchFault", "status": "True"}],
    },
}
SLICE = {
    "metadata": {"uid": "1"},
    "addressType": "IPv6",
    "endpoints": [{"addresses": ["fd00::7"], "nodeName": "gpu001"}],
    "ports": [{"name": "https", "port": 9450}],
}
CLAIM = {"spec": {"devices": {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}}}
DEVICES = {
    "spec": {
        "driver": "gpu.nvidia.com",
        "nodeName": "gpu001",
        "pool": {"name": "gpu001", "generation": 1},
        "devices": [{"name": "gpu-0", "attributes": {"uuid": {"string": "GPU-1"}, "numaNode": {"int": 0}}}],
    }
}
JOB = {"name": "j", "hosts": ["gpu000", "gpu003"], "bandwidth": 2.5e10, "priority": 3}
PLACEMENTS = (
    {
        "gpus": 16,
        "gpus_per_host": 8,
        "gpu_model": "H100",
        "near": ["gpu001"],
        "running": [JOB],
        "bandwidth": 1,
    },
    {"gpus": 16, "repair": ["gpu000", "gpu002"], "among": ["gpu001"], "exclude": ["gpu003"], "min_score": 1},
)
KUBECONFIG = b"""\
current-context: a
contexts: [{name: a, context: {cluster: a, user: a, namespace: ml}}]
clusters: [{name: a, cluster: {server: "http://127.0.0.1:1", insecure-skip-tls-verify: true}}]
users: [{name: a, user: {token: abc}}]
"""


def encoded(*documents):
    return [json.dumps(each).encode() for each in documents]


def are_urls(targets):
    for each in targets:
        url = URL(each)
        assert url.scheme in ("http", "https")
        assert url.host
        assert not any((url.user, url.password, url.query, url.fragment))


def small(graph):
    """One GPU and its rail, so that an edit more often meets a field that matters."""
    kept = {"node", "gpu0", FLEET.adapters[0], f"{FLEET.adapters[0]}/1"}
    while more := {e.target for e in graph.edges if e.source in kept and e.kind != "nvlink"} - kept:
        kept |= more
    edges = tuple(e for e in graph.edges if {e.source, e.target} <= kept)
    nodes = tuple(
        replace(v, cpus=v.cpus[:2], cores=v.cores[:1]) if isinstance(v, NumaVertex) else v
        for v in graph.nodes
        if v.id in kept
    )
    return replace(graph, nodes=nodes, edges=edges)


def first_answer():
    graph = small(FLEET.graph(STRANGER))
    documents = documents_of(
        graph, finding("port_down", f"cable:{FLEET.adapters[0]}/1", workloads=("slurm:1",))
    )
    return answer(
        **documents | {"workloads": replace(allocations_of(graph, "slurm:1"), sharers={"GPU-1": 2})}
    )


def newer_answer():
    known = first_answer()
    return known.replace(b'"critical"', b'"fatal"').replace(b'"kind":"adapter"', b'"kind":"dpu"', 1)


@cache
def healthy_update(host):
    return read_update(answer(**documents_of(FLEET.graph(host))))


def cluster_of(hosts):
    cluster = Cluster(ClusterSettings())
    cluster.fleet.update_source("scan", FLEET.scan())
    for host in hosts:
        cluster.registry._accept(cluster.registry.add(f"http://{host}"), healthy_update(host))
    return cluster


async def join(fleet):
    running = asyncio.create_task(fleet.run())
    await fleet.become_ready()
    running.cancel()


@cache
def sound_fleet():
    fleet = cluster_of(FLEET.names).fleet
    asyncio.run(join(fleet))
    return fleet


def extender_of(fleet):
    settings, action_log, clock = ClusterSettings(), ActionLog("kubernetes", (), ()), ManualClock()
    return Extender(fleet, Nodes(fleet, settings, action_log, clock), JobIndex(clock), settings, action_log)


def spares_the_fleet(body):
    """Whether it is believed or not, every document can be made and the other hosts can be given out."""

    async def check():
        cluster = cluster_of(OTHERS)
        fleet, api = cluster.fleet, ClusterApi(cluster)
        cluster.registry.receive(cluster.registry.add("http://10.0.0.1"), body)
        await join(fleet)
        assert all(fleet.hosts[host].fresh for host in OTHERS)
        for wanted in (
            FleetRequest(gpus=1),
            FleetRequest(gpus=24),
            FleetRequest(gpus=16, repair=tuple(OTHERS[:2])),
        ):
            as_json(fleet.placer.place(wanted))
        args = msgspec.convert({"Pod": POD, "NodeNames": list(fleet.hosts)}, ExtenderArgs)
        as_json([extender_of(fleet).filter(args), extender_of(fleet).prioritize(args)])
        snapshot = api.page.snapshot
        as_json([overview(snapshot), detail_views.wiring(snapshot, None)])
        for host in fleet.hosts.keys() - OTHERS:
            as_json([detail_views.node(snapshot, host), detail_views.part(snapshot, f"host:{host}")])
        for route in api.routes:
            if route.path in ("/metrics", "/v1/topology", "/v1/findings", "/v1/scores"):
                assert (await route.handler(request())).status == 200

    with no_error_logged():
        asyncio.run(check())


@cache
def request():
    return make_mocked_request("GET", "/")


def believable(data):
    read_update(data)
    return data


def are_rates(loads):
    assert all(0 <= (rate or 0) < 1e15 for each in loads.values() for rate in (each.transmit, each.receive))


def extend(data):
    args, extender = decode_body(data, ExtenderArgs), extender_of(sound_fleet())
    return extender.filter(args), extender.prioritize(args)


def answers_for_every_node(answers):
    filtered, scored = json.loads(as_json(answers))
    passed = filtered["NodeNames"] if filtered["Nodes"] is None else filtered["Nodes"]["items"]
    refused = filtered["FailedAndUnresolvableNodes"]
    if scored:  # a pod that needs no GPU gets no scores
        assert len(passed) == sum(each["Host"] not in refused for each in scored)
    assert all(0 <= each["Score"] <= 10 for each in scored)


def place(data):
    return sound_fleet().placer.place(decode_body(data, FleetRequest))


def can_be_declared(*jobs):
    fleet = sound_fleet()
    fleet.declare("fuzz", decode_body(as_json(jobs), list[DeclaredJob]))
    try:
        assert len(fleet.placer.place(FleetRequest(gpus=32)).hosts) == 4
    finally:
        fleet.declare("fuzz", ())


def watched(kind, keep):
    """One line of a watch, as the mirror takes it."""

    def parse(data):
        informer = Informer(None, "/objects", kind, keep, lambda: None, ActionLog("kubernetes", (), ()))
        informer._apply(decode(data, _Event))
        return informer.items

    return parse


def events(document):
    return encoded({"type": "ADDED", "object": document}, {"type": "DELETED", "object": document})


def pods_can_be_declared(members):
    jobs = JobIndex(ManualClock())
    jobs.update(members)
    can_be_declared(*jobs.declared({}))


def nodes_can_be_planned_for(states):
    fleet = sound_fleet()
    nodes = Nodes(fleet, ClusterSettings(), ActionLog("kubernetes", (), ()), ManualClock())
    nodes.update(states)
    for node in nodes.exclusions().nodes.values():
        site = fleet.fabric.hosts[STRANGER]
        as_json([label_change(node, site, False, LABEL_KEYS), condition_change(node, None, False, "now")])


def rules_select_one_device(slices):
    for device, part in devices_in(slices.values()).items():
        selector = Rule("gpu001", part, device).document("why")["spec"]["deviceSelector"]
        assert all(selector[field] for field in ("driver", "pool", "device"))


def pair(data):
    hosts, _, nodes = text(data).partition("\n")
    return set(hosts.split(",")), set(nodes.split(","))


def no_host_is_paired_twice(names):
    hosts, nodes = names
    pairs = HostNames(hosts).pair(nodes)
    assert len(set(pairs.values())) == len(pairs)
    assert all(pairs[name] == name for name in hosts & nodes)
    assert all(
        node.lower().partition(".")[0] == host.lower().partition(".")[0] for node, host in pairs.items()
    )


TARGETS = [
    Target(
        "agent_list",
        lambda data: from_host_list(text(data)),
        [b"gpu[01-03,7]:9450, [fd00::7]:1 https://login.example/gpu1"],
        (InputError,),
        are_urls,
        regressions=[b"[fd00" + b":0" * 20 + b"]", "[fd\uff11::7]:1".encode(), b"a[1-9999]," * 300],
        examples=60,
    ),
    Target(
        "file_sd",
        lambda data: from_file_sd(data, "file"),
        [
            b'[{"targets": ["gpu1:9450", "[::1]"], "labels": {"__scheme__": "https", "rack": "7"}}]',
            b"- targets: &a [a, 'http://b/c']\n  labels: {rack: !!int 7, day: 2024-01-02}\n- targets: *a\n",
        ],
        (InputError,),
        are_urls,
        regressions=[
            b'[{"targets": ["a"], "labels": {"__scheme__": "http://me:secret@b/"}}]',
            *(b"- !!%b ''" % tag for tag in (b"bool", b"int", b"timestamp")),
            b"- &a {targets: [%b]}\n" % (b"a," * 200) + b"- *a\n" * 2000,
        ],
        examples=60,
    ),
    Target(
        "changes",
        believable,
        [first_answer(), newer_answer()],
        (InvalidResponseError,),
        spares_the_fleet,
        examples=25,
    ),
    Target(
        "load",
        read_loads,
        [b'{"schema": 1, "seconds": 10, "edges": {"cable:mlx5_0/1": {"transmit": 1e9, "receive": 2}}}'],
        (InvalidResponseError,),
        are_rates,
        examples=60,
    ),
    Target(
        "vitals",
        read_live_stats,
        [b'{"schema":1,"age":1,"interval":5,"loads":{},"errors":{"a":{"b":1}},"gpus":{"gpu0":{"power":7}}}'],
        (InvalidResponseError,),
        as_json,
        examples=60,
    ),
    Target(
        "extender",
        extend,
        encoded(
            {"Pod": POD, "NodeNames": [*FLEET.names, "GPU001.org"]}, {"Pod": POD, "Nodes": {"items": [NODE]}}
        ),
        (InputError,),
        answers_for_every_node,
        regressions=[b'{"Pod": {}, "Nodes": {"items": [{"spec": "\xc3"}]}}'],
    ),
    Target("placement", place, encoded(*PLACEMENTS), (InputError, NoFitError), as_json),
    Target(
        "job",
        lambda data: decode_body(data, DeclaredJob),
        encoded(JOB),
        (InputError,),
        can_be_declared,
        examples=60,
    ),
    Target(
        "pod",
        watched(objects.Pod, job_pod),
        events(POD),
        (ApiError,),
        pods_can_be_declared,
        regressions=events(POD | {"spec": POD["spec"] | {"nodeName": "x" * 254}}),
        examples=60,
    ),
    Target(
        "node",
        watched(objects.NodeObject, lambda node: state_of(node, LABEL_KEYS)),
        events(NODE),
        (ApiError,),
        nodes_can_be_planned_for,
        regressions=[b'{"type": "ERROR", "object": {}}'],
        examples=60,
    ),
    Target(
        "resource_claim",
        watched(objects.ResourceClaim, size_of),
        events(CLAIM),
        (ApiError,),
        lambda claims: as_json([each.name for each in claims.values()]),
        examples=40,
    ),
    Target(
        "resource_slice",
        watched(objects.ResourceSlice, slice_of),
        events(DEVICES),
        (ApiError,),
        rules_select_one_device,
        examples=60,
    ),
    Target(
        "device_taint_rule",
        watched(objects.DeviceTaintRule, stored_rule),
        events(Rule("gpu001", frozenset({"gpu-1"}), Device("gpu.nvidia.com", "a", "gpu-0")).document("why")),
        (ApiError,),
        lambda rules: as_json([each.rule.document("why") for each in rules.values() if each.rule]),
        examples=40,
    ),
    Target(
        "endpoint_slice",
        watched(objects.EndpointSlice, lambda each: each),
        events(SLICE),
        (ApiError,),
        lambda slices: targets_of(slices.values()),
        examples=60,
    ),
    Target(
        "kubeconfig", lambda data: KubernetesClient(as_file(data)), [KUBECONFIG], (InputError,), examples=15
    ),
    Target(
        "node_names",
        pair,
        [b"a,B.org,c.x,c.y,10.0.0.7\na,a.org,b,c,10"],
        (),
        no_host_is_paired_twice,
        examples=60,
    ),
]
