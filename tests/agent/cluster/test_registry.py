"""Whom the service believes. Agents' answers are handed in as bytes."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.cluster.registry import TargetRegistry
from railwatch.agent.cluster.state import ClusterState
from railwatch.agent.cluster.stored import NOTHING_STORED
from railwatch.agent.metrics.cluster.snapshot import AgentState
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.topology.graph import Mark, State, mark
from railwatch.collectors.common.clock import ManualClock
from support.clusters import answer, documents_of, finding, report_of
from support.fleets import Fleet
from support.placers import score_of

FLEET = Fleet(8, per_leaf=4, neighbours=True)


class Bench:
    def __init__(self):
        self.clock = ManualClock()
        self.view = ClusterState(ClusterSettings(), self.clock, NOTHING_STORED)
        self.registry = TargetRegistry(self.view, self.clock)

    def hear(self, address, graph):
        agent = self.registry.add(f"http://{address}:9450")
        self.registry.receive(agent, answer(**documents_of(graph)))
        return agent

    def join(self):
        async def once():
            running = asyncio.create_task(self.view.run())
            await self.view.settled()
            running.cancel()

        asyncio.run(once())
        return self.view.fabric


@pytest.fixture
def bench():
    return Bench()


def posing_as(name, machine):
    return replace(FLEET.graph(machine), host=name)


def edited(edit):
    body = json.loads(answer(**documents_of(FLEET.graph("gpu001"))))
    edit(body, *(body[name]["document"] for name in ("topology", "findings", "workloads")))
    return json.dumps(body).encode()


def close_a_loop(_, graph, *__):
    link = next(e for e in graph["edges"] if e["source"].startswith("switch") and e["kind"] == "pcie")
    other = next(n["id"] for n in graph["nodes"] if n["kind"] == "pcie_switch" and n["id"] != link["source"])
    link["target"] = other
    next(e for e in graph["edges"] if e["source"] == other)["target"] = link["source"]


INVALID = {
    "not an agent's answer": b"<html>It works!</html>",
    "not an agent's answer: it is nested too deeply": b'{"x":' + b"[" * 100_000,
    "answer: it has schema 2": edited(lambda body, *_: body.update(schema=2)),
    "schema 2, but": edited(lambda _, graph, *__: graph.update(schema=2)),
    "findings: it has schema 0": edited(lambda _, __, report, ___: report.update(schema=0)),
    "no vertex 'nowhere'": edited(lambda _, graph, *__: graph["edges"][0].update(target="nowhere")),
    "loops": edited(close_a_loop),
    "used twice": edited(lambda _, graph, *__: graph["nodes"].append(graph["nodes"][3])),
    "negative or absurd": edited(lambda _, graph, *__: graph["edges"][0].update(bandwidth=-1)),
    "findings: must be a list": edited(lambda _, __, report, ___: report.update(findings="none")),
    "more than 1024 values": edited(lambda _, graph, *__: graph["nodes"].extend([{}] * 2000)),
    "different hosts": edited(lambda _, __, report, ___: report.update(host="gpu000")),
    "not a host's name": edited(lambda _, *documents: [each.update(host="a\nb") for each in documents]),
    "'' is not a host's name": edited(lambda _, *documents: [each.pop("host") for each in documents]),
    "has no document": b'{"schema": 1}',
    "etag": edited(lambda body, *_: body["findings"].update(etag="a&wait=9m")),
    "findings: more than": answer(findings=report_of(FLEET.graph("gpu001"), *[finding()] * 3000)),
    "already reports for that host": answer(**documents_of(posing_as("gpu000", "gpu001"))),
    "which gpu000 has": answer(**documents_of(posing_as("gpu001", "gpu000"))),
}


@pytest.mark.parametrize("cause", INVALID)
def test_an_invalid_answer_makes_its_own_host_unknown_and_touches_no_other(bench, cause):
    bench.hear("10.0.0.1", FLEET.graph("gpu000"))
    agent = bench.hear("10.0.0.2", FLEET.graph("gpu001"))
    other, score = bench.view.hosts["gpu000"], score_of(bench.view.placer, "gpu000")

    bench.registry.receive(agent, INVALID[cause])

    assert agent.status.state == "refused"
    assert cause in agent.status.detail
    assert (bench.view.hosts["gpu001"].fresh, bench.view.hosts["gpu001"].status) == (False, "unknown")
    assert bench.view.hosts["gpu000"] is other
    assert score_of(bench.view.placer, "gpu000") == score
    assert {name: host.state for name, host in bench.join().hosts.items()} == {
        "gpu000": "up",
        "gpu001": "unknown",
    }

    bench.registry.receive(agent, answer(**documents_of(FLEET.graph("gpu001"))))
    assert (agent.status.state, bench.view.hosts["gpu001"].status) == ("up", "ok")


def test_a_part_of_the_documents_does_not_make_a_silent_host_known(bench):
    agent = bench.hear("10.0.0.1", graph := FLEET.graph("gpu000"))
    bench.registry.fail(agent, AgentState.SILENT, "connection refused")
    bench.registry.receive(agent, answer(findings=report_of(graph)))
    assert "lacks the topology document" in agent.status.detail
    assert bench.view.hosts["gpu000"].status == "unknown"


def test_the_agent_whose_address_is_the_name_wins_whoever_came_first(bench):
    impostor = bench.hear("10.0.0.9", posing_as("gpu000", "gpu005"))
    rightful = bench.hear("gpu000.example.org", FLEET.graph("gpu000"))
    assert (impostor.status.state, impostor.status.host, rightful.status.state) == ("refused", None, "up")
    assert bench.view.placer.place(FleetRequest(gpus=1)).hosts[0].gpu_uuids[0].startswith("GPU-00000000")
    assert bench.hear("gpu005", FLEET.graph("gpu005")).up


def test_another_machine_cannot_make_a_silent_host_healthy_but_the_host_may_move(bench):
    bench.registry.fail(bench.hear("10.0.0.1", FLEET.graph("gpu000")), AgentState.SILENT, "timeout")
    assert not bench.hear("10.0.0.9", posing_as("gpu000", "gpu005")).up
    assert bench.view.hosts["gpu000"].status == "unknown"
    assert bench.hear("10.0.0.2", FLEET.graph("gpu000")).up


def test_a_new_pod_takes_over_from_the_old_one(bench):
    old = bench.hear("10.0.0.1", FLEET.graph("gpu000"))
    old.listed = False
    assert bench.hear("10.0.0.2", FLEET.graph("gpu000")).up
    bench.registry.remove(old)
    bench.registry.forget_orphans(0)
    assert bench.view.hosts["gpu000"].fresh


def test_an_agent_that_keeps_changing_its_name_is_one_host(bench):
    agent = bench.hear("10.0.0.1", FLEET.graph("gpu000"))
    for name in "abc":
        bench.registry.receive(agent, answer(**documents_of(posing_as(name, "gpu000"))))
    assert list(bench.view.hosts) == list(bench.join().hosts) == ["c"]


def test_an_adapter_may_be_moved_to_another_host(bench):
    graph = FLEET.graph("gpu000")
    bench.hear(
        "10.0.0.1", mark(graph, [Mark(each.id, "adapter_missing", State.DOWN) for each in graph.adapters])
    )
    assert bench.hear("10.0.0.2", posing_as("gpu001", "gpu000")).up


def test_a_host_that_is_no_longer_listed_is_unknown_and_later_forgotten(bench):
    bench.registry.remove(bench.hear("10.0.0.1", FLEET.graph("gpu000")))
    bench.clock.advance(99)
    bench.registry.forget_orphans(100)
    assert bench.view.hosts["gpu000"].status == "unknown"
    bench.clock.advance(1)
    bench.registry.forget_orphans(100)
    assert (bench.view.hosts, bench.join().hosts, bench.view.placer.scores().hosts) == ({}, {}, ())


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        if key not in ("cpus", "cores"):
            yield value, key
            if isinstance(value[key], list | dict):
                yield from places(value[key])


ODD = [None, True, -1, 0, 1 << 62, 1e300, 1e-300, "", "gpu0", "node", "mlx5_0/1", "down", "é/%\x00", [], {}]


@settings(max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 1 << 20), st.sampled_from(ODD)), min_size=1, max_size=2))
def test_no_damage_to_an_answer_raises_or_hurts_the_others(edits):
    def damage(body, *_):
        everywhere = list(places(body))
        for place, value in edits:
            holder, key = everywhere[place * 7919 % len(everywhere)]
            holder[key] = value

    bench = Bench()
    for name in ("gpu000", "gpu002", "gpu003"):
        bench.hear(name, FLEET.graph(name))
    bench.registry.receive(agent := bench.registry.add("http://10.0.0.2"), edited(damage))
    fabric = bench.join()

    assert "raised" not in agent.status.detail
    assert not bench.view.aggregate.failure
    assert fabric.hosts["gpu000"].levels == fabric.hosts["gpu002"].levels | {"nvlink": "nvlink-gpu000"}
    assert score_of(bench.view.placer, "gpu000").score == 100
    assert len(bench.view.placer.place(FleetRequest(gpus=24)).hosts) >= 3
