"""Claims and device taints, on real kube-apiserver and kube-scheduler with the slices of a real node."""

import contextlib
import json

import pytest
from msgspec.structs import replace

from railwatch.agent.topology.graph import State
from support.agents import railwatch
from support.clusters import finding, running_cluster, stand_ins
from support.dra import (
    ADAPTERS,
    GPUS,
    add_claiming_pod,
    add_classes,
    allocated,
    captured_devices,
    publish,
    tainted_devices,
)
from support.fleets import Fleet
from support.kubernetes import DEVICE_TAINT_RULES, DRA, api_server
from support.schedulers import fabric_flag
from support.waiting import until

ON = "--kubernetes-publish=device-taints"
NODE = "gpu000"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes"), device_taints=True) as running:
        add_classes(running)
        yield running


@pytest.fixture
def fleet():
    return Fleet(4, per_leaf=2)


@pytest.fixture
def gpus():
    return captured_devices("aws-p4d", GPUS)


@pytest.fixture
def kube(server, fleet, gpus):
    """Only the first node has devices."""
    server.clear()
    for name in fleet.names:
        server.add_node(name, gpus=0)
    publish(server, NODE, GPUS, gpus)
    return server


@pytest.fixture
def agents(fleet, gpus):
    """The first one's GPUs, and its first adapter, are those of the capture."""
    graph = fleet.graph(NODE)
    identities = {
        f"gpu{number}": {"uuid": device["attributes"]["uuid"]["string"], "pci_address": None}
        for number, device in enumerate(gpus)
    } | {fleet.adapters[0]: {"pci_address": "0000:10:1b.0"}}
    with stand_ins(fleet) as running:
        nodes = tuple(replace(each, **identities.get(each.id, {})) for each in graph.nodes)
        running[NODE].serve(topology=replace(graph, nodes=nodes))
        yield running


@pytest.fixture
def service(kube, fleet, agents, tmp_path):
    @contextlib.contextmanager
    def start(*flags):
        own = (f"--kubeconfig={kube.kubeconfig}", "--readmit-after=0s", "--agent-timeout=4s")
        with running_cluster(tmp_path, agents.flag, fabric_flag(tmp_path, fleet), *own, *flags) as cluster:
            until(lambda: metric(cluster, "up"))
            yield cluster
        assert "Traceback" not in cluster.log.read_text()

    return start


def metric(cluster, name, **labels):
    return cluster.scrape().value(f"railwatch_scheduler_{name}", scheduler="kubernetes", **labels)


def state(kube):
    """The tainted nodes, and the tainted devices."""
    return [name for name, node in kube.nodes().items() if node["spec"].get("taints")], tainted_devices(kube)


def event(kube, reason):
    return until(lambda: [each["message"] for each in kube.events() if each["reason"] == reason])[0]


def why_pending(kube, pod):
    return until(lambda: kube.pod(pod)["status"].get("conditions"))[0]["message"]


def test_a_claim_skips_the_bad_gpu_until_it_has_recovered(kube, agents, service):
    agents[NODE].report(finding("gpu_lost", "gpu0"))
    with service(ON) as cluster:
        assert "from gpu-0: gpu_lost" in event(kube, "DeviceTainted")
        assert state(kube) == ([], [f"{NODE}/gpu-0"])
        with kube.scheduler(cluster.url):
            add_claiming_pod(kube, "seven", 7)
            assert allocated(kube, "seven") == [f"gpu-{number}" for number in range(1, 8)]
            add_claiming_pod(kube, "eighth", 1)
            assert "cannot allocate all claims" in why_pending(kube, "eighth")
            agents[NODE].report()
            assert allocated(kube, "eighth") == ["gpu-0"]
        assert state(kube) == ([], [])
    assert f"taint {NODE}" not in cluster.log.read_text()


def test_a_claim_is_refused_a_broken_node_and_a_jobs_claims_stay_together(kube, fleet, gpus, agents, service):
    agents[NODE].report(finding())
    with service() as cluster, kube.scheduler(cluster.url):
        add_claiming_pod(kube, "refused", 1)
        assert f"railwatch: {NODE}: gpu_lost" in why_pending(kube, "refused")
        tolerations = [{"key": "railwatch.io/fault", "operator": "Exists"}]
        add_claiming_pod(kube, "test", 1, spec={"tolerations": tolerations})
        kube.add_pod("no-gpu", gpus=0, spec={"affinity": only_on(NODE)})
        assert kube.node_of("test") == kube.node_of("no-gpu") == NODE
        kube.delete_pods()

        for name in fleet.names[1:]:
            publish(kube, name, GPUS, gpus)
        job = {
            "labels": {"job-name": "j"},
            "annotations": {"railwatch.io/pods": "2", "railwatch.io/priority": "1"},
        }
        for name in ("j-0", "j-1"):
            add_claiming_pod(kube, name, 8, **job)
        assert sorted(map(kube.node_of, ("j-0", "j-1"))) == fleet.groups[1]
        until(lambda: [job["hosts"] for job in cluster.json("/v1/jobs")["jobs"]] == [fleet.groups[1]])


