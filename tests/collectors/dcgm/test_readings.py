"""What the collector makes of an engine that works, through the real worker and ctypes."""

import pytest
from msgspec.structs import replace

from railwatch.collectors.dcgm.merge import merge
from railwatch.collectors.readings.dcgm import Entity, EntityKind, Incident, Switch, SwitchLink
from railwatch.collectors.readings.gpu import (
    Activity,
    ComputeInstance,
    GpuIdentity,
    GpuPcie,
    Memory,
    NvLink,
    NvLinkFabric,
    NvLinkState,
)
from support.dcgm_devices import DISABLED, DOWN, Link, a100, cut, nvswitches
from support.dcgm_engine import BLANK, COMPUTE_INSTANCE, GPU, SWITCH

MIB = 2**20
SIX_SWITCHES = [f"0000:{bus:x}:00.0" for bus in range(0xC4, 0xCA)]


async def warm(collector):
    """The second read, which is the first with profiling."""
    await collector.read()
    return await collector.read()


def raw(reading):
    return {each.entity: each.values for each in reading.fields}


async def test_a_gpu_in_base_units(either_engine, collect):
    either_engine.gpus[1].values |= {240: 2_500_000_000, 393: 1, 394: 7, 311: 2, 71: -1}
    reading = await warm(collect(either_engine.command()))
    gpus = reading.gpus
    assert (reading.version, reading.unavailable, reading.incidents) == (either_engine.version, {}, ())
    assert (gpus.driver, gpus.driver_version, gpus.cuda_version) == ("ok", "535.54.03", "12.2")
    assert gpus.devices[1].identity == GpuIdentity(
        "GPU-00000000-0000-4000-8000-000000000001",
        1,
        "0000:a1:00.0",
        "NVIDIA A100-SXM4-80GB",
        serial="1650000000001",
        minor=1,
        architecture="ampere",
        compute_capability="8.0",
        brand="NVIDIA",
        vbios="92.00.36.00.02",
        inforom={"image": "G506.0212.00.01"},
        cpus=(*range(8), *range(64, 128)),
    )
    sample = gpus.devices[1].sample
    assert sample.utilization == {"gpu": 0.99, "memory": 0.47, "encoder": 0, "decoder": 0}
    assert sample.memory == Memory(81920 * MIB, 61000 * MIB, 20051 * MIB, 869 * MIB)
    assert (sample.temperature, sample.temperature_margin, sample.power) == (61, 24, 312.5)
    assert (sample.energy, sample.clocks["sm"], sample.throttled_seconds["power_cap"]) == (
        9e6 + 0.5,
        1.41e9,
        2.5,
    )
    assert sample.bad_memory.remapped_rows == {"correctable": 7, "uncorrectable": 1}
    assert sample.ecc.volatile == {"correctable": 0, "uncorrectable": 2}
    assert sample.pcie == GpuPcie(4, 4, 16, 16, replays=0)
    assert sample.nvlinks == tuple(NvLink(link, NvLinkState.UP) for link in range(12))
    busy = {"graphics": 0.97, "sm": 0.88, "tensor": 0.62, "dram": 0.44, "fp64": 0, "fp32": 0.12, "fp16": 0.03}
    assert sample.activity == Activity(busy, 0.31, 2.1e8, 1.3e9, 4.1e10, 4e10)


async def test_over_tcp_at_the_agents_interval(start_dcgm, collect):
    engine = start_dcgm(tcp=True)
    engine.gpus = [a100(0)]
    reading = await collect(engine.command(), interval=7).read()
    assert reading.gpus.devices[0].sample.temperature == 61
    assert engine.watched()[(GPU, 0), 150] == 7_000_000


async def test_blank_unsupported_and_unwatched_values_are_absent_and_never_zero(either_engine, collect):
    either_engine.gpus[0].values |= {155: 2.0**47, 156: BLANK + 3, 140: 0x7FFFFFF2}
    collector = collect(either_engine.command())
    sample = (await collector.read()).gpus.devices[0].sample
    assert (sample.power, sample.energy, sample.memory_temperature, sample.fan_speed) == (None,) * 4
    assert sample.activity == Activity()
    reasons = {"power": "failed", "energy": "no_permission", "fan_speed": "unsupported", "activity": "failed"}
    assert sample.unavailable.items() >= reasons.items()
    del either_engine.clients[0].watches[(GPU, 1), 155]
    assert (await collector.read()).gpus.devices[1].sample.power is None


