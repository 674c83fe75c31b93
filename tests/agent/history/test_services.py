"""Both services and the command, as processes."""

import csv
import io
import json
import shutil

from support.agents import command_for, railwatch, running_agent, simulated_agent
from support.clusters import running_cluster
from support.waiting import until

QUICK = ("--interval=200ms", "--threshold=settle=0s")


def listed(service, query=""):
    return service.json(f"/v1/incidents?{query}")["incidents"]


def test_replicas_agree_and_keep_the_past_of_a_node_that_dies_and_is_installed_anew(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "1").write_text("812\n")
    mapping = f"--job-mapping-dir={tmp_path / 'jobs'}"
    with simulated_agent(tmp_path / "node", "roce-l40s", *QUICK, mapping, load="idle") as agent:
        flags = f"--agents={agent.url}", "--threshold=collector_grace=1s", "--agent-timeout=5s"
        with running_cluster(tmp_path / "one", *flags) as one:
            agent.simulation.inject("gpu-lost:gpu1")
            until(lambda: (own := listed(agent)) and own[0]["kernel_lines"] and listed(one) == own)
            (lost,) = listed(agent)
            railwatch(
                "readmit", "--reason=new riser", "--state-dir", agent.state_dir, env={"SUDO_USER": "ada"}
            )
            (copied,) = until(lambda: one.json("/v1/incidents")["releases"])
            assert (copied["reason"], copied["user"]) == ("new riser", "")
            assert "readmitted by ada: new riser" in agent.command("history").stdout
            assert "raised critical gpu_lost on" in agent.log.read_text()
            until(lambda: "raised critical gpu_lost on" in one.log.read_text())
            with running_cluster(tmp_path / "two", *flags) as two:
                assert [each["id"] for each in listed(two)] == [lost["id"]]  # as soon as it is ready

            agent.process.kill()
            until(lambda: len(listed(one)) == 2)
            text = railwatch("history", "--cluster", one.url, "--job=812", "--since=1h").stdout
            assert "critical agent_silent" in text
            assert "critical gpu_lost on gpu1 (open for " in text
            assert f"serial: {lost['serial']}" in text
            assert "gpu_lost" in agent.command("history").stdout  # from the file

            shutil.rmtree(agent.state_dir)
            (tmp_path / "jobs" / "1").unlink()
            agent.simulation.reboot()
            command, address = command_for(agent.simulation), f"--listen={agent.address}"
            with running_agent(tmp_path / "node", *QUICK, address, command=command) as anew:
                until(lambda: all(each["closed"] for each in listed(one)))
                assert listed(anew) == []
                assert [(each["check"], each["severity"], each["workloads"]) for each in listed(one)] == [
                    ("agent_silent", "critical", ["slurm:812"]),
                    ("gpu_lost", "critical", ["slurm:812"]),
                ]
                ranked = railwatch("history", "--cluster", one.url, "--by=host", "--format=csv").stdout
                (row,) = csv.DictReader(io.StringIO(ranked))
                assert (row["name"], row["incidents"]) == (lost["host"], "2")
            assert one.get("/v1/incidents?since=yesterday").status == 400


def test_checks_without_an_agent_record_too(tmp_path):
    def check(*flags):
        railwatch("check", "--simulate=roce-l40s", "--state-dir", tmp_path, *flags)
        report = json.loads(railwatch("history", "--state-dir", tmp_path, "--format=json").stdout)
        return [(each["check"], each["closed"] is None) for each in report["incidents"]]

    assert check("--fault=gpu-lost:gpu1") == [("gpu_lost", True)]
    assert check() == [("gpu_lost", False)]


def test_a_folder_without_a_history_is_not_taken_for_a_clean_one(tmp_path):
    result = railwatch("history", "--state-dir", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "has no history" in result.stderr
