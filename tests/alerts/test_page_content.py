"""What an alert says, and which of its target's labels it carries."""

import shlex

import pytest

from railwatch.agent.health.engine.commands import PLACEHOLDER
from support.rule_cases import EXTERNAL_URL, Case, minutes, rules_of

RUNBOOKS = f"{EXTERNAL_URL}/user/runbooks.html"
SERVICE = {"job": "fabric", "instance": "cluster:9451"}
FROM_5 = minutes((5, 45))
CABLE = "cable:mlx5_4/1"
PORT_DOWN = {"alertname": "RailwatchPortDown", "check": "port_down", "severity": "critical"}
PORT_DOWN |= {"host": "gpu017", "component": CABLE, "device": "mlx5_4"}
OUTBREAK = {"alertname": "RailwatchOutbreak", "severity": "critical", "outbreak": "300"}
OUTBREAK_TEXT = {
    "confirm": f"promtool query instant '{EXTERNAL_URL}' host_check:railwatch_outbreak:start",
    "runbook_url": f"{RUNBOOKS}#railwatchoutbreak",
}


@pytest.fixture
def case():
    return Case()


def port_down(case, target, during=FROM_5, **text):
    case.finding(target, "port_down", during, component=CABLE, device="mlx5_4", part="mlx5_4/1", **text)


def test_no_command_keeps_a_placeholder():
    commands = [rule["annotations"]["confirm"] for rule in rules_of("health.yml") if "alert" in rule]
    assert len(commands) > 70
    assert [each for each in commands if PLACEHOLDER.search(each)] == []


def test_a_cables_page_has_both_ends_and_follows_what_the_cluster_service_learns(case, tmp_path):
    text = {"serial": "0002:c903:0000:1130", "confirm": "ibstat mlx5_4", "summary": "mlx5_4/1 lost its link"}
    port_down(case, case.agent("gpu017"), peer="leaf-3 port 17", **text)
    known = {"peer": "leaf-3 port 18", "action": "Leave the cable."}
    of_finding = {"host": "gpu017", "check": "port_down", "component": CABLE}
    case.series("railwatch_cluster_info", SERVICE, 1, minutes((10, 45)))
    case.series("railwatch_cluster_host_finding_info", SERVICE | of_finding | known, 1, minutes((10, 45)))
    for minute, port, action, web in (
        (5, 17, "act", "gpu017:9450"),
        (10, 18, "Leave the cable.", "cluster:9451"),
    ):
        case.says(
            minute,
            PORT_DOWN,
            summary=f"gpu017 mlx5_4/1 to leaf-3 port {port}: A network port is down",
            description="mlx5_4/1 lost its link\nSerial: 0002:c903:0000:1130",
            action=action,
            confirm="ibstat mlx5_4",
            runbook_url=f"{RUNBOOKS}#railwatchportdown",
            web_url=f"http://{web}/#host=gpu017&select=cable%3Amlx5_4%2F1",
        )
    case.expect(20, "ALERTS_FOR_STATE", ({"__name__": "ALERTS_FOR_STATE"} | PORT_DOWN, 300))
    case.run(tmp_path)


@pytest.mark.parametrize(("named", "first"), [(5, 5), (6, 6), (20, 6)])
def test_a_cables_page_waits_briefly_for_the_cluster_service_to_name_its_far_end(
    case, tmp_path, named, first
):
    port_down(case, case.agent("gpu017"))
    case.series("railwatch_cluster_ready", SERVICE)
    of_finding = {"host": "gpu017", "check": "port_down", "component": CABLE, "peer": "leaf-3 port 17"}
    case.series("railwatch_cluster_host_finding_info", SERVICE | of_finding, 1, minutes((named, 45)))
    case.firing([first - 1])
    case.firing([first, 45], PORT_DOWN)
    case.run(tmp_path)


def test_a_switchs_title_has_its_name_and_an_unknown_command_gives_way_to_a_general_one(case, tmp_path):
    switch = "switch:0002c90400000120"
    case.finding(SERVICE, "switch_down", FROM_5, component=switch, part="leaf-3")
    labels = {"alertname": "RailwatchSwitchDown", "check": "switch_down", "severity": "critical"}
    case.says(
        5,
        labels | {"component": switch, "device": switch},
        summary="leaf-3: A switch is down",
        description="seen",
        action="act",
        confirm="railwatch check --cluster 'http://cluster:9451'",
        runbook_url=f"{RUNBOOKS}#railwatchswitchdown",
        web_url="http://cluster:9451/#select=switch%3A0002c90400000120",
    )
    case.run(tmp_path)


