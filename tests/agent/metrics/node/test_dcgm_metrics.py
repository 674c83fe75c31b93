"""The whole node, on a simulated machine with the stand-in DCGM beside it."""

import contextlib

import pytest

from support.dcgm_devices import DISABLED
from support.dcgm_engine import GPU, SWITCH
from support.nodes import stepped_node
from support.prometheus import promtool
from support.waiting import eventually

pytest_plugins = ["support.dcgm"]

LIMITS = {151: "memory_max", 152: "gpu_max", 158: "slowdown", 159: "shutdown"}
MEMORY = ("total", "free", "used", "reserved")
UNITS = {1001: "graphics", 1002: "sm", 1004: "tensor", 1005: "dram", 1006: "fp64", 1007: "fp32", 1008: "fp16"}


@pytest.fixture
async def start(tmp_path, dcgm_engine):
    """Start a node, and read until profiling has values."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(machine="dgx-a100", name="node", *, dcgm=True, **flags):
            if dcgm:
                flags |= {"dcgm": dcgm_engine.address, "dcgm_library": dcgm_engine.library}
            started = stepped_node(tmp_path / name, machine, simulation={"load": "busy"}, **flags)
            node = await stack.enter_async_context(started)
            dcgm_engine.mirror(node.simulation)
            await node.step()
            await node.step()
            return node

        yield start


def series(scrape, *prefixes):
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in scrape.samples
        if sample.name.startswith(tuple("railwatch_" + prefix for prefix in prefixes))
    }


async def test_an_a100_gains_profiling_and_keeps_nvmls_values(start):
    alone, both = (await start(name="alone", dcgm=False)).scrape(), (await start()).scrape()
    assert not alone.select("railwatch_gpu_activity_ratio")
    assert both.by("gpu", "railwatch_gpu_activity_ratio", unit="tensor") == dict.fromkeys("01234567", 0.62)
    assert not both.select("railwatch_gpu_field_unavailable", field="activity")
    measured = {
        key: value for key, value in series(alone, "gpu_", "nvlink_").items() if "unavailable" not in key[0]
    }
    assert series(both, "gpu_", "nvlink_").items() >= measured.items()


async def test_the_engine_is_asked_only_for_what_nvml_lacks(start, dcgm_engine):
    fan, power_limit, energy, memory_temperature = 191, 164, 156, 140
    node = await start("dgx-h100")
    watched = {id for entity, id in dcgm_engine.watched() if entity == (GPU, 0)}
    assert not watched & {power_limit, energy, memory_temperature}
    dcgm_engine.gpus[0].values[fan] = 40
    await node.step()
    assert node.scrape().value("railwatch_gpu_fan_speed_ratio", gpu="0") == 0.4


async def test_a_metric_has_one_name_and_unit_whichever_source_gave_it(start, dcgm_engine):
    """The engine is given NVML's answers about GPU 0, in the units that DCGM stores them in."""
    nvml = await start("dgx-h100", "nvml", dcgm=False, faults=["ecc-correctable:gpu0"])
    dcgm = await start("dgx-h100", "dcgm", disable_collector=["nvml"])
    sample = nvml.snapshot.readings.gpus.devices[0].sample
    activity, limits, memory = sample.activity, sample.temperature_limits, sample.memory
    throttles = ("power_cap", "thermal", "sync_boost", "board_limit", "low_utilization", "reliability")
    whole = {
        100: sample.clocks["sm"] / 1e6,
        101: sample.clocks["memory"] / 1e6,
        102: sample.clocks["video"] / 1e6,
        112: sample.clock_events,
        **{113 + n: sample.max_clocks[name] / 1e6 for n, name in enumerate(("sm", "memory", "video"))},
        140: sample.memory_temperature,
        150: sample.temperature,
        153: sample.temperature_margin,
        **{id: limits.get(name, 0) for id, name in LIMITS.items()},
        156: sample.energy * 1000,
        190: sample.performance_state,
        202: sample.pcie.replays,
        203: sample.utilization["gpu"] * 100,
        204: sample.utilization["memory"] * 100,
        235: sample.pcie.max_generation,
        237: sample.pcie.generation,
        **{id: sample.throttled_seconds[name] * 1e9 for id, name in enumerate(throttles, 240)},
        **{id: getattr(memory, name) / 2**20 for id, name in enumerate(MEMORY, 250)},
        310: sample.ecc.volatile["correctable"],
        312: sample.ecc.lifetime["correctable"],
        1009: activity.pcie_transmit,
        1010: activity.pcie_receive,
    }
    shares = {id: activity.busy[unit] for id, unit in UNITS.items()} | {1003: activity.sm_occupancy}
    watts = {155: sample.power, 164: sample.power_limit}
    dcgm_engine.gpus[0].values |= {id: round(value) for id, value in whole.items()} | shares | watts
    await dcgm.step()
    described = ("railwatch_gpu_info", "railwatch_gpu_field_unavailable", "railwatch_nvlink_info")
    from_nvml, from_dcgm = (
        {
            key: value
            for key, value in series(node.scrape(), "gpu_", "nvlink_up", "mig_").items()
            if ("gpu", "0") in key and key[0] not in (*described, "railwatch_gpu_nvlinks")
        }
        for node in (nvml, dcgm)
    )
    assert len({key[0] for key in from_dcgm}) > 30
    assert from_dcgm == pytest.approx({key: from_nvml.get(key) for key in from_dcgm}, rel=1e-4)


