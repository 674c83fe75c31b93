import pytest
from msgspec.structs import replace

from railwatch.collectors.dcgm.merge import merge
from railwatch.collectors.readings.dcgm import Dcgm
from railwatch.collectors.readings.gpu import (
    Activity,
    ComputeInstance,
    DriverState,
    Ecc,
    Gpu,
    GpuIdentity,
    Gpus,
    GpuSample,
    GpuState,
    MigInstance,
    NvLinkFabric,
)

BUSY = Activity({"sm": 0.5, "dram": 0.25}, pcie_transmit=1e9)


def gpus(*samples, uuids="ab"):
    identities = (GpuIdentity(uuid, index, "") for index, uuid in enumerate(uuids))
    return Gpus(
        devices=tuple(Gpu(each, sample=sample) for each, sample in zip(identities, samples, strict=False))
    )


def merged(own, other):
    return merge(gpus(own), Dcgm("4.6.0", gpus(other))).devices[0].sample


def test_without_dcgm_it_is_nvmls_own_reading():
    nvml = gpus(GpuSample())
    assert merge(nvml, None) is nvml
    assert merge(None, None) is None


@pytest.mark.parametrize("nvml", [None, Gpus(DriverState.NO_LIBRARY)])
def test_without_nvml_dcgm_is_the_source(nvml):
    dcgm = Dcgm("4.6.0", gpus(GpuSample(power=1.0)))
    assert merge(nvml, dcgm) is dcgm.gpus


@pytest.mark.parametrize("state", [DriverState.MISMATCH, DriverState.HUNG, DriverState.RELEASED])
def test_nvmls_word_on_the_driver_stands(state):
    assert merge(Gpus(state, "why"), Dcgm("4.6.0", gpus(GpuSample()))) == Gpus(state, "why")


@pytest.mark.parametrize("state", [GpuState.LOST, GpuState.HUNG])
def test_a_gpu_that_nvml_cannot_reach_stays_so(state):
    nvml = Gpus(devices=(Gpu(GpuIdentity("a", 0, ""), state, "why"),))
    assert merge(nvml, Dcgm("4.6.0", gpus(GpuSample(power=1.0)))) == nvml


def test_gpus_are_matched_by_uuid_and_not_by_index():
    dcgm = Dcgm("4.6.0", gpus(GpuSample(power=2.0), GpuSample(power=3.0), uuids="bc"))
    assert [gpu.sample.power for gpu in merge(gpus(GpuSample(), GpuSample()), dcgm).devices] == [None, 2.0]


def test_gaps_are_filled_and_nothing_is_overridden():
    own = GpuSample(
        power=0.0,
        clocks={"sm": 1e9},
        activity=Activity({"sm": 0.0}),
        fabric=NvLinkFabric("in_progress"),
        unavailable={"temperature": "failed", "fan_speed": "unsupported"},
    )
    other = GpuSample(
        power=300.0,
        temperature=60.0,
        clocks={"sm": 2e9, "video": 3e9},
        activity=BUSY,
        fabric=NvLinkFabric("completed", 0, "cluster", 1),
    )
    assert merged(own, other) == replace(
        own,
        temperature=60.0,
        clocks={"sm": 1e9, "video": 3e9},
        activity=Activity({"sm": 0.0, "dram": 0.25}, pcie_transmit=1e9),
        unavailable={"fan_speed": "unsupported"},
    )


def test_a_counter_never_steps_back_to_dcgms_older_count():
    other = GpuSample(energy=90.0, ecc=Ecc(volatile={"correctable": 4}))
    own = GpuSample(unavailable={"energy": "failed", "ecc": "no_permission"})
    assert merged(own, other) == GpuSample(ecc=other.ecc, unavailable={"energy": "failed"})


def instance(id, uuid, **members):
    return MigInstance(
        id, members.pop("profile", "1g.12gb"), (ComputeInstance(uuid, 0, 0, "1g.12gb"),), 1, **members
    )


def test_mig_instances_get_activity_and_keep_the_drivers_profile():
    own = GpuSample(mig_instances=(instance(7, "MIG-a"),), unavailable={"mig_activity": "unsupported"})
    other = GpuSample(mig_instances=(instance(7, "MIG-a", profile="1g.11gb", activity=BUSY),))
    assert merged(own, other) == GpuSample(mig_instances=(instance(7, "MIG-a", activity=BUSY),))


def test_an_instance_gets_nothing_from_an_earlier_one_with_its_id():
    own = GpuSample(mig_instances=(instance(7, "MIG-new"),), unavailable={"mig_activity": "unsupported"})
    assert merged(own, GpuSample(mig_instances=(instance(7, "MIG-old", activity=BUSY),))) == own