async def test_what_only_dcgm_4_has(engine, collect):
    cluster = "0a1b2c3d-0000-4000-8000-00000000beef"
    engine.gpus = [a100(index) for index in range(4)]
    engine.gpus[0].values |= {153: 11, 1523: 1, 170: 3, 172: cluster, 173: 32766, 174: 1}
    engine.gpus[1].values |= {170: 3, 172: "00000000-0000-0000-0000-000000000000", 173: 0}
    engine.gpus[2].values |= {170: 4, 171: 999}
    engine.gpus[3].values |= {170: 2}
    samples = [gpu.sample for gpu in (await collect(engine.command()).read()).gpus.devices]
    assert (samples[0].temperature_margin, samples[0].recovery_action) == (11, "reset_gpu")
    assert [sample.fabric for sample in samples] == [
        NvLinkFabric("completed", 0, cluster, 32766, degraded=True),
        NvLinkFabric("completed", 0),
        NvLinkFabric("completed", 999),
        NvLinkFabric("in_progress"),
    ]


async def test_mig_instances_go_by_nvmls_ids(either_engine, collect):
    gpu = either_engine.gpus[1]
    cut(gpu, {9: "1g.10gb", 2: "3g.40gb"})
    gpu.instances[1].devices = {0: ("MIG-a", 1), 1: ("MIG-b", 2)}
    gpu.instances[1].values[1002] = 0.25
    reading = await warm(collect(either_engine.command(), extra_fields=[252, 1002]))
    sample = reading.gpus.devices[1].sample
    three, one = sample.mig_instances
    assert (sample.mig_enabled, sample.activity, sample.utilization) == (True, Activity(), {})
    assert (three.gpu_instance, three.profile, three.slices, three.activity.busy["sm"]) == (
        2,
        "3g.40gb",
        3,
        0.25,
    )
    assert three.devices == (
        ComputeInstance("MIG-a", 1, 0, "1c.3g.40gb"),
        ComputeInstance("MIG-b", 2, 1, "2c.3g.40gb"),
    )
    assert (one.gpu_instance, one.devices[0].profile, one.memory.used) == (9, "1g.10gb", 728 * MIB)
    assert raw(reading)[Entity(EntityKind.GPU_INSTANCE, gpu.uuid, 2)] == {252: 728, 1002: 0.25}
    assert reading.gpus.devices[0].sample.activity.busy["sm"] == 0.88


async def test_recutting_mig_shows_at_once_and_leaks_no_group(engine, collect):
    collector = collect(engine.command())
    held = set()
    for profiles in [{1: "3g.40gb", 2: "3g.40gb"}, {1: "7g.80gb"}, {7: "1g.10gb", 1: "4g.40gb"}] * 2:
        cut(engine.gpus[0], profiles)
        instances = (await collector.read()).gpus.devices[0].sample.mig_instances
        assert {each.gpu_instance: each.profile for each in instances} == profiles
        assert not any(each.activity.busy for each in instances)
        held.add((len(engine.groups), len(engine.field_groups)))
    assert len(held) == 1


async def test_a_new_instance_inherits_nothing_from_the_last_with_its_id(engine, collect, events):
    gpu, collector = engine.gpus[0], collect(engine.command())
    cut(gpu, {1: "3g.40gb", 2: "3g.40gb"})
    await collector.read()
    engine.xid((COMPUTE_INSTANCE, 1), 43)
    await collector.read()
    cut(gpu, {1: "3g.40gb", 9: "1g.10gb"})
    gpu.age = 10  # the engine has not sampled since
    assert [each.gpu_instance for each in (await collector.read()).gpus.devices[0].sample.mig_instances] == [
        1
    ]
    gpu.age = 0
    assert len((await collector.read()).gpus.devices[0].sample.mig_instances) == 2
    await collector.release()
    await collector.attach()
    await collector.read()
    assert [(event.code, event.gpu_instance) for event in events] == [("43", 2)]


