"""What a first look at the GPUs' links, fabric and clocks does and does not prove."""

import pytest
from msgspec.structs import replace

from railwatch.collectors.readings.gpu import NvLink, NvLinkFabric, NvLinkState
from support.topologies import simulated_readings

# The links between the GPUs of a DGX-1 with V100s, from its `nvidia-smi topo -m`.
CUBE_MESH = {
    **dict.fromkeys([(0, 1), (0, 2), (1, 3), (2, 6), (3, 7), (4, 5), (4, 6), (5, 7)], 1),
    **dict.fromkeys([(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)], 2),
}
FOUR_WAY = {(a, b): 6 for a in range(4) for b in range(a + 1, 4)}  # an HGX H100 with 4 GPUs
V100, H100 = "Tesla V100-SXM2-32GB", "NVIDIA H100 80GB HBM3"


def settled(bench):
    bench.evaluate()
    return bench.evaluate(after=10)


def machine(model, gpus, links_of):
    """Some GPUs of a DGX with these links, and no PCI bus to show an NVSwitch."""
    readings = simulated_readings("dgx-h100", load="busy")
    devices = readings.gpus.devices
    addresses = [gpu.identity.pci_address for gpu in devices]
    devices = tuple(
        replace(
            devices[number],
            identity=replace(devices[number].identity, name=model, index=index),
            sample=replace(devices[number].sample, fabric=None, nvlinks=links_of(number, addresses)),
        )
        for index, number in enumerate(gpus)
    )
    return replace(readings, pci=None, gpus=replace(readings.gpus, devices=devices))


def padded(ends, listed, state=NvLinkState.UP):
    up = [
        NvLink(n, state, 25e9, remote_kind=kind, remote_pci_address=at) for n, (kind, at) in enumerate(ends)
    ]
    return (*up, *(NvLink(n, NvLinkState.DOWN) for n in range(len(up), listed)))


def mesh(model, gpus, widths, listed):
    def links_of(gpu, addresses):
        peers = [far for far in gpus for _ in range(widths.get((min(gpu, far), max(gpu, far)), 0))]
        return padded([("gpu", addresses[far]) for far in peers], listed)

    return machine(model, gpus, links_of)


def switched(model, gpus, up, listed=18, kind="switch", state=NvLinkState.UP):
    return machine(model, range(gpus), lambda *_: padded([(kind, None)] * up, listed, state))


def test_no_part_of_a_cube_mesh_is_short_of_links(make_bench):
    for subset in range(1, 256, 2):
        gpus = [gpu for gpu in range(8) if subset >> gpu & 1]
        assert settled(make_bench(readings=mesh(V100, gpus, CUBE_MESH, 6))) == [], gpus


@pytest.mark.parametrize(
    ("readings", "component"),
    [
        (lambda: switched(H100, 8, up=9), "node"),
        (lambda: switched("NVIDIA B200", 2, up=17), "node"),
        (lambda: switched("NVIDIA A100-SXM4-80GB", 8, up=10, listed=12), "node"),
        (lambda: mesh(V100, range(8), CUBE_MESH | {(2, 3): 1}, 6), "gpu2"),
        (lambda: mesh(H100, range(4), dict.fromkeys(FOUR_WAY, 5), 18), "node"),
        (lambda: mesh(H100, range(4), {pair: 6 for pair in FOUR_WAY if 3 not in pair}, 18), "gpu3"),
        (lambda: switched(H100, 1, up=0), None),  # a VM with one GPU
        (lambda: switched(H100, 4, up=0), None),  # or with several that may not talk
        (lambda: switched(H100, 8, up=0, listed=0), None),  # NVreg_NvLinkDisable=1
        (lambda: switched("NVIDIA B200", 8, up=18, state=NvLinkState.ASLEEP), None),
        (lambda: switched("An unknown model", 8, up=9), None),
        (lambda: switched(H100, 2, up=6, kind=None), None),  # far ends that are not named prove no switch
        (lambda: mesh(H100, range(4), FOUR_WAY, 18), None),
        (lambda: mesh(H100, range(2), FOUR_WAY, 18), None),
    ],
)
def test_links_at_the_first_start(make_bench, readings, component):
    assert settled(make_bench(readings=readings())) == ([("nvlink_down", component)] if component else [])


@pytest.mark.parametrize(
    ("name", "fault", "finding"),
    [
        ("gb200", "nvlink-half-down:all", ("nvlink_down", "node")),
        ("gb200", "nvlink-all-down:all", ("nvlink_down", "node")),
        ("hgx-b200", "nvlink-half-down:all", ("nvlink_down", "node")),
        ("dgx-h100", "nvswitch-down:nvswitch1", ("nvswitch_down", "nvswitch1")),
    ],
)
def test_links_that_every_gpu_lacks_from_the_first(make_bench, name, fault, finding):
    bench = make_bench(machine=name)
    bench.take("gpus", fault)
    assert settled(bench) == [finding]


@pytest.mark.parametrize(
    ("condition", "at_first", "if_it_lasts"),
    [
        ({"degraded": True}, "fabric_degraded", "fabric_degraded"),
        ({"route_recovery": True}, "fabric_degraded", "fabric_unhealthy"),
        ({"access_timeout": True}, "fabric_degraded", "fabric_unhealthy"),
        ({"route_unhealthy": True, "degraded": True}, "fabric_unhealthy", "fabric_unhealthy"),
        ({"misconfiguration": "no_partition"}, "fabric_unhealthy", "fabric_unhealthy"),
    ],
)
def test_the_fabrics_health_mask(make_bench, condition, at_first, if_it_lasts):
    bench = make_bench(machine="gb200")
    bench.set_sample(3, fabric=replace(bench.sample(3).fabric, **condition))
    assert settled(bench) == [(at_first, "gpu3")]
    assert bench.evaluate(after=300) == [(if_it_lasts, "gpu3")]


@pytest.mark.parametrize(("mode", "findings"), [(0, [("fabric_not_ready", "gpu3")]), (1, [])])
def test_a_gpu_in_no_partition_is_sound_only_where_partitions_are_on_demand(bench, mode, findings):
    bench.set(host=replace(bench.readings.host, fabric_mode=mode))
    bench.set_sample(3, fabric=NvLinkFabric("in_progress"), nvlinks=padded([], 18))
    bench.evaluate()
    assert bench.evaluate(after=300) == findings


@pytest.mark.parametrize("action", ["drain_p2p", "recover_imex_domain"])
def test_a_recovery_of_the_fabric_is_a_warning(bench, action):
    bench.set_sample(3, recovery_action=action)
    assert (settled(bench), bench.report.status) == ([("fabric_degraded", "gpu3")], "warning")


@pytest.mark.parametrize(
    ("mask", "check"), [(0x8, "gpu_hw_slowdown"), (0x88, "gpu_power_brake"), (0x48, "gpu_thermal_slowdown")]
)
def test_a_hardware_slowdown_must_last_even_at_the_first_look(make_bench, mask, check):
    bench = make_bench()
    for events in (mask, 0, mask):
        bench.set_sample(3, clock_events=events)
        assert bench.evaluate(after=20) == []
    assert bench.evaluate(after=30) == [(check, "gpu3")]
