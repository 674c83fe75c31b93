import tarfile

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from railwatch.agent.metrics.node.sections import catalogue
from railwatch.agent.simulator.machines import MACHINES
from support import needs
from support.agents import railwatch
from support.nodes import settings_of, stepped_node
from support.prometheus import promtool
from support.scrapes import Scrape


def test_each_metric_is_declared_once_and_shadows_no_target_label():
    metrics = catalogue(settings_of())
    assert len({metric.name for metric in metrics}) == len(metrics)
    for metric in metrics:
        assert len(set(metric.labels)) == len(metric.labels), metric.name
        assert not {"job", "instance", "pod", "namespace", "container", "node"} & set(metric.labels), (
            metric.name
        )


@pytest.mark.parametrize("machine", MACHINES)
async def test_promtool_finds_nothing_to_say(tmp_path, machine):
    async with stepped_node(tmp_path, machine, faults=["gpu-lost:gpu1", "ib-down"]) as node:
        await node.step()
        result = promtool("check", "metrics", input=node.text())
        assert (result.returncode, result.stdout + result.stderr) == (0, b"")
        families = list(text_string_to_metric_families(node.text(openmetrics=True).decode()))
        assert sum(len(family.samples) for family in families) == len(node.scrape().samples)


async def test_folded_nvlinks_are_the_sums_of_the_links(tmp_path):
    async with (
        stepped_node(tmp_path / "a", faults=["nvlink-down:gpu3"]) as each,
        stepped_node(tmp_path / "b", faults=["nvlink-down:gpu3"], fold_nvlinks=True) as folded,
    ):
        per_link, per_gpu = each.scrape(), folded.scrape()
    name = "railwatch_nvlink_transmit_bytes_total"
    assert per_gpu.value(name, gpu="0") == sum(sample.value for sample in per_link.select(name, gpu="0")) > 0
    assert per_gpu.by("gpu", "railwatch_nvlink_up") == {str(gpu): gpu != 3 for gpu in range(8)}
    assert not [sample for sample in per_gpu.samples if "link" in sample.labels]


async def test_a_folded_counter_does_not_fall_when_links_do(tmp_path):
    async with stepped_node(tmp_path, fold_nvlinks=True) as node:
        before = node.scrape().value("railwatch_nvlink_receive_bytes_total", gpu="3")
        node.simulation.inject("nvlink-down:gpu3")
        await node.step(1)
        assert node.scrape().value("railwatch_nvlink_receive_bytes_total", gpu="3") >= before


async def test_graph_metrics_join_with_the_devices_own(tmp_path):
    async with stepped_node(tmp_path, faults=["ib-slow:mlx5_0", "pcie-narrow:gpu3"]) as node:
        scrape = node.scrape()
    now, expected = (
        "railwatch_link_bandwidth_bytes_per_second",
        "railwatch_link_expected_bandwidth_bytes_per_second",
    )
    port = {"device": "mlx5_0", "port": "1"}
    assert scrape.value(now, **port) == scrape.value("railwatch_infiniband_rate_bytes_per_second", **port)
    assert scrape.value(now, **port) < scrape.value(expected, **port) == 400e9 / 8
    gpu = scrape.select("railwatch_gpu_up", gpu="3")[0].labels
    assert scrape.value(now, kind="pcie", **gpu) < scrape.value(expected, kind="pcie", **gpu)
    assert scrape.by("device", "railwatch_gpu_adapter_affinity_info", gpu="0", gpudirect="true") == {
        "mlx5_0": 1
    }
    assert scrape.by("numa_node", "railwatch_gpu_numa_affinity_info", gpu="7") == {"1": 1}


def test_every_counter_file_of_a_real_h100_node_is_served_in_its_right_family(tmp_path):
    with tarfile.open(needs.shared("sysfs/h100-node-infiniband-class-gpud.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (device,) = tmp_path.rglob("infiniband/mlx5_1")
    root = device.parents[2]
    off = [f"--disable-collector={name}" for name in ("nvml", "netlink", "kernel_log", "workloads")]
    scrape = Scrape(railwatch("metrics", "--all-series", "--sysfs-root", root, *off).stdout)
    files = {path.name: int(path.read_text()) for path in device.glob("ports/1/*counters/*")}
    port = {"device": "mlx5_1", "port": "1"}

    assert scrape.value("railwatch_infiniband_transmit_bytes_total", **port) == 4 * files.pop(
        "port_xmit_data"
    )
    assert scrape.value("railwatch_infiniband_receive_bytes_total", **port) == 4 * files.pop("port_rcv_data")
    assert scrape.value("railwatch_infiniband_transmit_packets_total", **port) == files.pop(
        "port_xmit_packets"
    )
    assert scrape.value("railwatch_infiniband_receive_packets_total", **port) == files.pop("port_rcv_packets")
    assert scrape.value("railwatch_infiniband_transmit_wait_ticks_total", **port) == files.pop(
        "port_xmit_wait"
    )
    del files["lifespan"]
    counters = [s for s in scrape.samples if s.name.endswith("_total") and port.items() <= s.labels.items()]
    assert {s.labels["counter"]: s.value for s in counters if "counter" in s.labels} == files
    errors = scrape.by("counter", "railwatch_infiniband_errors_total", **port).keys()
    assert errors >= {
        "symbol_error",
        "link_downed",
        "VL15_dropped",
        "out_of_sequence",
        "rx_icrc_encapsulated",
    }
    assert not errors & {"np_cnp_sent", "rx_write_requests", "unicast_rcv_packets", "roce_slow_restart_cnps"}
    assert scrape.value("railwatch_infiniband_counter_saturated", counter="link_downed", **port) == 1
