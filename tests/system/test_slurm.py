"""The cluster service with a real slurmctld."""

import contextlib
import re
import signal

import pytest
from ClusterShell.NodeSet import NodeSet

from railwatch.agent.health.finding import Severity
from support.clusters import finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.schedulers import ODD_SWITCHES, ODD_WORDS, fabric_flag, odd_fabric_flag
from support.slurm import slurmctld
from support.waiting import until

FLAT = "SwitchName=all Nodes=gpu[000-011]\n"
DRAIN = ("--slurm-write", "--slurm-drain", "--max-excluded=25%")


@pytest.fixture
def fleet():
    return Fleet(12, per_leaf=4)


@pytest.fixture
def agents(fleet):
    with stand_ins(fleet) as running:
        yield running


@pytest.fixture
def slurm(fleet, tmp_path):
    with slurmctld(tmp_path / "slurm", fleet.names, FLAT) as running:
        yield running


@pytest.fixture
def service(fleet, agents, tmp_path):
    @contextlib.contextmanager
    def start(slurm, *flags, fabric=True):
        flags = [agents.flag, "--readmit-after=0s", "--slurm-interval=300ms", "--agent-timeout=4s", *flags]
        flags += [fabric_flag(tmp_path, fleet)] * fabric
        with running_cluster(tmp_path, *flags, env=slurm.environment) as cluster:
            yield cluster
        assert "Traceback" not in cluster.log.read_text()

    return start


def metric(cluster, name, **labels):
    return cluster.scrape().value(f"railwatch_scheduler_{name}", scheduler="slurm", **labels)


def keeping(slurm):
    return "--slurm-write", f"--slurm-topology={slurm.topology_file}"


def writes(cluster, action):
    return metric(cluster, "writes_total", action=action, result="ok")


def leaves(slurm):
    found = re.findall(r"SwitchName=(\S+) Level=0 .*Nodes=(\S+)", slurm.run("scontrol", "show", "topology"))
    return {name: list(NodeSet(hosts)) for name, hosts in found}


def watch_calls(slurm):
    """Returns a wait for the service to have been round its loop a few more times."""
    wrapper, calls = slurm.bin / "sinfo", slurm.bin / "calls"
    wrapper.write_text(wrapper.read_text().replace("exec", f"echo >> {calls}; exec"))
    calls.touch()

    def rounds():
        start = calls.stat().st_size
        until(lambda: calls.stat().st_size > start + 3)

    return rounds


def test_slurm_loads_the_topology_places_by_it_and_drains_on_a_fault(fleet, agents, service, tmp_path):
    hosts = [*fleet.names, "login1"]
    with slurmctld(tmp_path / "before", hosts, "SwitchName=unplaced Nodes=gpu[000-011],login1\n") as slurm:
        with service(slurm, *keeping(slurm), "--slurm-reconfigure") as cluster:
            until(lambda: writes(cluster, "topology") == 2)
        assert sorted(leaves(slurm).values()) == [*fleet.groups, ["login1"]]
        assert slurm.errors() == []

    # A reconfiguration makes slurmctld wait to hear from slurmd, and there is none.
    with (
        slurmctld(tmp_path / "after", hosts, slurm.topology_file.read_text()) as slurm,
        service(slurm, *DRAIN),
    ):
        assert slurm.would_pick(13) == hosts
        assert slurm.would_pick(4) == fleet.groups[0]
        agents["gpu001"].report(finding(summary="GPU 3 has fallen off the bus"))
        assert until(slurm.drained) == {
            "gpu001": "railwatch: gpu_lost: GPU 3 has fallen off the bus (simulated)"
        }
        assert slurm.would_pick(4) in fleet.groups[1:]
        assert slurm.would_pick(3) == ["gpu000", "gpu002", "gpu003"]
        agents["gpu001"].report()
        until(lambda: not slurm.drained())
        assert slurm.errors() == []


def test_the_file_outlives_a_lost_scan_and_silent_agents(fleet, agents, service, slurm):
    rounds = watch_calls(slurm)
    slurm.topology_file.write_text("SwitchName=row-b Nodes=gpu[004-007]\n")
    with service(slurm, *keeping(slurm)) as cluster:
        until(lambda: writes(cluster, "topology"))
        text, inode = slurm.topology_file.read_text(), slurm.topology_file.stat().st_ino
        assert "SwitchName=row-b Nodes=gpu[004-007]\n" in text
        agents.refresh(fleet.kill_switch(fleet.leaf(0, 3)))
        rounds()
    for host in fleet.groups[0]:
        agents[host].stop()
    with service(slurm, *keeping(slurm), fabric=False):
        rounds()
    assert (slurm.topology_file.read_text(), slurm.topology_file.stat().st_ino) == (text, inode)


def test_a_file_that_cannot_be_understood_is_left_alone(agents, service, slurm):
    slurm.topology_file.write_text(text := FLAT + "Include /etc/slurm/more.conf\n")
    agents["gpu001"].report(finding())
    with service(slurm, *keeping(slurm), *DRAIN) as cluster:
        until(slurm.drained)
        assert slurm.topology_file.read_text() == text
        assert cluster.log.read_text().count("topology.conf:2: ") == 1
        slurm.topology_file.unlink()
        until(slurm.topology_file.exists)


