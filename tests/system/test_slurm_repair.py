"""From a fault to the node's return, with real Slurm and deploy/slurm's health check."""

import json
import os
import zipfile

from support.agents import railwatch
from support.clusters import running_cluster
from support.slurm import EXAMPLE_LINES, agent_of, running_nodes
from support.waiting import until

JOB = 768  # that of a simulated node that is pinned busy


def write_verify(folder, command):
    folder.mkdir(exist_ok=True)
    (folder / "verify").write_text(f"#!/bin/sh\n{command}\n")
    (folder / "verify").chmod(0o755)


def test_a_node_that_loses_a_gpu_twice_returns_only_after_a_test_and_a_persons_release(tmp_path):
    with (
        agent_of(tmp_path, "gpu000", "gb200", load="idle") as agent,
        agent_of(tmp_path, "gpu001", "gb200", load="idle") as spare,
        running_nodes(tmp_path, ["gpu000", "gpu001"], f"{EXAMPLE_LINES}FirstJobId={JOB}\n") as slurm,
        running_cluster(
            tmp_path,
            f"--agents={agent.url},{spare.url}",
            *("--slurm-write", "--slurm-drain", "--slurm-interval=300ms"),
            *("--require-verify", "--readmit-after=0s"),
            env=slurm.environment,
        ) as cluster,
    ):

        def ask(command, *arguments):
            done = railwatch(command, "--cluster", cluster.url, *arguments, "--format=json")
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        def reason_becomes(start):
            return until(lambda: (now := slurm.drained().get("gpu000", "")).startswith(start) and now)

        def lose_gpu():
            def has_read_the_log():  # which the reboot will clear
                incidents = agent.json("/v1/incidents")["incidents"]
                return any("Xid" in str(each["kernel_lines"]) for each in incidents if not each["closed"])

            agent.simulation.inject("gpu-lost:gpu3")
            reason_becomes("railwatch: gpu_lost: ")
            until(has_read_the_log)

        def first_choice():
            return json.loads(cluster.post("/v1/placements", {"gpus": 4}).body)["hosts"][0]["host"]

        def submit(command):
            return slurm.run("sbatch", "--parsable", "--nodelist=gpu000", f"--wrap={command}").strip()

        write_verify(
            tmp_path / "gpu000", f"exec railwatch verify --command '/usr/bin/test ! -e {tmp_path}/bad'"
        )
        assert first_choice() == "gpu000"
        job = submit("sleep 600")
        agent.simulation.set_load("busy")
        until(lambda: agent.json("/v1/workloads")["workloads"])
        until(lambda: (tmp_path / f"slurm-{job}.out").exists())
        lose_gpu()
        slurm.run("scancel", job)
        agent.simulation.set_load("idle")
        agent.simulation.reboot()

        # The health check runs the test, and the node returns.
        until(lambda: not slurm.drained(), 120)
        assert "PASSED" in until((tmp_path / "syslog").read_text)
        innocent = submit("true")
        until(lambda: slurm.job_state(innocent) == "COMPLETED")
        incidents = ask("history", f"--job={job}")["incidents"]
        assert [(each["check"], each["host"], each["workloads"]) for each in incidents] == [
            ("gpu_lost", "gpu000", [f"slurm:{JOB}"])
        ]
        assert ask("history", f"--job={innocent}")["incidents"] == []
        until(lambda: cluster.post("/v1/placements", {"gpus": 8}).status == 200)
        assert first_choice() == "gpu001"  # gpu000 is on probation

        (tmp_path / "bad").touch()
        lose_gpu()
        agent.simulation.reboot()
        reason_becomes("railwatch: verify_failed: ")

        assert agent.command("evidence", "gpu3", tmp_path / "return.zip").returncode == 0
        with zipfile.ZipFile(tmp_path / "return.zip") as archive:
            (name,) = (each for each in archive.namelist() if each.endswith("evidence.json"))
            losses = [
                each for each in json.loads(archive.read(name))["incidents"] if each["check"] == "gpu_lost"
            ]
        assert [any("Xid" in line for line in each["kernel_lines"]) for each in losses] == [True, True]

        assert agent.command("verify", "--command=/bin/true").returncode == 0
        assert "2 outages" in reason_becomes("railwatch: repeat_offender: ")
        done = agent.command("readmit", "--reason=GPU replaced")
        assert done.returncode == 0, done.stderr
        until(lambda: not slurm.drained())


def test_only_an_idle_node_that_waits_is_tested_and_a_job_ends_the_test(tmp_path):
    hosts, waiting = ["busy", "person", "waits"], "railwatch: awaiting_verify: not yet"
    for host in hosts:
        write_verify(tmp_path / host, f"echo $$ >> {tmp_path}/{host}/tests; exec sleep 600")
        (tmp_path / host / "agent.yaml").write_text("no_such_setting: 1\n")  # so the prolog reads no machine
    with running_nodes(tmp_path, hosts, EXAMPLE_LINES) as slurm:
        wrapper, calls = slurm.bin / "sinfo", slurm.bin / "calls"
        wrapper.write_text(wrapper.read_text().replace("exec", f"echo $SLURMD_NODENAME >> {calls}; exec"))
        slurm.allocate(1, "--nodelist=busy")
        slurm.drain(["person"], "RMA 4711")
        slurm.drain(["busy", "waits"], waiting)
        until((tmp_path / "waits/tests").exists)
        calls.write_text("")
        until(lambda: all(calls.read_text().count(host) > 1 for host in hosts))
        (pid,) = [int(line) for path in tmp_path.glob("*/tests") for line in path.read_text().split()]
        try:
            slurm.run("scontrol", "update", "NodeName=waits", "State=RESUME")
            until(lambda: slurm.run("sinfo", "--noheader", "--nodes=waits", "--format=%T") == "idle\n")
            assert "ended" in slurm.run(
                "srun", "--nodelist=waits", "sh", "-c", f"kill -0 {pid} || echo ended"
            )
        finally:
            if os.path.exists(f"/proc/{pid}"):
                os.kill(pid, 15)


def test_maintenance_ends_a_test_and_none_starts_until_it_is_over(tmp_path):
    tests = tmp_path / "gpu000/tests"
    with (
        agent_of(tmp_path, "gpu000", "gb200", load="idle") as agent,
        running_nodes(tmp_path, ["gpu000"], EXAMPLE_LINES) as slurm,
    ):
        # It runs for as long as its list is there.
        write_verify(tests.parent, f"echo $$ >> {tests}; while [ -e {tests} ]; do sleep 0.2; done")

        def started():
            return tests.read_text().split() if tests.exists() else []

        try:
            slurm.drain(["gpu000"], "railwatch: awaiting_verify: not yet")
            (first,) = until(started)
            assert agent.command("maintenance", "start", "--reason=new cable", "--for=1h").returncode == 0
            until(lambda: not os.path.exists(f"/proc/{first}"), 120)
            slurm.run(
                *("scontrol", "create", "reservation", "ReservationName=work", "Nodes=gpu000", "Users=root"),
                *("StartTime=now", "Duration=60", "Flags=MAINT"),
            )
            until(lambda: slurm.run("sinfo", "--noheader", "--states=maint", "--format=%N"))
            assert agent.command("maintenance", "end").returncode == 0
            assert started() == [first]
            slurm.run("scontrol", "delete", "ReservationName=work")
            until(lambda: len(started()) == 2, 120)
        finally:
            tests.unlink(missing_ok=True)
