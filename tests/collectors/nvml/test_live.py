"""The live gateway's own use of the C interface, against pynvml's definitions of the structs."""

import ctypes
from types import SimpleNamespace

import pynvml
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.nvml.gateway import NvmlFailure
from railwatch.collectors.nvml.live import LiveGateway

MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


@pytest.fixture
def library(monkeypatch):
    def library(**functions):
        functions["nvmlDeviceGetHandleByIndex_v2"] = lambda *_: 0
        monkeypatch.setattr(pynvml, "nvmlLib", SimpleNamespace(**functions))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        gateway = LiveGateway()
        assert gateway.ask("Handle", "0") is None
        return gateway

    return library


ANSWERS = st.tuples(st.integers(0, 6), st.sampled_from([0, 0, 0, 0, 3, 999]), st.integers(0, 2**64 - 1))


@given(st.lists(ANSWERS, min_size=1, max_size=4))
def test_each_field_is_read_by_its_own_type_and_return_code(library, answers):
    asked, expected = [], []

    def get_field_values(device, count, values):
        for entry, (kind, code, bits) in zip(values._obj, answers, strict=True):
            asked.append((entry.fieldId, entry.scopeId))
            entry.valueType, entry.nvmlReturn, entry.value.ullVal = kind, code, bits
            expected.append(NvmlFailure(code) if code else getattr(entry.value, MEMBERS[kind]))
        return 0

    fields = tuple((138, link) for link in range(len(answers)))
    values = library(nvmlDeviceGetFieldValues=get_field_values).fields("0", fields)
    assert (repr(values), tuple(asked)) == (repr(expected), fields)


def test_a_missing_symbol_is_a_failure(library):
    gateway = library()
    assert gateway.ask("MarginTemperature", "0") == NvmlFailure(13)
    assert gateway.fields("0", ((82, 0), (83, 0))) == [NvmlFailure(13)] * 2


def test_a_name_that_is_not_utf_8_stays_text(library):
    def get_name(device, buffer, size):
        buffer.value = b'H\xff"100'
        return 0

    assert library(nvmlDeviceGetName=get_name).ask("Name", "0") == 'H\ufffd"100'


def test_a_long_list_of_processes_is_read_whole(library):
    def get_processes(device, count, records):
        room, count._obj.value = count._obj.value, 100
        if room < 100:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for pid in range(100):
            records[pid].pid = pid
        return 0

    listed = library(nvmlDeviceGetComputeRunningProcesses_v3=get_processes).ask(
        "ComputeRunningProcesses", "0"
    )
    assert [process["pid"] for process in listed] == list(range(100))


def test_gpm_allocates_two_samples_compares_older_with_newer_and_frees_both(library):
    addresses, taken, compared, freed = iter([16, 32]), [], [], []

    def address(sample):
        return ctypes.cast(sample, ctypes.c_void_p).value

    def allocate(out):
        ctypes.c_void_p.from_buffer(out._obj).value = next(addresses)
        return 0

    def metrics(request):
        compared.append([address(request._obj.sample1), address(request._obj.sample2)])
        request._obj.metrics[1].value = 12.5
        return 0

    gateway = library(
        nvmlGpmSampleAlloc=allocate,
        nvmlGpmSampleGet=lambda device, sample: taken.append(address(sample)) or 0,
        nvmlGpmMetricsGet=metrics,
        nvmlGpmSampleFree=lambda sample: freed.append(address(sample)) or 0,
    )
    gateway.ask("GpmSampleGet", "0", None)
    for _ in range(2):
        gateway.ask("GpmSampleGet", "0", None)
        assert gateway.ask("GpmMetricsGet", "0", None, (2, 5)) == {"2": [0, 0], "5": [0, 12.5]}
    gateway.ask("GpmSampleFree", "0", None)
    assert (compared, sorted(freed)) == ([taken[:2], taken[1:]], [16, 32])
    assert taken[0] != taken[1]


def test_a_licence_and_a_placement_are_unpacked(library):
    def features(device, out):
        out._obj.isGridLicenseSupported = out._obj.licensableFeaturesCount = 1
        out._obj.gridLicensableFeatures[0].featureState = 1
        return 0

    def instance_info(instance, out):
        out._obj.placement.start, out._obj.placement.size = 4, 2
        return 0

    gateway = library(
        nvmlDeviceGetGridLicensableFeatures_v4=features,
        nvmlDeviceGetGpuInstanceById=lambda *_: 0,
        nvmlGpuInstanceGetInfo=instance_info,
    )
    assert gateway.ask("GridLicensableFeatures", "0") == {"isGridLicenseSupported": 1, "featureStates": [1]}
    assert gateway.ask("GpuInstancePlacement", "0", 3) == {"start": 4, "size": 2}


def test_each_sample_of_a_process_is_unpacked(library):
    def get_samples(device, records, count, since):
        count._obj.value = 2
        if records is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for n, each in enumerate(records):
            each.pid, each.timeStamp, each.smUtil, each.memUtil, each.decUtil = 7 + n, 2**40 + n, 90 + n, 1, 2
        return 0

    assert library(nvmlDeviceGetProcessUtilization=get_samples).ask("ProcessUtilization", "0", 0) == [
        {"pid": 7 + n, "timeStamp": 2**40 + n, "smUtil": 90 + n} for n in range(2)
    ]