async def test_switches_cost_few_series_until_a_link_is_in_trouble(start, dcgm_engine):
    node = await start()
    assert len(series(node.scrape(), "nvswitch_")) == 6 * 13
    dcgm_engine.switches[9].links[4].state = DISABLED
    dcgm_engine.switches[10].links[0].values[787] = 3
    await node.step()
    scrape = node.scrape()
    assert scrape.by("state", "railwatch_nvswitch_links", switch="9") == {"up": 15, "down": 1}
    assert scrape.by("switch", "railwatch_nvswitch_link_up") == {"9": 0, "10": 1}
    assert scrape.value("railwatch_nvswitch_link_up", link="4", remote_pci_address="0000:47:00.0") == 0
    assert scrape.by("counter", "railwatch_nvswitch_link_errors_total") == {"crc": 3}
    assert scrape.value("railwatch_nvswitch_errors_total", switch="10", counter="crc") == 3
    result = promtool("check", "metrics", input=node.text())
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


async def test_incidents_that_differ_only_in_words_are_one_series(start, dcgm_engine):
    node = await start()
    dcgm_engine.incidents = [
        ((GPU, 3), 0x2, 10, 13, "link 1"),
        ((GPU, 3), 0x2, 10, 13, "link 2"),
        ((SWITCH, 8), 0x800, 20, 15, "fatal"),
    ]
    await node.step()
    scrape = node.scrape()
    assert [sample.labels for sample in scrape.select("railwatch_dcgm_incident")] == [
        {
            "gpu": "3",
            "uuid": dcgm_engine.gpus[3].uuid,
            "system": "nvlink",
            "severity": "warning",
            "code": "13",
        },
        {"switch": "8", "system": "nvswitch_fatal", "severity": "failure", "code": "15"},
    ]
    assert scrape.by("severity", "railwatch_dcgm_incidents") == {"warning": 2, "failure": 1}


async def test_mig_instances_are_served_from_dcgm_alone(start):
    scrape = (await start("h100-mig", disable_collector=["nvml"])).scrape()
    instances = scrape.select("railwatch_mig_info")
    assert instances
    assert [each.value for each in scrape.select("railwatch_mig_activity_ratio", unit="sm")] == [0.88] * len(
        instances
    )


async def test_a_frozen_engine_costs_only_its_own_values(start, dcgm_engine):
    node = await start(collector_timeout="1s")

    async def scraped(up):
        await node.step()
        scrape = node.scrape()
        states = scrape.by("collector", "railwatch_collector_up")
        return (states["dcgm"], states["nvml"]) == (up, 1) and scrape

    await eventually(lambda: scraped(1))
    dcgm_engine.freeze()
    scrape = await eventually(lambda: scraped(0))
    assert not series(scrape, "nvswitch_", "gpu_activity_ratio", "dcgm_incidents")
    assert scrape.by("gpu", "railwatch_gpu_up") == dict.fromkeys("01234567", 1)
    assert len(scrape.select("railwatch_gpu_power_watts")) == 8
    dcgm_engine.thaw()
    assert (await eventually(lambda: scraped(1))).select("railwatch_nvswitch_temperature_celsius")


async def test_an_xid_that_every_source_saw_is_counted_once(start, dcgm_engine):
    node = await start()
    node.simulation.inject("xid-31:gpu2")
    dcgm_engine.xid(2, 31, when=node.clock.wall())
    await node.step()
    assert node.scrape().value("railwatch_gpu_xid_errors_total", gpu="2", xid="31") == 1
    dcgm_engine.xid(5, 31, when=node.clock.wall())
    await node.step()
    await node.step()
    assert node.scrape().value("railwatch_gpu_xid_errors_total", gpu="5", xid="31") == 1


async def test_gpus_read_down_when_their_only_source_stops_answering(start, dcgm_engine):
    node = await start(disable_collector=["nvml"], collector_timeout="1s")
    dcgm_engine.freeze()

    async def all_down():
        await node.step()
        return node.scrape().by("gpu", "railwatch_gpu_up") == dict.fromkeys("01234567", 0)

    await eventually(all_down)
    assert node.snapshot.report.status != "ok"
    dcgm_engine.thaw()
