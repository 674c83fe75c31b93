"""Faults that users of other exporters have reported, as they show in the metrics."""

from support.nodes import stepped_node
from support.waiting import eventually

ALL_BUT_3 = {str(gpu): gpu != 3 for gpu in range(8)}


async def test_a_lost_gpu_keeps_its_labels_and_the_others_report(tmp_path):
    async with stepped_node(tmp_path) as node:
        (before,) = node.scrape().select("railwatch_gpu_up", gpu="3")
        node.simulation.inject("gpu-lost:gpu3")
        await node.step()
        scrape = node.scrape()
        assert scrape.value("railwatch_gpu_up", **before.labels) == 0
        assert scrape.by("gpu", "railwatch_gpu_up") == ALL_BUT_3
        assert scrape.by("gpu", "railwatch_gpu_temperature_celsius").keys() == set("0124567")
        assert scrape.value("railwatch_gpu_xid_errors_total", gpu="3", xid="79") == 1

        await node.restart()
        assert node.scrape().value("railwatch_gpu_up", **before.labels) == 0


async def test_a_gpu_that_was_lost_before_the_first_start_reads_down(tmp_path):
    async with stepped_node(tmp_path, faults=["gpu-lost:gpu3"]) as node:
        assert node.scrape().by("gpu", "railwatch_gpu_up") == ALL_BUT_3


async def test_values_go_with_the_driver_and_return_with_it(tmp_path):
    async with stepped_node(tmp_path) as node:
        node.simulation.inject("driver-unknown-error")
        await node.step()
        scrape = node.scrape()
        assert not scrape.select("railwatch_gpu_power_watts")
        assert set(scrape.by("gpu", "railwatch_gpu_up").values()) == {0}
        assert scrape.value("railwatch_collector_up", collector="nvml") == 0
        assert scrape.value("railwatch_collector_age_seconds", collector="nvml") == 10
        assert scrape.value("railwatch_infiniband_up", device="mlx5_0") == 1

        node.simulation.heal("driver-unknown-error")

        async def reporting():
            await node.step(60)
            return len(node.scrape().select("railwatch_gpu_power_watts")) == 8

        await eventually(reporting)


async def test_a_driver_that_is_loaded_late_is_read_at_the_next_sample(tmp_path):
    async with stepped_node(tmp_path, faults=["driver-unloaded"]) as node:
        for _ in range(6):
            await node.step(300)
        node.simulation.heal("driver-unloaded")
        assert (await node.step()).readings.gpus.driver == "ok"


async def test_an_xid_counter_starts_at_zero_and_counts_a_repeat_once_each_time(tmp_path):
    async with stepped_node(tmp_path, simulation={"load": "idle"}) as node:
        xid = {"gpu": "2", "xid": "31"}
        assert node.scrape().value("railwatch_gpu_xid_errors_total", **xid) == 0
        for count in (1, 2):
            node.simulation.inject("xid-31:gpu2")
            happened = node.clock.wall()
            await node.step(1)
            await node.step(1)
            assert node.scrape().value("railwatch_gpu_xid_errors_total", **xid) == count
            assert abs(node.scrape().value("railwatch_gpu_xid_last_timestamp_seconds", **xid) - happened) <= 1
            await node.step(600)

        await node.restart()
        assert node.scrape().value("railwatch_gpu_xid_errors_total", **xid) == 2
        assert abs(node.scrape().value("railwatch_gpu_xid_last_timestamp_seconds", **xid) - happened) <= 1


async def test_what_a_card_lacks_is_named_and_has_no_value(tmp_path):
    async with stepped_node(tmp_path) as node:
        scrape = node.scrape()
    assert not scrape.select("railwatch_gpu_retired_pages_total")
    assert scrape.value(
        "railwatch_gpu_field_unavailable", gpu="0", field="retired_pages", reason="unsupported"
    )


async def test_the_recovery_action_is_a_metric(tmp_path):
    async with stepped_node(tmp_path, faults=["recovery-action:gpu3"]) as node:
        assert node.scrape().by("gpu", "railwatch_gpu_recovery_action") == {
            k: not v for k, v in ALL_BUT_3.items()
        }


async def test_mig_series_follow_a_repartition_within_one_sample(tmp_path):
    async with stepped_node(tmp_path, "h100-mig") as node:

        def devices():
            return node.scrape().by("mig_uuid", "railwatch_mig_device_info", gpu="0").keys()

        before = devices()
        node.simulation.inject("mig-repartition:gpu0")
        await node.step()
        assert devices()
        assert not devices() & before
        assert not node.scrape().select("railwatch_gpu_utilization_ratio", gpu="0")


async def test_lapsed_profiling_is_absent_rather_than_zero(tmp_path):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        await node.step()
        assert node.scrape().value("railwatch_gpu_activity_ratio", gpu="3", unit="sm") > 0.1
        node.simulation.inject("gpm-lapse:gpu3")
        await node.step()
        await node.step()
        assert not node.scrape().select("railwatch_gpu_activity_ratio", gpu="3")


async def test_a_bad_counter_file_loses_that_counter_alone(tmp_path):
    async with stepped_node(tmp_path, all_series=True) as node:
        before = node.scrape().by("counter", "railwatch_infiniband_errors_total", device="mlx5_0").keys()
        (node.simulation.sysfs_root / "class/infiniband/mlx5_0/ports/1/counters/VL15_dropped").write_text(
            "N/A (no PMA)"
        )
        await node.step()
        scrape = node.scrape()
    assert before - scrape.by("counter", "railwatch_infiniband_errors_total", device="mlx5_0").keys() == {
        "VL15_dropped"
    }
    assert scrape.value("railwatch_infiniband_read_failures_total", device="mlx5_0") == 1


async def test_a_vanished_adapter_reads_down(tmp_path):
    async with stepped_node(tmp_path) as node:
        node.simulation.inject("ib-missing:mlx5_0")
        await node.step()
        assert node.scrape().value("railwatch_infiniband_up", device="mlx5_0", port="1") == 0


async def test_a_fault_names_the_job_that_it_hurts_even_once_the_gpu_is_gone(tmp_path):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        uuid = node.snapshot.readings.gpus.devices[3].identity.uuid
        workloads = node.snapshot.readings.workloads.workloads
        (job,) = [w.id for w in workloads if uuid in [allocation.gpu for allocation in w.allocations]]
        node.simulation.inject("gpu-lost:gpu3")
        await node.step()
        await node.step()
        (finding,) = node.snapshot.report.findings
        assert (finding.component, finding.workloads) == ("gpu3", (job,))
        assert node.scrape().value("railwatch_finding_info", component="gpu3", workloads=job) == 1

        node.simulation.set_load("idle")
        await node.step()
        await node.step()
        assert not node.snapshot.readings.workloads.workloads
        assert node.snapshot.report.findings[0].workloads == (job,)


async def test_a_crash_in_the_checks_costs_no_telemetry_and_is_not_called_healthy(tmp_path, monkeypatch):
    async with stepped_node(tmp_path) as node:
        monkeypatch.setattr("railwatch.agent.health.node.monitor.NodeMonitor.assess", lambda *_: 1 / 0)
        await node.step()
        assert node.scrape().value("railwatch_health_status") == 3
        assert len(node.scrape().select("railwatch_gpu_power_watts")) == 8
        monkeypatch.undo()
        assert (await node.step()).report.status == "ok"
