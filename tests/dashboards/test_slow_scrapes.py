"""Panels that need several samples, at a scrape interval of one minute."""

import re

import pytest

from support.alertmanager import RULES
from support.dashboards import DASHBOARDS, filled, queries
from support.nodes import stepped_node
from support.rule_cases import Case, rules_of

LAST = 7  # minute
SECONDS = {"s": 1, "m": 60, "h": 3600}
OF_A_RANGE = re.compile(r"rate\(|:i?rate\d|:increase\d")
MACHINES = {
    "gb200": ("nvlink-errors:gpu1/link2", "ib-errors:mlx5_1", "pcie-replays:gpu2", "ecc-correctable:gpu2"),
    "roce-l40s": ("ib-congested:mlx5_0", "pcie-aer:gpu2"),
}
# Their series are the cluster service's, or those of a running agent's own process.
NOT_SIMULATED = ("railwatch-fabric", "railwatch-reliability", "railwatch-agents")
VARIABLES = dict.fromkeys(("cluster", "job", "instance", "owner", "gpu"), ".*") | {"job_id": "slurm:768"}


def rate_interval(target):
    """Grafana's: four times the query's minimum step, for which the data source's default is 15 s."""
    step = target.get("interval", "15s")
    return 4 * int(step[:-1]) * SECONDS[step[-1]]


def test_every_range_holds_two_scrapes_when_one_is_late():
    targets = [target for name in DASHBOARDS for _, target in queries(name)]
    texts = [target["expr"].replace("$__rate_interval", f"{rate_interval(target)}s") for target in targets]
    for text in (*texts, *(rule["expr"] for rule in rules_of("dashboards.yml"))):
        for number, unit in re.findall(r"\[(\d+)([smh])\]", text):
            assert int(number) * SECONDS[unit] > 120, text


@pytest.fixture
async def case(tmp_path):
    case = Case()
    read = " ".join(file.read_text() for file in RULES.iterdir()) + str(DASHBOARDS)
    names = set(re.findall(r"railwatch_\w+", read))
    for machine, faults in MACHINES.items():
        target = {"job": "gpus", "instance": machine}
        options = {"load": "busy", "hostname": machine}
        async with stepped_node(tmp_path / machine, machine, faults=faults, simulation=options) as node:
            for minute in range(LAST + 1):
                if minute == LAST - 1:
                    node.simulation.inject("xid-13:gpu3")
                await node.step(60)
                case.series("up", target, 1, [minute])
                for sample in node.scrape().samples:
                    if sample.name in names:
                        case.series(sample.name, sample.labels | target, sample.value, [minute])
    return case


def test_every_panel_of_rates_has_data(case, tmp_path):
    exprs = [
        filled(target["expr"], VARIABLES | {"__rate_interval": f"{rate_interval(target)}s", "__range": "5m"})
        for name in DASHBOARDS.keys() - NOT_SIMULATED
        for _, target in queries(name)
        if OF_A_RANGE.search(target["expr"])
    ]
    assert len(exprs) > 15
    for expr in exprs:
        case.expect(LAST, f"group({expr})", ({}, 1))
    case.run(tmp_path, RULES / "health.yml", RULES / "dashboards.yml")
