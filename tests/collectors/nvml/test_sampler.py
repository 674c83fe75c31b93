"""The driver's oddities one at a time, with its answers written out as in a recording."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.nvml import gpm
from railwatch.collectors.nvml.device import NvmlDevice
from railwatch.collectors.nvml.gateway import BUSY
from railwatch.collectors.nvml.nvlink import bit_error_ratio
from railwatch.collectors.nvml.recorder import ReplayGateway
from railwatch.collectors.nvml.recording import RecordedRead, Recording
from railwatch.collectors.nvml.sampler import ERRORS_EVERY_SAMPLES, PROBE_EVERY, throttle_fields
from railwatch.collectors.readings.gpu import Activity, GpuProcess, GpuSample, Memory, NvLinkFabric

UNSUPPORTED, FORBIDDEN, TIMED_OUT, LOST, UNKNOWN = ({"error": code} for code in (3, 4, 10, 15, 999))
GPM = {"GpmQueryDeviceSupport": 1, "GpmSampleGet": None}
MEMORY = {"total": 100, "used": 30, "free": 70}
NO_INSTANCE = {"gpuInstanceId": 2**32 - 1, "computeInstanceId": 2**32 - 1}


class Driver(ReplayGateway):
    """One GPU, whose answers a test may change. It remembers what the last sample asked."""

    def __init__(self, answers):
        super().__init__(Recording([RecordedRead({"0": {"Handle": None, "UUID": "GPU-a"} | answers})]))
        self.begin_read()
        self.devices, self.answers = self._answers, self._answers["0"]
        self.device = NvmlDevice(self, 0, "590.48.01")
        self.asked = []

    def ask(self, call, device, *arguments):
        self.asked.append((call, *arguments))
        return super().ask(call, device, *arguments)

    def report(self, now=0):
        self.asked.clear()
        return self.device.sample(now, register=False)

    def sample(self, now=0):
        return self.report(now).sample


@pytest.fixture(autouse=True)
def _no_wait_between_gpm_samples(monkeypatch):
    monkeypatch.setattr(gpm, "_SPACING", 0)


def test_what_is_unsupported_or_static_is_asked_rarely():
    driver = Driver({"Name": "A", "MaxClockInfo(1)": 1980, "PowerUsage": 1000})
    driver.sample()
    driver.answers["FanSpeed"] = 30
    assert driver.sample(PROBE_EVERY - 1).fan_speed is None
    assert driver.asked == [("Handle",), ("UUID",), ("PowerUsage",)]
    assert driver.sample(PROBE_EVERY).fan_speed == 0.3


@pytest.mark.parametrize("failure", [TIMED_OUT, UNKNOWN, {"error": 12345}])
def test_a_failure_is_asked_again_and_does_not_switch_the_source(failure):
    driver = Driver({"MemoryInfo_v2": failure, "MemoryInfo": MEMORY, "Field(83, 0)": failure})
    sample = driver.sample()
    assert (sample.memory, sample.energy) == (None, None)
    assert sample.unavailable["memory"] == sample.unavailable["energy"] == "failed"
    driver.answers |= {"MemoryInfo_v2": MEMORY | {"reserved": 0}, "Field(83, 0)": 2_500}
    sample = driver.sample()
    assert (sample.memory, sample.energy) == (Memory(100, 30, 70, 0), 2.5)
    assert not {"memory", "energy"} & sample.unavailable.keys()


def test_a_value_that_stops_is_absent_and_is_picked_up_again():
    driver = Driver({"Field(82, 0)": 50})
    seen = []
    for answer in (50, 51, UNSUPPORTED, UNSUPPORTED, 52):
        driver.answers["Field(82, 0)"] = answer
        seen.append(driver.sample().memory_temperature)
    assert seen == [50, 51, None, None, 52]


@pytest.mark.parametrize(
    "source",
    ["Field(190, 0)", "EnforcedPowerLimit"],
    ids=["asked with the rest", "an old driver's substitute"],
)
def test_a_value_that_seldom_changes_is_still_seen_to_change_in_the_next_sample(source):
    driver, seen = Driver({}), []
    for answer in (700_000, 700_000, 700_000, 500_000, TIMED_OUT, 500_000):
        driver.answers[source] = answer
        seen.append(driver.sample().power_limit)
    assert seen == [700, 700, 700, 500, None, 500]


def test_a_failure_does_not_take_a_label_away():
    driver = Driver({"Name": "NVIDIA H100", "Serial": TIMED_OUT})
    driver.sample()
    driver.answers |= {"Name": TIMED_OUT, "Serial": "165"}
    identity = driver.report().identity
    assert (identity.name, identity.serial) == ("NVIDIA H100", "165")


def test_leaving_mig_mode_probes_again():
    driver = Driver({"MigMode": [1, 1]})
    driver.sample()
    driver.answers |= {"MigMode": [0, 0], "UtilizationRates": {"gpu": 40, "memory": 5}}
    assert driver.sample().utilization == {"gpu": 0.4, "memory": 0.05}


def test_a_reset_probes_again():
    driver = Driver({"Field(230, 0)": 1})
    driver.sample()
    driver.answers |= {"Field(230, 0)": 0, "PowerUsage": 70_000}
    driver.sample()
    assert driver.sample().power == 70


@pytest.mark.parametrize("blank", [9223372036854775794, 2**64 - 1, 2**32 - 1, 2147483634, math.nan, math.inf])
def test_a_sentinel_is_no_value_and_the_next_source_is_tried(blank):
    links = {"Field(91, 0)": 1, "Field(165, 0)": 1, "NvLinkErrorCounter(0, 2)": 7}
    blanks = dict.fromkeys(["Field(161, 0)", "Field(162, 0)", "Field(163, 0)", "Field(82, 0)"], blank)
    sample = Driver(links | blanks | {"PowerUsage": blank}).sample()
    assert (sample.nvlinks[0].errors, sample.memory_temperature, sample.power) == ({"crc": 7}, None, None)


def test_a_large_counter_is_not_a_sentinel():
    assert Driver({"Field(83, 0)": 2**40}).sample().energy == 1099511627.776


def test_the_old_nvlink_totals_are_not_believed():
    sample = Driver(
        {"Field(91, 0)": 1, "Field(165, 0)": 1} | {f"Field({n}, 0)": 0 for n in range(32, 60)}
    ).sample()
    assert (sample.nvlinks[0].errors, sample.unavailable["nvlink_errors"]) == ({}, "unsupported")


def test_links_are_found_without_fields_and_sleep_is_not_down():
    states = {"NvLinkState(0)": 1, "NvLinkState(1)": 2, "NvLinkState(3)": 0, "NvLinkState(4)": {"error": 2}}
    links = Driver(states | {"NvLinkVersion(0)": 5, "Field(90, 0)": 25781}).sample().nvlinks
    assert [(link.link, link.state) for link in links] == [(0, "up"), (1, "asleep"), (3, "down")]
    assert (links[0].version, links[0].bandwidth) == ("3.1", 25.781e9)


def test_nvlink_5_counts_bytes_where_there_is_no_payload_counter():
    answers = {"Field(91, 0)": 1, "Field(165, 0)": 1, "Field(202, 0)": 500, "Field(204, 0)": 600}
    driver = Driver(answers | {"Field(220, 0)": 2e-13, "Field(208, 0)": 4.0})
    (link,) = driver.sample().nvlinks
    assert (link.transmit_bytes, link.receive_bytes) == (500, 600)
    assert (link.bit_error_ratios, repr(link.errors)) == ({"effective": 2e-13}, "{'receive': 4}")
    (link,) = Driver(answers | {"Field(138, 0)": 2, "Field(139, 0)": TIMED_OUT}).sample().nvlinks
    assert (link.transmit_bytes, link.receive_bytes) == (2048, None)


@pytest.mark.parametrize(
    "bus_id", ["", "FFFFFFFF:FF:FF.0", "FFFFFFFF:FF:1F.0", "00000000:00:00.0", "\x01\ufffd"]
)
def test_an_unusable_peer_address_is_left_out(bus_id):
    answers = {"Field(91, 0)": 1, "Field(165, 0)": 1, "NvLinkRemoteDeviceType(0)": 2}
    (link,) = Driver(answers | {"NvLinkRemotePciInfo(0)": bus_id}).sample().nvlinks
    assert (link.remote_kind, link.remote_pci_address) == ("switch", None)


@given(st.integers(1, 14), st.integers(0, 254))
def test_a_bit_error_ratio_unpacks(mantissa, exponent):
    assert math.isclose(bit_error_ratio(mantissa << 8 | exponent), mantissa / 10**exponent)


@pytest.mark.parametrize(
    ("version", "field"),
    [
        (None, None),
        ("550.163.01", None),
        ("575.51.03", 251),
        ("580.65.06", 251),
        ("580.95.05", None),
        ("580.126.09", 269),
        ("595.80", 269),
    ],
)
def test_the_renumbered_fields_are_asked_only_where_their_number_is_known(version, field):
    assert throttle_fields(version).get("sw_thermal") == (field and (field, 0))


def test_margins_are_never_taken_for_temperatures():
    thresholds = {"TemperatureThreshold(0)": 2**32 - 8, "TemperatureThreshold(3)": 0}
    answers = {"Field(193, 0)": 2**32 - 8, "Field(194, 0)": -2, "MarginTemperature": -1, "Field(82, 0)": 0}
    sample = Driver(thresholds | answers).sample()
    assert (sample.temperature_limits, sample.margin_limits) == ({}, {"shutdown": -8, "slowdown": -2})
    assert (sample.temperature_margin, sample.memory_temperature) == (-1, None)


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [(0, 0, None), (2, 0, NvLinkFabric("in_progress")), (3, 999, NvLinkFabric("completed", status=999))],
)
def test_a_clique_is_believed_only_after_registration_has_succeeded(state, status, expected):
    answer = {"state": state, "status": status, "clusterUuid": "ab" * 16, "cliqueId": 7}
    assert Driver({"GpuFabricInfo": answer}).sample().fabric == expected


def test_an_older_card_has_a_fan_retired_pages_and_perhaps_a_licence():
    licence = {"isGridLicenseSupported": 1, "featureStates": [0]}
    answers = {"RetiredPages(0)": 2, "RetiredPages(1)": 1, "RetiredPagesPendingStatus": 1, "EccMode": [0, 1]}
    driver = Driver(answers | {"GridLicensableFeatures": licence, "PerformanceState": 32})
    sample = driver.sample()
    assert sample.bad_memory.retired_pages == {"correctable": 2, "uncorrectable": 1}
    assert (sample.bad_memory.retirement_pending, sample.ecc.enabled) == (True, False)
    assert (sample.vgpu_licensed, sample.performance_state) == (False, None)
    licence["featureStates"] = [1]
    assert driver.sample().vgpu_licensed


def test_gpm_keeps_each_metrics_own_verdict_and_direction():
    metrics = {
        "1": [0, 100.2],
        "2": [0, math.nan],
        "5": [3, 0.0],
        "10": [0, 4e9],
        "60": [0, 1.0],
        "61": [0, 2.0],
    }
    driver = Driver(GPM | {"GpmMetricsGet": metrics})
    driver.sample()
    assert driver.sample().activity == Activity({"graphics": 1}, nvlink_receive=2**20, nvlink_transmit=2**21)


@pytest.mark.parametrize(("percent", "busy"), [(99, {}), (0, {"graphics": 0, "sm": 0})])
def test_zero_activity_is_believed_only_of_an_idle_gpu(percent, busy):
    driver = Driver(
        GPM | {"GpmMetricsGet": {"1": [0, 0.0], "2": [0, 0.0]}, "UtilizationRates": {"gpu": percent}}
    )
    driver.sample()
    assert driver.sample().activity.busy == busy
    assert (("GpmSampleFree", None) in driver.asked) == (not busy)


def test_gpm_that_loses_its_permission_is_tried_again():
    driver = Driver(GPM | {"GpmMetricsGet": {"2": [0, 50.0]}})
    driver.sample()
    driver.answers["GpmSampleGet"] = FORBIDDEN
    assert driver.sample().unavailable["activity"] == "no_permission"
    driver.answers["GpmSampleGet"] = None
    assert [driver.sample().activity.busy for _ in range(2)] == [{}, {"sm": 0.5}]


def mig_driver():
    gpm_answers = {"GpmQueryDeviceSupport": 1, "GpmSampleGet(9)": None, "GpmMetricsGet(9)": {"2": [0, 50.0]}}
    driver = Driver(
        {"MigMode": [1, 1], "MaxMigDeviceCount": 2, "GpuInstancePlacement(9)": {"start": 4}} | gpm_answers
    )
    driver.devices["0/0"] = {"Handle": {"error": 6}}
    driver.devices["0/1"] = {
        "Handle": None,
        "UUID": "MIG-a",
        "Name": "NVIDIA H100 NVL MIG 1g.12gb",
        "GpuInstanceId": 9,
        "ComputeInstanceId": 0,
        "MemoryInfo_v2": {"total": 11008 * 2**20, "used": 0, "free": 11008 * 2**20},
    }
    return driver


def test_a_mig_device_after_a_gap_has_the_drivers_name_whatever_its_memory():
    sample = mig_driver().sample()
    (instance,) = sample.mig_instances
    assert (instance.profile, instance.devices[0].index, instance.placement_start) == ("1g.12gb", 1, 4)
    assert "mig_instances" not in sample.unavailable


@pytest.mark.parametrize(
    "change", [{"Name": "NVIDIA H100 NVL MIG 2g.24gb"}, {"Handle": {"error": 6}}, {"UUID": {"error": 2}}]
)
def test_gpm_samples_are_freed_when_their_instance_goes(change):
    driver = mig_driver()
    driver.sample()
    assert driver.sample().mig_instances[0].activity.busy
    driver.devices["0/1"] |= change
    assert not any(each.activity.busy for each in driver.sample().mig_instances)
    assert ("GpmSampleFree", 9) in driver.asked


def test_processes_come_from_the_mig_devices_when_the_whole_list_is_forbidden():
    driver = mig_driver()
    driver.answers["ComputeRunningProcesses"] = FORBIDDEN
    sample = driver.sample()
    assert (sample.processes, sample.unavailable["processes"]) == (None, "no_permission")
    process = {"pid": 5, "usedGpuMemory": 2**64 - 1, "gpuInstanceId": 9, "computeInstanceId": 0}
    driver.devices["0/1"]["ComputeRunningProcesses"] = [process]
    assert driver.sample().processes == (GpuProcess(5, gpu_instance=9, compute_instance=0),)


def test_a_process_is_listed_once_with_its_mean_utilisation():
    first, second = ({"pid": pid, "usedGpuMemory": 8} | NO_INSTANCE for pid in (1, 2))
    samples = [{"pid": 1, "timeStamp": at, "smUtil": busy} for at, busy in ((7, 20), (8, 40), (9, 70000))]
    lists = {"ComputeRunningProcesses": [first, second], "GraphicsRunningProcesses": [first]}
    driver = Driver(lists | {"ProcessUtilization": samples})
    assert driver.sample().processes == (GpuProcess(1, 8, 0.3), GpuProcess(2, 8, 0.0))
    driver.answers["ProcessUtilization"] = {"error": 6}
    assert [process.utilization for process in driver.sample().processes] == [None, None]
    assert ("ProcessUtilization", 8) in driver.asked


@pytest.mark.parametrize(
    ("answers", "state"),
    [
        ({"Handle": UNKNOWN}, "lost"),
        ({"MemoryInfo": UNKNOWN, "MemoryInfo_v2": UNKNOWN, "PerformanceState": UNKNOWN}, "lost"),
        ({"MemoryInfo": UNKNOWN, "MemoryInfo_v2": UNKNOWN}, "ok"),
        ({"PerformanceState": UNKNOWN}, "ok"),
        ({"PerformanceState": LOST}, "lost"),
    ],
)
def test_a_sample_and_the_watch_agree_on_whether_a_gpu_is_there(answers, state):
    driver = Driver({"MemoryInfo": MEMORY, "MemoryInfo_v2": MEMORY, "PerformanceState": 0})
    driver.sample()
    driver.answers |= answers
    report = driver.report()
    assert (report.state, report.identity.uuid) == (state, "GPU-a")
    assert not driver.device.poll()


def test_a_gpu_that_answers_only_reset_required_asks_for_a_reset():
    sample = Driver(
        {call: {"error": 16} for call in ("MemoryInfo", "PerformanceState", "PowerUsage")}
    ).sample()
    assert (sample.recovery_action, sample.power) == ("reset_gpu", None)


NUMBERS = st.one_of(
    st.integers(-(2**63), 2**64 - 1),
    st.integers(0, 3),
    st.floats(),
    st.sampled_from([UNSUPPORTED, TIMED_OUT]),
)
FIELDS = (1, 3, 29, 74, 82, 83, 90, 91, 94, 138, 142, 144, 146, 161, 164, 165, 170, 172, 186, 193, 220, 230)


@given(st.fixed_dictionaries({f"Field({field}, 0)": NUMBERS for field in FIELDS}))
def test_any_field_values_make_a_sample_that_crosses_the_pipe(answers):
    driver = Driver(answers)
    for _ in range(2):
        sample = driver.sample()
        assert msgspec.json.decode(msgspec.json.encode(sample), type=GpuSample) == sample


def test_a_gpu_that_goes_idle_during_a_sample_never_seems_busy_on_a_slow_link():
    class GoesIdle(Driver):
        def ask(self, call, device, *arguments):
            answer = super().ask(call, device, *arguments)
            if call == "PerformanceState":
                self.answers |= {"PerformanceState": 8, "CurrPcieLinkGeneration": 1}
            return answer

    driver = GoesIdle({"MemoryInfo": MEMORY, "PerformanceState": 0, "CurrPcieLinkGeneration": 4})
    seen = [(each.performance_state, each.pcie.generation) for each in (driver.sample(), driver.sample())]
    assert seen == [(0, 4), (8, 1)]


@pytest.mark.parametrize(
    ("version", "active", "states"), [(6, 1, ["up"]), (6, 0, ["down"]), (7, 1, ["up"]), (7, 0, [])]
)
def test_without_fields_an_inactive_link_is_down_only_where_links_never_sleep(version, active, states):
    driver = Driver(
        {"Field(91, 0)": 1, "Field(165, 0)": 1, "Field(166, 0)": version, "NvLinkState(0)": active}
    )
    assert [link.state for link in driver.sample().nvlinks] == ["up"]
    driver.fields = lambda device, fields: [BUSY] * len(fields)
    assert [link.state for link in driver.sample().nvlinks] == states


ALL_LINKS = 2**32 - 1
CRC, REMAP_FAILED = "Field(163, 1)", "Field(145, 0)"


def linked_gpu(far_end=2, **answers):
    """Two links to switches (2) or GPUs (0), after the first samples, in which everything is read."""
    fields = {(91, 0): 2, (3, 0): 0, (145, 0): 0, (138, ALL_LINKS): 30, (139, ALL_LINKS): 3}
    for link in (0, 1):
        fields |= {(165, link): 1, (161, link): 0, (163, link): 0, (221, link): 0}
        fields |= {(138, link): 10 * (link + 1), (139, link): link + 1}
        answers[f"NvLinkRemoteDeviceType({link})"] = far_end
    driver = Driver({f"Field{field}": value for field, value in fields.items()} | answers)
    for _ in range(ERRORS_EVERY_SAMPLES):
        driver.sample()
    return driver


def crc_counts(driver, samples):
    return [driver.sample().nvlinks[1].errors["crc"] for _ in range(samples)]


def test_errors_are_read_in_every_sixth_sample_and_in_each_while_they_rise():
    driver = linked_gpu()
    driver.answers[CRC] = 5
    assert crc_counts(driver, 6) == [0, 0, 0, 0, 0, 5]
    for count in range(6, 20):
        driver.answers[CRC] = count
        assert crc_counts(driver, 1) == [count]
    assert [driver.sample().nvlink_errors_kept for _ in range(12)].count(False) == 6 + 1


def test_symbol_errors_do_not_hurry_the_reading():
    driver, kept = linked_gpu(), []
    for count in range(12):
        driver.answers["Field(221, 0)"] = count
        kept.append(driver.sample().nvlink_errors_kept)
    assert kept.count(False) == 2


def test_with_a_long_interval_errors_are_read_in_each_sample():
    driver = linked_gpu()
    assert not any(driver.sample(now).nvlink_errors_kept for now in (70, 140, 210))


@pytest.mark.parametrize("sign", ["xid", "link down"])
def test_link_errors_are_read_at_once_after_a_sign_of_trouble(sign):
    driver = linked_gpu()
    driver.answers[CRC] = 5
    if sign == "xid":
        driver.device.expect_errors()
    else:
        driver.answers["Field(165, 0)"] = 0
    assert crc_counts(driver, 1) == [5]


def test_remapped_rows_are_read_at_once_after_a_memory_error():
    driver = linked_gpu()
    driver.answers[REMAP_FAILED] = 1
    assert driver.sample().bad_memory.remap_failed is False
    driver.answers["Field(3, 0)"] = 1
    assert driver.sample().bad_memory.remap_failed is True


def test_behind_switches_only_the_total_traffic_is_read_and_it_never_falls():
    driver, sent = linked_gpu(), []
    for kibibytes in (40, 25, 27):
        driver.answers[f"Field(138, {ALL_LINKS})"] = kibibytes
        sent.append(driver.sample().nvlink_transmit_bytes / 1024)
    assert sent == [40, 40, 42]
    assert ("Field", 138, 0) not in driver.asked


@pytest.mark.parametrize(
    "how", [{"far_end": 0}, *({f"Field(138, {ALL_LINKS})": total} for total in (UNSUPPORTED, 0))]
)
def test_each_link_is_read_between_gpus_or_where_there_is_no_total(how):
    sample = linked_gpu(**how).sample()
    assert ([link.transmit_bytes for link in sample.nvlinks], sample.nvlink_total) == ([10240, 20480], None)


def test_a_total_of_zero_is_believed_until_a_link_has_counted_more():
    driver = linked_gpu(**{f"Field(138, {scope})": 0 for scope in (0, 1, ALL_LINKS)})
    assert driver.sample().nvlink_transmit_bytes == 0
    driver.answers["Field(138, 0)"] = 1
    *_, sample = (driver.sample() for _ in range(ERRORS_EVERY_SAMPLES))
    assert ([link.transmit_bytes for link in sample.nvlinks], sample.nvlink_total) == ([1024, 0], None)
