"""What the cluster service knows again after a restart."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.stored import decode
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.topology.graph import State
from support.clusters import stand_ins
from support.fleets import Fleet
from support.jobs import activity_update, workload
from support.waiting import eventually

SAMPLE = Path(__file__).with_name("cluster-state-version-1.json")
FILE = "cluster-state.json"
AT_ONCE = ("settle=0s", "collector_grace=0s")


@contextlib.asynccontextmanager
async def service(folder, fleet=None, urls=(), source="scan", **settings):
    cluster = Cluster(ClusterSettings(agents=urls, state_dir=folder, threshold=AT_ONCE, **settings))
    if fleet:
        cluster.fleet.update_source(source, fleet.scan())
    async with cluster.running():
        await cluster.fleet.changed(-1)
        yield cluster


def findings(cluster):
    return {(each.check, each.component): each.since for each in cluster.fleet.fabric_findings}


async def break_a_spine(folder, fleet):
    async with service(folder, fleet) as cluster:
        fleet.kill_switch(fleet.spine(0))
        cluster.fleet.update_source("scan", fleet.scan())
        await cluster.fleet.settled()
        return findings(cluster)


async def test_a_dead_spine_keeps_its_finding_and_its_time(tmp_path):
    fleet = Fleet(32)
    before = await break_a_spine(tmp_path, fleet)
    assert list(before) == [("switch_down", fleet.spine(0))]
    for _ in range(2):
        async with service(tmp_path, fleet) as cluster:
            assert findings(cluster) == before


async def test_a_spine_that_dies_while_the_service_is_stopped_is_found(tmp_path):
    fleet = Fleet(32)
    async with service(tmp_path, fleet) as cluster:
        assert not findings(cluster)
    fleet.kill_switch(fleet.spine(1))
    async with service(tmp_path, fleet) as cluster:
        assert list(findings(cluster)) == [("switch_down", fleet.spine(1))]


async def test_a_scan_that_fails_after_the_restart_resolves_nothing(tmp_path):
    before = await break_a_spine(tmp_path, Fleet(32))
    cluster = Cluster(ClusterSettings(state_dir=tmp_path))
    cluster.fleet.note_attempt("scan", "no port is active", 60)
    async with cluster.running():
        await cluster.fleet.changed(-1)
        assert findings(cluster) == before


async def test_what_a_source_that_is_no_longer_configured_showed_is_dropped(tmp_path):
    fleet = Fleet(32)
    await break_a_spine(tmp_path, fleet)
    async with service(tmp_path, fleet, source="another") as cluster:
        assert not findings(cluster)


async def test_a_dead_host_keeps_its_name_its_place_and_its_finding(tmp_path):
    with stand_ins(Fleet(4)) as agents:
        async with service(tmp_path, urls=agents.urls) as cluster:
            agents["gpu002"].stop()
            while not findings(cluster):
                await cluster.fleet.changed(cluster.fleet.revision)
            before, levels = findings(cluster), cluster.fleet.fabric.hosts["gpu002"].levels
        assert list(before) == [("agent_silent", "host:gpu002")]

        async with service(tmp_path, urls=agents.urls) as cluster:
            assert findings(cluster) == before
            host = cluster.fleet.fabric.hosts["gpu002"]
            assert (host.state, host.levels) == (State.UNKNOWN, levels)
            agents["gpu002"].start()
            while findings(cluster):
                await cluster.fleet.changed(cluster.fleet.revision)
            assert cluster.fleet.hosts["gpu002"].fresh


async def test_a_host_that_is_no_longer_listed_is_forgotten_in_time(tmp_path):
    with stand_ins(Fleet(4)) as agents:
        async with service(tmp_path, urls=agents.urls):
            pass
        async with service(tmp_path, urls=agents.urls[:3]) as cluster:
            assert "gpu003" in cluster.fleet.fabric.hosts
            cluster.registry.forget_orphans(0)
            await cluster.fleet.settled()
            assert list(cluster.fleet.fabric.hosts) == ["gpu000", "gpu001", "gpu002"]


async def test_a_second_replica_reads_the_folder_and_writes_once_the_first_has_gone(tmp_path):
    fleet = Fleet(32)
    async with service(tmp_path, fleet):
        second = Cluster(ClusterSettings(state_dir=tmp_path))
    fleet.kill_switch(fleet.spine(0))
    second.fleet.update_source("scan", Fleet(32).scan())
    second.fleet.update_source("scan", fleet.scan())
    async with second.running():
        await second.fleet.changed(-1)
    assert [each.check for each in decode((tmp_path / FILE).read_bytes()).active].count("switch_down") == 1


@pytest.mark.parametrize(
    ("content", "kept_as"),
    [(b'{"version": 1, "baseline": 3', f"{FILE}.damaged-*"), (b'{"version": 2}', FILE)],
)
async def test_a_file_that_cannot_be_used_is_kept_and_stops_nothing(tmp_path, content, kept_as):
    (tmp_path / FILE).write_bytes(content)
    async with service(tmp_path, Fleet(4)) as cluster:
        assert len(cluster.fleet.fabric.hosts) == 4
    assert [path.read_bytes() for path in tmp_path.glob(kept_as)] == [content]


async def test_version_1_opens(tmp_path):
    shutil.copy(SAMPLE, tmp_path / FILE)
    stored = json.loads(SAMPLE.read_text())
    (spine,) = (each for each in stored["active"] if each["check"] == "switch_down")
    cluster = Cluster(ClusterSettings(state_dir=tmp_path))
    cluster.fleet.note_attempt("scan", "no port is active", 60)
    async with cluster.running():
        await cluster.fleet.changed(-1)
        assert findings(cluster) == {("switch_down", spine["component"]): spine["since"]}
        assert list(cluster.fleet.fabric.hosts) == list(stored["hosts"])


async def test_a_slow_job_is_the_same_finding_after_a_restart(tmp_path):
    fleet, found = Fleet(3), []
    for _ in range(2):
        cluster = Cluster(ClusterSettings(state_dir=tmp_path, threshold=("stall=1s", "sustained=1s")))
        for host, recent in zip(fleet.names, ({}, {}, {"utilization": 0.5}), strict=True):
            update = activity_update(host, workload("slurm:812", recent=recent))
            cluster.fleet.update_host(update._replace(tags={}, graph=fleet.graph(host)))
        async with cluster.running():
            await eventually(lambda state=cluster.fleet: state.job_findings)
            found += cluster.fleet.job_findings
    assert (found[0].culprit_host, found[0]) == ("gpu002", found[1])
