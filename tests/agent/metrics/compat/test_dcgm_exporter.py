"""dcgm-exporter's series from readings that are written out here."""

import pytest
from msgspec.structs import replace

from railwatch.agent.metrics.compat.dcgm_exporter import dcgm_fields
from railwatch.agent.snapshot import AgentUsage
from railwatch.collectors.events import EventStore
from railwatch.collectors.readings.dcgm import Dcgm, Entity, EntityKind, EntityValues, Incident
from railwatch.collectors.readings.events import Event, EventKind
from railwatch.collectors.readings.gpu import (
    Activity,
    Gpu,
    GpuIdentity,
    Gpus,
    GpuSample,
    GpuState,
    Memory,
    MigInstance,
    NvLink,
    NvLinkFabric,
    NvLinkState,
)
from railwatch.collectors.readings.node import CollectorState, CollectorStatus
from railwatch.collectors.readings.numa import Core, Numa
from railwatch.collectors.readings.workloads import (
    Allocation,
    Claim,
    Scheduler,
    Workload,
    Workloads,
    WorkloadSource,
)

CLASSIC, RENAMED = "dcgm-exporter", "dcgm-exporter-4.9"
MIB = 2**20
POWER, USED, UTIL = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_GPU_UTIL"
XID, NVLINK = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"
IDENTITY = GpuIdentity("GPU-a", 6, "0000:8d:00.0", "NVIDIA H100 NVL", minor=0, compute_capability="9.0")
SAMPLE = GpuSample(
    utilization={"gpu": 0.57},
    memory=Memory(100 * MIB, 30 * MIB + 999_999, 60 * MIB, 10 * MIB),
    power=300.5,
    activity=Activity(busy={"graphics": 0.5}, pcie_transmit=1000.9),
)
INSTANCES = (
    MigInstance(
        7, "1g.12gb", memory=Memory(9 * MIB, 2 * MIB, 7 * MIB), activity=Activity({"graphics": 0.25})
    ),
    MigInstance(8, "1g.12gb", memory=Memory(9 * MIB, 3 * MIB, 6 * MIB)),
)
LABELS = {
    "gpu": "6",
    "UUID": "GPU-a",
    "pci_bus_id": "00000000:8D:00.0",
    "device": "nvidia6",
    "modelName": "NVIDIA H100 NVL",
    "Hostname": "gpu-node-1",
    "DCGM_FI_DRIVER_VERSION": "580.1",
}


def gpus(identity=IDENTITY, **changes):
    return Gpus(driver_version="580.1", devices=(Gpu(identity, sample=replace(SAMPLE, **changes)),))


def extra(found):
    """Each series with the labels that a plain GPU's lacks."""
    return [({k: v for k, v in labels.items() if k not in LABELS}, value) for labels, value in found]


def pod(name, namespace="ml", source=WorkloadSource.KUBELET, **held):
    allocation = Allocation("GPU-a", container="main", sources=(source,), **held)
    return Workload(name, Scheduler.KUBERNETES, namespace, name, f"uid-{name}", allocations=(allocation,))


def job(name, source=WorkloadSource.JOB_MAPPING):
    return Workload(name, Scheduler.SLURM, job=name, allocations=(Allocation("GPU-a", sources=(source,)),))


def named(name, namespace="ml", **others):
    return {"pod": name, "namespace": namespace, "container": "main", **others}


def xids(*events):
    store = EventStore()
    for code, time, *instance in events:
        event = Event(EventKind.XID, str(code), IDENTITY.pci_address, time, "kernel")
        store.add(replace(event, gpu_instance=instance[0]) if instance else event)
    return store.reading()


def test_a_gpu_has_dcgm_exporters_labels_and_whole_units(exporter):
    assert exporter(CLASSIC).scrape(gpus=gpus()) == {
        POWER: [(LABELS, 300.5)],
        UTIL: [(LABELS, 57)],
        USED: [(LABELS, 30)],
        "DCGM_FI_DEV_FB_FREE": [(LABELS, 60)],
        "DCGM_FI_DEV_FB_RESERVED": [(LABELS, 10)],
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": [(LABELS, 0.5)],
        "DCGM_FI_PROF_PCIE_TX_BYTES": [(LABELS, 1000)],
    }


