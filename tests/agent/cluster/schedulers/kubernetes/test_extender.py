"""The extender over HTTP, with no API server."""

import contextlib
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer
from msgspec.structs import replace

from railwatch.agent.cluster.cluster import plugins
from railwatch.agent.health.finding import Severity
from railwatch.agent.placement.cluster.request import DeclaredJob
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.agent.topology.graph import PortVertex
from railwatch.agent.web.routes import application
from support.clusters import finding, report_of
from support.fleets import Fleet
from support.schedulers import fed_view


class Scheduler:
    def __init__(self, client, view, fleet):
        self.client, self.view, self.fleet = client, view, fleet

    async def ask(self, verb, names=None, uid="1", job=None, **annotations):
        metadata = {
            "namespace": "ml",
            "uid": uid,
            "labels": job and {"job-name": job},
            "annotations": {f"railwatch.io/{name}": text for name, text in annotations.items()},
        }
        spec = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
        names = self.fleet.names if names is None else names
        args = {"Pod": {"metadata": metadata, "spec": spec}, "Nodes": None, "NodeNames": names}
        response = await self.client.post(f"/v1/kubernetes/{verb}", json=args)
        assert response.status == 200, await response.text()
        return await response.json()

    async def refused(self, *arguments, **options):
        return (await self.ask("filter", *arguments, **options))["FailedAndUnresolvableNodes"]

    async def scores(self, *arguments, **options):
        return {each["Host"]: each["Score"] for each in await self.ask("prioritize", *arguments, **options)}

    async def best(self, *arguments, **options):
        return [host for host, score in (await self.scores(*arguments, **options)).items() if score == 10]


@contextlib.asynccontextmanager
async def scheduler_of(fleet):
    async with fed_view(fleet) as view:
        settings = load(ClusterSettings, {"max_excluded": "25%", "accept_jobs": True}, {})
        routes = [route for plugin in plugins(view, settings, "http") for route in plugin.routes]
        async with TestClient(TestServer(application(routes))) as client:
            yield Scheduler(client, view, fleet)


@pytest.fixture
async def scheduler():
    async with scheduler_of(Fleet(12, per_leaf=4)) as running:
        yield running


async def test_degraded_silent_and_unheard_of_nodes_pass_and_score_lower(scheduler):
    view, names = scheduler.view, ["gpu000", "gpu001", "gpu002", "gpu003", "stranger"]
    await view.tell(scheduler.fleet.slow_cable("gpu001", 0, width=2), finding(severity=Severity.WARNING))
    await view.tell(["gpu002", "gpu003"], finding())
    view.silence("gpu002")
    await view.settled()
    answer = await scheduler.ask("filter", names)
    assert answer["NodeNames"] == ["gpu000", "gpu001", "gpu002", "stranger"]
    assert answer["FailedAndUnresolvableNodes"] == {
        "gpu003": "railwatch: gpu003: gpu_lost: gpu3: gpu_lost (simulated)"
    }
    scores = await scheduler.scores(answer["NodeNames"])
    assert scores.pop("gpu000") == 10
    assert all(0 < score < 10 for score in scores.values())


async def test_the_cap_is_of_the_fleet_and_not_of_the_nodes_on_offer(scheduler):
    await scheduler.view.tell(scheduler.fleet.names[5:], finding(since=9))
    assert list(await scheduler.refused(["gpu005.example.org"])) == ["gpu005.example.org"]
    await scheduler.view.tell(scheduler.fleet.names[:5], finding(since=1))
    assert list(await scheduler.refused()) == ["gpu005", "gpu006", "gpu007"]


async def test_whole_nodes_come_back_as_they_were_sent(scheduler):
    await scheduler.view.tell(["gpu001"], finding())
    items = [
        {"metadata": {"name": name}, "status": {"images": ["x" * 9000]}} for name in scheduler.fleet.names
    ]
    response = await scheduler.client.post(
        "/v1/kubernetes/filter", json={"Pod": {}, "Nodes": {"items": items}}
    )
    answer = await response.json()
    assert (answer["Nodes"], answer["NodeNames"]) == ({"items": [items[0], *items[2:]]}, None)