def test_a_hosts_name_stays_text_in_a_command_and_a_link(case, tmp_path):
    host, confirm = "a'; $(b) &c", "ping -c 3 'a'\\''; $(b) &c'"
    assert shlex.split(confirm) == ["ping", "-c", "3", host]
    case.agent(host, instance="10.0.0.1:9450", down=minutes((2, 45)), job_on_it="slurm:1")
    labels = {"alertname": "RailwatchNodeUnreachable", "check": "node_unreachable", "severity": "critical"}
    case.says(
        10,
        labels | {"host": host, "component": "node", "device": "node"},
        summary=f"{host}: A node with jobs cannot be reached",
        description="No scrape has succeeded for 5 minutes, and the node was not known to be idle.\n"
        "Jobs hurt: slurm:1",
        action="If the node answers, restart its agent. If not, read the BMC's event log and power-cycle it.",
        confirm=confirm,
        runbook_url=f"{RUNBOOKS}#railwatchnodeunreachable",
        web_url="http://10.0.0.1:9450/#host=a%27%3B+%24%28b%29+%26c&select=node",
    )
    case.run(tmp_path)


def test_an_alert_keeps_the_sites_labels_and_no_change_of_one_makes_it_fire_anew(case, tmp_path):
    site = {"team": "ml", "rack": "r7"}
    old = case.agent("gpu017", during=range(10), instance="10.0.0.1:9450", pod="one", pod_ip="1", **site)
    new = case.agent("gpu017", during=minutes((10, 45)), instance="10.0.0.2:9450", pod_ip="2", **site)
    port_down(case, old, minutes((5, 9)))
    port_down(case, new, minutes((10, 25), (30, 45)))
    case.firing(minutes((5, 25)), PORT_DOWN | site | {"pod_ip": "1"})
    case.firing([30], PORT_DOWN | site | {"pod_ip": "2"})
    case.run(tmp_path)


def test_silence_and_outbreaks_carry_the_sites_labels_too(case, tmp_path):
    for number in range(6):
        team = "ml" if number < 4 else "physics"
        case.agent(f"n{number}", down=minutes((1, 45)), job_on_it="slurm:1", team=team, node=f"n{number}")
    case.agent("frozen", frozen=range(1, 30), team="ml")
    counts = 'count by (alertname, team) (ALERTS{alertname!="RailwatchOutbreakMember"})'
    expected = [("NodeUnreachable", "ml", 4), ("NodeUnreachable", "physics", 2), ("SnapshotStale", "ml", 1)]
    expected += [("Outbreak", "ml", 1), ("Outbreak", "physics", 1)]
    case.expect(10, counts, *(({"alertname": f"Railwatch{a}", "team": t}, n) for a, t, n in expected))
    case.run(tmp_path)


def test_an_outbreak_names_its_jobs_and_sends_the_operator_to_the_switch_that_it_shares(case, tmp_path):
    for number in range(5):
        target = case.agent(f"n{number}", job_on_it=f"slurm:{number // 3}")
        peer = f"leaf-3 port {number}" if number else "leaf-9 port 1"
        port_down(case, target, peer=peer, workloads="slurm:77, slurm:0" if number == 2 else "")
    case.agent("bystander", job_on_it="slurm:9")
    case.says(
        5,
        OUTBREAK | {"check": "port_down"},
        summary="port_down on 5 nodes",
        description="Nodes: n0, n1, n2, n3, n4\nJobs: slurm:0, slurm:1, slurm:77\n"
        "Shared switches: leaf-3\nOn n0: seen",
        action="Check the power and console of leaf-3 before any cable: most of these lead there.",
        web_url="http://n0:9450/",
        **OUTBREAK_TEXT,
    )
    case.run(tmp_path)


@pytest.mark.parametrize(("groups", "shared"), [("aa", "\nShared switches: leaf-a0, leaf-a1"), ("ab", "")])
def test_an_outbreak_within_one_leaf_group_names_its_leaves(case, tmp_path, groups, shared):
    case.series("railwatch_cluster_info", SERVICE)
    for name in ("a0", "a1", "b0"):
        case.series("railwatch_switch_info", SERVICE | {"name": f"leaf-{name}", "group": name[0]})
    for number, group in enumerate(groups):
        case.series("railwatch_node_groups_info", SERVICE | {"host": f"n{number}", "leaf": group})
        case.finding(case.agent(f"n{number}"), "subnet_manager_missing", FROM_5, component="node")
    case.says(
        5,
        OUTBREAK | {"check": "subnet_manager_missing"},
        summary="subnet_manager_missing on 2 nodes",
        description=f"Nodes: n0, n1{shared}\nOn n0: seen",
        action="Look for what the nodes share. act",
        web_url="http://cluster:9451/",
        **OUTBREAK_TEXT,
    )
    case.run(tmp_path)
