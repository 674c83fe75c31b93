"""What the service makes of the states of a real slurmctld's nodes, and `railwatch cleanup`."""

import json

import pytest

from support.agents import railwatch
from support.clusters import finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.slurm import SUITES, slurmctld
from support.waiting import until

FLEET = Fleet(12, per_leaf=4)
TREE = "SwitchName=all Nodes=gpu[000-011]\n"


def update(slurm, host, state, reason):
    slurm.run("scontrol", "update", f"NodeName={host}", f"State={state}", f"Reason={reason}")


def reserve(slurm, host, *flags):
    slurm.run(
        "scontrol",
        "create",
        "reservation",
        "StartTime=now",
        "Duration=60",
        "Users=root",
        f"Nodes={host}",
        *flags,
    )


def in_maintenance(cluster):
    return {each.labels["host"] for each in cluster.scrape().select("railwatch_cluster_host_maintenance")}


def offered(cluster, hosts):
    answer = cluster.post("/v1/placements", {"gpus": 8 * hosts})
    return sorted(each["host"] for each in json.loads(answer.body)["hosts"]) if answer.status == 200 else None


@pytest.mark.parametrize("suite", [None, SUITES[-1]], ids=["22.05", "newest"])
def test_a_replica_that_only_reads_knows_planned_work_and_offers_only_free_nodes(tmp_path, suite):
    with slurmctld(tmp_path / "slurm", FLEET.names, TREE, suite=suite) as slurm, stand_ins(FLEET) as agents:
        slurm.allocate(2, "--nodelist=gpu[000-001]")
        slurm.run("salloc", "--no-shell", "--nodelist=gpu002", "--gres=gpu:1")
        slurm.run("salloc", "--no-shell", "--nodelist=gpu011")  # a core, and no GPU
        update(slurm, "gpu001", "DRAIN", "after its job")
        update(slurm, "gpu003", "DRAIN", "RMA 4711")
        update(slurm, "gpu004", "DOWN", "new PSU")
        update(slurm, "gpu005", "DOWN", "Not responding")
        update(slurm, "gpu006", "DRAIN", "Prolog error")
        update(slurm, "gpu007", "DRAIN", "railwatch: gpu_lost: gpu3")
        reserve(slurm, "gpu008", "Flags=MAINT", "ReservationName=work")
        reserve(slurm, "gpu009")
        flags = (agents.flag, "--slurm", "--slurm-interval=300ms")
        with running_cluster(tmp_path, *flags, env=slurm.environment) as cluster:
            until(lambda: in_maintenance(cluster) == {"gpu003", "gpu004", "gpu008"})
            until(lambda: offered(cluster, 3) is None)
            assert offered(cluster, 2) == ["gpu010", "gpu011"]

            slurm.run("scontrol", "delete", "ReservationName=work")
            assert until(lambda: offered(cluster, 3)) == ["gpu008", "gpu010", "gpu011"]
            assert in_maintenance(cluster) == {"gpu003", "gpu004"}
        assert slurm.drained()["gpu007"].startswith("railwatch: ")


def test_a_node_that_cannot_run_a_job_takes_the_place_of_a_slow_one(tmp_path):
    with slurmctld(tmp_path / "slurm", FLEET.names, TREE) as slurm, stand_ins(FLEET) as agents:
        agents["gpu001"].report(finding("port_slow", "cable:mlx5_0/1"))
        with running_cluster(tmp_path, agents.flag, "--slurm-write", "--slurm-drain", env=slurm.environment):
            assert list(until(slurm.drained)) == ["gpu001"]
            agents["gpu002"].report(finding("gpu_lost"))
            assert list(until(lambda: "gpu002" in (drained := slurm.drained()) and drained)) == ["gpu002"]


def test_cleanup_lifts_railwatchs_drains_and_no_others(tmp_path):
    with slurmctld(tmp_path, FLEET.names, TREE) as slurm:
        slurm.drain(["gpu000", "gpu001"], "railwatch: gpu_lost: gpu3")
        update(slurm, "gpu001", "DOWN", "railwatch: gpu_lost: gpu3")
        slurm.drain(["gpu002"], "CRITICAL: subnet_manager_missing: no LID")
        slurm.drain(["gpu003"], "CRITICAL: ask about railwatch: first")
        before = slurm.drained()

        listed = railwatch("cleanup", "--slurm", "--dry-run", env=slurm.environment)
        assert listed.stdout.splitlines()[0] == "would lift the drain of gpu000 (railwatch: gpu_lost: gpu3)"
        assert slurm.drained() == before

        (tmp_path / "cluster.yaml").write_text("agents: gpu[000-011]\nslurm_drain: true\n")
        done = railwatch(
            "cleanup", "--config", tmp_path / "cluster.yaml", "--format=json", env=slurm.environment
        )
        assert (done.returncode, len(json.loads(done.stdout)["changes"])) == (0, 3)
        assert list(slurm.drained()) == ["gpu003"]
        assert "down" in slurm.run("sinfo", "--noheader", "--nodes=gpu001", "--format=%T")
        assert railwatch("cleanup", "--slurm", env=slurm.environment).stdout == "nothing to remove\n"
    failed = railwatch("cleanup", "--slurm", env=slurm.environment)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "sinfo failed" in failed.stderr
