from concurrent.futures import ThreadPoolExecutor

import pytest

from railwatch.agent.cluster.page.overview import MOST_FINDINGS
from railwatch.agent.health.finding import Severity
from railwatch.agent.topology.graph import Load
from railwatch.collectors.readings.fabric import SwitchCounters, SwitchPort
from support.clusters import finding, running_cluster, stand_ins
from support.fed_cluster import fed_cluster
from support.fleets import Fleet
from support.waiting import until


@pytest.fixture
def cluster():
    with fed_cluster(Fleet(8, per_leaf=4, spines=2)) as cluster:
        yield cluster


def document(cluster, name, **query):
    return cluster.json("/page/changes", **query)[name]["document"]


def overview_when(cluster, condition):
    return until(lambda: condition(overview := document(cluster, "overview")) and overview)


def test_a_long_poll_brings_only_what_has_changed(cluster):
    tags = {name: each["etag"] for name, each in cluster.json("/page/changes").items() if name != "schema"}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(cluster.json, "/page/changes", wait="50s", **tags)
        cluster.run_job("slurm:7", ["gpu001"])
        assert waiting.result().keys() == {"schema", "overview"}


def test_a_dead_leaf_is_one_fault_and_another_dead_port_is_still_listed(cluster):
    fleet = cluster.fleet
    fleet.pull_cable("gpu006", rail=0)
    for host in (hurt := [*fleet.kill_switch(fleet.leaf(0, 0)), "gpu006"]):
        cluster.report(host, finding("port_down", "cable:mlx5_0/1", device="mlx5_0"))
    cluster.change(hurt)
    overview = overview_when(cluster, lambda o: "switch_down" in [each["check"] for each in o["findings"]])
    assert [each["part"] for each in overview["findings"]] == [fleet.leaf(0, 0), fleet.cable("gpu006", 0)]
    assert [host["name"] for host in overview["hosts"] if host["state"] == "critical"] == hurt


def test_a_silent_host_is_unknown_and_counts_no_gpus(cluster):
    cluster.do(lambda fleet: fleet.silence("gpu002"))
    hosts = overview_when(cluster, lambda overview: overview["hosts"][2]["state"] == "unknown")["hosts"]
    assert [host["free"] for host in hosts] == [8, 8, 0, 8, 8, 8, 8, 8]
    assert document(cluster, "node", host="gpu002")["fresh"] is False


def test_a_flood_of_findings_is_cut_short_and_counted_and_leaves_no_job_looking_healthy(cluster):
    last = (finding(name, severity=Severity.WARNING, workloads=("slurm:7",)) for name in ("a", "b"))
    cluster.report("gpu000", *(finding(f"check{number}") for number in range(498)), *last)
    overview = overview_when(cluster, lambda overview: overview["findings"])
    assert (len(overview["findings"]), overview["total_findings"]) == (MOST_FINDINGS + 1, 500)
    assert overview["findings"][-1]["workloads"] == ["slurm:7"]


def test_an_uplink_has_its_jobs_and_the_errors_of_both_its_ports(cluster):
    cluster.run_job("slurm:inside", ["gpu000", "gpu001"])
    cluster.run_job("slurm:across", ["gpu003", "gpu004"])
    link = cluster.fleet.uplinks(cluster.fleet.leaf(0, 2))[0]
    ends = [tuple(end.split("/")) for end in link.removeprefix("link:").split("-")]
    ports = {end: SwitchPort(counters={"symbol_error": 3, "port_xmit_wait": 9}) for end in ends}
    cluster.do(lambda fleet: fleet.update_counters("scan", SwitchCounters(ports=ports)))
    part = until(lambda: (part := document(cluster, "part", select=link))["errors"] and part)
    assert (part["errors"], part["workloads"]) == ({"symbol_error": 6}, ["slurm:across"])


def test_a_host_shows_what_only_the_cluster_can_see_of_it(cluster):
    cluster.change(cluster.fleet.swap_cables(("gpu001", 0), ("gpu001", 1)))
    findings = until(lambda: document(cluster, "node", host="gpu001")["findings"]["findings"])
    assert {(each["check"], each["component"]) for each in findings} == {
        ("cable_wrong_rail", "cable:mlx5_0/1"),
        ("cable_wrong_rail", "cable:mlx5_3/1"),
    }


def test_a_host_and_its_leaf_are_as_busy_as_their_busiest_cable(cluster):
    loads = {"mlx5_0/1": Load(5e9, 25e9), "mlx5_3/1": Load(10e9, 0)}
    cluster.do(lambda fleet: fleet.update_load("gpu000", loads))
    leaf = cluster.fleet.leaf
    assert cluster.json("/page/traffic")["busiest"] == {"host:gpu000": 0.5, leaf(0, 0): 0.5, leaf(0, 1): 0.2}


def test_a_large_fleet_sends_the_cables_of_the_open_group_alone():
    with fed_cluster(Fleet(10, per_leaf=2, spines=2)) as cluster:
        assert document(cluster, "wiring")["cables"] == []
        wiring = document(cluster, "wiring", group=document(cluster, "overview")["groups"][1]["name"])
    assert {cable["source"] for cable in wiring["cables"]} == {"host:gpu002", "host:gpu003"}
    assert len(wiring["links"]) == 8 * 2 * 2  # leaves, spines, cables


def test_hosts_that_nothing_places_come_in_groups_that_can_be_drawn():
    with fed_cluster(Fleet(33), scanned=False) as cluster:
        assert [host["group"] for host in document(cluster, "overview")["hosts"]] == ["~1"] * 32 + ["~2"]


def test_a_name_that_nothing_has_is_no_error(cluster):
    assert document(cluster, "node", host="absent") == {"name": "absent", "cables": []}
    assert document(cluster, "part", select="cable:%ff/")["cables"] == []
    assert document(cluster, "wiring", group="absent")["groups"] == []
    assert cluster.json("/page/vitals", host="absent") is None


def test_an_agent_that_has_no_vitals_gives_null(tmp_path):
    with stand_ins(Fleet(1)) as agents, running_cluster(tmp_path, agents.flag) as cluster:
        assert cluster.json("/page/vitals?host=gpu000") is None
