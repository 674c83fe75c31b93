"""The whole agent on simulated machines, against the names and labels of real scrapes."""

import pytest
from msgspec.structs import replace

from railwatch.agent.metrics.compat.requested_rows import RENAMED
from railwatch.collectors.readings.workloads import Allocation, Scheduler, Workload, Workloads, WorkloadSource
from support import needs
from support.exporters import declared_types, series
from support.nodes import stepped_node

SCRAPES = ("scrape-8xh100-k8s", "scrape-l4", "scrape-l40s", "scrape-t4", "scrape-vgpu-a100-40c")


def shapes(text):
    return {(name, frozenset(label for label, _ in labels)) for name, labels in series(text, "DCGM_")}


def real(name):
    return needs.shared(f"dcgm-exporter/{name}.prom").read_text()


async def test_names_and_label_sets_cover_the_real_scrapes(tmp_path, exporter):
    async with stepped_node(tmp_path) as node:
        snapshot = await node.step()
    first = snapshot.readings.gpus.devices[0].identity.uuid
    held = Allocation(first, container="main", sources=(WorkloadSource.KUBELET,))
    pod = Workload("pod:ml/a", Scheduler.KUBERNETES, "ml", "a", allocations=(held,))
    snapshot = replace(snapshot, readings=replace(snapshot.readings, workloads=Workloads((pod,))))

    for label, names in (("Hostname", SCRAPES), ("hostname", ["pair-8xh100/scrape"])):
        ours = exporter("dcgm-exporter", compat_host_label=label)
        ours.scrape(snapshot)
        for name in names:
            assert set() < shapes(real(name)) <= shapes(ours.text), name
    assert declared_types(ours.text).items() >= declared_types(real("pair-8xh100/scrape")).items()


async def test_an_h100_node_gives_every_row_of_the_renamed_set_from_nvml_alone(tmp_path):
    async with stepped_node(tmp_path, compat=["dcgm-exporter-4.9"], faults=["xid-48:gpu3"]) as node:
        await node.step()
        names = {name for name, _ in shapes(node.text().decode())}
    assert names == {row.name for row in RENAMED if row.type != "label"}
    assert len(names) == 26


async def test_the_nvlink_rate_agrees_with_the_agents_own_byte_counters(tmp_path):
    def total(scrape):
        ways = (f"railwatch_nvlink_{way}_bytes_total" for way in ("transmit", "receive"))
        return sum(sample.value for name in ways for sample in scrape.select(name, gpu="2"))

    async with stepped_node(tmp_path, compat=["dcgm-exporter-4.9"], simulation={"load": "busy"}) as node:
        before = node.scrape()
        await node.step(20)
        after = node.scrape()
    rate = after.value("DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", gpu="2")
    assert 0 < rate == pytest.approx((total(after) - total(before)) / 20)


async def test_mig_series_are_those_of_the_instances(tmp_path):
    async with stepped_node(tmp_path, "h100-mig", compat=["dcgm-exporter"]) as node:
        scrape = node.scrape()
    used = [sample.labels for sample in scrape.select("DCGM_FI_DEV_FB_USED") if "GPU_I_ID" in sample.labels]
    own = [sample.labels for sample in scrape.select("railwatch_mig_info")]
    assert [(each["UUID"], each["GPU_I_ID"], each["GPU_I_PROFILE"]) for each in used] == [
        (each["uuid"], each["gpu_instance"], each["profile"]) for each in own
    ]
    assert used
    assert not scrape.select("DCGM_FI_DEV_GPU_UTIL", UUID=used[0]["UUID"])


async def test_each_row_of_a_real_file_is_served_or_reported(tmp_path, caplog):
    path = needs.shared("dcgm-exporter/counters-canonical.csv")
    async with stepped_node(tmp_path, counters=path, faults=["xid-48:gpu3"]) as node:
        for _ in range(4):
            await node.step()
            found = shapes(node.text().decode())
    served = {name for name, _ in found} | {label for _, labels in found for label in labels}
    reported = [message.split()[1] for message in caplog.messages if message.startswith(str(path))]
    rows = {line.split(",")[0] for line in path.read_text().splitlines() if line.startswith("DCGM_")}
    assert sorted(reported) == sorted(rows - served)
    assert len(reported) < len(rows) / 3