def only_on(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def test_a_claims_size_decides_whether_a_node_with_seven_good_gpus_will_do(kube, agents, service):
    def score(pod):
        answer = cluster.post("/v1/kubernetes/prioritize", {"Pod": kube.pod(pod), "NodeNames": [NODE]})
        return json.loads(answer.body)[0]["Score"]

    graph = agents[NODE].graph
    nodes = tuple(replace(each, state=State.FAILED) if each.id == "gpu0" else each for each in graph.nodes)
    agents[NODE].serve(topology=replace(graph, nodes=nodes))
    add_claiming_pod(kube, "seven", 7)
    add_claiming_pod(kube, "eight", 8)
    with service() as cluster:
        until(lambda: score("seven") > score("eight") == 0)


def test_rules_follow_their_parts_and_a_wider_fault_taints_the_node(kube, fleet, gpus, agents, service):
    def becomes(nodes, *devices):
        until(lambda: state(kube) == (nodes, [f"{NODE}/{device}" for device in devices]))

    publish(kube, NODE, ADAPTERS, captured_devices("aws-p4d", ADAPTERS))
    adapter = fleet.adapters[0]
    gpu, cable = (
        finding("gpu_remap_failed", "gpu2"),
        finding("port_down", f"cable:{adapter}/1", device=adapter),
    )
    agents[NODE].report(gpu, cable)
    with service(ON):
        becomes([], "gpu-2", "pci-0000-10-1b-0")
        agents[NODE].report(gpu, finding("driver_hung", "node"))
        becomes([NODE], "gpu-2")
        assert "the fault is not one device's" in event(kube, "Tainted")
        agents[NODE].report(gpu)
        becomes([], "gpu-2")

    agents[NODE].stop()
    with service(ON) as cluster:  # it has only the rule to go by
        kube.request("DELETE", f"{DRA}/resourceslices/{NODE}-{ADAPTERS}-1")
        shifted = [device | {"name": f"gpu-{number}"} for number, device in enumerate(gpus[1:])]
        mig = {"name": "gpu-1-mig-1g5gb-19-0", "attributes": {"parentUUID": gpus[2]["attributes"]["uuid"]}}
        publish(kube, NODE, GPUS, [*shifted, mig], generation=2)
        becomes([], "gpu-1", mig["name"])
        assert metric(cluster, "excluded_nodes") == 1
    assert railwatch("cleanup", f"--kubeconfig={kube.admin_kubeconfig}").returncode == 0
    assert state(kube) == ([], [])


def test_devices_and_nodes_share_one_cap(kube, fleet, agents, service):
    agents[NODE].report(finding("gpu_lost", "gpu0"))
    with service(ON) as cluster:
        until(lambda: tainted_devices(kube))
    agents["gpu001"].report(finding(since=1.0))
    with service(ON) as cluster:
        assert "at most 1 of 4" in event(kube, "ExclusionCapReached")
        assert (state(kube), metric(cluster, "held_back_nodes")) == (([], [f"{NODE}/gpu-0"]), 1)
        agents[NODE].report()
        until(lambda: state(kube) == (["gpu001"], []))
        assert "no ResourceSlice lists the faulty device" in event(kube, "Tainted")


def test_a_dry_run_names_the_device_and_writes_nothing(kube, agents, service):
    agents[NODE].report(finding("gpu_lost", "gpu5"))
    with service("--dry-run=device-taints") as cluster:
        until(lambda: metric(cluster, "pending_changes", action="device-taints"))
        assert metric(cluster, "pending_changes", action="taint") == 0
    assert f"would taint the device {GPUS}/{NODE}/gpu-5: gpu_lost" in cluster.log.read_text()
    assert (state(kube), kube.events()) == (([], []), [])


def test_where_a_rule_would_not_hold_the_node_is_tainted(kube, agents, service):
    def tainted_because(reason):
        assert reason in event(kube, "Tainted")
        agents[NODE].report()
        until(lambda: state(kube) == ([], []))
        kube.request("DELETE", "/api/v1/namespaces/default/events")

    with service(ON):
        graph = agents[NODE].graph
        hung = tuple(
            replace(each, state=State.UNKNOWN) if each.id == "gpu6" else each for each in graph.nodes
        )
        agents[NODE].serve(topology=replace(graph, nodes=hung))
        agents[NODE].report(finding(since=1.0))  # gpu_lost inhibits the hang that it causes
        tainted_because("the fault is not one device's")
        agents[NODE].serve(topology=graph)

        status = f"/api/v1/nodes/{NODE}/status"
        kube.request("PATCH", status, {"status": {"capacity": {"nvidia.com/gpu": "8"}}})
        agents[NODE].report(finding(since=2.0))
        tainted_because("a device plugin hands out its GPUs")
        kube.request("PATCH", status, {"status": {"capacity": {"nvidia.com/gpu": "0"}}})

        role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/railwatch-device-taints"
        rules = kube.request("GET", role)["rules"]
        kube.request("PATCH", role, {"rules": [rule | {"verbs": ["list", "watch"]} for rule in rules]})
        try:
            agents[NODE].report(finding(since=3.0))
            until(lambda: state(kube) == ([NODE], []))
        finally:
            kube.request("PATCH", role, {"rules": rules})


def test_a_rule_of_ours_that_has_lost_its_selector_is_deleted_and_anothers_is_left(kube, agents, service):
    taint = {"key": "example.org/own", "effect": "NoSchedule"}
    theirs = {"deviceSelector": {"driver": GPUS, "pool": NODE, "device": "gpu-7"}, "taint": taint}
    kube.request("POST", DEVICE_TAINT_RULES, {"metadata": {"name": "theirs"}, "spec": theirs})
    agents[NODE].report(finding("gpu_lost", "gpu0"))
    expected = [f"{NODE}/gpu-0", f"{NODE}/gpu-7"]
    with service(ON):
        until(lambda: tainted_devices(kube) == expected)
        ours = kube.request("GET", DEVICE_TAINT_RULES)["items"][0]["metadata"]["name"]
        kube.request("PATCH", f"{DEVICE_TAINT_RULES}/{ours}", {"spec": {"deviceSelector": {"pool": None}}})
        until(lambda: tainted_devices(kube) == expected)
