"""Planned work raises no alert, and hides no fault that is not planned."""

import pytest

from support.rule_cases import ALWAYS, Case, minutes

SERVICE = {"job": "fabric", "instance": "cluster:9451"}
BY_HOST = 'count by (host) (ALERTS{alertstate="firing", severity="critical"})'


@pytest.fixture
def case():
    return Case()


def service(case, answers=ALWAYS):
    case.series("up", SERVICE, lambda minute: int(minute in answers))
    case.series("railwatch_cluster_ready", SERVICE, 1, answers)


def drained(case, host, during, source="slurm"):
    case.series("railwatch_cluster_host_maintenance", SERVICE | {"host": host, "source": source}, 1, during)


def declared(case, target, during, end):
    case.series("railwatch_maintenance", target | {"source": "operator"}, 1, during)
    case.series("railwatch_maintenance_end_timestamp_seconds", target, 60 * end, during)


def paged(case, when, *hosts):
    for minute in when:
        case.expect(minute, BY_HOST, *(({"host": host}, 1) for host in hosts))


def test_two_drained_nodes_without_drivers_make_no_outbreak_that_would_hide_a_third(case, tmp_path):
    service(case)
    for host, start in (("a", 5), ("b", 5), ("real", 7)):
        case.finding(case.agent(host), "driver_not_loaded", minutes((start, 45)), component="node")
    drained(case, "a", minutes((4, 45)))
    drained(case, "b", minutes((4, 45)))
    case.firing([5, 6])
    paged(case, [7, 45], "real")
    case.firing([7, 8], among='alertname=~"RailwatchOutbreak.*"')
    case.expect(10, "count(component:railwatch_problem:since)", ({}, 3))
    case.run(tmp_path)


def test_a_node_that_is_off_is_quiet_until_its_maintenance_was_to_end(case, tmp_path):
    target = case.agent("a", down=minutes((5, 45)))
    case.series("railwatch_collector_up", target | {"collector": "workloads"}, 0, range(5))
    case.finding(target, "driver_not_loaded", [3, 4], component="node")
    declared(case, target, minutes((2, 4)), end=30)
    case.firing(minutes((0, 33)))
    paged(case, [34], "a")
    case.firing([34], among='check="driver_not_loaded"')
    case.run(tmp_path)


def test_the_death_of_a_draining_node_under_its_job_pages(case, tmp_path):
    service(case)
    for host, job in (("busy", "slurm:812"), ("empty", None)):
        case.agent(host, down=minutes((10, 45)), job_on_it=job)
        drained(case, host, minutes((5, 45)), "kubernetes")
    paged(case, [15, 45], "busy")
    case.firing([45], among='host="empty"')
    case.run(tmp_path)


def test_a_reboot_just_after_the_last_job_is_planned_and_a_death_that_ends_the_job_is_not(case, tmp_path):
    service(case)
    for host, jobs_end in (("rebooted", 10), ("dead", 15)):
        case.agent(host, down=minutes((10, 45)), job_on_it="slurm:812")
        drained(case, host, minutes((jobs_end, 45)))
    paged(case, [15, 20, 45], "dead")
    case.run(tmp_path)


def test_what_the_reboot_cured_does_not_page_when_the_node_returns_at_once(case, tmp_path):
    service(case)
    target = case.agent("a", down=minutes((10, 17)), restarted=18)
    case.finding(target, "driver_mismatch", minutes((6, 9)), component="node")
    case.finding(target, "port_down", minutes((18, 20)), component="mlx5_0")  # it has to stay up first
    drained(case, "a", minutes((5, 18)))
    case.firing(ALWAYS)
    case.run(tmp_path)


def test_a_fault_that_is_left_over_pages_after_four_minutes_and_a_new_one_at_once(case, tmp_path):
    service(case)
    for host, start in (("left", 6), ("new", 11)):
        case.finding(case.agent(host), "gpu_lost", minutes((start, 45)))
        drained(case, host, minutes((5, 10)))
    paged(case, [11, 14], "new")
    paged(case, [15], "new", "left")
    case.run(tmp_path)


def test_faults_that_a_rollout_leaves_on_many_nodes_are_one_outbreak(case, tmp_path):
    service(case)
    for host in "abc":
        case.finding(case.agent(host), "driver_not_loaded", minutes((6, 45)), component="node")
        drained(case, host, minutes((5, 20)))
    case.expect(25, 'count(ALERTS{alertname="RailwatchOutbreakMember"})', ({}, 3))
    case.run(tmp_path)


def test_a_drain_outlasts_the_cluster_service_but_one_dead_replica_keeps_none(case, tmp_path):
    service(case, minutes((0, 9)))
    other = SERVICE | {"instance": "second:9451"}
    case.series("railwatch_cluster_ready", other, 1, minutes((30, 45)))
    case.finding(case.agent("a"), "gpu_lost", minutes((6, 45)))
    drained(case, "a", minutes((5, 9)))
    paged(case, [6, 20, 33])
    paged(case, [34], "a")
    case.run(tmp_path)


@pytest.mark.parametrize("aggregated", [False, True])
@pytest.mark.parametrize(("in_maintenance", "pages"), [("ab", 0), ("a", 1)])
def test_a_dead_leaf_pages_unless_all_its_hosts_are_in_maintenance(
    case, tmp_path, in_maintenance, pages, aggregated
):
    service(case)
    down = minutes((6, 45))
    case.finding(SERVICE, "switch_down", down, component="fabric" if aggregated else "switch:3")
    case.series("railwatch_switch_up", SERVICE | {"switch": "switch:3"}, 0, down)
    for host in "ab":
        case.agent(host)
        adapter = {"switch": "switch:3", "host": host, "device": "mlx5_2"}
        case.series("railwatch_switch_stranded_adapter", SERVICE | adapter, 1, down)
    for host in in_maintenance:
        drained(case, host, minutes((5, 45)))
    for minute in (6, 45):
        case.expect(minute, 'count(ALERTS{alertname="RailwatchSwitchDown"})', *[({}, 1)] * pages)
    case.run(tmp_path)
