"""The health rules, under `promtool test rules`."""

import pytest

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.node.checks import CHECKS
from support.alertmanager import RULES
from support.prometheus import RELEASES, promtool
from support.rule_cases import ALWAYS, EXTERNAL_URL, Case, minutes, rules_of

RUNBOOKS = f"{EXTERNAL_URL}/user/runbooks.html"
ALERTS = [rule for rule in rules_of("health.yml") if "alert" in rule]
WITH_OWN_CASES = {
    *("RailwatchNodeUnreachable", "RailwatchIdleNodeUnreachable", "RailwatchSnapshotStale"),
    *("RailwatchAgentNeverSeen", "RailwatchNoAgents", "RailwatchOtherFinding"),
    *("RailwatchOutbreak", "RailwatchOutbreakMember"),
    *("RailwatchSchedulerUnreachable", "RailwatchExclusionCapReached"),
    *("RailwatchBehindDeadSwitch", "RailwatchClusterServiceDown"),
    *("RailwatchAgentSilent", "RailwatchCableDown", "RailwatchHostUnplugged", "RailwatchHistoryNotSaved"),
    *("RailwatchJobStalled", "RailwatchJobSlowHost", "RailwatchNodeAwaitingVerify", "RailwatchNodeKeptOut"),
}
FROM_5 = minutes((5, 45))


def labels(alertname, check, host="a", severity="critical", component="gpu3", **more):
    common = {"alertname": alertname, "check": check, "host": host, "severity": severity}
    return common | {"component": component, "device": component} | more


LOST = labels("RailwatchGpuLost", "gpu_lost")
UNREACHABLE = labels("RailwatchNodeUnreachable", "node_unreachable", component="node")


@pytest.fixture
def case():
    return Case()