async def test_pods_that_come_before_any_is_bound_still_go_to_one_group(scheduler):
    groups = scheduler.fleet.groups
    assert await scheduler.best() == scheduler.fleet.names
    assert await scheduler.best([*groups[2], *groups[1]], job="j") == groups[1]
    assert await scheduler.best(uid="2", job="j") == groups[1]
    assert await scheduler.best(uid="3", job="other") == groups[0]


async def test_a_pod_that_had_no_choice_still_draws_the_next(scheduler):
    await scheduler.ask("filter", ["gpu009"], job="j")
    assert await scheduler.best(uid="2", job="j") == scheduler.fleet.groups[2]


async def test_a_job_that_gives_its_size_takes_the_smallest_group_that_holds_it(scheduler):
    groups = scheduler.fleet.groups
    free = [*groups[0][:2], *groups[1], *groups[2][:3]]
    assert await scheduler.best(free, job="j", pods="3") == groups[2][:3]
    assert await scheduler.best(free, uid="2", job="k") == groups[1]


async def test_a_job_that_must_spread_stays_off_the_uplinks_of_a_more_important_one():
    async with scheduler_of(Fleet(16, per_leaf=4, spines=1, cables=1)) as scheduler:
        groups = scheduler.fleet.groups
        vital = DeclaredJob(name="vital", hosts=(groups[0][0], groups[3][0]), priority=9)
        scheduler.view.declare("test", [vital])
        free = [host for group in groups for host in group[1:]]
        assert await scheduler.best(free, job="j", pods="6", priority="1") == groups[1][1:]


async def test_a_pod_stays_within_its_partition(scheduler):
    for name, key in (("gpu001", 0x8012), ("gpu002", 0x0012)):  # a full member, and a limited one
        graph = scheduler.fleet.graph(name)
        nodes = tuple(
            replace(v, partition_keys=(key,)) if isinstance(v, PortVertex) else v for v in graph.nodes
        )
        await scheduler.view.take(replace(graph, nodes=nodes), report_of(graph))
    answer = await scheduler.ask("filter", ["gpu000", "gpu001", "gpu002", "stranger"], partition="0x12")
    assert answer["NodeNames"] == ["gpu001"]
    assert "partition 0x0012" in answer["FailedAndUnresolvableNodes"]["gpu002"]
    assert (
        "railwatch.io/partition: 'blue' is not valid" in (await scheduler.refused(partition="blue"))["gpu001"]
    )


async def test_a_bad_hint_is_logged_once_and_stops_no_pod(scheduler, caplog):
    for uid in "12":
        assert await scheduler.refused(uid=uid, job="j", bandwidth="fast") == {}
        assert await scheduler.best(uid=uid, job="j", bandwidth="fast", near="nowhere")
    assert caplog.text.count("'ml/j': annotation railwatch.io/bandwidth: 'fast' is not valid") == 1


async def test_no_nodes_get_no_scores(scheduler):
    assert await scheduler.ask("prioritize", [], job="j") == []


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"NodeNames": []}, "Pod: is required"),
        ({"Pod": {}}, "NodeNames or Nodes"),
        ({"Pod": {}, "NodeNames": [7]}, "NodeNames[0]"),
        ({"Pod": {}, "NodeNames": ["x" * 254]}, "NodeNames"),
        ({"Pod": {}, "NodeNames": ["x"] * 16_385}, "more than 16384 nodes in NodeNames"),
        ({"Pod": {}, "Nodes": {"items": [{"metadata": 1}]}}, "Nodes.items"),
        ({"Pod": {"metadata": {"labels": {"a": 1}}}, "NodeNames": []}, "Pod.metadata.labels"),
        ('{"Pod": {"x": ' + "[" * 100_000, "bad request body"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 50 else "",
)
async def test_a_malformed_request_is_refused_by_field(body, named):
    async with scheduler_of(Fleet(1)) as scheduler:
        for verb in ("filter", "prioritize"):
            data = body if isinstance(body, str) else json.dumps(body)
            response = await scheduler.client.post(f"/v1/kubernetes/{verb}", data=data)
            assert response.status == 400
            assert named in (await response.json())["error"]
