"""The agent as a user with no capabilities, in a container of the test's own making, and what status says."""

import json
import os
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from railwatch.agent.node import privileges
from railwatch.agent.simulator.simulation import Simulation
from support import needs
from support.agents import RAILWATCH, railwatch, running_agent
from support.nodes import stepped_node

AGENT, SOMEONE_ELSE = 65532, 65531


def opened_up(paths, spare):
    """Shell lines that make `paths` reachable in a mount namespace, though a folder above them is private."""
    private = {}
    for path in paths:
        if folder := next((p for p in reversed(path.parents) if not p.stat().st_mode & stat.S_IXOTH), None):
            private.setdefault(folder, []).append(path)
    for number, (folder, inside) in enumerate(private.items()):
        cover = f"{spare}/{number}"
        for path in inside:
            place = f"{cover}/{path.relative_to(folder)}"
            yield shlex.join(["mkdir", "-p", place])
            yield shlex.join(["mount", "--bind", str(path), place])
        yield shlex.join(["mount", "--rbind", cover, str(folder)])


def confined(uid, folder):
    """A command's prefix. /dev and /run hold plain files in the place of devices that only root may open."""
    needed = {folder, needs.REPOSITORY, Path(sys.prefix), Path(sys.base_prefix)}
    script = [
        "umask 022",
        "mount -t tmpfs -o mode=755 none /run",
        "mkdir -p /run/dev/infiniband",
        "(umask 077; cd /run; touch lldpd.socket dev/null dev/nvidiactl dev/infiniband/umad0)",
        "mount --bind /dev/null /run/dev/null",
        "mkdir /run/dev/shm; mount --bind /dev/shm /run/dev/shm",  # where TMPDIR may be
        "mount --rbind /run/dev /dev",
        *opened_up(sorted(needed), "/run/covers"),
        'exec "$@"',
    ]
    user = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--bounding-set=-all", "--no-new-privs"]
    enter = [needs.program("unshare"), "--mount", "sh", "-ec", "\n".join(script), "sh"]
    return [*enter, needs.program("setpriv"), *user]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    needs.root("to become another user")
    folder = tmp_path_factory.mktemp("node")
    folder.chmod(0o755)
    (folder / "state").mkdir()
    os.chown(folder / "state", AGENT, AGENT)
    return folder


@pytest.fixture(scope="module")
def machine(folder):
    """Flags for a DGX's files, as the kernel shows them to an ordinary user."""
    with Simulation("dgx-h100", folder / "machine") as simulation:
        for device in (simulation.sysfs_root / "bus/pci/devices").iterdir():
            if (device / "config").exists():
                os.truncate(device / "config", 64)
            (device / "vpd").touch()
            (device / "vpd").chmod(0o600)
        simulation.kernel_log.chmod(0o600)
        for private in ("kubelet", "pods"):
            (folder / private).mkdir(mode=0o750)
        yield [
            f"--sysfs-root={simulation.sysfs_root}",
            f"--procfs-root={simulation.procfs_root}",
            f"--kernel-log={simulation.kernel_log}",
            f"--kubelet-socket={folder / 'kubelet/kubelet.sock'}",
            f"--pod-logs-dir={folder / 'pods'}",
            f"--nvml-library={folder / 'absent.so'}",
        ]


@pytest.fixture(scope="module")
def agent(folder, machine):
    with running_agent(folder, *machine, command=[*confined(AGENT, folder), *RAILWATCH, "agent"]) as running:
        yield running


def status_as(uid, folder, *flags):
    command = [*confined(uid, folder), *RAILWATCH, "status", f"--state-dir={folder / 'state'}", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def names(lacks):
    """Without what depends on whether the tests themselves run in a container."""
    return {lack["name"] for lack in lacks} - {"host_processes"}


def test_root_is_told_what_the_agent_lacks_and_not_what_root_does(agent):
    status = json.loads(agent.command("status", "--format=json").stdout)
    assert (status["from_agent"], status["privileges"]["uid"]) == (True, AGENT)
    assert names(status["privileges"]["lacks"]) == {
        *("gpu_devices", "kernel_log", "pci_config", "adapter_vpd", "umad", "lldpd"),
        *("host_network", "process_memory", "kubelet", "pod_logs"),
    }


def test_the_agent_still_serves_what_any_user_may_read(agent):
    assert agent.get("/readyz").status == 200
    for collector in ("host", "numa", "pcie", "infiniband"):
        assert agent.scrape().value("railwatch_collector_up", collector=collector) == 1
    assert "Traceback" not in agent.log.read_text()


def test_the_agents_own_user_reads_the_remedy_and_the_cost(agent, folder):
    text = status_as(AGENT, folder)
    assert f"The agent runs as uid {AGENT} and lacks these privileges:" in text
    assert re.search(r"kernel_log: needs .*CAP_SYSLOG.* Cost: SXids", text)


def test_a_user_who_may_not_ask_the_agent_is_told_whose_limits_these_are(agent, folder, machine):
    text = status_as(SOMEONE_ELSE, folder, *machine)
    assert f"This command runs as uid {SOMEONE_ELSE} and lacks these privileges:" in text
    assert "an agent may have different privileges. To query one, run this as root" in text


def test_root_is_not_said_to_lack_the_files_that_it_may_read(machine):
    status = json.loads(railwatch("status", "--format=json", *machine).stdout)
    assert not names(status["privileges"]["lacks"]) & {"kernel_log", "adapter_vpd", "kubelet", "pod_logs"}


def test_a_collector_that_is_turned_off_lacks_nothing(folder, machine):
    off = ("nvml", "pcie", "kernel_log", "neighbours", "netlink", "workloads")
    text = status_as(
        SOMEONE_ELSE, folder, "--format=json", *machine, *(f"--disable-collector={each}" for each in off)
    )
    assert names(json.loads(text)["privileges"]["lacks"]) == {"adapter_vpd"}


@pytest.mark.parametrize(
    ("namespace", "lack"), [(["--pid", "--fork"], "host_processes"), (["--map-root-user"], "pci_config")]
)
def test_root_in_a_namespace_of_its_own_is_not_the_hosts_root(machine, namespace, lack):
    command = [needs.program("unshare"), *namespace, *RAILWATCH, "status", *machine]
    assert f"{lack}: needs" in subprocess.check_output(command, text=True, timeout=120)


@pytest.mark.parametrize("held", [False, True])
async def test_what_the_driver_refuses_is_blamed_on_a_capability_only_if_that_is_missing(
    tmp_path, monkeypatch, held
):
    monkeypatch.setattr(privileges, "_is_sys_admin", lambda: held)
    async with stepped_node(tmp_path, "h100-mig", procfs_root=tmp_path, sysfs_root=tmp_path) as node:
        lacks = privileges.own_privileges(node.settings, node.snapshot.readings).lacks
    assert ("gpu_admin" in {lack.name for lack in lacks}) != held


def test_a_simulated_machine_has_no_privileges_to_speak_of():
    assert (
        json.loads(railwatch("status", "--simulate=roce-l40s", "--format=json").stdout)["privileges"] is None
    )


def test_the_manual_has_a_row_for_each():
    page = (needs.REPOSITORY / "docs/install.md").read_text()
    assert tuple(re.findall(r"^\| `(\w+)` \|", page.partition("## Privileges")[2], re.M)) == tuple(
        privileges._ROWS
    )
