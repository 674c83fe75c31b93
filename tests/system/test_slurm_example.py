"""deploy/slurm on a real slurmctld, with a real slurmd and a simulated agent for each node."""

import contextlib
import re

from support.agents import railwatch
from support.clusters import running_cluster
from support.slurm import EXAMPLE_LINES, agent_of, running_nodes
from support.waiting import until

BOOTING = "--threshold=boot_grace=30d"  # the simulated node has been up for hours


def write_gres(folder):
    text = railwatch("topology", "--simulate=roce-l40s", "--format=slurm-gres").stdout
    (folder / "dev").mkdir()
    for device in re.findall(r"File=/(\S+)", text):
        (folder / device).symlink_to("/dev/null")
    (folder / "gres.conf").write_text(text.replace("File=", f"File={folder}"))
    return re.search(r"Gres=\S+", text)[0]


def submit(slurm, output, *options, command="echo ran"):
    return slurm.run("sbatch", "--parsable", f"--output={output}", *options, f"--wrap={command}").strip()


def printed(output):
    return output.read_text() if output.exists() else ""


def in_prolog(folder, job):
    """Whether the job's prolog has gone on to wait, which begins with a question to slurmctld."""
    return job in printed(folder / "bin/asked").split()


def note_prologs(slurm):
    wrapper = slurm.bin / "scontrol"
    wrapper.write_text(wrapper.read_text().replace("exec", f"echo $SLURM_JOB_ID >> {slurm.bin}/asked; exec"))


def test_a_job_gets_the_gpus_of_gres_conf_and_a_check_that_cannot_run_stops_nothing(tmp_path):
    def edit(text):
        return text.replace("CoresPerSocket=4 Gres=gpu:8", f"CoresPerSocket=32 {write_gres(tmp_path)}")

    (tmp_path / "gpu000").mkdir()
    with running_nodes(tmp_path, ["gpu000"], EXAMPLE_LINES, edit) as slurm:
        for name, settings in (("first", "simulate: roce-l40s\n"), ("second", "no_such_setting: 1\n")):
            (tmp_path / "gpu000/agent.yaml").write_text(settings)
            submit(slurm, tmp_path / name, "--exclusive", "--gres=gpu:l40s:2", command="echo $SLURM_JOB_GPUS")
            assert until(lambda name=name: printed(tmp_path / name)).startswith("0,1")
        assert slurm.drained() == {}


def test_a_fault_of_the_whole_fabric_drains_no_more_than_the_cap_and_leaves_no_drain(tmp_path):
    hosts = ["gpu000", "gpu001", "gpu002"]
    with contextlib.ExitStack() as stack:
        agents = [
            stack.enter_context(agent_of(tmp_path, host, "gb200", "--threshold=port_recovery=0s"))
            for host in hosts
        ]
        slurm = stack.enter_context(running_nodes(tmp_path, hosts, EXAMPLE_LINES))
        note_prologs(slurm)
        faults = [f"ib-no-sm:{each['id']}" for each in adapters(agents[0])]
        for agent in agents:
            for fault in faults:
                agent.simulation.inject(fault)
        until(lambda: all(agent.json("/v1/findings")["status"] == "critical" for agent in agents))

        # The cluster service is held up until each node has a job in its prolog.
        flags = ("--slurm-write", "--slurm-drain", "--readmit-after=0s")
        gate = tmp_path / "gate"
        gate.mkdir()
        (gate / "scontrol").write_text(
            f'#!/bin/sh\nuntil [ -e {gate}/open ]; do sleep 0.05; done\nexec {slurm.bin}/scontrol "$@"\n'
        )
        (gate / "scontrol").chmod(0o755)
        flags += (f"--agents={','.join(agent.url for agent in agents)}",)
        path = {"PATH": f"{gate}:{slurm.environment['PATH']}"}
        stack.enter_context(running_cluster(tmp_path, *flags, env=path))
        jobs = {host: submit(slurm, tmp_path / f"{host}.out", f"--nodelist={host}") for host in hosts}
        until(lambda: all(in_prolog(tmp_path, job) for job in jobs.values()) or slurm.drained())
        (gate / "open").touch()

        until(lambda: {slurm.job_state(job) for job in jobs.values()} <= {"PENDING", "COMPLETED"})
        ((drained, reason),) = slurm.drained().items()
        assert reason.startswith("railwatch: subnet_manager_missing: ")
        assert [host for host in hosts if "ran" not in printed(tmp_path / f"{host}.out")] == [drained]
        assert slurm.run("squeue", "--noheader", "--format=%Q") != "0\n"  # a held job's priority

        for agent in agents:
            for fault in faults:
                agent.simulation.heal(fault)
        until(lambda: not slurm.drained())


def adapters(agent):
    found = [each for each in agent.json("/v1/topology")["nodes"] if each["kind"] == "adapter"]
    return [each for each in found if each["role"] == "compute"]


def test_a_job_waits_for_the_driver_of_a_booting_node(tmp_path):
    with (
        agent_of(tmp_path, "gpu000", "roce-l40s", BOOTING, faults=["driver-unloaded"]) as agent,
        running_nodes(tmp_path, ["gpu000"], EXAMPLE_LINES) as slurm,
    ):
        note_prologs(slurm)
        job = submit(slurm, output := tmp_path / "out", command=f"ls {tmp_path}/loaded")
        until(lambda: in_prolog(tmp_path, job) or printed(output))
        assert printed(output) == ""
        (tmp_path / "loaded").touch()
        agent.simulation.heal("driver-unloaded")
        until(lambda: slurm.job_state(job) == "COMPLETED")
        assert slurm.drained() == {}


def test_a_boot_that_outlasts_slurms_patience_turns_jobs_away_without_a_drain(tmp_path):
    (tmp_path / "gpu001").symlink_to("gpu000")  # one agent speaks for both
    with (
        agent_of(tmp_path, "gpu000", "roce-l40s", BOOTING, faults=["driver-unloaded"]),
        running_nodes(tmp_path, ["gpu000", "gpu001"], f"{EXAMPLE_LINES}PrologEpilogTimeout=20\n") as slurm,
    ):
        jobs = [submit(slurm, tmp_path / "out", "--exclusive", how) for how in ("--requeue", "--no-requeue")]
        until(lambda: [slurm.job_state(job) for job in jobs] == ["PENDING", "CANCELLED"])
        assert "Restarts=1" in slurm.run("scontrol", "show", "job", jobs[0])
        assert (slurm.drained(), printed(tmp_path / "out")) == ({}, "")
