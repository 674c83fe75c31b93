"""A drill pages like a real fault, and hides none."""

from support.alertmanager import running_alertmanager
from support.rule_cases import Case, minutes
from support.waiting import until


def test_drills_keep_their_label_and_make_no_outbreak(tmp_path):
    case, hosts = Case(), [f"gpu{number}" for number in range(6)]
    for host in hosts:
        case.finding(case.agent(host), "gpu_lost", minutes((10, 20)), drill="advisory")
    alert = {
        "alertname": "RailwatchGpuLost",
        "check": "gpu_lost",
        "severity": "critical",
        "drill": "advisory",
    }
    case.firing([12], *(alert | {"host": host, "component": "gpu3", "device": "gpu3"} for host in hosts))
    case.run(tmp_path)


def test_a_drill_inhibits_no_real_alert(tmp_path):
    def pair(host, **drill):
        death = {"alertname": "RailwatchNodeUnreachable", "host": host, "severity": "critical", **drill}
        return death, {"alertname": "RailwatchGpuHot", "host": host, "severity": "warning"}

    with running_alertmanager(tmp_path) as manager:
        manager.raise_alerts(*pair("drilled", drill="advisory"), *pair("broken"))
        until(lambda: len(manager.unsuppressed(host="broken")) == 1)
        assert len(manager.unsuppressed(host="drilled")) == 2
