"""The agent as a process, in real time."""

import signal
import stat

import psutil
import pytest

from support.agents import railwatch, running_agent, simulated_agent
from support.waiting import until

FAST = ("--interval=300ms", "--collector-timeout=1s", "--hang-timeout=3s")


def workers(agent):
    return [child for child in psutil.Process(agent.process.pid).children(recursive=True) if alive(child)]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def gpu_states(agent):
    return {s.labels["gpu"]: s.labels["state"] for s in agent.scrape().select("railwatch_gpu_state")}


def next_sample(agent):
    name = "railwatch_collector_last_success_timestamp_seconds"
    before = agent.scrape().value(name, collector="infiniband")
    until(lambda: agent.scrape().value(name, collector="infiniband") > before)


def test_a_hung_gpu_leaves_the_other_seven_reporting(tmp_path):
    with simulated_agent(tmp_path, "dgx-h100", *FAST, load="busy") as agent:
        agent.simulation.inject("gpu-hang:gpu3")
        until(lambda: gpu_states(agent) == {str(gpu): "hung" if gpu == 3 else "ok" for gpu in range(8)})
        energy = agent.scrape().by("gpu", "railwatch_gpu_energy_joules_total")
        assert energy.keys() == set("0124567")
        until(lambda: (agent.scrape().value("railwatch_gpu_energy_joules_total", gpu="7") or 0) > energy["7"])
        assert agent.get("/healthz").status == 200
        agent.simulation.heal("gpu-hang:gpu3")
        until(lambda: gpu_states(agent)["3"] == "ok")


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_driver_that_never_returns_leaves_no_pile_of_children_and_sigterm_works(tmp_path, from_the_start):
    with simulated_agent(tmp_path, "dgx-h100", *FAST, faults=["driver-hang"] * from_the_start) as agent:
        agent.simulation.inject("driver-hang")
        until(lambda: agent.scrape().select("railwatch_gpu_driver_info", state="hung"))
        for _ in range(4):
            next_sample(agent)
        assert not agent.scrape().select("railwatch_gpu_power_watts")
        assert agent.get("/readyz").status == 200
        children = workers(agent)
        assert len(children) == 1

        agent.process.send_signal(signal.SIGTERM)
        assert agent.process.wait(30) == 0
        until(lambda: not any(map(alive, children)))
        assert "Traceback" not in agent.log.read_text()


def test_ports_gpus_and_xids_are_watched_between_samples(tmp_path):
    with simulated_agent(tmp_path, "dgx-h100", "--interval=1h") as agent:
        agent.simulation.inject("ib-down:mlx5_0")
        until(lambda: agent.scrape().value("railwatch_infiniband_up", device="mlx5_0") == 0)
        agent.simulation.inject("gpu-lost:gpu3")
        until(lambda: gpu_states(agent)["3"] == "lost")
        agent.simulation.inject("xid-48:gpu1")
        until(lambda: agent.scrape().value("railwatch_gpu_xid_errors_total", gpu="1", xid="48") == 1)


def test_a_fault_that_is_waited_out_becomes_a_finding_before_the_next_interval(tmp_path):
    with simulated_agent(tmp_path, "dgx-h100", "--interval=1h", "--threshold=training=2s") as agent:
        agent.simulation.inject("ib-no-sm:all")
        until(lambda: agent.scrape().select("railwatch_finding", check="subnet_manager_missing"))


def test_a_killed_worker_is_replaced(tmp_path):
    with simulated_agent(tmp_path, "dgx-h100", *FAST) as agent:
        (worker,) = workers(agent)
        worker.kill()
        until(lambda: agent.scrape().value("railwatch_gpu_worker_restarts_total") == 1)
        until(lambda: set(gpu_states(agent).values()) == {"ok"})


def test_release_lets_go_of_the_gpus_until_attach_or_its_time_is_up(tmp_path):
    with simulated_agent(tmp_path / ("deep" * 30), "dgx-h100", *FAST) as agent:
        assert stat.S_IMODE((agent.state_dir / "control.sock").stat().st_mode) == 0o600
        assert agent.command("release").returncode == 0
        assert not workers(agent)
        next_sample(agent)
        assert set(gpu_states(agent).values()) == {"released"}
        assert not workers(agent)
        assert "8 of 8 GPUs answer" in agent.command("attach").stderr

        assert agent.command("release", "--for=1s").returncode == 0
        until(lambda: set(gpu_states(agent).values()) == {"ok"})
    assert not (agent.state_dir / "control.sock").exists()


def test_commands_ask_the_running_agent_unless_told_of_another_machine(tmp_path):
    with simulated_agent(tmp_path, "gb200") as agent:
        assert "from the running agent" in agent.command("status").stdout
        other = agent.command("status", "--simulate=roce-l40s").stdout
        assert "L40S" in other
        assert "sampled just now" in other


def test_a_host_with_nothing_on_it_is_served_and_told_what_is_missing(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    flags = [f"--{name}={empty / 'none'}" for name in ("kernel-log", "nvml-library", "kubelet-socket")]
    with running_agent(tmp_path, f"--sysfs-root={empty}", *flags) as agent:
        states = {
            s.labels["collector"]: s.labels["state"]
            for s in agent.scrape().select("railwatch_collector_state")
        }
        assert (states["host"], states["nvml"], states["infiniband"]) == ("ok", "absent", "absent")
        assert not agent.scrape().select("railwatch_gpu_up")
        assert "no NVIDIA GPU" in agent.log.read_text()
        assert "no RDMA device" in agent.command("status").stdout


def test_a_port_in_use_gets_one_line(tmp_path):
    with running_agent(tmp_path, "--simulate=gb200") as agent:
        result = railwatch("agent", "--simulate=gb200", "--listen", agent.address)
    assert result.returncode == 2
    assert result.stderr == (
        f"railwatch: cannot listen on {agent.address}: address already in use; choose another with --listen\n"
    )


def test_a_second_agent_does_not_take_the_first_ones_socket(tmp_path):
    with running_agent(tmp_path / "a", "--simulate=gb200") as first:
        with running_agent(
            tmp_path / "b", "--simulate=roce-l40s", f"--state-dir={first.state_dir}"
        ) as second:
            assert "another agent is using it" in second.log.read_text()
        assert "GB200" in first.command("status").stdout


def test_an_agent_that_cannot_make_its_socket_still_saves_its_state(tmp_path):
    (tmp_path / "state/control.sock").mkdir(parents=True)
    with running_agent(tmp_path, "--simulate=gb200") as agent:
        until((agent.state_dir / "state.json").exists)
        assert "running without a control socket: " in agent.log.read_text()
