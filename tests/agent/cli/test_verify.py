"""`railwatch verify` as a user runs it, beside a simulated agent, with stand-ins for the tools."""

import contextlib
import json
import signal

import psutil
import pytest

from support.agents import RAILWATCH, railwatch, simulated_agent, started
from support.load_tools import dcgm_output, install, nccl_output, nvbandwidth_output
from support.waiting import until

TRAY = "--simulate=gb200"


@pytest.fixture
def agent(tmp_path):
    with simulated_agent(tmp_path, "gb200", "--interval=300ms", load="idle", refresh=0.2) as agent:
        yield agent


@contextlib.contextmanager
def under_way(agent, folder, script=""):
    """A verify whose one tool runs until `finish` is called, which gives the exit status and the output."""
    install(
        folder,
        "burn",
        script=f"{script}\ntouch {folder}/began; until [ -e {folder}/end ]; do sleep 0.1; done",
    )
    command = [*RAILWATCH, "verify", f"--state-dir={agent.state_dir}", f"--command={folder}/burn"]
    with started(command, folder / "log") as process:
        until((folder / "began").exists)

        def finish(*, by_itself=False):
            if not by_itself:
                (folder / "end").touch()
            return process.wait(60), (folder / "log").read_text()

        process.finish = finish
        yield process


def test_it_runs_what_is_installed_records_it_and_holds_the_node_to_its_past(agent, tmp_path):
    tools = tmp_path / "tools"
    addresses = [each["pci_address"] for each in agent.json("/v1/topology")["nodes"] if each["kind"] == "gpu"]
    install(tools, "dcgmi", dcgm_output(gpus=4))
    install(tools, "nvbandwidth", nvbandwidth_output(addresses, lambda gpu: 190, lambda a, b: 760))
    install(tools, "all_reduce_perf", nccl_output(680, gpus=4))
    first = agent.command("verify", f"--tools-dir={tools}")
    assert (first.returncode, first.stdout.splitlines()[0]) == (
        0,
        "PASSED: dcgm, nvbandwidth, nccl (simulated)",
    )
    assert "not tested: perftest: ib_write_bw is not installed" in first.stdout
    assert "[3/3] all_reduce_perf -b 8 -e 8G -f 8 -g 4 -c 1" in first.stderr

    install(tools, "all_reduce_perf", nccl_output(500, gpus=4))
    second = agent.command("verify", f"--tools-dir={tools}", "--test=nccl", "--format=json")
    assert second.returncode == 2
    assert json.loads(second.stdout)["summary"].endswith("is 500 GB/s, and it has reached 680 before")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "no tool can load this node's GPUs"),
        (["--test=dcgm", "--command=true"], "dcgmi is not installed"),
        (["--command=/no/such/tool"], "cannot be started"),
        (["--command=sleep 600", "--timeout=1s"], "sleep did not finish within 1 s"),
    ],
)
def test_a_tool_that_is_missing_or_hangs_is_no_pass_and_no_failure(flags, words):
    result = railwatch("verify", TRAY, *flags)
    assert result.returncode == 3
    assert result.stdout.startswith("INCONCLUSIVE: ")
    assert words in result.stdout.splitlines()[0]


def test_a_node_with_a_critical_finding_fails_and_is_not_loaded(tmp_path):
    result = railwatch("verify", TRAY, "--fault=remap-failed:gpu1", f"--command=touch {tmp_path}/ran")
    assert (result.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert result.stdout.startswith("FAILED: gpu_remap_failed")


def test_gpus_that_cannot_be_read_are_not_taken_for_idle():
    result = railwatch("verify", TRAY, "--disable-collector=nvml", "--command=true")
    assert (result.returncode, "cannot tell that the node is idle" in result.stderr) == (3, True)


def test_a_busy_node_is_refused(agent, tmp_path):
    agent.simulation.set_load("busy")
    (job, *_) = until(lambda: agent.json("/v1/workloads")["workloads"])
    result = agent.command("verify", f"--command=touch {tmp_path}/ran")
    assert (result.returncode, (tmp_path / "ran").exists()) == (3, False)
    assert f"the node is busy with {job['id']}" in result.stderr


def test_it_gives_way_to_a_job_and_to_no_second_verify(agent, tmp_path):
    with under_way(agent, tmp_path / "tools") as verify:
        assert "another railwatch verify is running" in agent.command("verify", "--command=true").stderr
        agent.simulation.set_load("busy")
        status, output = verify.finish(by_itself=True)
    assert status == 3
    assert "began on the node" in output


def test_a_fault_under_load_stops_the_tool_and_fails_the_node(agent, tmp_path):
    with under_way(agent, tmp_path / "tools") as verify:
        agent.simulation.inject("gpu-lost:gpu2")
        status, output = verify.finish(by_itself=True)
    assert status == 2
    assert "FAILED: gpu_lost" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_running(agent, tmp_path, number):
    with under_way(agent, tmp_path / "tools", script="sleep 600 & setsid sleep 600 &") as verify:
        family = psutil.Process(verify.pid).children(recursive=True)
        verify.send_signal(number)
        status, output = verify.finish(by_itself=True)
    assert (status, len(family) >= 3) == (3, True)
    assert "interrupted" in output
    assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
