"""Which series are served by default, and that none of their absences hides an error."""

import json
import random

import pytest
from msgspec.structs import replace

from railwatch.agent.metrics.node.changes import KEPT_FOR, CounterGroup, Shown
from support.agents import railwatch
from support.nodes import stepped_node
from support.prometheus import promtool
from support.scrapes import Scrape

PORT_ERRORS, GPU_ERRORS = "railwatch_infiniband_port_errors_total", "railwatch_gpu_nvlink_errors_total"


@pytest.mark.parametrize(
    ("machine", "faults"), [("dgx-h100", []), ("dgx-h100", ["aged"]), ("gb200", ["aged"])]
)
async def test_a_healthy_node_stays_within_1500_series(tmp_path, machine, faults):
    async with stepped_node(tmp_path, machine, simulation={"load": "busy", "faults": faults}) as node:
        counts = []
        for _ in range(4):
            counts.append(len(node.scrape().samples))
            await node.step(KEPT_FOR / 2)
    assert 500 < max(counts) <= 1495  # a running agent adds a few of its own


async def test_all_series_has_every_link_and_counter(tmp_path):
    async with stepped_node(tmp_path, "gb200", all_series=True) as node:
        scrape = node.scrape()
    links = 4 * 18
    for name, count in {
        "nvlink_up": links,
        "nvlink_info": links,
        "nvlink_transmit_bytes_total": links,
        "nvlink_errors_total": links * 11,
        "nvlink_bit_error_ratio": links * 2,
        "infiniband_errors_total": 6 * 29,
        "pcie_lanes": 16,
        "numa_distance": 34 * 34,
    }.items():
        assert len(scrape.select(f"railwatch_{name}")) == count, name


async def test_prometheus_sees_one_error_on_an_old_port_when_it_scrapes_once_a_minute(tmp_path):
    own = "railwatch_infiniband_errors_total"
    async with stepped_node(tmp_path) as node:
        file = node.simulation.sysfs_root / "class/infiniband/mlx5_0/ports/1/counters/VL15_dropped"
        file.write_text("40\n")
        await node.restart()
        values = {own: [], PORT_ERRORS: []}
        for minute in range(20):
            if minute == 2:
                file.write_text("41\n")
            await node.step(60)
            scrape = node.scrape()
            for name, seen in values.items():
                value = scrape.value(name, device="mlx5_0")
                seen.append("_" if value is None else str(value))
    assert values[own][1] == values[own][-1] == "_"

    def rose(name, at):
        expr = f"floor(increase({name}[10m]))"
        return {"expr": expr, "eval_time": at, "exp_samples": [{"labels": "{}", "value": 1}]}

    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": " ".join(seen)} for name, seen in values.items()],
        "promql_expr_test": [rose(PORT_ERRORS, "2m"), rose(own, "4m")],
    }
    (tmp_path / "case.yml").write_text(json.dumps({"tests": [case]}))
    result = promtool("test", "rules", tmp_path / "case.yml", text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def test_a_link_has_series_while_it_is_in_trouble_and_until_it_has_shown_its_recovery(tmp_path):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        healthy = node.scrape()
        faults = "nvlink-down:gpu3/link4", "nvlink-errors:gpu1/link2", "pcie-narrow:gpu5"
        for fault in faults:
            node.simulation.inject(fault)
        await node.step(60)
        broken = node.scrape()
        for fault in faults:
            node.simulation.heal(fault)
        await node.step(60)
        repaired = node.scrape()
        await node.step(KEPT_FOR)
        later = node.scrape()
    assert set(healthy.by("counter", GPU_ERRORS, gpu="1").values()) == {0}
    assert broken.value(GPU_ERRORS, gpu="1", counter="crc") > 0
    assert broken.by("link", "railwatch_nvlink_errors_total", counter="crc") == {"2": 0}
    assert broken.by("link", "railwatch_nvlink_up") == {"4": 0, "2": 1}
    assert broken.by("link", "railwatch_nvlink_info").keys() == {"4", "2"}
    assert repaired.by("link", "railwatch_nvlink_up") == {"4": 1, "2": 1}
    (narrow,) = broken.select("railwatch_pcie_lanes")
    assert narrow.value < repaired.value("railwatch_pcie_lanes") == 16
    for quiet in (healthy, later):
        for name in ("nvlink_up", "nvlink_info", "nvlink_errors_total", "pcie_lanes"):
            assert not quiet.select(f"railwatch_{name}")


async def test_the_symbol_errors_of_healthy_nvlink_5_links_add_no_series(tmp_path):
    async with stepped_node(tmp_path, "gb200") as node:
        before, readings = len(node.scrape().samples), node.snapshot.readings
        gpu, *others = readings.gpus.devices
        links = tuple(replace(each, errors=each.errors | {"symbol": 1000}) for each in gpu.sample.nvlinks)
        devices = (replace(gpu, sample=replace(gpu.sample, nvlinks=links)), *others)
        readings = replace(readings, gpus=replace(readings.gpus, devices=devices))
        node.snapshot = replace(node.snapshot, readings=readings)
        scrape = node.scrape()
    assert (len(scrape.samples), scrape.value(GPU_ERRORS, gpu="0", counter="symbol")) == (before, 18_000)


def test_one_sample_shows_the_counters_that_are_not_0():
    scrape = Scrape(railwatch("metrics", "--simulate=dgx-h100", "--fault=aged").stdout)
    errors = scrape.by("counter", "railwatch_infiniband_errors_total", device="mlx5_0")
    assert errors["symbol_error"] > 0
    assert all(errors.values())
    assert scrape.value("railwatch_nvlink_errors_total", gpu="0", link="0", counter="crc") > 0


@pytest.mark.parametrize("seed", range(20))
def test_a_total_counts_exactly_the_errors_while_members_go_return_and_are_reset(seed):
    rng = random.Random(seed)
    group, counts, errors = CounterGroup(Shown.RISING), [rng.randrange(1000) for _ in range(4)], 0
    for member, count in enumerate(counts):
        group.update(member, {"crc": count}, 0)
    for now in range(10, 2000, 10):
        member = rng.randrange(4)
        if rng.random() < 0.3:
            group.update(member, {}, now)
            continue
        new = rng.choice((0, 0, 1, 5))
        reset = rng.random() < 0.2 and counts[member] > new
        counts[member] = new if reset else counts[member] + new
        errors += new
        group.update(member, {"crc": counts[member]}, now)
        assert group.totals["crc"] == errors