def test_only_what_railwatch_drained_is_resumed(agents, service, slurm):
    rounds = watch_calls(slurm)
    slurm.drain(["gpu000"], "new PSU\nask the night shift")
    slurm.drain(["gpu011"], "railwatch check: CRITICAL")
    agents["gpu005"].report(finding("port_errors", severity=Severity.WARNING))
    for host in ("gpu000", "gpu001", "gpu002", "gpu003", "gpu004"):
        agents[host].report(finding())
    with service(slurm, *DRAIN, "--max-excluded=50%") as cluster:
        until(lambda: writes(cluster, "drain") == 4)
    slurm.drain(["gpu001"], "mine now")
    slurm.run("scontrol", "update", "NodeName=gpu002", "State=DOWN", "Reason=railwatch: gpu_lost: rebooting")
    agents["gpu003"].stop()
    for host in ("gpu000", "gpu001", "gpu002", "gpu004"):
        agents[host].report()
    with service(slurm, *DRAIN) as cluster:
        until(lambda: writes(cluster, "drain") == 2)
        rounds()
    listed = slurm.run("sinfo", "--noheader", "--Node", "--Format=NodeList,StateComplete:40,Reason:40")
    assert [line.split(None, 2)[:2] for line in listed.splitlines() if re.search("drain|down", line)] == [
        ["gpu000", "idle+drain"],
        ["gpu001", "idle+drain"],
        ["gpu002", "down+not_responding"],
        ["gpu003", "idle+drain"],
        ["gpu011", "idle+drain"],
    ]
    assert "new PSU" in listed
    assert "mine now" in listed


def test_a_finding_on_every_node_drains_only_a_share_across_restarts(fleet, agents, service, slurm):
    rounds = watch_calls(slurm)
    for age, host in enumerate(fleet.names):
        agents[host].report(finding(since=2e9 - age))
    with service(slurm, *DRAIN) as cluster:
        until(lambda: writes(cluster, "drain") == 3)
    assert list(slurm.drained()) == fleet.names[-3:]
    agents["gpu000"].report(finding(since=1.0))
    with service(slurm, *DRAIN) as cluster:
        rounds()
        assert (metric(cluster, "held_back_nodes"), writes(cluster, "drain")) == (9, 0)
        agents["gpu011"].report()
        until(lambda: list(slurm.drained()) == ["gpu000", "gpu009", "gpu010"])


@pytest.mark.parametrize("flags", [(), ("--slurm-write", "--dry-run=drain", "--dry-run=topology")])
def test_nothing_is_written_without_the_flag_or_in_a_dry_run(agents, service, slurm, flags):
    agents["gpu001"].report(finding())
    with service(
        slurm, "--slurm-drain", f"--slurm-topology={slurm.topology_file}", "--slurm-reconfigure", *flags
    ) as cluster:
        until(lambda: "all" in {group["name"] for group in cluster.json("/v1/topology")["groups"]})
        if flags:
            until(lambda: metric(cluster, "pending_changes", action="topology"))
            assert cluster.log.read_text().count("dry run: would drain gpu001: gpu_lost") == 1
    assert (slurm.drained(), slurm.topology_file.read_text()) == ({}, FLAT)


def test_a_findings_words_stay_words(agents, service, slurm, tmp_path):
    agents["gpu001"].report(finding(summary=f"{ODD_WORDS} $(touch {tmp_path}/x)"[:170]))
    with service(slurm, *DRAIN):
        (reason,) = until(slurm.drained).values()
        assert reason.startswith(
            'railwatch: gpu_lost: a "quote", $(touch pwned) `touch pwned`; State=DOWN NodeName=ALL'
        )
        assert list(slurm.drained()) == ["gpu001"]
        agents["gpu001"].report()
        until(lambda: not slurm.drained())
    assert not (tmp_path / "x").exists()


def test_odd_switch_and_host_names_make_a_file_that_slurm_loads(tmp_path):
    hosts = ["GPU-A", "gpu.example.org", "x" * 57, "n007", "n7", "gpu_1", "a/../b", "é", "gpu[1-2]"]
    hosts += [f"r{number}n" for number in range(len(ODD_SWITCHES) - len(hosts))]
    names = ["gpu-a", "gpu", "x" * 57, "n007", "n7", "gpu_1", "gpu1", *hosts[9:]]
    start = f"SwitchName=unplaced Nodes={','.join(names)}\n"
    for turn, hosts_now in enumerate((hosts, hosts[4:] + hosts[:4])):
        with slurmctld(tmp_path / f"slurm{turn}", names, start) as slurm:
            flags = (odd_fabric_flag(tmp_path, hosts_now), *keeping(slurm), "--slurm-reconfigure")
            with running_cluster(tmp_path, *flags, env=slurm.environment) as cluster:
                until(lambda: writes(cluster, "topology") == 2)
            assert sorted(leaves(slurm).values()) == sorted([name] for name in names)
            assert slurm.errors() == []


def test_a_slurmctld_that_hangs_affects_nothing_else(agents, service, slurm):
    with service(slurm, *DRAIN, "--slurm-timeout=2s") as cluster:
        until(lambda: metric(cluster, "up"))
        slurm._process.send_signal(signal.SIGSTOP)
        try:
            agents["gpu001"].report(finding())
            until(lambda: metric(cluster, "up") == 0)
            assert cluster.json("/v1/findings")["status"] == "critical"
            assert cluster.post("/v1/placements", {"gpus": 8}).status == 200
        finally:
            slurm._process.send_signal(signal.SIGCONT)
        assert list(until(slurm.drained)) == ["gpu001"]
    assert "did not finish within 2 s" in cluster.log.read_text()
