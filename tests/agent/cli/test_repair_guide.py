"""docs/repair.md as written, with real processes on simulated hardware."""

import os
import re
import subprocess

from support.agents import RAILWATCH, command_for, railwatch, running_agent, simulated_agent
from support.clusters import running_cluster
from support.load_tools import dcgm_output, install
from support.needs import REPOSITORY
from support.waiting import until

QUICK = ("--interval=300ms", "--threshold=settle=0s")


def guide():
    """Its commands, in order."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/repair.md").read_text(), re.DOTALL)
    return re.findall(r"railwatch .*", "".join(blocks))


def token(folder, name):
    (folder / name).write_text(f"the-token-of-the-{name}\n")
    return folder / name


def test_from_a_second_loss_of_a_gpu_to_the_nodes_return(tmp_path):
    (jobs := tmp_path / "jobs").mkdir()
    install(tmp_path / "tools", "dcgmi", dcgm_output(gpus=4))
    flags = (*QUICK, f"--job-mapping-dir={jobs}", f"--admin-token-file={token(tmp_path, 'agents')}")
    with (
        simulated_agent(tmp_path / "node", "gb200", *flags, load="idle", hostname="gpu002") as agent,
        running_cluster(
            tmp_path / "cluster",
            f"--agents={agent.url}",
            f"--admin-token-file={token(tmp_path, 'people')}",
            f"--agent-admin-token-file={tmp_path / 'agents'}",
            "--readmit-after=0s",
        ) as cluster,
    ):
        commands = guide()
        environ = os.environ | {
            "COMMAND": " ".join(RAILWATCH),
            "CLUSTER": cluster.url,
            "RAILWATCH_ADMIN_TOKEN_FILE": str(tmp_path / "people"),
            "RAILWATCH_STATE_DIR": str(agent.state_dir),
        }

        def follow(name, status=0, more=""):
            line = commands.pop(0)
            script = f'railwatch() {{ $COMMAND "$@"; }}; {line} {more}'
            done = subprocess.run(
                ["bash", "-c", script], cwd=tmp_path, env=environ, capture_output=True, text=True
            )
            assert (line.split()[1], done.returncode) == (name, status), done.stdout + done.stderr
            return done.stdout + done.stderr

        def open_incidents():
            return [each for each in cluster.json("/v1/incidents")["incidents"] if not each["closed"]]

        def reboot():
            agent.simulation.reboot()
            until(lambda: not open_incidents())

        agent.simulation.inject("gpu-lost:gpu3")
        until(open_incidents)
        reboot()
        (jobs / "3").write_text("812\n")
        until(lambda: agent.json("/v1/workloads")["workloads"])
        agent.simulation.inject("gpu-lost:gpu3")
        until(open_incidents)
        (jobs / "3").unlink()
        until(lambda: not agent.json("/v1/workloads")["workloads"])

        assert follow("check", 2).startswith("CRITICAL: gpu_lost: gpu002 gpu3")
        assert follow("history").count("critical gpu_lost on gpu3") == 2
        assert follow("history").count("critical gpu_lost on gpu3") == 1
        assert "likeliest culprit gpu002 gpu3" in follow("diagnose", 2)
        assert follow("maintenance").startswith("gpu002: in maintenance until")
        assert "with 2 incidents of gpu3" in follow("evidence")
        reboot()
        # On simulated hardware it does not look in PATH.
        assert follow("verify", more=f"--tools-dir={tmp_path / 'tools'}").startswith("PASSED: dcgm")
        assert follow("maintenance") == "gpu002: maintenance has ended\n"
        assert follow("readmit").startswith("gpu002: repeat offender: 2 outages in 1d")
        assert follow("readmit") == "gpu002: readmitted\n"
        assert commands == []
        (standing,) = (each["readmission"] for each in cluster.json("/v1/hosts")["hosts"])
        assert (standing["repeat_offender"], bool(standing["probation_until"])) == (None, True)
        assert "only load would show" in railwatch("check", f"--cluster={cluster.url}", "gpu002").stdout


def test_changes_made_while_the_agent_is_down_reach_it_and_the_other_replica(tmp_path):
    flags = (*QUICK, f"--admin-token-file={token(tmp_path, 'agents')}")
    people = f"--admin-token-file={token(tmp_path, 'people')}"

    def releases(service):
        return [(each["reason"], each["time"]) for each in service.json("/v1/incidents")["releases"]]

    def maintenance_since(service):
        return (service.json("/v1/hosts")["hosts"][0]["maintenance"] or {}).get("since")

    with simulated_agent(tmp_path / "node", "roce-l40s", *flags, load="idle", hostname="gpu002") as agent:
        replica = f"--agents={agent.url}", people, f"--agent-admin-token-file={tmp_path / 'agents'}"
        with running_cluster(tmp_path / "one", *replica) as one:
            agent.process.kill()
            until(lambda: not one.json("/v1/hosts")["hosts"][0]["fresh"])
            for command in (["readmit"], ["maintenance", "start", "--for=1h"]):
                done = railwatch(*command, f"--cluster={one.url}", people, "gpu002", "--reason=new riser")
                assert (done.returncode, "as its agent is silent" in done.stdout) == (0, True)
            released, since = releases(one), maintenance_since(one)
            assert [each["user"] for each in one.json("/v1/incidents")["releases"]] == [""]
        with (
            running_cluster(tmp_path / "one", *replica) as one,
            running_agent(
                tmp_path / "node", *flags, f"--listen={agent.address}", command=command_for(agent.simulation)
            ) as back,
            running_cluster(tmp_path / "two", *replica) as two,
        ):
            until(lambda: releases(two) and maintenance_since(two))
            assert (len(released), releases(one), releases(two), releases(back)) == (1, *[released] * 3)
            assert maintenance_since(two) == since  # or a fault found at boot would count against the node


def test_a_readmission_on_a_node_with_no_agent_is_recorded_or_fails(tmp_path):
    def readmit():
        return railwatch("readmit", "--reason=new riser", "--simulate=roce-l40s", "--state-dir", tmp_path)

    (tmp_path / "history.db").mkdir()
    refused = readmit()
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "the history cannot be written" in refused.stderr
    (tmp_path / "history.db").rmdir()
    assert "readmitted; no agent is running" in readmit().stdout
    assert "new riser" in railwatch("history", "--state-dir", tmp_path).stdout
