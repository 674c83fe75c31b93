import os

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.host import HostCollector, parse_cpuinfo
from support.sysfs import write


@pytest.fixture
def collector(tmp_path):
    return HostCollector(DiskTree(tmp_path / "proc"), DiskTree(tmp_path / "sys"))


def test_this_machine():
    host = HostCollector(DiskTree("/proc"), DiskTree("/sys")).read()
    assert (host.kernel, host.boot_time) == (os.uname().release, pytest.approx(psutil.boot_time(), abs=1))


def test_an_empty_tree(collector):
    with pytest.raises(NotPresentError, match="--procfs-root"):
        collector.read()


def test_a_reboot_is_seen_at_once_behind_a_long_interrupt_line(tmp_path, collector):
    for boot_id, boot_time in (("first", 1700000000), ("second", 1700000900)):
        stat = f"intr{' 0' * 50_000}\nbtime {boot_time}\nprocesses 1"
        write(tmp_path / "proc", {"sys/kernel/random/boot_id": boot_id, "stat": stat})
        host = collector.read()
        assert (host.boot_id, host.boot_time, host.peer_memory) == (boot_id, boot_time, None)


def test_modules_are_seen_as_they_load(tmp_path, collector):
    write(tmp_path, {"sys/module/ext4/refcnt": 1})
    assert (collector.read().nvidia_module, collector.read().peer_memory) == (None, False)
    write(tmp_path, {"sys/module/nvidia/version": "580.95.05", "sys/module/nvidia_peermem/refcnt": 0})
    assert (collector.read().nvidia_module, collector.read().peer_memory) == ("580.95.05", True)


@pytest.mark.parametrize("flavour", ["x86_64 Kernel Module", "Open Kernel Module for aarch64"])
def test_the_drivers_version_from_procfs(tmp_path, collector, flavour):
    write(
        tmp_path,
        {"proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX {flavour}  570.86.15  Thu Jan 23"},
    )
    assert collector.read().nvidia_module == "570.86.15"


def test_arm_names_no_vendor():
    host = parse_cpuinfo("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n")
    assert (host.cpu_vendor, host.cpu_family, host.cpu_model) == ("arm", None, None)


@given(st.integers(0, 255), st.text())
def test_the_first_processor_decides(model, rest):
    first = f"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\nmodel name\t: Xeon 8480C\n"
    host = parse_cpuinfo(f"{first}\nmodel\t: 999\n{rest}")
    assert (host.cpu_vendor, host.cpu_family, host.cpu_model) == ("GenuineIntel", 6, model)


@pytest.mark.parametrize("root", ["1/root/run/nvidia/driver", "1/root", "self/root"])
def test_fabric_managers_mode(tmp_path, collector, root):
    config = tmp_path / "proc" / root / "usr/share/nvidia/nvswitch/fabricmanager.cfg"
    config.parent.mkdir(parents=True)
    config.write_text("#FABRIC_MODE=0\nFABRIC_MODE_RESTART=0\nFABRIC_MODE=1\n")
    assert collector.read().fabric_mode == 1