async def test_a_full_node_fits_dcgm_3s_limits(start_dcgm, collect):
    engine = start_dcgm("3.3.9")
    engine.gpus = [a100(index) for index in range(8)]
    engine.switches = nvswitches(engine.gpus, SIX_SWITCHES)
    for gpu in engine.gpus:
        cut(gpu, dict.fromkeys(range(7, 14), "1g.10gb"))
    many = [*range(314, 342), *range(400, 406), *range(410, 416), *range(451, 475), *range(825, 844)]
    engine.gpus[7].values |= dict.fromkeys(many, 5)
    reading = await warm(collect(engine.command(), extra_fields=many))
    instances = [each for gpu in reading.gpus.devices for each in gpu.sample.mig_instances]
    assert [(each.activity.busy["sm"], len(each.devices)) for each in instances] == [(0.88, 1)] * 56
    assert sum(bool(link.errors) for switch in reading.switches for link in switch.links) == 96
    assert raw(reading) == {Entity(EntityKind.GPU, engine.gpus[7].uuid): dict.fromkeys(many, 5)}
    assert len(engine.groups) <= 10
    assert len(engine.field_groups) <= 11


async def test_switches_and_their_links(either_engine, collect):
    either_engine.switches = nvswitches(either_engine.gpus, SIX_SWITCHES)
    either_engine.switches[9].links[3].values[787] = 12
    reading = await collect(either_engine.command()).read()
    switch, none = reading.switches[1], dict.fromkeys(("replay", "recovery", "flit", "crc", "ecc"), 0)
    assert (switch.number, switch.pci_address, switch.temperature) == (9, "0000:c5:00.0", 41)
    assert (switch.temperature_limits, switch.reset_required) == ({"slowdown": 95, "shutdown": 105}, False)
    assert [link.link for link in switch.links] == [0, 1, 2, 3]
    assert switch.links[3] == SwitchLink(3, NvLinkState.UP, none | {"crc": 12}, "0000:a1:00.0", 3)
    assert switch.errors == none | {"crc": 12}
    link = reading.gpus.devices[1].sample.nvlinks[3]
    assert (link.remote_kind, link.remote_pci_address, link.remote_link) == ("switch", "0000:c5:00.0", 3)


async def test_a_link_that_goes_off_reads_down_and_keeps_its_far_end_and_counts(engine, collect, clock):
    engine.switches = nvswitches(engine.gpus, SIX_SWITCHES[:2])
    engine.switches[8].links[2].values[784] = 40
    collector = collect(engine.command())
    await collector.read()
    engine.switches[8].links[2] = Link(DISABLED)
    engine.gpus[1].links[0].state = DOWN
    del engine.switches[9]
    clock.advance(600)
    reading = await collector.read()
    assert reading.switches[0].links[2] == SwitchLink(2, NvLinkState.DOWN, {}, "0000:a1:00.0", 0)
    assert reading.switches[0].errors["replay"] == 40
    assert reading.switches[1] == Switch(9, up=False, pci_address="0000:c5:00.0")
    assert reading.gpus.devices[1].sample.nvlinks[0].state is NvLinkState.DOWN


async def test_releases_that_cannot_name_a_link_give_its_state_alone(start_dcgm, collect):
    engine = start_dcgm("4.2.3")
    engine.gpus = [a100(0)]
    engine.switches = nvswitches(engine.gpus, SIX_SWITCHES[:2])
    engine.switches[9].links[0].values[787] = 12  # its id is also that of the other switch's link 0
    reading = await collect(engine.command()).read()
    both_up = (SwitchLink(0, NvLinkState.UP), SwitchLink(1, NvLinkState.UP))
    assert [(switch.temperature, switch.links) for switch in reading.switches] == [(41, both_up)] * 2