def test_a_node_with_no_readings_has_no_series(exporter):
    assert exporter(CLASSIC, RENAMED, "node-exporter").scrape() == {}


@pytest.mark.parametrize(
    ("flags", "gone", "new"),
    [
        ({"compat_host_label": "hostname"}, {"Hostname"}, {"hostname": "gpu-node-1"}),
        ({"compat_host_label": "both"}, set(), {"hostname": "gpu-node-1"}),
        ({"compat_host_label": "none"}, {"Hostname"}, {}),
        ({"compat_old_labels": "true"}, {"UUID"}, {"uuid": "GPU-a"}),
        ({"compat_dashed_model": "true"}, set(), {"modelName": "NVIDIA-H100-NVL"}),
    ],
)
def test_settings_respell_labels(exporter, flags, gone, new):
    [(labels, _)] = exporter(CLASSIC, **flags).scrape(gpus=gpus())[POWER]
    assert labels == {name: text for name, text in LABELS.items() if name not in gone} | new


def test_both_sets_at_once_keep_their_labels_and_share_a_common_name(exporter):
    both = exporter(CLASSIC, RENAMED)
    found = both.scrape(gpus=gpus())
    alone = exporter(CLASSIC).scrape(gpus=gpus()) | exporter(RENAMED).scrape(gpus=gpus())
    newer = {"hostname": "gpu-node-1", "DCGM_FI_SYSTEM_DRIVER_VERSION": "580.1"}
    assert found == alone | {"DCGM_FI_PROF_PCIE_TX_BYTES": [(LABELS | newer, 1000)]}
    assert both.text.count("# TYPE DCGM_FI_PROF_PCIE_TX_BYTES ") == 1


def test_both_sets_respell_a_counters_file(exporter):
    rows = [UTIL, "DCGM_FI_DEV_FB_FREE_BYTES", "DCGM_FI_DRIVER_VERSION, label, x"]
    found = exporter(CLASSIC, RENAMED, rows=rows).scrape(gpus=gpus())
    assert {name: each[0][1] for name, each in found.items()} == {
        UTIL: 57,
        "DCGM_FI_DEV_GPU_UTIL_RATIO": 0.57,
        "DCGM_FI_DEV_FB_FREE": 60,
        "DCGM_FI_DEV_FB_FREE_BYTES": 60 * MIB,
    }
    assert found[UTIL][0][0] == LABELS


@pytest.mark.parametrize(
    ("name", "label"), [(POWER, "Hostname"), ("DCGM_FI_DEV_BOARD_POWER_WATTS", "hostname")]
)
def test_a_counters_file_alone_gets_the_host_label_of_its_release(exporter, name, label):
    [(labels, _)] = exporter(rows=[name]).scrape(gpus=gpus())[name]
    assert labels.keys() & {"Hostname", "hostname"} == {label}


def test_a_row_is_served_with_its_own_name_type_and_help(exporter):
    ours = exporter(rows=['dcgm_power_usage, counter, C:\\ "watts", or so\0', "dcgm_fb_used, summary"])
    assert ours.scrape(gpus=gpus()).keys() == {"dcgm_power_usage", "dcgm_fb_used"}
    assert '# HELP dcgm_power_usage C:\\\\ "watts", or so\n# TYPE dcgm_power_usage counter\n' in ours.text
    assert "# TYPE dcgm_fb_used gauge\n" in ours.text


