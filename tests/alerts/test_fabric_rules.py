"""The rules about the cluster service, under `promtool test rules`."""

import pytest

from support.rule_cases import Case, minutes

SERVICE = {"job": "fabric", "instance": "cluster:9451"}
BEHIND = 'sum by (host) (ALERTS{alertname="RailwatchBehindDeadSwitch"})'
OUTBREAKS = 'alertname="RailwatchOutbreak"'
HOSTS = [f"n{number}" for number in range(6)]


def dead_leaf(case, seen):
    """Its ports are down from minute 5 to 30, and the service says why at the minutes `seen`."""
    case.finding(SERVICE, "switch_down", seen, component="switch:3")
    for host in HOSTS:
        case.finding(case.agent(host), "port_down", minutes((5, 30)), component="mlx5_2")
        adapter = {"switch": "switch:3", "host": host, "device": "mlx5_2"}
        case.series("railwatch_switch_stranded_adapter", SERVICE | adapter, 1, seen)


def test_ports_behind_a_dead_switch_are_held_back_also_while_the_service_is_silent(tmp_path):
    case = Case()
    case.series("up", SERVICE, lambda minute: int(not 10 <= minute <= 20))
    dead_leaf(case, minutes((5, 9), (21, 31)))
    case.firing(minutes((4, 35)), among=OUTBREAKS)
    for minute in (5, 10, 20, 31):
        case.expect(minute, BEHIND, *(({"host": host}, 1) for host in HOSTS))
    case.expect(32, BEHIND)
    case.run(tmp_path)


def test_an_outbreak_ends_when_its_switch_is_named_and_other_ports_still_make_one(tmp_path):
    case = Case()
    case.series("up", SERVICE)
    dead_leaf(case, minutes((6, 31)))
    for number in range(5):
        case.finding(case.agent(f"m{number}"), "port_down", minutes((20, 30)), component="mlx5_2")
    outbreak = {"alertname": "RailwatchOutbreak", "severity": "critical", "check": "port_down"}
    case.firing([5], outbreak | {"outbreak": "300"}, among=OUTBREAKS)
    case.firing([6, 19], among=OUTBREAKS)
    case.firing([20], outbreak | {"outbreak": "1200"}, among=OUTBREAKS)
    case.run(tmp_path)


def test_what_a_reboot_raises_waits_out_a_reboot(tmp_path):
    case, expected = Case(), []
    case.agent("other")
    case.series("up", SERVICE)
    for check in ("agent_silent", "cable_down", "host_unplugged"):
        case.finding(SERVICE | {"host": "a"}, check, minutes((5, 30)), severity="warning", component="host:a")
        name = "Railwatch" + check.title().replace("_", "")
        where = {"host": "a", "component": "host:a", "device": "host:a"}
        expected.append({"alertname": name, "check": check, "severity": "warning"} | where)
    case.firing([5, 24, 31])
    case.firing([25, 30], *expected)
    case.run(tmp_path)


def test_a_service_that_stops_answering_is_a_warning(tmp_path):
    case = Case()
    case.agent("a")
    case.series("up", SERVICE, lambda minute: int(not 10 <= minute <= 29))
    case.series("railwatch_cluster_info", SERVICE, 1, minutes((0, 9), (30, 45)))
    case.firing([14, 30])
    case.firing([15, 29], {"alertname": "RailwatchClusterServiceDown", "severity": "warning"} | SERVICE)
    case.run(tmp_path)


@pytest.mark.parametrize(
    ("metric", "bad", "alert"),
    [
        ("railwatch_scheduler_up", 0, "RailwatchSchedulerUnreachable"),
        ("railwatch_scheduler_held_back_nodes", 1, "RailwatchExclusionCapReached"),
    ],
)
def test_trouble_with_a_scheduler_is_one_warning_for_all_replicas(tmp_path, metric, bad, alert):
    case = Case()
    case.agent("a")
    for replica in ("one", "two"):
        labels = {"instance": replica, "scheduler": "slurm"}
        case.series(metric, labels, lambda minute: bad if 10 <= minute <= 29 else 1 - bad)
    case.firing([9, 19, 30])
    case.firing([20, 29], {"alertname": alert, "severity": "warning", "scheduler": "slurm"})
    case.run(tmp_path)


def test_a_dead_switchs_alert_stands_for_as_long_as_a_restarted_service_is_not_ready(tmp_path):
    case = Case()
    case.series("up", SERVICE)
    case.series("railwatch_cluster_ready", SERVICE, lambda minute: int(not 10 <= minute <= 25))
    case.finding(SERVICE, "switch_down", minutes((5, 9), (26, 30)), component="switch:3")
    case.expect(30, 'max(ALERTS_FOR_STATE{alertname="RailwatchSwitchDown"})', ({}, 300))
    case.run(tmp_path)
