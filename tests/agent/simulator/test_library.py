"""The stand-in, through the real pynvml."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pynvml as nv
import pytest

from support import needs

MIB = 1 << 20


def gpu(index=0):
    return nv.nvmlDeviceGetHandleByIndex(index)


def field(handle, number, scope=0):
    [answer] = nv.nvmlDeviceGetFieldValues(handle, [(number, scope)])
    return None if answer.nvmlReturn else answer.value.sllVal


def capture(name):
    return needs.shared(f"nvidia-smi/{name}").read_text()


@pytest.mark.parametrize(
    ("machine", "file"), [("dgx-h100", "h100-80gb-hbm3-590.48.01"), ("roce-l40s", "l40s-595.80")]
)
def test_a_card_answers_as_the_real_one_did(simulate, machine, file):
    text = capture(f"{file}/idle-q.txt")
    simulate(machine, load="idle")
    memory = nv.nvmlDeviceGetMemoryInfo(gpu(), nv.nvmlMemory_v2)
    ours = {
        "Driver Version": nv.nvmlSystemGetDriverVersion(),
        "Product Name": nv.nvmlDeviceGetName(gpu()),
        "VBIOS Version": nv.nvmlDeviceGetVbiosVersion(gpu()),
        "Device Id": f"0x{nv.nvmlDeviceGetPciInfo(gpu()).pciDeviceId:08X}",
        "Total": f"{memory.total // MIB} MiB",
        "Reserved": f"{memory.reserved // MIB} MiB",
        "Current Power Limit": f"{field(gpu(), 190) / 1000:.2f} W",
        "GPU Shutdown T.Limit Temp": f"{field(gpu(), 193)} C",
    }
    assert ours == {name: re.search(rf"^ *{name} +: (.*)", text, re.M)[1] for name in ours}


@pytest.mark.parametrize(
    ("machine", "file"), [("gb200", "qx-gb200-nvidia.xml"), ("dgx-a100", "qx-a100-sxm4-v12-telegraf.xml")]
)
def test_a_card_answers_as_its_xml_capture(simulate, machine, file):
    real = ElementTree.fromstring(capture(file)).find("gpu")
    simulate(machine)
    ours = {
        "product_name": nv.nvmlDeviceGetName(gpu()),
        "vbios_version": nv.nvmlDeviceGetVbiosVersion(gpu()),
        "fb_memory_usage/total": f"{nv.nvmlDeviceGetMemoryInfo(gpu()).total // MIB} MiB",
        "max_clocks/sm_clock": f"{nv.nvmlDeviceGetMaxClockInfo(gpu(), nv.NVML_CLOCK_SM)} MHz",
        ".//max_link_gen": str(nv.nvmlDeviceGetMaxPcieLinkGeneration(gpu())),
    }
    assert ours == {path: real.findtext(path) for path in ours}


def test_every_symbol_is_one_that_the_real_library_has(simulate):
    real = set(capture("h100-80gb-hbm3-590.48.01/nvml-symbols.txt").split())
    simulate()
    ours = {name for name in vars(nv.nvmlLib) if name.startswith("nvml")}
    assert "nvmlDeviceGetFieldValues" in ours
    assert ours <= real


def test_mig_matches_the_capture_and_its_handles_go_stale(simulate):
    profiles = re.findall(r"MIG (\S+) +Device", capture("h100-mig-590.48.01/L.txt"))
    sizes = re.findall(r"Shared FB Memory Usage\s+Total +: (\d+)", capture("h100-mig-590.48.01/idle-q.txt"))
    simulation = simulate("h100-mig")
    devices = [nv.nvmlDeviceGetMigDeviceHandleByIndex(gpu(), index) for index in range(4)]
    assert [nv.nvmlDeviceGetName(device).split()[-1] for device in devices] == profiles
    assert [str(nv.nvmlDeviceGetMemoryInfo(device).total // MIB) for device in devices] == sizes
    for call in (nv.nvmlDeviceGetUtilizationRates, nv.nvmlDeviceGetRemappedRows):
        with pytest.raises(nv.NVMLError_NotSupported):
            call(gpu())
    simulation.inject("mig-repartition")
    with pytest.raises(nv.NVMLError_InvalidArgument):
        nv.nvmlDeviceGetUUID(devices[0])


@pytest.mark.parametrize(("machine", "right", "wrong"), [("dgx-h100", 269, 251), ("pcie-bridged", 251, 269)])
def test_slowdown_fields_move_with_the_driver(simulate, clock, machine, right, wrong):
    simulation = simulate(machine)
    simulation.inject("thermal-slowdown:gpu0")
    clock.advance(7)
    simulation.refresh()
    assert (field(gpu(), right), field(gpu(), wrong)) == (7e9, None)


def test_an_old_driver_lacks_new_symbols(simulate):
    simulate("dgx-a100")
    with pytest.raises(nv.NVMLError_FunctionNotFound):
        nv.nvmlDeviceGetTemperatureV(gpu(), nv.NVML_TEMPERATURE_GPU)


def test_arguments_are_checked_as_in_c(simulate):
    simulate("gb200")
    with pytest.raises(nv.NVMLError_InvalidArgument):
        nv.nvmlDeviceGetNvLinkState(gpu(), 18)
    with pytest.raises(nv.NVMLError_ArgumentVersionMismatch):
        nv.nvmlDeviceGetMemoryInfo(gpu(), 2)


@pytest.mark.parametrize("wrap", [lambda array: array, ctypes.byref, ctypes.pointer, ctypes.addressof])
def test_a_caller_may_pass_any_kind_of_pointer(simulate, wrap):
    simulate()
    values = (nv.c_nvmlFieldValue_t * 1)()
    values[0].fieldId = nv.NVML_FI_DEV_NVLINK_LINK_COUNT
    assert nv._nvmlGetFunctionPointer("nvmlDeviceGetFieldValues")(gpu(), 1, wrap(values)) == 0
    assert values[0].value.uiVal == 18


def test_a_hung_gpu_blocks_alone_until_healed(simulate):
    simulation = simulate()
    hung = gpu(3)
    simulation.inject("gpu-hang:gpu3")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(nv.nvmlDeviceGetName, hung)
        try:
            name = nv.nvmlDeviceGetName(gpu(2))
            with pytest.raises(TimeoutError):
                call.result(0.1)
        finally:
            simulation.heal("gpu-hang:gpu3")
        assert call.result(60) == name


def test_an_xid_wakes_a_waiter_and_earlier_ones_are_not_replayed(simulate):
    simulation = simulate()
    simulation.inject("xid-31:gpu3")
    events = nv.nvmlEventSetCreate()
    nv.nvmlDeviceRegisterEvents(gpu(3), nv.nvmlEventTypeXidCriticalError, events)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(nv.nvmlEventSetWait, events, 100_000)
        simulation.inject("xid-48:gpu3")
        event = waiting.result(60)
    assert (event.eventData, nv.nvmlDeviceGetIndex(event.device)) == (48, 3)


def test_energy_is_the_integral_of_power(simulate, clock):
    simulation = simulate()
    before, summed = field(gpu(), 83), 0
    for _ in range(200):  # past the end of the first job
        clock.advance(7)
        simulation.refresh()
        summed += 7 * nv.nvmlDeviceGetPowerUsage(gpu())
    assert field(gpu(), 83) - before == pytest.approx(summed, rel=0.02)


def test_counters_never_fall_in_a_week_of_changes(simulate, clock):
    simulation = simulate()
    changes = [
        lambda: simulation.inject("nvlink-down:gpu0"),
        lambda: simulation.set_load("idle"),
        lambda: simulation.heal("nvlink-down:gpu0"),
        lambda: simulation.set_load("busy"),
        lambda: simulation.set_load("varying"),
    ]
    data = simulation.sysfs_root / "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
    history = []
    for step in range(56):
        clock.advance(3 * 3600)
        (changes[step] if step < len(changes) else simulation.refresh)()
        history.append((field(gpu(), 83), field(gpu(), 74), field(gpu(), 138, 5), int(data.read_text())))
    for counter in zip(*history, strict=True):
        assert list(counter) == sorted(counter)
        assert counter[-1] > counter[0]
    assert set(re.findall(r"Xid \S+ (\d+),", simulation.kernel_log.read_text())) <= {
        "13",
        "31",
        "43",
        "45",
        "74",
    }
    assert ": 45, pid=" in simulation.kernel_log.read_text()


def test_a_reset_clears_volatile_counts_and_a_reboot_keeps_lifetime_ones(simulate):
    simulation = simulate()
    simulation.inject("ecc-uncorrectable:gpu0")
    assert [field(gpu(), number) for number in (4, 6, 144, 230)] == [1, 1, 1, 4]
    simulation.reset_gpu("gpu0")
    assert [field(gpu(), number) for number in (4, 6, 144, 230)] == [0, 1, 0, 0]
    boot_id = simulation.procfs_root / "sys/kernel/random/boot_id"
    before = boot_id.read_text()
    simulation.reboot()
    assert boot_id.read_text() != before
    assert (simulation.kernel_log.read_text(), field(gpu(), 6)) == ("", 1)


@pytest.mark.parametrize(("faults", "node"), [([], 0), (["numa-misbound:gpu0"], 1)])
def test_a_gpu_process_is_a_slurm_task_in_procfs(simulate, faults, node):
    simulation = simulate()
    for fault in faults:
        simulation.inject(fault)
    [process] = nv.nvmlDeviceGetComputeRunningProcesses(gpu())
    files = simulation.procfs_root / str(process.pid)
    cgroup = (files / "cgroup").read_text().strip().removeprefix("0::/")
    assert "/slurmstepd.scope/job_" in cgroup
    anon = (simulation.sysfs_root / "fs/cgroup" / cgroup / "memory.numa_stat").read_text().splitlines()[0]
    assert [each[:2] for each in anon.split()[1:] if not each.endswith("=0")] == [f"N{node}"]


@pytest.mark.parametrize("asked", [False, True])
def test_the_library_accounts_its_cpu_when_asked(simulate, asked):
    simulation = simulate(account_cpu=asked)
    nv.nvmlDeviceGetFieldValues(gpu(), [83] * 5000)
    assert (simulation.library_cpu_seconds() > 0) == asked
    assert simulation.field_values_asked() == 5000 * asked