def test_label_rows_label_every_series_unless_blank(exporter):
    names = ("DEV_MINOR_NUMBER", "DEV_CUDA_COMPUTE_CAPABILITY", "DEV_SERIAL", "DEV_NAME", "DEV_POWER_USAGE")
    found = exporter(rows=[USED, *(f"DCGM_FI_{name}, label, x" for name in names)]).scrape(gpus=gpus())
    assert extra(found.pop(USED))[0][0] == {
        "DCGM_FI_DEV_MINOR_NUMBER": "0",
        "DCGM_FI_DEV_CUDA_COMPUTE_CAPABILITY": "589824",
        "DCGM_FI_DEV_NAME": "NVIDIA H100 NVL",
        POWER: "300.500000",
    }
    assert not found


@pytest.mark.parametrize(
    ("name", "changes", "value"),
    [
        ("POWER_VIOLATION", {"throttled_seconds": {"power_cap": 123456.789012345}}, 123456789012345),
        ("TOTAL_ENERGY_CONSUMPTION", {"energy": 15152422.938}, 15152422938),
        ("FB_USED_PERCENT", {"memory": Memory(100, 45, 45, 10)}, 0.5),
        ("FAN_SPEED", {"fan_speed": 0.29}, 29),
        ("FABRIC_MANAGER_STATUS", {"fabric": NvLinkFabric("in_progress")}, 2),
        ("FABRIC_MANAGER_STATUS", {"fabric": NvLinkFabric("completed", 0)}, 3),
        ("FABRIC_MANAGER_STATUS", {"fabric": NvLinkFabric("completed", 999)}, 4),
        ("GET_GPU_RECOVERY_ACTION", {"recovery_action": "drain_and_reset"}, 4),
        ("NVLINK_ERROR_DL_CRC", {"nvlinks": (NvLink(0, NvLinkState.UP, errors={"crc": 3}),) * 2}, 6),
    ],
)
def test_added_rows_are_in_dcgms_units(exporter, name, changes, value):
    name = f"DCGM_FI_DEV_{name}"
    assert extra(exporter(rows=[name]).scrape(gpus=gpus(**changes))[name]) == [({}, value)]


@pytest.mark.parametrize(
    ("brand", "licensed", "values"),
    [
        ("Tesla", None, [0]),
        ("NVIDIA Virtual PC", True, [1]),
        ("NVIDIA Virtual PC", None, []),
        (None, None, []),
    ],
)
def test_only_a_physical_card_is_taken_to_have_no_licence(exporter, brand, licensed, values):
    found = exporter(CLASSIC).scrape(gpus=gpus(replace(IDENTITY, brand=brand), vgpu_licensed=licensed))
    assert [value for _, value in found.get("DCGM_FI_DEV_VGPU_LICENSE_STATUS", [])] == values