async def test_no_nvswitch_module_costs_only_switches_and_link_states(either_engine, collect):
    either_engine.switches = None
    reading = await warm(collect(either_engine.command(), extra_fields=[858]))
    assert (reading.switches, reading.unavailable) == ((), {"nvswitch": "unsupported"})
    assert reading.refused == {858: "the host engine shows no switch"}
    assert [(gpu.sample.temperature, gpu.sample.nvlinks) for gpu in reading.gpus.devices] == [(61, ())] * 2


async def test_incidents_come_and_go(either_engine, collect, clock):
    either_engine.switches = nvswitches(either_engine.gpus, SIX_SWITCHES[:1])
    either_engine.incidents = [
        ((GPU, 1), 0x10, 20, 4, "two double-bit errors"),
        ((SWITCH, 8), 0x400, 10, 16, "é"),
    ]
    collector = collect(either_engine.command())
    assert (await collector.read()).incidents == (
        Incident(
            Entity(EntityKind.GPU, either_engine.gpus[1].uuid),
            "memory",
            "failure",
            4,
            "two double-bit errors",
        ),
        Incident(Entity(EntityKind.SWITCH, number=8), "nvswitch_nonfatal", "warning", 16, "é"),
    )
    either_engine.refusals["check_health"] = -33
    reading = await collector.read()
    assert (reading.incidents, reading.unavailable) == (None, {"health": "unsupported"})
    either_engine.refusals, either_engine.incidents = {}, []
    clock.advance(30)
    assert (await collector.read()).incidents == ()


async def test_extra_fields_come_raw_at_their_own_level(engine, collect):
    engine.gpus = [gpu := a100(0)]
    gpu.values |= {161: 100.0, 1013: 0.5}
    gpu.links[4].values[1527] = 3
    engine.switches = nvswitches(engine.gpus, SIX_SWITCHES[:1])
    engine.switches[8].values[861] = 77
    engine.switches[8].links[1].values[780] = 88
    engine.others = {(7, 1): {1130: 95.5}, (8, 70): {1100: 0.5}, (9, 0): {1301: 16}}
    engine.xid(0, 31)
    asked = [1, 85, 158, 161, 203, 230, 1013, 1527, 861, 780, 1130, 1100, 1301]
    reading = await warm(collect(engine.command(), extra_fields=asked))
    assert reading.refused == {}
    assert raw(reading) == {
        Entity(EntityKind.NODE): {1: "535.54.03"},
        Entity(EntityKind.GPU, gpu.uuid): {
            85: "92.00.36.00.02",
            158: 89,
            161: 100,
            203: 99,
            230: 31,
            1013: 0.5,
        },
        Entity(EntityKind.GPU_LINK, gpu.uuid, link=4): {1527: 3},
        Entity(EntityKind.SWITCH, number=8): {861: 77},
        Entity(EntityKind.SWITCH_LINK, number=8, link=1): {780: 88},
        Entity(EntityKind.CPU, number=1): {1130: 95.5},
        Entity(EntityKind.CPU_CORE, number=70): {1100: 0.5},
        Entity(EntityKind.ADAPTER, number=0): {1301: 16},
    }
    assert reading.gpus.devices[0].identity.vbios == "92.00.36.00.02"


async def test_a_field_that_is_refused_costs_no_other(either_engine, collect):
    either_engine.gpus[0].values |= {161: 100.0, 1014: 0.5}
    either_engine.refusals = {84: -29, 162: -8, 1013: -6}
    asked = [9999, 161, 70_000, 130, 520, 84, 162, 191, 1013, 1014, 1130]
    reading = await warm(collect(either_engine.command(), extra_fields=asked))
    assert raw(reading) == {Entity(EntityKind.GPU, either_engine.gpus[0].uuid): {161: 100, 1014: 0.5}}
    assert reading.refused == {
        9999: "this DCGM release does not have it",
        70_000: "this DCGM release does not have it",
        130: "its value is binary",
        520: "vGPUs are not read",
        84: "the host engine lacks the permission",
        162: "the host engine would not watch it",
        191: "not supported here",
        1013: "not supported here",
        1130: "the host engine shows no cpu",
    }
    sample = reading.gpus.devices[0].sample
    assert (sample.temperature, sample.activity.busy["tensor"]) == (61, 0.62)


