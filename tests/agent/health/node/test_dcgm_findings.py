"""Findings from DCGM: a whole node on a simulated machine, with the stand-in engine beside it."""

import contextlib

import pytest

from support.dcgm_devices import nvswitches
from support.dcgm_engine import GPU, SWITCH
from support.nodes import stepped_node

pytest_plugins = ["support.dcgm"]

NODE = (0, 0)
NVLINK, MEMORY, INFOROM, NON_FATAL, FATAL = 0x2, 0x10, 0x40, 0x400, 0x800
WARN, FAIL = 10, 20
TEMPERATURE, FATAL_SXID, NON_FATAL_SXID, RESET_REQUIRED = 858, 856, 857, 864
REPLAY, RECOVERY, CRC, ECC = 784, 785, 787, 788


@pytest.fixture
async def start(tmp_path, dcgm_engine):
    async with contextlib.AsyncExitStack() as stack:

        async def start(machine="dgx-a100", **flags):
            flags |= {"dcgm": dcgm_engine.address, "dcgm_library": dcgm_engine.library}
            node = await stack.enter_async_context(stepped_node(tmp_path, machine, **flags))
            dcgm_engine.mirror(node.simulation)
            if not dcgm_engine.switches:  # they are not on the bus, and have neither address nor limits
                dcgm_engine.backend = "NVSDM"
                dcgm_engine.switches = nvswitches(dcgm_engine.gpus, ["0000:00:00.0"] * 2)
                dcgm_engine.stop()
                dcgm_engine.start()
            assert await findings(node, 10, 150) == []
            return node

        yield start


async def findings(node, *steps):
    for seconds in steps:
        await node.step(seconds)
    return [(each.check, each.component, each.severity) for each in node.snapshot.report.findings]


@pytest.mark.parametrize(
    ("machine", "limit", "component"), [("dgx-a100", 95, "nvswitch1"), ("hgx-b200", 105, "nvswitches")]
)
async def test_a_hot_switch(start, dcgm_engine, machine, limit, component):
    node, values = await start(machine), dcgm_engine.switches[9].values
    values[TEMPERATURE] = limit - 1
    assert await findings(node, 10, 60) == []
    values[TEMPERATURE] = limit
    assert await findings(node, 10) == []
    del values[TEMPERATURE]  # a read that gives none does not start the wait again
    assert await findings(node, 10) == []
    values[TEMPERATURE] = limit
    assert await findings(node, 20) == [("nvswitch_hot", component, "warning")]
    values[TEMPERATURE] = 60
    assert await findings(node, 10) != []
    assert await findings(node, 600) == []


@pytest.mark.parametrize(("machine", "component"), [("dgx-a100", "nvswitch1"), ("hgx-b200", "nvswitches")])
async def test_a_switch_that_needs_a_reset(start, dcgm_engine, machine, component):
    node, values = await start(machine), dcgm_engine.switches[9].values
    values[RESET_REQUIRED] = 1
    assert await findings(node, 10, 10) == [("nvswitch_sxid_critical", component, "critical")]
    values[RESET_REQUIRED] = 0
    assert await findings(node, 10) == []


@pytest.mark.parametrize(
    ("fatal", "sxid", "flags", "expected"),
    [
        (True, 20034, {}, [("nvswitch_sxid_critical", "nvswitch1", "critical")]),
        (True, 20034, {"sxid": ["20034=ignore"]}, []),
        (False, 10004, {}, [("nvswitch_sxid_warning", "nvswitch1", "warning")]),
        (False, 11012, {}, []),  # a corrected single-bit error
    ],
)
async def test_an_sxid_that_the_log_lacks_is_judged_as_if_logged(
    start, dcgm_engine, fatal, sxid, flags, expected
):
    node = await start(**flags)
    dcgm_engine.switches[9].values[FATAL_SXID if fatal else NON_FATAL_SXID] = sxid
    assert await findings(node, 10, 10) == []  # the field keeps one from any time
    dcgm_engine.incidents = [((SWITCH, 9), *((FATAL, FAIL, 15) if fatal else (NON_FATAL, WARN, 16)), "")]
    assert await findings(node, 10, 10) == expected
    dcgm_engine.incidents = []
    assert await findings(node, 3600) == expected


