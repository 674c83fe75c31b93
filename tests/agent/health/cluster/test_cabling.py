import re

import pytest
from msgspec.structs import replace

from railwatch.agent.health.cluster.causes import Stranded
from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.finding import Status
from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.protocol import WorkloadAllocation
from railwatch.agent.topology.cluster.read import read_fabric, read_scan
from railwatch.agent.topology.graph import EdgeKind, State
from support import needs
from support.fabric_watch import Watch
from support.fleets import Fleet


def test_the_table_shares_no_name_with_the_nodes_and_explains_only_its_own():
    assert FABRIC_CHECKS.keys().isdisjoint(CHECKS)
    assert {name for check in FABRIC_CHECKS.values() for name in check.inhibits} <= FABRIC_CHECKS.keys()


def test_the_manual_lists_every_check_with_its_severity():
    page = (needs.REPOSITORY / "docs" / "fabric-health.md").read_text()
    severities, _, rows = page.partition("## Checks")[2].partition("\n\n| Raised |")
    assert set(re.findall(r"`(\w+)`", severities)) == {
        name for name, check in FABRIC_CHECKS.items() if check.severity == "critical"
    }
    assert [name for name in FABRIC_CHECKS if f"`{name}`" not in rows.partition("\n\n")[0]] == []


def test_a_dead_leaf_is_one_finding_that_names_the_adapters_behind_it(fleet, watch):
    leaf = fleet.leaf(1, 2)
    fleet.feed(watch, fleet.kill_switch(leaf))
    assert watch.after() == watch.after(3600) == [("switch_down", leaf)]
    assert watch.last.report.status is Status.CRITICAL
    assert watch.last.stranded == tuple(Stranded(leaf, host, fleet.adapters[2]) for host in fleet.groups[1])


def test_agents_alone_show_a_dead_leaf_and_ask_for_a_scan():
    fleet = Fleet(32, neighbours=True)
    watch = Watch()
    for host in fleet.names:
        watch.update_host(host, fleet.graph(host))
    assert (watch.after(), watch.last.wants_scan) == ([], False)
    for host in fleet.kill_switch(fleet.leaf(0, 5)):
        watch.update_host(host, fleet.graph(host))
    assert (watch.after(), watch.last.wants_scan) == ([("switch_down", fleet.leaf(0, 5))], True)
    watch.after()
    assert not watch.last.wants_scan


def test_a_lost_subnet_manager_kills_no_switch(fleet, watch):
    for host in fleet.names:
        graph = fleet.graph(host)
        edges = [
            replace(e, state=State.DOWN, bandwidth=0.0, detail="no subnet manager")
            if e.kind is EdgeKind.CABLE and e.state.works
            else e
            for e in graph.edges
        ]
        watch.update_host(host, replace(graph, edges=tuple(edges)))
    assert watch.after(3600) == []


def test_a_host_with_most_of_its_leaves_dead_is_stranded_as_a_whole(fleet, watch):
    for rail in range(7):
        fleet.feed(watch, fleet.kill_switch(fleet.leaf(0, rail)))
    watch.after()
    assert {each.host for each in watch.last.stranded if each.device == "node"} == set(fleet.groups[0])


def test_a_leaf_that_is_back_outlasts_its_ports_findings_and_may_be_used(fleet, watch):
    leaf = fleet.leaf(1, 2)
    fleet.feed(watch, fleet.kill_switch(leaf))
    watch.after(60)
    fleet.feed(watch, fleet.heal())
    assert watch.after(179) == [("switch_down", leaf)]
    assert len(watch.last.stranded) == 16
    assert watch.fabric.switches[leaf].state is State.DEGRADED
    assert (watch.after(1), watch.last.stranded) == ([], ())