def xids(events):
    return [(event.device, int(event.code)) for event in events]


async def test_each_xid_is_reported_once(either_engine, collect, events):
    collector = collect(either_engine.command())
    await collector.read()
    assert events == []
    for code in (48, 63, 94):
        either_engine.xid(1, code)
    await warm(collector)
    either_engine.xid(0, 31)
    await warm(collector)
    either_engine.xid(0, 31)
    await warm(collector)
    await collector.release()
    await collector.attach()
    await collector.read()
    assert xids(events) == [("0000:a1:00.0", code) for code in (48, 63, 94)] + [("0000:a0:00.0", 31)] * 2


async def test_an_xid_from_before_the_start_keeps_its_time(engine, collect, events):
    engine.xid(0, 13, when=1_600_000_000)
    engine.xid(0, 74, when=1_700_000_000.5)
    await warm(collect(engine.command()))
    assert [(e.kind, e.code, e.time, e.source) for e in events] == [("xid", "74", 1_700_000_000.5, "dcgm")]


async def test_an_xid_under_mig_names_its_instance(engine, collect, events):
    cut(engine.gpus[1], {9: "1g.10gb", 2: "3g.40gb"})
    collector = collect(engine.command())
    await collector.read()
    engine.xid((COMPUTE_INSTANCE, 9), 43)
    await collector.read()
    assert [(event.device, event.code, event.gpu_instance) for event in events] == [("0000:a1:00.0", "43", 2)]


@pytest.mark.parametrize("history", [{}, {"history": -6}])
async def test_an_xid_storm_is_bounded_and_ends_with_the_last(engine, collect, events, history):
    collector = collect(engine.command())
    await collector.read()
    engine.refusals = history
    for _ in range(5000):
        engine.xid(0, 95)
    engine.xid(0, 79)
    await warm(collector)
    assert [code for _, code in xids(events)] == [95] * (0 if history else 1000) + [79]


def profiled(engine):
    return {entity for entity, field in engine.watched() if 1000 < field < 1100}


async def test_gpm_is_left_to_the_nvml_collector_while_that_reads(engine, collect):
    """https://github.com/DataDog/datadog-agent/pull/54458"""
    engine.gpus.append(a100(2))
    cut(engine.gpus[2], {1: "7g.80gb"})
    engine.gpus[1].values[63] = engine.gpus[2].values[63] = 9 << 16  # Hopper
    beside_nvml = True
    collector = collect(engine.command(), beside_nvml=lambda: beside_nvml)
    reading = await warm(collector)
    assert (profiled(engine), reading.unavailable) == ({(GPU, 0)}, {})
    beside_nvml = False
    assert (await warm(collector)).gpus.devices[1].sample.activity.busy["sm"] == 0.88
    assert len(profiled(engine)) == 3
    beside_nvml = True
    await collector.read()
    assert profiled(engine) == {(GPU, 0)}


async def test_a_value_that_nvml_stops_giving_is_watched_from_then_on(engine, collect):
    whole = (await warm(collect(engine.command()))).gpus
    nvml = whole
    collector = collect(engine.command(), beside_nvml=lambda: True, nvml_reading=lambda: nvml)
    assert (await warm(collector)).gpus.devices[0].sample.power_limit is None

    gpu = whole.devices[0]
    nvml = replace(whole, devices=(replace(gpu, sample=replace(gpu.sample, power_limit=None)),))
    filled = merge(nvml, await collector.read()).devices[0].sample
    assert filled.power_limit == gpu.sample.power_limit > 0
    nvml = whole
    assert (await collector.read()).gpus.devices[0].sample.power_limit == filled.power_limit


async def test_a_named_profiling_field_is_watched_beside_nvml_too(engine, collect):
    engine.gpus[0].values |= {63: 9 << 16, 1014: 0.5}
    reading = await warm(collect(engine.command(), extra_fields=[1014], beside_nvml=lambda: True))
    assert reading.fields[0].values == {1014: 0.5}
