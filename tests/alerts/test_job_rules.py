"""The alerts about jobs, and about nodes that wait to return, under `promtool test rules`."""

import pytest

from support.rule_cases import EXTERNAL_URL, Case, minutes

SERVICE = {"job": "fabric", "instance": "cluster:9451"}
FROM_5 = minutes((5, 45))
STALLED = {"alertname": "RailwatchJobStalled", "check": "job_stalled", "severity": "critical"}


@pytest.fixture
def case():
    return Case()


def stalled(case, target, workload, during=FROM_5, check="job_stalled", severity="critical", **text):
    labels = {"check": check, "severity": severity, "workload": workload, "summary": "seen", "action": "act"}
    case.series("railwatch_job_finding_info", target | labels | text, 1, during)
    return {"workload": workload, "component": workload}


def test_a_stalled_job_is_one_alert_over_replicas_and_a_change_of_culprit(case, tmp_path):
    case.agent("a")
    for replica in (SERVICE, SERVICE | {"instance": "second:9451"}):
        case.series("up", replica)
        stalled(case, replica, "job:ml/it's", minutes((5, 9)))
        job = stalled(case, replica, "job:ml/it's", minutes((10, 20)), summary="on a", culprit_host="a")
        lost = replica | {"workload": "job:ml/it's"}
        case.series("railwatch_job_stalled_gpu_seconds", lost, lambda minute: 512 * 60 * (minute - 4), FROM_5)
    case.series("railwatch_cluster_info", SERVICE)
    case.firing(minutes((5, 20)), STALLED | job)
    case.firing([4, 21])
    case.says(
        19,
        STALLED | job,
        summary="job:ml/it's: A job is stalled",
        description="on a\nGPU-hours lost so far: 128.0",
        action="act",
        confirm="railwatch diagnose --cluster 'http://cluster:9451' 'job:ml/it'\\''s'",
        runbook_url=f"{EXTERNAL_URL}/user/runbooks.html#railwatchjobstalled",
        web_url="http://cluster:9451/#job=job%3Aml%2Fit%27s",
    )
    case.run(tmp_path)


def test_an_agent_speaks_only_for_a_job_that_the_cluster_service_does_not_judge(case, tmp_path):
    for host in "ab":
        stalled(case, case.agent(host), "slurm:1")
        case.series("railwatch_job_member_info", SERVICE | {"host": host, "workload": "slurm:1"})
    spanning = stalled(case, SERVICE, "slurm:1")
    alone = stalled(case, case.agent("c"), "slurm:2", check="job_slow_host", severity="warning")
    slow = {"alertname": "RailwatchJobSlowHost", "check": "job_slow_host", "severity": "warning", "host": "c"}
    case.firing([5], STALLED | spanning, slow | alone)
    case.run(tmp_path)


def test_stalled_jobs_make_no_outbreak_and_alert_on_a_draining_node_too(case, tmp_path):
    expected = []
    for host in "abcdef":
        expected.append(STALLED | {"host": host} | stalled(case, case.agent(host), f"slurm:{host}"))
    case.series("railwatch_cluster_host_maintenance", SERVICE | {"host": "a", "source": "slurm"})
    case.firing([5, 6], *expected)
    case.run(tmp_path)


def test_a_node_that_is_kept_out_is_one_warning_and_one_that_awaits_its_test_has_an_hour(case, tmp_path):
    case.agent("a")
    for replica in ("one", "two"):
        for node, reason in (("a", "verify_failed"), ("b", "awaiting_verify")):
            labels = {"instance": replica, "scheduler": "slurm", "node": node, "reason": reason}
            case.series("railwatch_scheduler_waiting_node", labels, 1, FROM_5)
    kept_out = {"alertname": "RailwatchNodeKeptOut", "severity": "warning", "scheduler": "slurm"}
    case.firing([9])
    case.firing([10, 45], kept_out | {"host": "a", "reason": "verify_failed"})
    case.expect(45, 'count by (host) (ALERTS{alertname="RailwatchNodeAwaitingVerify"})', ({"host": "b"}, 1))
    case.run(tmp_path)