def test_a_switch_and_a_link_that_the_operator_retires_have_no_finding(fleet, watch):
    groups, link = watch.fabric.groups.keys(), fleet.uplinks(fleet.leaf(0, 0))[0]
    fleet.pull_uplink(link)
    fleet.feed(watch, fleet.kill_switch(fleet.spine(3)))
    assert watch.after(60) == [("switch_down", fleet.spine(3)), ("uplink_down", link)]
    for listed in (f"\n  - {fleet.spine(3)}\n  - {link}", ""):
        watch.tracker.declare(read_fabric(f"schema: 1\nretired:{listed}\n".encode(), "retired.yaml"))
        fleet.feed(watch, hosts=())
        assert (watch.after(), watch.after(3600), watch.fabric.groups.keys()) == ([], [], groups)


def test_what_an_agent_reports_itself_is_not_reported_again(fleet, watch):
    fleet.feed(watch, fleet.pull_cable("gpu003", 2) + fleet.slow_cable("gpu004", 1))
    assert watch.after(3600) == []
    watch.update_host("gpu003", None)
    watch.update_host("gpu004", None)
    assert watch.after(5) == [
        ("cable_down", fleet.cable("gpu003", 2)),
        ("cable_slow", fleet.cable("gpu004", 1)),
    ]


def test_a_port_with_a_link_that_the_scan_never_reaches_is_reported(fleet, watch):
    fleet.pull_cable("gpu003", 2)
    fleet.feed(watch, [])
    assert watch.after(119) == []
    assert watch.after(1) == [("cable_down", fleet.cable("gpu003", 2))]


def test_a_host_that_is_off_is_one_finding(fleet, watch):
    for rail in range(fleet.rails):
        fleet.pull_cable("gpu003", rail)
    fleet.feed(watch, [])
    watch.update_host("gpu003", None)
    watch.monitor.update_agent("http://gpu003:9450", "gpu003", "connection refused")
    assert watch.after(3600) == [("host_unplugged", "host:gpu003")]


def test_a_slow_uplink_stays_one_finding_through_an_incomplete_scan(fleet, watch):
    link = fleet.uplinks(fleet.leaf(0, 0))[0]
    fleet.feed(watch, fleet.slow_uplink(link))
    assert watch.after(60) == [("uplink_slow", link)]
    before = watch.findings
    watch.update_scan("ibnetdiscover", replace(fleet.scan(), links=(), complete=False))
    watch.after(60)
    assert watch.findings == before


def test_an_uplink_must_stay_down_to_be_a_finding_and_stay_up_to_clear(fleet, watch):
    link = fleet.uplinks(fleet.leaf(0, 0))[0]
    fleet.feed(watch, fleet.pull_uplink(link))
    began = watch.clock.wall()
    assert watch.after(4) == []
    assert watch.after(1) == [("uplink_down", link)]
    assert (watch.findings[0].since, watch.findings[0].device) == (began, fleet.leaf(0, 0))
    fleet.feed(watch, fleet.heal())
    assert watch.after(119) == [("uplink_down", link)]
    assert watch.after(1) == []


def test_a_flood_is_folded_and_every_part_keeps_its_mark(fleet, watch):
    links = [fleet.uplinks(fleet.leaf(group, rail))[0] for group in (0, 1) for rail in range(8)]

    def slow(count):
        fleet.heal()
        for link in links[:count]:
            fleet.slow_uplink(link)
        return fleet.feed(watch, []).after(60)

    assert len(slow(12)) == 12
    assert slow(16) == [("uplink_slow", "fabric")]
    assert watch.findings[0].summary.endswith("; the same fault is on 15 more")
    assert {watch.fabric.links[link].findings for link in links} == {("uplink_slow",)}
    assert slow(7) == [("uplink_slow", "fabric")]
    assert len(slow(6)) == 6


