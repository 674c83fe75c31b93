"""From a simulated fault to a page and a panel, through real agents, Prometheus 3 and Alertmanager.

The drills run on Prometheus 2.
"""

import contextlib
import json
import re
from types import SimpleNamespace

import pytest

from support.agents import fetch, simulated_agent
from support.alertmanager import PAGES, TICKETS, running_alertmanager
from support.dashboards import (
    DASHBOARDS,
    filled,
    queries,
    query_of,
    rules_at_global_interval,
    shows_data,
    variables,
)
from support.kubelet import SimulatedKubelet
from support.prometheus import newer, running_prometheus
from support.waiting import until
from support.workloads import pod

FAST = ("--interval=1s", "--threshold=settle=2s", "--threshold=port_recovery=1s")
# Nothing here is critical. It gives the panels that show only trouble something to show.
WARNINGS = {
    "mig": (
        "pcie-narrow:gpu4",
        "pcie-replays:gpu6",
        "pcie-aer:gpu6",
        "remap-pending:gpu7",
        "numa-misbound:gpu7",
    ),
    "folded": (
        "nvlink-errors:gpu1/link2",
        "ib-errors:mlx5_1",
        "ecc-correctable:gpu2",
        "files-unreadable:pcie",
    ),
    "roce": ("ib-congested:mlx5_0",),
}
GRAFANA = {
    "__rate_interval": "1m",
    "__range": "5m",
    "__interval": "1s",
    "__interval_ms": "1000",
    "window": "3s",
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with contextlib.ExitStack() as stack:

        def start(host, machine, *flags, load="busy", stack=stack):
            options = {"hostname": host, "load": load, "faults": WARNINGS.get(host, ())}
            return stack.enter_context(simulated_agent(folder / host, machine, *FAST, *flags, **options))

        doomed = stack.enter_context(contextlib.ExitStack())
        agents = {
            "mig": start("mig", "h100-mig"),
            "folded": start("folded", "gb200", "--fold-nvlinks"),
            "roce": start("roce", "roce-l40s"),
            "idle": start("idle", "gb200", load="idle", stack=doomed),
        }
        uuids = agents["idle"].scrape().select("railwatch_gpu_info")
        whole, shared = (sample.labels["uuid"] for sample in uuids[:2])
        pods = [pod("notebook", whole), pod("server", f"{shared}::0", resource="nvidia.com/gpu.shared")]
        doomed.enter_context(SimulatedKubelet(agents["idle"].simulation.directory / "kubelet.sock", pods))

        alertmanager = stack.enter_context(running_alertmanager(folder / "alertmanager", find=newer))
        # One node has a cluster label and the others none.
        targets = [
            {"targets": [agent.address], "labels": {"cluster": "east"} if host == "roce" else {}}
            for host, agent in agents.items()
        ]
        prometheus = stack.enter_context(
            running_prometheus(
                folder / "prometheus",
                [],
                scrape_configs=[{"job_name": "any name", "static_configs": targets}],
                rule_files=rules_at_global_interval(folder),
                alerting=alertmanager.alerting,
                find=newer,
            )
        )
        until(lambda: prometheus.values("count(host:railwatch_health:status)") == [len(agents)])
        yield SimpleNamespace(
            agents=agents, prometheus=prometheus, alertmanager=alertmanager, end_idle_node=doomed.close
        )


def chosen(prometheus, name, host, cluster=".*"):
    """The variables' values as Grafana would settle on them, given a host."""
    values = GRAFANA | {"cluster": cluster, "host": host}
    for variable in variables(name):
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found = {series["metric"].get(label, "") for series in prometheus.query(filled(selector, values))}
            assert label != "host" or host in found
            values.setdefault(label, variable.get("allValue") or "|".join(found))
    return values


def answer(rig, dashboard, title, host="mig", reference="A", cluster=".*"):
    name = f"railwatch-{dashboard}"
    return rig.prometheus.query(
        filled(query_of(name, title, reference), chosen(rig.prometheus, name, host, cluster))
    )


def paged_once(rig, host, fault):
    """Returns the alert of the one page that came between the fault and its resolution."""
    manager, simulation = rig.alertmanager, rig.agents[host].simulation
    before = len(manager.notifications(PAGES))
    simulation.inject(fault)
    until(lambda: manager.notifications(PAGES)[before:])
    (alert,) = manager.notifications(PAGES)[before].alerts
    # Whatever the fault drags after it has had time to page when the finding is this old.
    until(lambda: rig.prometheus.query('time() - component:railwatch_problem:since{severity="critical"} > 8'))
    simulation.heal(fault)
    until(lambda: manager.notifications(PAGES, "resolved", **alert["labels"]))
    told = [
        (each.status, [one["labels"] for one in each.alerts])
        for each in manager.notifications(PAGES)[before:]
    ]
    assert told == [("firing", [alert["labels"]]), ("resolved", [alert["labels"]])]
    return alert


def test_a_lost_gpu_is_one_page_that_names_it_and_its_job_and_resolves(rig):
    scrape = rig.agents["mig"].scrape()
    (holding,) = scrape.select("railwatch_workload_gpu_allocation_ratio", gpu="5")
    alert = paged_once(rig, "mig", "gpu-lost:gpu5")
    where = {"host": "mig", "component": "gpu5", "device": "gpu5"}
    assert (
        alert["labels"]
        == {"alertname": "RailwatchGpuLost", "check": "gpu_lost", "severity": "critical"} | where
    )
    assert alert["annotations"]["summary"] == "mig gpu5: A GPU has fallen off the bus"
    assert "reboot" in alert["annotations"]["action"]
    assert f"Jobs hurt: {holding.labels['workload']}" in alert["annotations"]["description"]


def test_a_downed_port_is_one_page_that_names_it_and_resolves(rig):
    alert = paged_once(rig, "roce", "ib-down:mlx5_1")
    assert (
        alert["labels"].items()
        >= {"alertname": "RailwatchPortDown", "cluster": "east", "host": "roce"}.items()
    )
    assert alert["annotations"]["summary"] == "roce mlx5_1/1: A network port is down"


def test_a_warning_is_a_ticket(rig):
    until(lambda: rig.alertmanager.notifications(TICKETS, check="pcie_link_degraded", host="mig"))
    assert rig.alertmanager.notifications(PAGES, severity="warning") == []


def test_the_link_graph_has_what_the_panel_needs_and_marks_the_weak_link(rig):
    nodes, edges = (
        [series["metric"] for series in answer(rig, "links", "Links now", reference=part)]
        for part in ("nodes", "edges")
    )
    assert all(len({each["id"] for each in part}) == len(part) for part in (nodes, edges))
    assert {edge[end] for edge in edges for end in ("source", "target")} == {node["id"] for node in nodes}
    assert all("source" not in node and node["title"] == node["id"] for node in nodes)
    by_id = {each["id"]: each for each in nodes + edges}
    assert (
        by_id["cable:mlx5_0/1"].items()
        >= {"source": "mlx5_0", "mainstat": "50 GB/s", "color": "green"}.items()
    )
    assert by_id["pcie:gpu4"].items() >= {"mainstat": "16 GB/s", "secondarystat": "degraded"}.items()
    assert (by_id["gpu4"]["color"], by_id["gpu0"]["color"]) == ("orange", "gray")


def test_an_idle_nodes_links_are_not_shown_as_weak(rig):
    weak = answer(rig, "fleet", "Links below their expected bandwidth")
    assert [(each["metric"]["host"], each["metric"]["component"]) for each in weak] == [("mig", "pcie:gpu4")]


def test_variables_choose_the_cluster_and_the_node(rig):
    assert [each["value"][1] for each in answer(rig, "fleet", "Nodes", cluster="east")] == ["1"]
    counts = {host: answer(rig, "node", "GPUs answering", host)[0]["value"][1] for host in ("mig", "roce")}
    assert counts == {"mig": "8", "roce": "4"}


def test_nvlink_panels_work_with_folded_links(rig):
    titles = {panel["title"] for panel, _ in queries("railwatch-links") if "NVLink" in panel["title"]}
    assert len(titles) == 5
    until(lambda: all(answer(rig, "links", title, "folded") for title in titles))


def test_every_panel_query_returns_data_and_every_rule_evaluates(rig):
    """It ends the idle node, so it comes last."""
    of_service = {"railwatch-fabric", "railwatch-jobs", "railwatch-reliability"}
    of_agents = DASHBOARDS.keys() - of_service
    wanted = [(name, panel, target) for name in of_agents for panel, target in queries(name)]

    def empty_panels():
        values = {name: [chosen(rig.prometheus, name, host) for host in rig.agents] for name in DASHBOARDS}
        wanted[:] = [
            (name, panel, target)
            for name, panel, target in wanted
            if not any(
                shows_data(rig.prometheus, panel, filled(target["expr"], each)) for each in values[name]
            )
        ]
        return {(name, panel["title"], target["refId"]) for name, panel, target in wanted}

    def await_all_but(*expected):
        with contextlib.suppress(AssertionError):
            until(lambda: empty_panels() <= set(expected), timeout=30)
        assert empty_panels() == set(expected)

    rig.agents["mig"].simulation.inject("xid-13:gpu4")
    await_all_but(("railwatch-agents", "Silent agents", "A"))
    rig.end_idle_node()
    await_all_but()

    groups = json.loads(fetch(f"{rig.prometheus.url}/api/v1/rules").body)["data"]["groups"]
    assert [rule for group in groups for rule in group["rules"] if rule["health"] != "ok"] == []
