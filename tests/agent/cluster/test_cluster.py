"""The service inside a caller's event loop, as a demo runs it."""

import asyncio
import contextlib
import socket
import threading

import aiohttp
import pytest
from aiohttp import web

from railwatch.agent.cluster import watcher
from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.declared_jobs import DeclaredJobs
from railwatch.agent.cluster.pacing import Turns
from railwatch.agent.cluster.process import served
from railwatch.agent.cluster.view import Plugin
from railwatch.agent.placement.cluster.request import DeclaredJob
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.values import Address
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.web.responses import HttpError
from railwatch.agent.web.server import listen
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError
from support.clusters import answer, documents_of, finding, stand_ins
from support.fleets import Fleet
from support.waiting import eventually


@pytest.fixture
def fleet():
    return Fleet(8, per_leaf=4, neighbours=True)


@pytest.fixture
def agents(fleet):
    with stand_ins(fleet) as agents:
        yield agents


@contextlib.asynccontextmanager
async def client_of(cluster):
    async def call(method, path, **body):
        async with session.request(method, path, json=body or None) as response:
            json = response.content_type == "application/json"
            return response.status, await (response.json() if json else response.text())

    with listen(Address("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with served(cluster, listener), aiohttp.ClientSession(url) as session:
            yield call


async def test_it_is_ready_only_once_its_list_and_every_agent_have_been_heard(agents):
    lists, held = asyncio.Queue(), asyncio.Event()

    async def discovery():
        while True:
            if isinstance(item := await lists.get(), Exception):
                raise item
            yield item

    async def why_not():
        status, problem = await call("GET", "/readyz")
        assert status == 503
        return problem["error"]

    async def hold(_):
        await held.wait()

    cluster = Cluster(ClusterSettings(), Plugin(discoveries={"endpoints": discovery}))
    async with client_of(cluster) as call:
        assert await why_not() == "not ready: endpoints has not answered yet"
        lists.put_nowait(CollectorError("connection refused"))
        await eventually(lambda: cluster.sources.statuses()[0].up is False)
        assert await why_not() == "not ready: endpoints cannot be read: connection refused"

        agents["gpu007"].instead = hold
        lists.put_nowait([agent.url for agent in agents.values()])
        await eventually(lambda: len(cluster.fleet.hosts) == 7)
        assert await why_not() == "not ready: waiting for 1 agent of 8"
        assert (await call("POST", "/v1/placements", gpus=8))[0] == 503
        assert (await call("GET", "/healthz"))[0] == 200
        assert "railwatch_node_score" not in (await call("GET", "/metrics"))[1]

        await asyncio.to_thread(agents["gpu007"].stop)
        await cluster.fleet.changed(-1)
        _, scores = await call("GET", "/v1/scores")
        assert [each["host"] for each in scores["hosts"]] == [f"gpu00{n}" for n in range(7)]

        lists.put_nowait(RuntimeError("a bug"))
        await eventually(lambda: cluster.sources.statuses()[0].up is False)
        assert len(cluster.registry.statuses()) == 8
        assert (await call("GET", "/readyz"))[0] == 200


async def test_a_list_that_never_answers_does_not_keep_the_other_agents_from_being_served(agents):
    async def discovery():
        yield await asyncio.Future()

    settings = ClusterSettings(agents=agents.urls, agent_timeout=2)
    cluster = Cluster(settings, Plugin(discoveries={"endpoints": discovery}))
    async with client_of(cluster) as call:
        await cluster.fleet.changed(-1)
        assert "endpoints cannot be read" in (await call("GET", "/v1/findings"))[1]["blind_spots"]


async def test_names_are_looked_up_and_a_dead_name_server_holds_up_no_scrape(agents, monkeypatch):
    released, asked, real = threading.Event(), set(), socket.getaddrinfo

    def look_up(host, *rest, **options):
        if host.endswith(".invalid"):
            asked.add(host)
            released.wait()
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return real("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    named = agents["gpu000"].url.replace("127.0.0.1", "gpu000.test")
    cluster = Cluster(ClusterSettings(agents=(named, "n[1-40].invalid")))
    async with client_of(cluster) as call:
        try:
            await eventually(lambda: len(asked) == 16 and cluster.fleet.hosts)
            assert 'railwatch_cluster_agents{state="up"} 1' in (await call("GET", "/metrics"))[1]
        finally:
            released.set()
        await cluster.fleet.changed(-1)
        assert {each.detail for each in cluster.registry.statuses()} == {"", "its name does not resolve"}


async def test_an_agent_that_ignores_the_wait_is_not_asked_without_pause(agents, monkeypatch):
    async def not_modified(_):
        return web.Response(status=304)

    monkeypatch.setattr(watcher, "_PERIOD", 3600)
    agent, cluster = (
        agents["gpu000"],
        Cluster(ClusterSettings(agents=agents.urls, agent_timeout=3600, load_interval=1e9)),
    )
    async with client_of(cluster):
        await cluster.fleet.changed(-1)
        agent.instead = not_modified
        agent.report(finding())
        await eventually(lambda: len(agent.requests) > 20)
        agents["gpu001"].report(finding())
        await eventually(lambda: cluster.fleet.hosts["gpu001"].findings)
        await cluster.fleet.settled()
        assert len(agent.requests) == 21


async def test_a_plugin_that_fails_is_started_again_and_affects_nothing_else(agents):
    starts = []

    async def publisher():
        starts.append(1)
        raise OSError("the scheduler is down")

    cluster = Cluster(ClusterSettings(agents=agents.urls), Plugin(tasks={"publisher": publisher}))
    async with client_of(cluster) as call:
        await eventually(lambda: len(starts) > 1)
        await cluster.fleet.changed(-1)
        assert (await call("POST", "/v1/placements", gpus=64))[0] == 200


async def test_a_dead_leaf_is_one_finding_that_lists_the_adapters_behind_it(fleet, agents):
    cluster, scans = Cluster(ClusterSettings(agents=agents.urls)), []
    cluster.fleet.update_source("simulated", fleet.scan())
    cluster.fleet.scanners.append(lambda: scans.append(1))
    async with client_of(cluster) as call:
        await cluster.fleet.changed(-1)
        groups = cluster.fleet.fabric.groups
        agents.refresh(fleet.kill_switch(leaf := fleet.leaf(1, 0)))
        await eventually(lambda: scans)
        cluster.fleet.update_source("simulated", fleet.scan())
        await eventually(lambda: [each.check for each in cluster.fleet.fabric_findings] == ["switch_down"])

        _, metrics = await call("GET", "/metrics")
        assert f'railwatch_switch_up{{switch="{leaf}"}} 0\n' in metrics
        assert (
            f'railwatch_switch_stranded_adapter{{switch="{leaf}",host="gpu004",device="mlx5_0"}} 1' in metrics
        )
        assert cluster.fleet.fabric.groups == groups


async def test_names_that_were_published_before_are_kept(agents):
    cluster = Cluster(ClusterSettings(agents=agents.urls))
    cluster.fleet.remember({f"gpu00{number}": {"leaf": "rack-a"} for number in range(4)})
    async with client_of(cluster):
        await cluster.fleet.changed(-1)
        assert cluster.fleet.fabric.hosts["gpu002"].levels["leaf"] == "rack-a"


async def test_hosts_are_still_followed_when_the_fabric_cannot_be_worked_out(agents, monkeypatch):
    cluster = Cluster(ClusterSettings(agents=agents.urls))
    async with client_of(cluster) as call:
        await cluster.fleet.changed(-1)
        monkeypatch.setattr(FabricTracker, "fabric", lambda _: 1 / 0)
        agents["gpu001"].report(finding())
        await eventually(lambda: cluster.fleet.aggregate.failure)
        _, report = await call("GET", "/v1/findings")
        assert [each["host"] for each in report["findings"]] == ["gpu001"]
        assert report["blind_spots"] == ["the fabric's checks failed with ZeroDivisionError"]
        assert len(cluster.fleet.fabric.hosts) == 8


async def test_a_declared_job_counts_until_it_is_withdrawn_or_its_time_is_up(fleet, agents):
    async def jobs():
        return [job["name"] for job in (await call("GET", "/v1/jobs"))[1]["jobs"]]

    async def expired():
        return not await jobs()

    cluster = Cluster(ClusterSettings(agents=agents.urls, accept_jobs=True, job_lifetime=2))
    cluster.fleet.update_source("simulated", fleet.scan())
    async with client_of(cluster) as call:
        await cluster.fleet.changed(-1)
        request = {"gpus": 48, "exclude": ["gpu000", "gpu004"]}
        job = {"name": "ml/big", "hosts": fleet.names, "bandwidth": 4e11, "priority": 9}
        told = await call("POST", "/v1/placements", **request, running=[job])
        untold = await call("POST", "/v1/placements", **request)
        assert told != untold

        assert await call("POST", "/v1/jobs", **job) == (200, job)
        assert await call("POST", "/v1/placements", **request) == told
        assert (await call("DELETE", "/v1/jobs/ml%2Fbig"))[0] == 200
        assert (await call("DELETE", "/v1/jobs/ml%2Fbig"))[0] == 404
        assert await call("POST", "/v1/placements", **request) == untold

        await call("POST", "/v1/jobs", **job)
        assert await jobs() == ["ml/big"]
        await eventually(expired)


async def test_declared_jobs_are_bounded():
    published = []
    jobs = DeclaredJobs(60, published.append)
    for number in range(1024):
        jobs.declare(DeclaredJob(name=str(number), hosts=("gpu000",) * 64))
    jobs.declare(DeclaredJob(name="7", hosts=("gpu001",) * 64))
    with pytest.raises(HttpError, match=r"^name: 1024 jobs"):
        jobs.declare(DeclaredJob(name="one more", hosts=()))
    with pytest.raises(HttpError, match=r"^hosts: "):
        jobs.declare(DeclaredJob(name="7", hosts=("gpu001",) * 65))
    assert len(published[-1]) == 1024


async def test_a_burst_of_answers_lets_other_work_through():
    turns, order = Turns(), []

    async def take_in():
        async with turns.take():
            order.append("answer")

    async def request():
        for _ in range(5):  # it is accepted, read, handled and written in separate passes
            await asyncio.sleep(0)
        order.append("request")

    await asyncio.gather(*(take_in() for _ in range(1000)), request())
    assert order.index("request") <= 5


async def test_the_time_that_an_agent_waits_for_its_turn_is_not_its_silence(monkeypatch):
    class Busy:
        @contextlib.asynccontextmanager
        async def take(self):
            clock.advance(60)
            yield

    class Client:
        async def get(self, _url, path, _query, seconds):
            allowed.append(seconds)
            if len(allowed) == 3:
                raise asyncio.CancelledError
            return answer(**documents_of(Fleet(1).graph("gpu000"))) if path == "/v1/changes" else None

    clock, allowed = ManualClock(), []
    monkeypatch.setattr(watcher, "time", clock)
    registry = Cluster(ClusterSettings()).registry
    context = watcher.WatchContext(Client(), registry, Busy(), print, timeout=30, load_interval=10)
    with pytest.raises(asyncio.CancelledError):
        await watcher.AgentWatcher(registry.add("http://gpu000"), context).run()
    assert allowed[2] == pytest.approx(30)  # for the poll after the first answer and the load


async def test_a_probe_tells_a_stranger_no_cause(tmp_path):
    async def discovery():
        yield await asyncio.Future()

    (tmp_path / "token").write_text("0123456789abcdef")
    settings = ClusterSettings(bearer_token_file=tmp_path / "token", agent_timeout=3600)
    async with client_of(Cluster(settings, Plugin(discoveries={"private": discovery}))) as call:
        assert await call("GET", "/readyz") == (503, {"schema": 1, "error": "not ready: /v1/agents says why"})
