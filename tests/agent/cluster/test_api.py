import gzip
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import networkx
import pytest
from openapi_spec_validator import validate
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from railwatch.agent.metrics.cluster.catalogue import METRICS
from railwatch.agent.topology.cluster.write import write_fabric
from railwatch.agent.topology.graph import Mark, State, mark
from support.agents import fetch, railwatch
from support.clusters import documents_of, finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.needs import REPOSITORY
from support.prometheus import promtool
from support.waiting import until


@pytest.fixture(scope="module")
def fleet():
    return Fleet(16, per_leaf=8)


@pytest.fixture(scope="module")
def agents(fleet):
    with stand_ins(fleet) as agents:
        yield agents


@pytest.fixture(scope="module")
def scan_file(fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "fabric.json"
    path.write_text(write_fabric(fleet.fabric(), "json"))
    return path


@pytest.fixture(scope="module")
def cluster(agents, scan_file):
    with running_cluster(scan_file.parent, agents.flag, f"--fabric-file={scan_file}") as cluster:
        yield cluster


def placed(cluster, **request):
    response = cluster.post("/v1/placements", request)
    assert response.status == 200, response.body
    return json.loads(response.body)


def hosts_of(placement):
    return [host["host"] for host in placement["hosts"]]


def test_every_route_of_the_description_answers(cluster):
    description = cluster.json("/openapi.json")
    validate(description)
    gets = {path: methods["get"] for path, methods in description["paths"].items() if "get" in methods}
    assert gets.keys() >= {
        "/",
        "/metrics",
        "/healthz",
        "/readyz",
        "/v1/topology",
        "/v1/findings",
        "/v1/scores",
    }
    del gets["/v1/diagnosis"]  # it needs a job
    del gets["/v1/hosts/{host}/status"]  # it needs a real agent
    for path, operation in gets.items():
        response = cluster.get(path.format(host="gpu003"))
        assert response.status == 200, path
        assert response.headers.get_content_type() in operation["responses"]["200"]["content"], path


def test_all_that_is_simulated_says_so(cluster):
    own = [f"/v1/hosts/gpu003/{name}" for name in ("topology", "findings", "workloads")]
    for path in ("/v1/topology", "/v1/findings", "/v1/scores", "/v1/load", *own):
        assert cluster.json(path)["simulated"] is True, path
    assert placed(cluster, gpus=16)["simulated"] is True
    assert cluster.json("/page/changes")["overview"]["document"]["simulated"] is True
    assert cluster.scrape().value("railwatch_cluster_info", origin="simulated") == 1


def test_the_fabric_loads_in_networkx(cluster):
    graph = networkx.node_link_graph(cluster.json("/v1/topology"), edges="edges")
    assert networkx.shortest_path_length(graph, "host:gpu000", "host:gpu007") == 2
    assert networkx.shortest_path_length(graph, "host:gpu000", "host:gpu008") == 4


def test_a_fault_wakes_a_long_poll_moves_placement_and_is_repaired(cluster, agents, fleet):
    job = hosts_of(placed(cluster, gpus=32))
    tag, hurt = cluster.get("/v1/findings").headers["ETag"], job[1]
    assert cluster.get("/v1/findings?wait=50ms", If_None_Match=tag).status == 304
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.get, "/v1/findings?wait=50s", If_None_Match=tag)
        graph = mark(fleet.graph(hurt), [Mark("gpu3", "gpu_lost", State.FAILED)])
        agents[hurt].serve(**documents_of(graph, finding("gpu_lost", "gpu3")))
        report = json.loads(waiting.result().body)

    assert report["status"] == "critical"
    assert [(f["host"], f["scope"], f["component"]) for f in report["findings"]] == [(hurt, "host", "gpu3")]
    assert hurt not in hosts_of(placed(cluster, gpus=32))
    (replacement,) = placed(cluster, gpus=32, repair=job)["repair"]["replacements"]
    assert replacement["old"] == hurt
    scrape = cluster.scrape()
    assert scrape.value("railwatch_node_score", host=hurt) < 100
    assert scrape.value("railwatch_node_usable_gpus", host=hurt) == 7
    assert scrape.value("railwatch_cluster_hosts", status="critical") == 1
    assert scrape.select("railwatch_finding") == [], "its agent pages for it"

    agents[hurt].serve(**documents_of(fleet.graph(hurt)))
    until(lambda: cluster.get("/v1/findings").headers["ETag"] == tag)


def test_what_a_workload_holds_is_not_offered(cluster, agents):
    first = hosts_of(placed(cluster, gpus=8))[0]
    agents[first].run_jobs("slurm:812")
    until(lambda: cluster.json(f"/v1/hosts/{first}/workloads")["workloads"])
    assert first not in hosts_of(placed(cluster, gpus=120))
    refusal = cluster.post("/v1/placements", {"gpus": 128})
    assert refusal.status == 409
    agents[first].run_jobs()
    until(lambda: cluster.post("/v1/placements", {"gpus": 128}).status == 200)


