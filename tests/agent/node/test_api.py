import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import networkx
import pytest
from openapi_spec_validator import validate
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from support.agents import fetch, simulated_agent
from support.waiting import until

HOSTILE = '<script>"a"\\</script>'


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with simulated_agent(folder, "dgx-h100", "--interval=500ms", hostname=HOSTILE, load="idle") as agent:
        yield agent


def test_openmetrics_with_gzip(agent):
    response = agent.get(
        "/metrics", Accept="application/openmetrics-text;version=1.0.0", Accept_Encoding="gzip"
    )
    assert response.headers["Content-Type"].startswith("application/openmetrics-text; version=1.0.0")
    assert response.headers["Content-Encoding"] == "gzip"
    families = {f.name: f for f in text_string_to_metric_families(gzip.decompress(response.body).decode())}
    labels = families["railwatch_agent_info"].samples[0].labels
    assert (labels["host"], labels["origin"]) == (HOSTILE, "simulated")


def test_every_route_of_the_description_answers(agent):
    description = agent.json("/openapi.json")
    validate(description)
    assert description["paths"].keys() >= {"/", "/healthz", "/readyz", "/v1/findings", "/otlp/v1/metrics"}
    for path, methods in description["paths"].items():
        response = agent.get(path) if "get" in methods else agent.post(path, {})
        (operation,) = methods.values()
        assert response.status == 200, path
        assert response.headers.get_content_type() in operation["responses"]["200"]["content"], path


def test_the_graph_loads_in_networkx(agent):
    graph = networkx.node_link_graph(agent.json("/v1/topology"), edges="edges")
    assert networkx.has_path(graph, "gpu0", "mlx5_11")


def test_load_changes_while_the_etags_stand(agent):
    tags = {path: agent.get(path).headers["ETag"] for path in ("/v1/topology", "/v1/findings")}
    agent.simulation.set_load("busy")
    until(lambda: agent.json("/v1/load")["edges"].get("cable:mlx5_0/1", {}).get("transmit", 0) > 1e8)
    assert agent.post("/v1/placements", {"gpus": 8}).status == 409
    agent.simulation.set_load("idle")
    until(lambda: agent.post("/v1/placements", {"gpus": 8}).status == 200)
    for path, tag in tags.items():
        assert agent.get(f"{path}?wait=100ms", If_None_Match=tag).status == 304


def test_a_long_poll_returns_with_the_change_and_placement_follows_it(agent):
    tag = agent.get("/v1/topology").headers["ETag"]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(agent.get, "/v1/topology?wait=50s", If_None_Match=tag)
        agent.simulation.inject("pcie-narrow:gpu0")
        edges = {edge["id"]: edge for edge in json.loads(poll.result().body)["edges"]}
    assert edges["pcie:gpu0"]["bandwidth"] < edges["pcie:gpu0"]["expected_bandwidth"]
    assert json.loads(agent.post("/v1/placements", {"gpus": 7}).body)["hosts"][0]["gpus"] == list(range(1, 8))
    agent.simulation.heal("pcie-narrow:gpu0")
    until(lambda: agent.get("/v1/topology").headers["ETag"] == tag)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"gpus": "two"}, 400, "gpus: must be a whole number, not text"),
        ({"gpus": 0}, 400, "gpus: must be at least 1"),
        ({"gpu": 1}, 400, "gpu: unknown field"),
        ({"gpus": 1, "busy": [99]}, 400, "99"),
        ({"gpus": 2, "mig_profile": "1g.10gb"}, 400, "gpus must be 1"),
        ({"gpus": 9}, 409, "9"),
        (b"{", 400, "bad request body"),
        (b'{"busy": ["\xff"]}', 400, "bad request body"),
        (b" " * 70000, 413, "65536"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_placement_request_is_told_why(agent, body, status, words):
    response = agent.post("/v1/placements", body)
    assert response.status == status
    assert words in json.loads(response.body)["error"]


@pytest.mark.parametrize("wait", ["soon", "-1", "1e9"])
def test_a_bad_wait_is_told_why(agent, wait):
    assert "wait:" in agent.json(f"/v1/findings?wait={wait}")["error"]


def test_nothing_that_changes_the_agent_is_on_the_network(agent):
    for path in ("/control/release", "/control/attach", "/v1/admin/accept", "/v1/admin/end-maintenance"):
        assert fetch(agent.url + path, b"{}").status == 404