def test_findings_name_the_jobs_that_they_hurt(fleet, watch):
    jobs = {
        "slurm:within": (["gpu000", "gpu001"], fleet.adapters),
        "slurm:across": (["gpu002", "gpu020"], fleet.adapters),
        "slurm:elsewhere": (["gpu021"], fleet.adapters),
        "pod:ml/same-rail": (["gpu003"], fleet.adapters[:1]),
        "pod:ml/other-rail": (["gpu004"], fleet.adapters[1:2]),
    }
    for job, (hosts, adapters) in jobs.items():
        for host in hosts:
            watch.monitor.update_workloads(host, [WorkloadAllocation(id=job, adapters=tuple(adapters))])

    def hurt(hosts):
        fleet.feed(watch, hosts).after(5)
        (named,) = {finding.workloads for finding in watch.findings}
        fleet.feed(watch, fleet.heal()).after(3600)
        return set(named)

    assert hurt(fleet.slow_uplink(fleet.uplinks(fleet.leaf(0, 0))[0])) == {"slurm:across", "pod:ml/same-rail"}
    assert hurt(fleet.kill_switch(fleet.leaf(0, 0))) == {"slurm:within", "slurm:across", "pod:ml/same-rail"}
    assert hurt(fleet.kill_switch(fleet.spine(0))) == {
        "slurm:across",
        "pod:ml/same-rail",
        "pod:ml/other-rail",
    }
    assert hurt(fleet.swap_cables(("gpu021", 0), ("gpu021", 1))) == {"slurm:elsewhere"}


def test_a_job_that_the_fault_has_killed_stays_named(fleet, watch):
    watch.monitor.update_workloads(
        "gpu000", [WorkloadAllocation(id="slurm:812", adapters=tuple(fleet.adapters))]
    )
    fleet.feed(watch, fleet.kill_switch(fleet.leaf(0, 0))).after(5)
    watch.monitor.update_workloads("gpu000", [])
    watch.after(5)
    assert watch.findings[0].workloads == ("slurm:812",)


def test_one_hosts_change_leaves_all_else_the_same_objects(fleet, watch):
    fleet.slow_uplink(fleet.uplinks(fleet.leaf(0, 0))[0])
    fleet.feed(watch, fleet.swap_cables(("gpu021", 0), ("gpu021", 1))).after(60)
    before = watch.last
    watch.after(60)
    assert watch.fabric is before.fabric
    watch.update_host(fleet.slow_cable("gpu003", 1)[0], fleet.graph("gpu003"))
    watch.after()
    assert watch.last.report is before.report
    assert watch.fabric.links is before.fabric.links
    assert [name for name, host in watch.fabric.hosts.items() if host is not before.fabric.hosts[name]] == [
        "gpu003"
    ]


def test_a_name_from_the_fabric_cannot_break_a_line(fleet):
    fleet.slow_uplink(fleet.uplinks(fleet.leaf(0, 0))[0])
    scan, watch = fleet.scan(), Watch()
    watch.update_scan(
        "scan", replace(scan, switches=tuple(replace(s, name="a\n\x1b[2J") for s in scan.switches))
    )
    watch.after()
    assert watch.findings[0].summary.startswith("a??[2J port 17 to a??[2J port 1 ")


CAPTURES = {
    # Its other hosts have HCA-5 on a leaf numbered 03, and HCA-6 on one numbered 04.
    "ndr-dgx-cluster": [
        "b08-p1-dgx-08-c01 HCA-5/1 to B09-P1-IBLEAF-04-08 port 1 belongs on B09-P1-IBLEAF-03-08",
        "b08-p1-dgx-08-c01 HCA-6/1 to B09-P1-IBLEAF-03-08 port 1 belongs on B09-P1-IBLEAF-04-08",
    ],
    "plafrim-subnet0": ["(0008f10500108500) port 7 runs at 10 Gb/s (4x), expected 40 Gb/s"],
    "plafrim2-subnet0": [],
    "small-1": ["port 10 runs at 2.5 Gb/s (1x), expected 10 Gb/s"],
    "small-2": [],
    "ports-test": [],
}


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_real_fabric_shows_its_faults_and_not_its_irregularities(capture):
    watch = Watch()
    watch.update_scan(
        "scan", read_scan(needs.shared(f"fabric/ibnetdiscover-{capture}.txt").read_bytes(), capture)
    )
    assert len(watch.after(3600)) == len(CAPTURES[capture])
    assert all(map(str.endswith, (finding.summary for finding in watch.findings), CAPTURES[capture]))