def test_a_slow_uplink_in_a_rewritten_file_names_the_job_that_it_hurts(cluster, agents, fleet, scan_file):
    healthy, link = scan_file.read_text(), fleet.uplinks(fleet.leaf(0, 2))[0]
    for host in ("gpu001", "gpu009"):
        agents[host].run_jobs("slurm:812")
    agents["gpu010"].run_jobs("slurm:813")
    fleet.slow_uplink(link)
    scan_file.write_text(write_fabric(fleet.fabric(), "json"))

    (found,) = until(lambda: cluster.json("/v1/findings")["findings"])

    assert (found["check"], found["component"], found["host"]) == ("uplink_slow", link, None)
    assert (found["scope"], found["workloads"]) == ("fabric", ["slurm:812"])
    scrape = cluster.scrape()
    assert scrape.value("railwatch_finding_info", component=link, workloads="slurm:812") == 1
    assert scrape.by("link", "railwatch_switch_link_impaired_info") == {link: 1}
    leaf = {"switch": fleet.leaf(0, 2)}
    assert scrape.value("railwatch_switch_uplink_expected_bandwidth_bytes_per_second", **leaf) == 16 * 50e9
    assert scrape.value("railwatch_switch_uplink_bandwidth_bytes_per_second", **leaf) == 15.25 * 50e9
    assert scrape.value("railwatch_node_score", host="gpu000") < scrape.value(
        "railwatch_node_score", host="gpu008"
    )

    fleet.heal()
    scan_file.write_text(healthy)
    for agent in agents.values():
        agent.run_jobs()
    until(lambda: cluster.json("/v1/findings")["status"] == "ok")


def test_metrics_pass_promtool_and_come_as_openmetrics(cluster):
    checked = promtool("check", "metrics", input=cluster.get("/metrics").body)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    response = cluster.get("/metrics", Accept="application/openmetrics-text", Accept_Encoding="gzip")
    families = {f.name: f for f in text_string_to_metric_families(gzip.decompress(response.body).decode())}
    assert [s.value for s in families["railwatch_group_hosts"].samples if s.labels["level"] == "leaf"] == [
        8,
        8,
    ]
    assert len({metric.name for metric in METRICS}) == len(METRICS)


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/v1/placements", {"gpus": "many"}, 400, "gpus"),
        ("/v1/placements", {"gpus": 0}, 400, "gpus"),
        ("/v1/placements", {"gups": 8}, 400, "gups"),
        ("/v1/placements", {"gpus": 9, "gpus_per_host": 2}, 400, "gpus_per_host"),
        ("/v1/placements", {"exclude": ["a"] * 20_000}, 400, "exclude"),
        ("/v1/placements", {"among": ["a" * 300]}, 400, "among[0]"),
        ("/v1/placements", {"running": [{"name": "a", "hosts": [], "bandwidth": -1}]}, 400, "bandwidth"),
        ("/v1/placements", {"near": ["nowhere"]}, 400, "near"),
        ("/v1/placements", {"fabric": "nowhere"}, 400, "fabric"),
        ("/v1/placements", b'{"gpus": ', 400, "body"),
        ("/v1/placements", b'{"name": "\xff"}', 400, "body"),
        ("/v1/placements", b" " * ((1 << 20) + 1), 413, "body: larger than the limit of 1048576"),
        ("/v1/kubernetes/filter", {"Pod": {}, "NodeNames": [1]}, 400, "NodeNames"),
        ("/v1/kubernetes/prioritize", b'{"x":' + b"[" * 100_000, 400, "body"),
        ("/v1/jobs", {"name": "a", "hosts": []}, 403, "--accept-jobs"),
        ("/v1/scores", {}, 405, "Method"),
        ("/v1/findings?wait=soon", None, 400, "wait"),
        ("/v1/hosts/nobody/topology", None, 404, "host: no agent has reported 'nobody'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_the_name_of_its_field(cluster, path, body, status, named):
    response = cluster.get(path) if body is None else cluster.post(path, body)
    assert response.status == status
    assert named in json.loads(response.body)["error"]


def test_a_body_of_unknown_length_is_cut_off_at_the_limit(cluster):
    assert fetch(cluster.url + "/v1/placements", iter([b" " * 65536] * 17)).status == 413


def test_replicas_give_the_same_answers(cluster, agents, scan_file, tmp_path):
    backwards = f"--agents={','.join(reversed(agents.urls))}"
    with running_cluster(tmp_path, backwards, f"--fabric-file={scan_file}") as replica:
        for path in ("/v1/topology", "/v1/findings", "/v1/scores"):
            assert replica.get(path).body == cluster.get(path).body, path
        assert placed(replica, gpus=40) == placed(cluster, gpus=40)


def test_the_example_in_the_manual_runs(cluster):
    example = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/cluster.md").read_text(), re.DOTALL)[1]
    command = [sys.executable, "-c", example, cluster.url]
    printed = subprocess.run(
        command, capture_output=True, text=True, env={"no_proxy": "*"}, check=True
    ).stdout
    *ranks, repair = printed.splitlines()
    assert [line.split()[1] for line in ranks] == ["gpu002", "gpu003", "gpu004"]
    assert "'replacements': []" in repair


def test_the_fabric_command_reads_it(cluster):
    printed = railwatch("fabric", "--cluster", cluster.url, "--format", "slurm-tree").stdout
    assert "Nodes=gpu[000-007]" in printed
    assert "Nodes=gpu[008-015]" in printed