async def test_an_sxid_that_was_logged_is_the_logs_to_judge(start, dcgm_engine):
    node = await start()
    dcgm_engine.switches[9].values[FATAL_SXID] = 20034
    dcgm_engine.incidents = [((SWITCH, 9), FATAL, FAIL, 15, "")]
    node.simulation.inject("sxid-fatal:nvswitch1")
    assert await findings(node, 10, 10) == [("nvswitch_sxid_critical", "nvswitch1", "critical")]
    assert "logged SXid 20034" in node.snapshot.report.findings[0].summary


@pytest.mark.parametrize(
    ("machine", "field", "rise", "component"),
    [
        ("dgx-a100", CRC, 6000, "nvlink:gpu3-nvswitch1"),
        ("dgx-a100", CRC, 50, None),
        ("dgx-a100", ECC, 10**6, None),
        ("dgx-a100", REPLAY, 60, "nvlink:gpu3-nvswitch1"),
        ("hgx-b200", REPLAY, 10**6, None),
        ("hgx-b200", RECOVERY, 1, "nvlink:gpu3-nvswitches"),
    ],
)
async def test_a_switch_links_errors_count_by_their_rate(start, dcgm_engine, machine, field, rise, component):
    node = await start(machine)
    dcgm_engine.switches[9].links[6].values[field] += rise
    assert await findings(node, 10) == ([("nvlink_errors", component, "warning")] if component else [])
    assert await findings(node, 10, 600) == []  # the count is still not zero


async def test_both_ends_of_a_link_give_one_finding(start, dcgm_engine):
    node = await start()
    node.simulation.inject("nvlink-errors:gpu3")
    [alone] = await findings(node, 60)
    number = 8 + int(alone[1][-1])
    dcgm_engine.switches[number].links[6].values[CRC] += 10**6
    assert await findings(node, 10) == [alone]


async def test_links_that_fall_with_their_gpu_give_no_finding_of_their_own(start, dcgm_engine):
    node = await start()
    node.simulation.inject("gpu-lost:gpu3")
    for switch in dcgm_engine.switches.values():
        switch.links[6].values[RECOVERY] += 1
        switch.values[RESET_REQUIRED] = 1
    assert await findings(node, 10, 10) == [("gpu_lost", "gpu3", "critical")]


@pytest.mark.parametrize(
    ("incident", "steps", "finding"),
    [
        (((GPU, 3), INFOROM, WARN, 9), [10], ("gpu_inforom_corrupt", "gpu3", "warning")),
        (((GPU, 3), MEMORY, FAIL, 52), [10], ("gpu_remap_failed", "gpu3", "critical")),
        (((GPU, 3), MEMORY, WARN, 132), [10], ("gpu_spare_rows_low", "gpu3", "warning")),
        ((NODE, NVLINK, FAIL, 122), [10, 600], ("imex_unhealthy", "node", "warning")),
    ],
)
async def test_an_incident_is_raised_outlasts_a_silent_engine_and_clears(
    start, dcgm_engine, incident, steps, finding
):
    node = await start()
    dcgm_engine.incidents = [(*incident, "")]
    assert await findings(node, *steps) == [finding]
    dcgm_engine.incidents, dcgm_engine.refusals = [], {"check_health": -3}
    assert await findings(node, 10) == [finding]
    dcgm_engine.refusals = {}
    assert await findings(node, 60) == []


async def test_no_other_incident_is_a_finding(start, dcgm_engine):
    """Code 119 among them, which DCGM 4.6 raises on every GPU of NVIDIA's healthy mock."""
    node, codes = await start(), set(range(140)) - {9, 52, 122, 132}
    dcgm_engine.incidents = [((GPU, 3), NVLINK, FAIL, code, "") for code in codes]
    dcgm_engine.incidents += [((SWITCH, 9), FATAL, FAIL, 14, "")]  # a link with no wire
    assert await findings(node, 10, 600) == []
    assert len(node.snapshot.readings.dcgm.incidents) == len(codes) + 1


async def test_dcgms_crc_rate_stands_in_where_it_is_the_only_source(start, dcgm_engine):
    node = await start(disable_collector=["nvml"])
    dcgm_engine.incidents = [((GPU, 3), NVLINK, FAIL, 70, "")]
    assert await findings(node, 10) == [("nvlink_errors", "gpu3", "warning")]