def test_mig_instances_have_their_own_memory_and_activity_and_their_gpus_power(exporter):
    held = Workloads((pod("a", gpu_instance=8),))
    found = exporter(CLASSIC).scrape(gpus=gpus(mig_instances=INSTANCES), workloads=held)
    seven, eight = ({"GPU_I_PROFILE": "1g.12gb", "GPU_I_ID": number} for number in "78")
    assert extra(found[USED]) == [(seven, 2), (eight | named("a"), 3)]
    assert extra(found[POWER]) == [(seven, 300.5), (eight | named("a"), 300.5)]
    assert found["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] == [(LABELS | seven, 0.25)]


@pytest.mark.parametrize(
    ("devices", "used"), [("g", [30]), ("i", [2, 3]), ("g+i", [30, 2, 3]), ("g:0,5-7", [30]), ("g:0-5", [])]
)
def test_devices_can_be_chosen(exporter, devices, used):
    found = exporter(CLASSIC, compat_devices=devices).scrape(gpus=gpus(mig_instances=INSTANCES))
    assert [value for _, value in found.get(USED, [])] == used


CLAIM = Claim("claim", "ml", "gpu.nvidia.com", "pool", "gpu-0")
CLAIMED = {
    "dra_claim_name": "claim",
    "dra_claim_namespace": "ml",
    "dra_driver_name": "gpu.nvidia.com",
    "dra_pool_name": "pool",
    "dra_device_name": "gpu-0",
}
OLD = {"uuid": "GPU-a", "pod_name": "a", "pod_namespace": "ml", "container_name": "main"}


@pytest.mark.parametrize(
    ("flags", "workloads", "labels"),
    [
        ({}, [pod("a")], [named("a")]),
        ({}, [pod('a"\\\n')], [named('a"\\\n')]),
        ({}, [pod("a"), pod("monitor", source=WorkloadSource.PROCESSES)], [named("a")]),
        ({}, [pod("a", claim=CLAIM)], [named("a", **CLAIMED)]),
        (
            {},
            [pod("a", claim=CLAIM, mig_uuid="MIG-b", mig_profile="7g.80gb")],
            [named("a", **CLAIMED, dra_mig_profile="7g.80gb", dra_mig_device_uuid="MIG-b")],
        ),
        ({"compat_workload_labels": "pod"}, [pod("a", claim=CLAIM)], [{}]),
        ({"compat_workload_labels": "pod,pod_uid"}, [pod("a")], [named("a", pod_uid="uid-a")]),
        ({"compat_workload_labels": "none"}, [pod("a"), job("1")], [{}]),
        ({"compat_old_labels": "true"}, [pod("a")], [OLD]),
        ({}, [job("1"), job("2")], [{"hpc_job": "1"}, {"hpc_job": "2"}]),
        ({}, [job("1", WorkloadSource.PROCESSES)], [{}]),
        ({}, [pod("a", replicas=(0,)), pod("b", replicas=(1,))], [{"namespace": "ml", "container": "main"}]),
        ({}, [pod("a", replicas=(0,)), pod("b", "web", replicas=(1,))], [{"container": "main"}]),
    ],
)
def test_workload_labels(exporter, flags, workloads, labels):
    found = exporter(CLASSIC, **flags).scrape(gpus=gpus(), workloads=Workloads(tuple(workloads)))
    assert extra(found[POWER]) == [(each, 300.5) for each in labels]


def test_vgpu_repeats_a_shared_gpu_for_each_pod_with_its_own_load(exporter):
    held = pod("a", replicas=(2, 3), memory=5 * MIB, utilization=0.4), pod("b", replicas=(0,))
    ours = exporter(CLASSIC, compat_workload_labels="pod,vgpu")
    found = ours.scrape(gpus=gpus(), workloads=Workloads(held))
    first, second = named("a", vgpu="2"), named("b", vgpu="0")
    assert extra(found[POWER]) == [(first, 300.5), (second, 300.5)]
    assert extra(found[UTIL]) == [({}, 57), (first, 40)]
    assert extra(found[USED]) == [({}, 30), (first, 5)]


def test_a_lost_gpu_keeps_its_xid_and_its_pod_and_nothing_else(exporter):
    lost = Gpus(driver_version="580.1", devices=(Gpu(replace(IDENTITY, brand="Tesla"), GpuState.LOST),))
    events = xids((94, 900), (79, 950))
    found = exporter(CLASSIC).scrape(gpus=lost, events=events, workloads=Workloads((pod("a"),)))
    assert found == {XID: [(LABELS | named("a", err_code="79", err_msg="GPU has fallen off the bus"), 79)]}


@pytest.mark.parametrize(
    ("events", "codes"),
    [([(48, 100)], []), ([(48, 890)], [48]), ([(63, 950), (48, 950)], [48]), ([(48, 950), (63, 950)], [63])],
)
def test_the_xid_gauge_has_the_latest_and_none_from_long_before_the_start(exporter, events, codes):
    usage = AgentUsage(start_time=900, cpu_seconds=0, resident_bytes=0)
    found = exporter(CLASSIC).scrape(gpus=gpus(), events=xids(*events), usage=usage)
    assert [value for _, value in found.get(XID, [])] == codes


def test_an_instances_xid_stays_with_it(exporter):
    found = exporter(CLASSIC).scrape(gpus=gpus(mig_instances=INSTANCES), events=xids((999, 950, 8)))
    [(labels, _)] = found[XID]
    assert (labels["GPU_I_ID"], labels["err_msg"]) == ("8", "Unknown Error")


def test_xids_are_counted_in_a_window_and_in_all(exporter):
    count, total = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL"
    ours, window = exporter(rows=[count, total], compat_xid_window="1m"), {"window_size_in_ms": "60000"}
    events = xids((13, 100), (31, 200), (13, 950), (13, 960), *[(95, 970)] * 200)
    found = ours.scrape(gpus=gpus(), events=events, time=1000)
    assert extra(found[count]) == [({"xid": "13", **window}, 2), ({"xid": "95", **window}, 200)]
    assert extra(found[total]) == [({"xid": "13"}, 3), ({"xid": "31"}, 1), ({"xid": "95"}, 200)]
    assert extra(ours.scrape(gpus=gpus(), events=events, time=2000)[count]) == [(window, 0)]


def test_nvlink_bandwidth_is_a_rate_between_the_times_of_the_samples(exporter):
    names = NVLINK, "DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", "DCGM_FI_DEV_NVLINK_BANDWIDTH_L1"
    ours = exporter(rows=names)

    def rates(sampled, kib, late=0, **changes):
        links = tuple(NvLink(n, NvLinkState.UP, transmit_bytes=kib * 1024, receive_bytes=0) for n in (0, 1))
        status = CollectorStatus("nvml", CollectorState.OK, last_success=sampled)
        found = ours.scrape(gpus=gpus(nvlinks=links, **changes), collectors=(status,), time=sampled + late)
        return [found[name][0][1] for name in names if name in found]

    assert rates(100, 5) == []
    assert rates(110, 27_505, late=7) == rates(110, 27_505, late=9) == [5, 5_632_000, 2]
    assert rates(120, 0) == []  # the GPU was reset
    assert rates(130, 0) == [0, 0, 0]
    assert rates(90, 9, activity=Activity(nvlink_transmit=2e6, nvlink_receive=2e6)) == [3, 4e6]


def dcgm(*entities, **others):
    return Dcgm("4.6.0", fields=tuple(EntityValues(*each) for each in entities), **others)


def test_only_fields_that_nvml_lacks_are_asked_of_dcgm(exporter):
    rows = [POWER, "DCGM_FI_DEV_BAR1_USED", "DCGM_FI_DEV_BAR1_USED_BYTES", "DCGM_FI_DEV_VGPU_UTILIZATIONS"]
    rows += ["DCGM_FI_DEV_COMPUTE_MODE, label, x", "DCGM_EXP_XID_ERRORS_COUNT", "dcgm_pcie_tx_throughput"]
    assert dcgm_fields(exporter(rows=rows).settings) == (65, 92)
    assert dcgm_fields(exporter(CLASSIC, RENAMED).settings) == ()


@pytest.mark.parametrize(
    ("errors", "unavailable", "expected"),
    [({"crc_data": 2}, {}, [4]), ({"crc": 2}, {}, [3]), ({}, {"nvlink_errors": "failed"}, [])],
)
def test_an_nvlink_count_that_nvml_lacks_is_dcgms(exporter, errors, unavailable, expected):
    name = "DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL"
    ours, links = exporter(rows=[name]), tuple(NvLink(n, NvLinkState.UP, errors=errors) for n in range(2))
    assert dcgm_fields(ours.settings) == (419,)
    found = ours.scrape(
        gpus=gpus(nvlinks=links, unavailable=unavailable),
        dcgm=dcgm((Entity(EntityKind.GPU, "GPU-a"), {419: 3})),
    )
    assert [value for _, value in found.get(name, ())] == expected


def test_dcgms_fields_reach_gpus_and_instances(exporter):
    names = [f"DCGM_FI_{name}" for name in ("DEV_BAR1_USED_BYTES", "DEV_COMPUTE_MODE", "CUDA_DRIVER_VERSION")]
    reading = dcgm(
        (Entity(EntityKind.NODE), {5: 13000}),
        (Entity(EntityKind.GPU, "GPU-a"), {92: 9, 65: 0}),
        (Entity(EntityKind.GPU_INSTANCE, "GPU-a", 7), {92: 4}),
        (Entity(EntityKind.GPU_LINK, "GPU-a", link=0), {1508: 1}),
    )
    found = exporter(rows=names, compat_devices="g+i").scrape(
        gpus=gpus(mig_instances=INSTANCES), dcgm=reading
    )
    assert [[value for _, value in found[name]] for name in names] == [
        [9 * MIB, 4 * MIB],
        [0] * 3,
        [13000] * 3,
    ]


HOST, LINK_HOST = {"Hostname": "gpu-node-1"}, {"hostname": "gpu-node-1"}
GPU_OF_LINK = {"gpu": "6", "gpu_uuid": "GPU-a", "pci_bus_id": "00000000:8D:00.0", "device": "nvidia6"}


@pytest.mark.parametrize(
    ("name", "field", "entity", "labels"),
    [
        ("NVSWITCH_FATAL_ERRORS", 856, Entity(EntityKind.SWITCH, number=2), {"nvswitch": "nvswitch2"} | HOST),
        ("NVSWITCH_LINK_REPLAY_ERRORS", 784, Entity(EntityKind.SWITCH_LINK, number=2, link=5),
         {"nvlink": "5", "nvswitch": "nvswitch2"} | LINK_HOST),
        ("NVLINK_GET_STATE", 1508, Entity(EntityKind.GPU_LINK, "GPU-a", link=5),
         {"nvlink": "5", "model_name": "NVIDIA H100 NVL"} | GPU_OF_LINK | LINK_HOST),
        ("CPU_TEMP_CURRENT", 1110, Entity(EntityKind.CPU, number=1), {"cpu": "1"} | HOST),
        ("CPU_UTIL_TOTAL", 1100, Entity(EntityKind.CPU_CORE, number=72),
         {"cpucore": "72", "cpu": "1"} | HOST),
    ],
)  # fmt: skip
def test_switches_links_and_cpus_have_their_own_labels(exporter, name, field, entity, labels):
    name, numa = f"DCGM_FI_DEV_{name}", Numa(cores=(Core(36, (0,)), Core(2364, (72,))))
    found = exporter(rows=[name]).scrape(gpus=gpus(), numa=numa, dcgm=dcgm((entity, {field: 3})))
    assert found == {name: [(labels, 3)]}


def test_health_status_has_each_watchs_worst_incident(exporter):
    name, gpu = "DCGM_EXP_GPU_HEALTH_STATUS", Entity(EntityKind.GPU, "GPU-a")
    incidents = (
        Incident(gpu, "memory", "failure", 4),
        Incident(gpu, "memory", "warning", 6),
        Incident(gpu, "pcie", "warning", 777),
        Incident(Entity(EntityKind.GPU, "GPU-b"), "power", "failure", 11),
    )
    ours = exporter(rows=[name])
    found = ours.scrape(gpus=gpus(), dcgm=dcgm(incidents=incidents))[name]
    watches = {labels["health_watch"]: (labels["health_error_code"], value) for labels, value in found}
    assert watches.pop("MEM") == ("DCGM_FR_VOLATILE_DBE_DETECTED", 20)
    assert watches.pop("PCIE") == ("DCGM_FR_UNKNOWN(777)", 10)
    assert list(watches.values()) == [("DCGM_FR_OK", 0)] * 9
    assert ours.scrape(gpus=gpus(), dcgm=dcgm()) == {}


@pytest.mark.parametrize(
    ("row", "reading", "reason"),
    [
        ("DCGM_FI_DEV_FAN_SPEED", None, "no GPU here gives it"),
        ("DCGM_FI_PROF_SM_ACTIVE", None, "no GPU here gives it"),
        ("DCGM_FI_DEV_BAR1_USED", None, "only DCGM gives it here (see --dcgm)"),
        ("DCGM_FI_DEV_BAR1_USED", dcgm(refused={92: "unsupported"}), "DCGM does not give it (unsupported)"),
        ("DCGM_EXP_GPU_HEALTH_STATUS", None, "only DCGM gives it"),
        ("DCGM_EXP_P2P_STATUS", None, "use railwatch topology"),
        ("DCGM_EXP_XID_ERRORS_COUNT, label, x", None, "it cannot be a label"),
        ("DCGM_FI_DEV_SERIAL", None, "give it the type label"),
        ("DCGM_FI_DEV_VGPU_UTILIZATIONS", None, "fields of vGPUs"),
        ("DCGM_FI_DEV_SUPPORTED_CLOCKS", None, "its value is a structure"),
        ("DCGM_FI_DEV_PCIE_TX_THROUGHPUT", None, "use DCGM_FI_PROF_PCIE_TX_BYTES"),
        ("DCGM_FI_DEV_FB_UESD_BYTES", None, "did you mean DCGM_FI_DEV_FB_USED_BYTES?"),
        ("DCGM_FI_DEV_GPU_TMEP", None, "did you mean DCGM_FI_DEV_GPU_TEMP?"),
        ("dcgm_fi_dev_fb_used", None, "did you mean DCGM_FI_DEV_FB_USED?"),
        ("dcgm_gpu_utilisation", None, "did you mean dcgm_gpu_utilization?"),
        ("DCGM_EXP_XID_ERROR_COUNT", None, "did you mean DCGM_EXP_XID_ERRORS_COUNT?"),
        ("DCGM_FI_DEV_OF_NEXT_YEAR, label, x", None, "knows no such field"),
        ("DCGM_FI_DEV_C2C_LINK_ERROR_TOTAL", None, "only DCGM gives it here"),
        ("DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", None, "only DCGM gives it here"),
    ],
)
def test_a_row_that_cannot_be_served_is_reported_once_and_costs_no_other(
    exporter, caplog, row, reading, reason
):
    for ours in [exporter(rows=[POWER, row, XID]) for _ in range(2)]:
        for time in range(5):
            assert ours.scrape(gpus=gpus(), dcgm=reading, time=time).keys() == {POWER}
    [message] = caplog.messages
    assert f"counters.csv:2: {row.split(',')[0]} is not served: " in message
    assert reason in message


def test_a_row_is_not_reported_while_its_source_is_starting(exporter, caplog):
    ours = exporter(rows=["DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_BAR1_USED", POWER])
    starting = (CollectorStatus("dcgm", CollectorState.STALE),)
    ours.scrape(time=0, collectors=starting)
    ours.scrape(gpus=gpus(activity=Activity()), time=1, collectors=starting)
    found = ours.scrape(gpus=gpus(), time=2, dcgm=dcgm((Entity(EntityKind.GPU, "GPU-a"), {92: 9})))
    assert (len(found), caplog.messages) == (3, [])


def test_a_single_sample_is_enough_to_report_a_card_that_cannot_profile(exporter, caplog):
    exporter(rows=["DCGM_FI_PROF_SM_ACTIVE"]).scrape(gpus=gpus(unavailable={"activity": "unsupported"}))
    assert "only DCGM gives it here (see --dcgm)" in caplog.text


def test_a_row_that_was_reported_is_served_once_dcgm_answers(exporter, caplog):
    ours = exporter(rows=["DCGM_FI_DEV_BAR1_USED"])
    assert not ours.scrape(gpus=gpus(), collectors=(CollectorStatus("dcgm", CollectorState.FAILED, "down"),))
    assert "it will be once DCGM answers: down" in caplog.text
    assert ours.scrape(gpus=gpus(), dcgm=dcgm((Entity(EntityKind.GPU, "GPU-a"), {92: 9})))
