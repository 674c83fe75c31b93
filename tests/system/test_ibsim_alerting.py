"""From a dead leaf to one page: real agents, ibsim, the cluster service, Prometheus and Alertmanager."""

import contextlib
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from railwatch.agent.simulator.fabric import SimulatedFabric
from support.agents import fetch, simulated_agent
from support.alertmanager import PAGES, RULES, running_alertmanager
from support.clusters import running_cluster
from support.dashboards import filled, queries, shows_data
from support.ibsim import running_subnet
from support.prometheus import running_prometheus
from support.waiting import until

HOSTS = [f"gpu{number:03}" for number in range(5)]  # enough for an outbreak
LEAF = "leaf-su0-r2"
GROUP_WAIT = 6


def compute_ports(agent):
    nodes = agent.json("/v1/topology")["nodes"]
    adapters = sorted((v["pci_address"], v["id"]) for v in nodes if v.get("role") == "compute")
    guids = {v["adapter"]: int(v["guid"], 16) for v in nodes if v["kind"] == "port"}
    return {adapter: guids[adapter] for _, adapter in adapters}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with contextlib.ExitStack() as stack:

        def start(host):
            flags = ("--interval=2s", "--threshold=port_recovery=1s")
            return stack.enter_context(
                simulated_agent(folder / host, "gb200", *flags, hostname=host, load="busy")
            )

        with ThreadPoolExecutor() as pool:
            agents = dict(zip(HOSTS, pool.map(start, HOSTS), strict=True))
        ports = {host: compute_ports(agent) for host, agent in agents.items()}
        fabric = SimulatedFabric(ports, per_leaf=len(HOSTS), spines=2, speed="HDR")
        subnet = stack.enter_context(running_subnet(folder / "subnet", fabric))
        flags = [
            f"--agents={','.join(agent.url for agent in agents.values())}",
            *("--scan=auto", "--scan-interval=1s", "--switch-counters-interval=1s"),
            "--threshold=port_recovery=4s",
        ]
        cluster = stack.enter_context(running_cluster(folder, *flags, env={"PATH": subnet.path}))
        manager = stack.enter_context(running_alertmanager(folder / "manager", group_wait=f"{GROUP_WAIT}s"))
        prometheus = stack.enter_context(
            running_prometheus(
                folder / "prometheus",
                [each.address for each in (*agents.values(), cluster)],
                rule_files=[RULES / "health.yml"],
                alerting=manager.alerting,
            )
        )
        until(lambda: prometheus.values("sum(up)") == [len(HOSTS) + 1])
        yield SimpleNamespace(
            agents=agents,
            adapters=list(ports[HOSTS[0]]),
            subnet=subnet,
            prometheus=prometheus,
            manager=manager,
        )


def test_a_dead_leaf_is_exactly_one_page_and_the_dashboard_shows_it(rig):
    def paged():
        return [
            (page.status, [alert["labels"]["alertname"] for alert in page.alerts])
            for page in rig.manager.notifications(PAGES)
        ]

    rig.subnet.unlink(LEAF)
    for agent in rig.agents.values():
        agent.simulation.inject(f"ib-down:{rig.adapters[2]}")
    (alert,) = until(lambda: rig.manager.notifications(PAGES))[0].alerts
    assert alert["annotations"]["description"].startswith(f"{LEAF} is down, with 5 hosts on it\nSerial: ")
    assert alert["annotations"]["summary"] == f"{LEAF}: A switch is down"
    confirm = shlex.split(alert["annotations"]["confirm"])

    # A port that is down for another reason still pages. By then, the other five have had their time too.
    until(lambda: rig.prometheus.values('count(ALERTS{alertname="RailwatchPortDown"})') == [len(HOSTS)])
    assert paged() == [("firing", ["RailwatchSwitchDown"])]
    rig.agents["gpu003"].simulation.inject(f"ib-down:{rig.adapters[1]}")
    (other,) = until(lambda: rig.manager.notifications(PAGES, check="port_down"))[0].alerts
    assert (other["labels"]["host"], other["labels"]["device"]) == ("gpu003", rig.adapters[1])
    ends = f"gpu003 {rig.adapters[1]}/1 to leaf-su0-r1 port 4"
    assert other["annotations"]["summary"] == f"{ends}: A network port is down"

    assert [
        panel["title"]
        for panel, target in queries("railwatch-fabric")
        if not shows_data(rig.prometheus, panel, filled(target["expr"], {"cluster": ".*"}))
    ] == []
    groups = json.loads(fetch(f"{rig.prometheus.url}/api/v1/rules").body)["data"]["groups"]
    assert [rule for group in groups for rule in group["rules"] if rule["health"] != "ok"] == []

    rig.subnet.relink(LEAF)
    for agent in rig.agents.values():
        agent.simulation.heal(f"ib-down:{rig.adapters[2]}")
    until(lambda: rig.manager.notifications(PAGES, "resolved", check="switch_down"))
    assert LEAF in rig.subnet.tool(*confirm).partition("\n")[0]
    assert paged() == [
        ("firing", ["RailwatchSwitchDown"]),
        ("firing", ["RailwatchPortDown"]),
        ("resolved", ["RailwatchSwitchDown"]),
    ]
