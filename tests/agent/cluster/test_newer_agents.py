"""The service as a process, watching a stand-in for an agent of some later release."""

import json

import msgspec
import pytest

from railwatch.agent.topology.graph import Mark, State, mark
from support.clusters import documents_of, finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until

FLEET = Fleet(8, per_leaf=4, neighbours=True)
HOST = "gpu001"
LOST = finding(reason="off_bus", observed=7, expected=8, unit="GPUs", fingerprint="f00d")


def part(documents, name):
    graph = documents["topology"]
    return next(each for each in (*graph["nodes"], *graph["edges"]) if each["id"] == name)


def add_finding(documents, **fields):
    documents["findings"]["findings"].insert(0, msgspec.to_builtins(finding("gpu_melting", "gpu5")) | fields)


def add_dpu(documents):
    graph, above = documents["topology"], part(documents, "pcie:gpu0")
    graph["nodes"].append({"id": "dpu0", "kind": "dpu", "state": "up"})
    graph["edges"].append(above | {"id": "pcie:dpu0", "source": "dpu0"})


ADAPTER = FLEET.adapters[0]
FUTURES = {
    "the severity 'fatal' of gpu_melting": lambda d: add_finding(d, severity="fatal"),
    "the drill 'shadow' of gpu_melting": lambda d: add_finding(d, drill="shadow"),
    "the since 'today' of gpu_melting": lambda d: add_finding(d, since="today"),
    "the observed [1, 2] of gpu_melting": lambda d: add_finding(d, severity="warning", observed=[1, 2]),
    "the status 'maintenance' of the report": lambda d: d["findings"].update(status="maintenance"),
    "the state 'resetting' of gpu5": lambda d: part(d, "gpu5").update(state="resetting"),
    "the state 'training' of pcie:gpu5": lambda d: part(d, "pcie:gpu5").update(state="training"),
    f"the role 'checkpoint' of {ADAPTER}": lambda d: part(d, ADAPTER).update(role="checkpoint"),
    "the kind 'dpu' of dpu0": add_dpu,
    f"the kind 'supernic' of {ADAPTER}": lambda d: part(d, ADAPTER).update(kind="supernic"),
    "the kind 'cxl' of pcie:gpu5": lambda d: part(d, "pcie:gpu5").update(kind="cxl"),
    f"the kind 'optical' of cable:{ADAPTER}/1": lambda d: part(d, f"cable:{ADAPTER}/1").update(
        kind="optical"
    ),
}


@pytest.fixture(scope="module")
def agents():
    with stand_ins(FLEET) as agents:
        yield agents


@pytest.fixture(scope="module")
def service(agents, tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("newer"), agents.flag) as cluster:
        yield cluster


@pytest.fixture
def cluster(agents, service):
    agents[HOST].serve(**documents_of(FLEET.graph(HOST)))
    until(lambda: service.json("/v1/findings")["status"] == "ok" and not filtered(service))
    return service


def serve(agents, cluster, edit, *findings):
    graph = mark(FLEET.graph(HOST), [Mark(each.component, each.check, State.DOWN) for each in findings])
    documents = json.loads(msgspec.json.encode(documents_of(graph, *findings)))
    edit(documents)
    agents[HOST].serve(**documents)
    until(lambda: cluster.json("/v1/findings")["status"] != "ok")
    return cluster.json(f"/v1/hosts/{HOST}/findings")


def filtered(cluster):
    answer = cluster.post("/v1/kubernetes/filter", {"Pod": {}, "NodeNames": FLEET.names})
    return json.loads(answer.body)["FailedAndUnresolvableNodes"]


def score(cluster):
    return next(each for each in cluster.json("/v1/scores")["hosts"] if each["host"] == HOST)


@pytest.mark.parametrize("value", FUTURES)
def test_a_lost_gpu_is_listed_and_its_node_excluded_whatever_else_is_unknown(agents, cluster, value):
    report = serve(agents, cluster, FUTURES[value], LOST)

    assert report["status"] == "critical"
    assert report["blind_spots"] == [f"the cluster service cannot read {value}"]
    listed = cluster.json("/v1/findings")["findings"]
    assert (
        msgspec.to_builtins(LOST) | {"workloads": [], "host": HOST, "scope": "host", "stale": False} in listed
    )
    assert until(lambda: filtered(cluster)) == {
        HOST: f"railwatch: {HOST}: gpu_lost: gpu3: gpu_lost (simulated)"
    }


@pytest.mark.parametrize("value", FUTURES)
def test_what_cannot_be_read_is_neither_healthy_nor_a_reason_to_exclude(agents, cluster, value):
    assert serve(agents, cluster, FUTURES[value])["status"] == "unknown"

    report = cluster.json("/v1/findings")
    assert report["unknown_hosts"] == [HOST]
    assert report["blind_spots"] == [f"upgrade this service to read all of 1 host: {HOST}"]
    assert {each["state"] for each in cluster.json("/v1/agents")["agents"]} == {"up"}
    assert not filtered(cluster)


def test_a_finding_of_unknown_severity_is_still_listed(agents, cluster):
    report = serve(agents, cluster, lambda d: add_finding(d, severity="fatal"))
    assert [(each["check"], each["severity"]) for each in report["findings"]] == [("gpu_melting", "warning")]


def test_a_gpu_in_an_unknown_state_is_not_placed_and_the_others_are(agents, cluster):
    serve(agents, cluster, lambda d: part(d, "gpu5").update(state="resetting"))
    placed = json.loads(cluster.post("/v1/placements", {"gpus": 7, "among": [HOST]}).body)
    assert sorted(placed["hosts"][0]["gpus"]) == [0, 1, 2, 3, 4, 6, 7]
    assert cluster.post("/v1/placements", {"gpus": 8, "among": [HOST]}).status == 409


def test_an_unread_graph_still_counts_when_only_the_findings_change(agents, cluster):
    serve(agents, cluster, add_dpu)
    agents[HOST].serve(findings=documents_of(FLEET.graph(HOST), finding(severity="warning"))["findings"])
    until(lambda: cluster.json("/v1/findings")["findings"])
    assert cluster.json(f"/v1/hosts/{HOST}/findings")["status"] == "unknown"
    assert 0 < score(cluster)["score"] < 100


def test_new_fields_cost_nothing(agents, cluster):
    def add_fields(documents):
        for each in (*documents.values(), part(documents, "gpu3"), documents["findings"]["findings"][0]):
            each["warranty"] = {"board": "1650"}

    assert serve(agents, cluster, add_fields, LOST)["blind_spots"] == []