@pytest.mark.parametrize("release", RELEASES)
def test_promtool_accepts_the_rules_and_finds_nothing_to_lint(release):
    result = promtool(
        "check", "rules", "--lint-fatal", *RULES.glob("*.yml"), find=RELEASES[release], text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_severity_and_the_five_annotations():
    for rule in ALERTS:
        assert rule["labels"]["severity"]
        assert list(rule["annotations"])[:5] == ["summary", "description", "action", "confirm", "runbook_url"]
        assert all(rule["annotations"].values())


def test_each_check_fires_its_own_alert_and_no_other(case, tmp_path):
    """Each is raised on a host of its own, so each alert is also seen quiet under every other check."""
    expected = []
    for check in (*CHECKS.values(), *FABRIC_CHECKS.values()):
        case.finding(case.agent(check.name, during=range(9)), check.name, [3, 4, 5], severity=check.severity)
        name = "Railwatch" + "".join(word.capitalize() for word in check.name.split("_"))
        if name not in WITH_OWN_CASES:
            expected.append(labels(name, check.name, check.name, check.severity))
    case.firing([3, 5], *expected)
    case.firing([2, 6])
    case.run(tmp_path)
    assert {rule["alert"] for rule in ALERTS} - {each["alertname"] for each in expected} == WITH_OWN_CASES


def test_a_page_names_host_component_evidence_action_and_jobs(case, tmp_path):
    target = case.agent("gpu-017", cluster="east", pod="railwatch-x7k2p")
    seen = 'gpu3 "{{ .Secret }}" has fallen off the bus'
    case.finding(target, "gpu_lost", FROM_5, summary=seen, action="Reboot.", workloads="slurm:812, slurm:813")
    case.says(
        5,
        LOST | {"host": "gpu-017", "cluster": "east"},
        summary="gpu-017 gpu3: A GPU has fallen off the bus",
        description=f"{seen}\nJobs hurt: slurm:812, slurm:813",
        action="Reboot.",
        confirm="nvidia-smi --list-gpus",
        runbook_url=f"{RUNBOOKS}#railwatchgpulost",
        web_url="http://gpu-017:9450/#host=gpu-017&select=gpu3",
    )
    case.run(tmp_path)


def test_new_wording_reaches_the_page_without_changing_its_identity(case, tmp_path):
    target = case.agent("a")
    case.finding(target, "gpu_lost", minutes((5, 9)), summary="first", workloads="slurm:1")
    case.finding(target, "gpu_lost", minutes((10, 20)), summary="second")
    case.firing(minutes((5, 20)), LOST)
    case.firing([4, 21])
    case.says(
        10,
        LOST,
        summary="a gpu3: A GPU has fallen off the bus",
        description="second",
        action="act",
        confirm="nvidia-smi --list-gpus",
        runbook_url=f"{RUNBOOKS}#railwatchgpulost",
        web_url="http://a:9450/#host=a&select=gpu3",
    )
    case.run(tmp_path)


@pytest.mark.parametrize("last", [10, 24], ids=["one scrape", "a quarter of an hour"])
def test_an_alert_outlasts_missed_scrapes(case, tmp_path, last):
    target = case.agent("a", down=minutes((10, last)))
    case.finding(target, "gpu_lost", minutes((5, 9), (last + 1, 30)))
    case.firing(minutes((5, 30)), LOST)
    case.firing([31])
    case.run(tmp_path)


def test_a_missed_scrape_does_not_bring_back_a_resolved_alert(case, tmp_path):
    case.finding(case.agent("a", down=[8, 9]), "gpu_lost", [5, 6])
    case.firing(minutes((7, 12)))
    case.run(tmp_path)


def test_an_alert_outlasts_a_restart_after_which_the_fault_takes_time_to_find(case, tmp_path):
    case.finding(case.agent("a", restarted=10), "gpu_lost", minutes((5, 9), (16, 17)))
    case.firing(minutes((5, 17)), LOST)
    case.firing([18])
    case.run(tmp_path)


def test_an_alert_outlasts_a_quick_restart_when_rules_run_before_the_next_scrape(case, tmp_path):
    case.between_scrapes = [11]
    case.finding(case.agent("a", restarted=11), "gpu_lost", minutes((5, 10), (16, 17)))
    case.firing(minutes((5, 17)), LOST)
    case.firing([18])
    case.run(tmp_path)


def test_a_fault_that_a_reboot_cured_resolves_ten_minutes_after_the_start(case, tmp_path):
    case.finding(case.agent("a", down=minutes((10, 17)), restarted=18), "gpu_lost", minutes((5, 9)))
    case.firing(minutes((5, 27)), LOST)
    case.firing([28])
    case.run(tmp_path)


def test_an_alert_outlasts_its_agent_moving_to_a_new_pod_and_address(case, tmp_path):
    old = case.agent("a", during=range(10), instance="10.0.0.1:9450", pod="one")
    new = case.agent("a", during=minutes((12, 45)), instance="10.0.0.2:9450", pod="two", restarted=12)
    case.finding(old, "gpu_lost", minutes((5, 9)))
    case.finding(new, "gpu_lost", minutes((14, 30)))
    case.firing(minutes((5, 30)), LOST)
    case.firing([31])
    case.run(tmp_path)


def test_a_node_scraped_twice_alerts_once_and_namesakes_in_two_clusters_alert_apart(case, tmp_path):
    for where in ({"cluster": "east"}, {"cluster": "east", "job": "again"}, {"cluster": "west"}):
        case.finding(case.agent("a", **where), "gpu_lost", FROM_5)
    case.firing([5], LOST | {"cluster": "east"}, LOST | {"cluster": "west"})
    case.run(tmp_path)


def test_findings_that_name_their_own_host_or_none_alert_once_across_replicas(case, tmp_path):
    case.agent("a")
    for replica in ("one", "two"):
        service = {"job": "fabric", "instance": replica}
        case.series("up", service)
        case.finding(service | {"host": "b"}, "gpu_lost", FROM_5)
        case.finding(service, "new_check", FROM_5, component="leaf3")
    hostless = labels("RailwatchOtherFinding", "new_check", component="leaf3")
    del hostless["host"]
    case.firing([5, 20], LOST | {"host": "b"}, hostless)
    case.run(tmp_path)


def test_a_check_from_a_newer_agent_alerts_with_its_own_severity(case, tmp_path):
    target = case.agent("a")
    case.finding(target, "new_fault", FROM_5)
    case.finding(target, "new_wear", FROM_5, severity="warning")
    other = "RailwatchOtherFinding"
    case.firing([4])
    case.firing([5], labels(other, "new_fault"), labels(other, "new_wear", severity="warning"))
    case.run(tmp_path)


def test_a_silent_node_with_a_job_pages_after_five_minutes_and_names_the_job(case, tmp_path):
    case.agent("a", down=minutes((10, 39)), job_on_it="slurm:812")
    case.firing([9, 14, 40])
    case.firing(minutes((15, 39)), UNREACHABLE)
    case.says(
        35,
        UNREACHABLE,
        summary="a: A node with jobs cannot be reached",
        description="No scrape has succeeded for 5 minutes, and the node was not known to be idle.\n"
        "Jobs hurt: slurm:812",
        action="If the node answers, restart its agent. If not, read the BMC's event log and power-cycle it.",
        confirm="ping -c 3 'a'",
        runbook_url=f"{RUNBOOKS}#railwatchnodeunreachable",
        web_url="http://a:9450/#host=a&select=node",
    )
    case.run(tmp_path)


def test_a_silent_node_whose_jobs_could_not_be_read_pages(case, tmp_path):
    target = case.agent("a", down=minutes((10, 45)))
    case.series("railwatch_collector_up", target | {"collector": "workloads"}, 0, range(10))
    case.firing([15, 45], UNREACHABLE)
    case.run(tmp_path)


def test_a_drained_node_reboots_in_silence_and_warns_only_if_it_stays_away(case, tmp_path):
    target = case.agent("a", down=minutes((10, 39)))
    case.series("railwatch_workload_info", target | {"workload": "slurm:812"}, 1, range(8))
    case.firing([*minutes((0, 29)), 40])
    case.firing(
        [30, 39], labels("RailwatchIdleNodeUnreachable", "idle_node_unreachable", "a", "warning", "node")
    )
    case.run(tmp_path)


def test_a_node_taken_out_of_discovery_raises_nothing_and_its_alerts_end(case, tmp_path):
    case.agent("stays")
    case.agent("retired", during=range(10), job_on_it="slurm:1")
    case.agent("dead", during=range(10), down=[8, 9], job_on_it="slurm:2")
    case.finding(case.agent("a", during=range(10)), "gpu_lost", minutes((5, 9)))
    case.firing(minutes((5, 18)), LOST)
    case.firing(minutes((20, 45)))
    case.run(tmp_path)


def test_other_programs_targets_raise_nothing_even_in_the_agents_job(case, tmp_path):
    case.agent("a")
    case.series("up", {"job": "gpus", "instance": "database:9187"})
    case.series("up", {"job": "gpus", "instance": "cache:9121"}, 0)
    case.series("up", {"job": "node", "instance": "a:9450"}, 0)
    case.firing(ALWAYS)
    case.run(tmp_path)


def test_an_agent_that_never_answered_is_a_warning(case, tmp_path):
    case.agent("a")
    case.agent("new", down=minutes((0, 29)))
    case.firing([19, 30])
    target = {"job": "gpus", "instance": "new:9450"}
    case.firing([20, 29], {"alertname": "RailwatchAgentNeverSeen", "severity": "warning"} | target)
    case.run(tmp_path)


def test_having_no_agent_at_all_is_a_warning(case, tmp_path):
    case.agent("a", during=minutes((30, 45)))
    case.firing([14, 30])
    case.firing([15, 29], {"alertname": "RailwatchNoAgents", "severity": "warning"})
    case.run(tmp_path)


def test_a_frozen_snapshot_warns_across_a_missed_scrape_and_a_wrong_clock_does_not(case, tmp_path):
    case.agent("a", frozen=range(10, 30), down=[20])
    late = case.agent("late")
    case.series("railwatch_snapshot_timestamp_seconds", late, lambda minute: 60 * minute - 7200)
    case.firing([14, 30])
    case.firing(minutes((15, 29)), labels("RailwatchSnapshotStale", "snapshot_stale", "a", "warning", "node"))
    case.run(tmp_path)


OUTBREAKS = 'alertname="RailwatchOutbreak"'
MEMBERS = 'sum by (host) (ALERTS{alertname="RailwatchOutbreakMember"})'


def outbreak(check, start):
    return {"alertname": "RailwatchOutbreak", "severity": "critical", "check": check, "outbreak": str(start)}


def test_a_dead_subnet_manager_is_one_outbreak_from_its_second_node_to_its_last(case, tmp_path):
    for number in range(12):
        during = minutes((10 + min(number, 4), 20 + number))
        target = case.agent(f"n{number:02}")
        case.finding(target, "subnet_manager_missing", during, component="node", action="Start opensm.")
    expected = outbreak("subnet_manager_missing", 600)
    case.firing([10, 32], among=OUTBREAKS)
    case.firing(minutes((11, 31)), expected, among=OUTBREAKS)
    case.expect(15, MEMBERS, *(({"host": f"n{number:02}"}, 1) for number in range(12)))
    case.expect(32, MEMBERS)
    case.says(
        15,
        expected,
        summary="subnet_manager_missing on 12 nodes",
        description="Nodes: n00, n01, n02, n03, n04, n05, n06, n07, n08, n09 and more\nOn n00: seen",
        action="Look for what the nodes share. Start opensm.",
        confirm=f"promtool query instant '{EXTERNAL_URL}' host_check:railwatch_outbreak:start",
        web_url="http://n00:9450/",
        runbook_url=f"{RUNBOOKS}#railwatchoutbreak",
    )
    case.run(tmp_path)


def test_two_hundred_nodes_that_go_silent_together_are_one_outbreak(case, tmp_path):
    for number in range(200):
        case.agent(f"n{number}", during=range(12), down=minutes((2 + number % 2, 11)), job_on_it="slurm:1")
    case.firing([7, 8, 11], outbreak("node_unreachable", 300), among=OUTBREAKS)
    case.expect(8, f"count({MEMBERS})", ({}, 200))
    case.run(tmp_path)


def test_faults_that_merely_pile_up_are_no_outbreak(case, tmp_path):
    for number in range(10):
        case.finding(case.agent(f"n{number}"), "gpu_lost", minutes((2 * number, 45)))
    for number in range(4):
        case.finding(case.agent(f"m{number}"), "port_down", FROM_5)
    for number in range(6):
        case.finding(case.agent(f"w{number}"), "collector_failing", FROM_5, severity="warning")
    case.firing(ALWAYS, among='alertname=~"RailwatchOutbreak.*"')
    case.run(tmp_path)


def test_a_standing_outbreak_hides_neither_a_later_fault_nor_a_later_outbreak(case, tmp_path):
    for rack, start in (("first", 5), ("second", 35)):
        for number in range(5):
            case.finding(case.agent(f"{rack}{number}"), "port_down", minutes((start, 45)))
    case.finding(case.agent("alone"), "port_down", minutes((20, 45)))
    case.expect(25, MEMBERS, *(({"host": f"first{number}"}, 1) for number in range(5)))
    case.firing([35], outbreak("port_down", 300), outbreak("port_down", 2100), among=OUTBREAKS)
    case.run(tmp_path)


@pytest.mark.parametrize(
    ("check", "alertname", "severity"),
    [("gpu_lost", "RailwatchGpuLost", "warning"), ("gpu_hot", "RailwatchGpuHot", "critical")],
)
def test_an_alert_has_the_severity_that_the_site_gave_its_check(case, tmp_path, check, alertname, severity):
    case.finding(case.agent("a"), check, FROM_5, severity=severity)
    case.firing([5], labels(alertname, check, severity=severity))
    case.run(tmp_path)
