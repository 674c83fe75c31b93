"""The shipped Alertmanager configuration, under amtool and a real Alertmanager."""

import graphlib
import re

import pytest
import yaml

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.node.checks import CHECKS
from support.alertmanager import CONFIGURATION, PAGES, TICKETS, amtool, running_alertmanager
from support.prometheus import RELEASES
from support.rule_cases import rules_of
from support.waiting import until

SEVERITIES = {rule["alert"]: rule["labels"]["severity"] for rule in rules_of("health.yml") if "alert" in rule}
# These have their finding's severity, which is the check's unless a site overrules it.
SEVERITIES |= {
    "Railwatch" + check.name.title().replace("_", ""): check.severity.value
    for check in (*CHECKS.values(), *FABRIC_CHECKS.values())
}


@pytest.fixture(scope="module", params=RELEASES)
def alertmanager(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alertmanager")
    with running_alertmanager(folder, group_wait="1s", find=RELEASES[request.param]) as running:
        yield running


@pytest.fixture
def cluster(request):
    """Keeps each test's alerts apart."""
    return request.node.name


def alert(cluster, check, device="gpu3", host="a", severity=None):
    name = "Railwatch" + check.title().replace("_", "")
    where = {"cluster": cluster, "host": host, "component": device, "device": device}
    return {"alertname": name, "check": check, "severity": severity or SEVERITIES[name]} | where


@pytest.mark.parametrize("release", RELEASES)
def test_amtool_accepts_the_configuration(release):
    assert "SUCCESS" in amtool("check-config", str(CONFIGURATION), find=RELEASES[release])


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ("alertname=RailwatchGpuLost severity=critical host=a", "railwatch-pages"),
        ("alertname=RailwatchNodeUnreachable severity=critical host=a cluster=east", "railwatch-pages"),
        ("alertname=RailwatchOutbreak severity=critical check=port_down", "railwatch-pages"),
        ("alertname=RailwatchOtherFinding severity=critical host=a", "railwatch-pages"),
        ("alertname=RailwatchOtherFinding severity=warning host=a", "railwatch-tickets"),
        ("alertname=RailwatchPortFlapping severity=warning host=a", "railwatch-tickets"),
        ("alertname=RailwatchNoAgents severity=warning", "railwatch-tickets"),
        ("alertname=RailwatchOutbreakMember severity=none host=a", "railwatch-nobody"),
        ("alertname=RailwatchBehindDeadSwitch severity=none host=a", "railwatch-nobody"),
        ("alertname=RailwatchSwitchDown severity=critical", "railwatch-pages"),
        ("alertname=RailwatchJobStalled severity=critical check=job_stalled", "railwatch-jobs"),
        ("alertname=RailwatchJobSlowHost severity=warning check=job_slow_host host=a", "railwatch-jobs"),
    ],
)
def test_routes(labels, receiver):
    assert amtool("config", "routes", "test", f"--config.file={CONFIGURATION}", *labels.split()) == receiver


def test_no_alerts_can_inhibit_each_other_in_a_circle():
    """That would silence them all."""
    order = graphlib.TopologicalSorter()
    for rule in yaml.safe_load(CONFIGURATION.read_text())["inhibit_rules"]:
        sources, targets = (
            [
                name
                for name, severity in SEVERITIES.items()
                if all(
                    re.fullmatch(pattern, {"alertname": name, "severity": severity}.get(label, pattern))
                    for label, pattern in re.findall(r'(\w+)=~?"(.*?)"', " ".join(rule[side]))
                )
            ]
            for side in ("source_matchers", "target_matchers")
        )
        assert sources
        for target in targets:
            order.add(target, *sources)
    ranked = list(order.static_order())
    assert ranked.index("RailwatchBehindDeadSwitch") < ranked.index("RailwatchPortDown")


def test_a_dead_switch_hides_nothing_on_another_device_host_or_cluster(alertmanager, cluster):
    behind = alert(cluster, "behind_dead_switch", "mlx5_0")
    shown = [alert(cluster, "port_down", "mlx5_1"), alert(cluster, "port_down", "mlx5_0", host="b")]
    elsewhere = alert(cluster + " too", "port_down", "mlx5_0")
    alertmanager.raise_alerts(behind, *shown, elsewhere, alert(cluster, "port_down", "mlx5_0"))
    found = alertmanager.unsuppressed(cluster=cluster, severity="critical")
    assert sorted(found, key=lambda labels: labels["host"]) == shown
    assert alertmanager.unsuppressed(cluster=cluster + " too") == [elsewhere]


def test_an_old_fault_hides_no_new_one(alertmanager, cluster):
    alertmanager.raise_alerts(alert(cluster, "gpu_lost"), alert(cluster, "nvlink_down", "gpu5"))
    assert len(alertmanager.unsuppressed(cluster=cluster)) == 2


def test_a_nodes_death_is_not_merged_into_the_page_of_its_old_fault(alertmanager, cluster):
    alertmanager.raise_alerts(alert(cluster, "port_down", "mlx5_0"))
    old = until(lambda: alertmanager.notifications(PAGES, cluster=cluster))[0]
    alertmanager.raise_alerts(alert(cluster, "node_unreachable", "node"))
    new = until(lambda: alertmanager.notifications(PAGES, cluster=cluster, check="node_unreachable"))[0]
    assert new.group != old.group


def test_an_unreachable_node_hides_its_warnings_and_is_not_hidden_by_a_lesser_fault(alertmanager, cluster):
    checks = ("node_unreachable", "port_slow", "gpu_hot")
    alertmanager.raise_alerts(*(alert(cluster, check) for check in checks))
    assert {each["check"] for each in alertmanager.unsuppressed(cluster=cluster)} == set(checks[:2])


def test_the_death_of_a_node_with_jobs_pages_whatever_else_was_wrong_with_it(alertmanager, cluster):
    death = alert(cluster, "node_unreachable", "node")
    older = [alert(cluster, check, device) for check in CHECKS for device in ("gpu3", "node")]
    alertmanager.raise_alerts(*older, death)
    assert death in alertmanager.unsuppressed(cluster=cluster)


def test_an_outbreak_is_one_page_and_a_node_outside_it_still_pages(alertmanager, cluster):
    ports = [alert(cluster, "port_down", "mlx5_0", host=f"n{number}") for number in range(301)]
    common = {"cluster": cluster, "check": "port_down"}
    members = [
        {"alertname": "RailwatchOutbreakMember", "severity": "none", "host": port["host"]} | common
        for port in ports[1:]
    ]
    outbreak = {"alertname": "RailwatchOutbreak", "severity": "critical", "outbreak": "300"} | common
    alertmanager.raise_alerts(*members, outbreak, *ports)

    def paged():
        return [
            each["labels"]
            for page in alertmanager.notifications(PAGES, cluster=cluster)
            for each in page.alerts
        ]

    until(lambda: outbreak in paged() and ports[0] in paged())
    assert len(alertmanager.unsuppressed(cluster=cluster, severity="critical")) == len(paged()) == 2


def test_no_warning_pages_and_one_kind_of_warning_is_one_ticket(alertmanager, cluster):
    warnings = [check.name for check in CHECKS.values() if check.severity == "warning"]
    alertmanager.raise_alerts(
        *(alert(cluster, check, host=f"{check}{number}") for check in warnings for number in range(3))
    )
    until(lambda: len(alertmanager.notifications(TICKETS, cluster=cluster)) >= len(warnings))
    assert [len(each.alerts) for each in alertmanager.notifications(TICKETS, cluster=cluster)] == [3] * len(
        warnings
    )
    assert alertmanager.notifications(PAGES, cluster=cluster) == []
