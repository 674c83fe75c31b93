"""The service as a process, following stand-in agents that misbehave over real HTTP."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from railwatch.agent.topology.graph import Load
from support.clusters import finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until


@pytest.fixture(scope="module")
def agents():
    with stand_ins(Fleet(16, per_leaf=8, neighbours=True)) as agents:
        yield agents


@pytest.fixture(scope="module")
def cluster(agents, tmp_path_factory):
    flags = "--agent-timeout=3s", "--load-interval=500ms", "--threshold=collector_grace=1s"
    with running_cluster(tmp_path_factory.mktemp("following"), agents.flag, *flags) as cluster:
        yield cluster


def status(cluster, agent):
    return next(each for each in cluster.json("/v1/agents")["agents"] if each["url"] == agent.url)


def score(cluster, host):
    return next(each for each in cluster.json("/v1/scores")["hosts"] if each["host"] == host)


def levels(cluster):
    nodes = cluster.json("/v1/topology")["nodes"]
    return {node["name"]: node["levels"] for node in nodes if node["kind"] == "host"}


def test_a_dead_agent_is_unknown_keeps_its_place_and_comes_back(cluster, agents):
    agent, before = agents["gpu000"], levels(cluster)
    agent.report(finding())
    until(lambda: cluster.json("/v1/findings")["findings"])
    agent.stop()
    until(lambda: cluster.scrape().value("railwatch_finding", check="agent_silent", host="gpu000"))

    report = cluster.json("/v1/findings")
    assert report["unknown_hosts"] == ["gpu000"]
    assert [(f["check"], f["stale"]) for f in report["findings"]] == [
        ("gpu_lost", True),
        ("agent_silent", False),
    ]
    assert status(cluster, agent)["detail"] == "connection refused"
    assert 0 < score(cluster, "gpu000")["score"] < 100
    assert cluster.json("/v1/hosts/gpu000/findings")["status"] == "unknown"
    assert cluster.json("/v1/hosts/gpu000/topology")["nodes"][0]["state"] == "unknown"
    assert levels(cluster) == before

    agent.report()
    agent.start()
    until(lambda: cluster.json("/v1/findings")["status"] == "ok")
    assert score(cluster, "gpu000")["score"] == 100


async def hang(_):
    await asyncio.Event().wait()


async def drip(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.05)


async def flood(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" " * 65536)


async def babble(request):
    request.transport.write(b"SSH-2.0-OpenSSH_9.2\r\n\r\n")
    await hang(request)


def replying(**response):
    async def reply(_):
        return web.Response(**response)

    return reply


MISBEHAVIOURS = {
    "gpu001": (hang, "silent", "no whole answer in time"),
    "gpu002": (drip, "silent", "no whole answer in time"),
    "gpu003": (replying(status=503), "silent", "answered 503"),
    "gpu004": (flood, "refused", "larger than 1 MiB"),
    "gpu005": (babble, "refused", "not HTTP"),
    "gpu006": (replying(status=404), "refused", "answered 404"),
    "gpu007": (replying(status=307, headers={"Location": "/v1/load"}), "refused", "answered 307"),
    "gpu008": (replying(text="<html>"), "refused", "not an agent's answer"),
    "gpu009": (
        replying(body=gzip.compress(b" " * (64 << 20)), headers={"Content-Encoding": "gzip"}),
        "refused",
        "not an agent's answer",
    ),
}


def test_agents_that_send_nonsense_are_reported_and_affect_nothing_else(cluster, agents):
    before = levels(cluster)
    for host, (handler, *_) in MISBEHAVIOURS.items():
        agents[host].instead = handler
    until(lambda: len(cluster.json("/v1/findings")["findings"]) == len(MISBEHAVIOURS))

    checks = {each["host"]: each["check"] for each in cluster.json("/v1/findings")["findings"]}
    for host, (_, state, cause) in MISBEHAVIOURS.items():
        assert status(cluster, agents[host])["state"] == state, host
        assert cause in status(cluster, agents[host])["detail"], host
        assert checks[host] == {"silent": "agent_silent", "refused": "agent_invalid"}[state]
    assert cluster.scrape().by("state", "railwatch_cluster_agents") == {
        "pending": 0, "up": 7, "silent": 3, "refused": 6,
    }  # fmt: skip
    assert levels(cluster) == before
    placement = json.loads(cluster.post("/v1/placements", {"gpus": 48}).body)
    assert [host["host"] for host in placement["hosts"]] == [f"gpu{n:03}" for n in range(10, 16)]
    assert "Traceback" not in cluster.log.read_text()

    for agent in agents.values():
        agent.instead = None
    until(lambda: cluster.json("/v1/findings")["status"] == "ok")


def test_load_travels_apart_and_structure_only_when_it_changes(cluster, agents):
    agent, tag = agents["gpu015"], cluster.get("/v1/topology").headers["ETag"]
    agent.requests.clear()
    agent.loads = {"cable:mlx5_0/1": Load(1e9, 2e9), "pcie:gpu0": Load(5, 5)}

    edges = until(lambda: cluster.json("/v1/load")["edges"])

    assert edges == {"cable:gpu015/mlx5_0/1": {"transmit": 1e9, "receive": 2e9}}
    assert cluster.get("/v1/topology").headers["ETag"] == tag
    polls = until(lambda: [each for each in agent.requests if each != "/v1/load"])
    assert all("topology=" in each and "wait=" in each for each in polls)


def test_an_absurd_load_is_dropped_and_its_host_stays_known(cluster, agents):
    agent = agents["gpu014"]
    agent.loads = {"cable:mlx5_0/1": Load(-1, 1e300)}
    agent.requests.clear()
    until(lambda: agent.requests.count("/v1/load") > 1)
    assert "cable:gpu014/mlx5_0/1" not in cluster.json("/v1/load")["edges"]
    assert score(cluster, "gpu014")["known"]


def test_a_file_of_agents_is_followed_and_a_half_written_one_loses_nothing(agents, tmp_path):
    def write(*hosts):
        path.write_text("- targets:\n" + "".join(f"  - {agents[host].url[7:]}\n" for host in hosts))

    def known():
        return {each["host"]: each["known"] for each in cluster.json("/v1/scores")["hosts"]}

    path = tmp_path / "agents.yml"
    write("gpu010", "gpu011")
    with running_cluster(
        tmp_path, f"--agents-file={path}", "--agent-timeout=6s", "--forget-after=1s"
    ) as cluster:
        path.write_text('[{"targets": ["127.0.')
        until(lambda: cluster.scrape().value("railwatch_cluster_source_up") == 0)
        assert "neither JSON nor YAML" in cluster.json("/v1/agents")["sources"][0]["detail"]
        assert known() == {"gpu010": True, "gpu011": True}

        write("gpu010", "gpu012")  # YAML that is cut at a line's end is still YAML
        until(lambda: "gpu012" in known())
        assert known() == {"gpu010": True, "gpu011": True, "gpu012": True}
        until(lambda: known() == {"gpu010": True, "gpu012": True})
        assert cluster.json("/v1/findings")["status"] == "ok"
