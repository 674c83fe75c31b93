"""Real srun launches a job from the cluster service's hostfile, as docs/fleet-placement.md shows."""

import itertools
import subprocess

from support.agents import railwatch
from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.slurm import running_nodes
from support.waiting import until

# The spare host takes the drained one's ranks, so the order is not that of the names.
REPAIR = "--repair=GPU003,GPU001,GPU000"


def test_srun_gives_each_rank_the_host_of_its_line(tmp_path):
    fleet = Fleet(
        4, "gb200", per_leaf=2, prefix="GPU"
    )  # Slurm knows the hosts by other names than the agents
    nodes = [name.lower() for name in fleet.names]
    for number in range(4):
        (tmp_path / f"nvidia{number}").symlink_to("/dev/null")
    (tmp_path / "gres.conf").write_text(f"Name=gpu File={tmp_path}/nvidia[0-3]\n")
    with (
        running_nodes(
            tmp_path, nodes, "GresTypes=gpu\n", lambda text: text.replace("gpu:8", "gpu:4")
        ) as slurm,
        stand_ins(fleet) as agents,
    ):
        slurm.drain(["gpu001"], "RMA 4711")
        with running_cluster(
            tmp_path, agents.flag, "--slurm", "--slurm-interval=1s", env=slurm.environment
        ) as cluster:
            until(lambda: cluster.scrape().select("railwatch_cluster_host_maintenance"))
            until(lambda: cluster.post("/v1/placements", {"gpus": 12}).status == 200)
            placed = [
                railwatch("place", "--cluster", cluster.url, "--gpus=12", f"--format={form}", REPAIR)
                for form in ("hostfile", "env")
            ]
        assert [each.stderr for each in placed] == ["", ""]
        lines = placed[0].stdout.split()
        assert [host for host, _ in itertools.groupby(lines)] == ["gpu003", "gpu002", "gpu000"]
        (tmp_path / "hosts").write_text(placed[0].stdout)
        (tmp_path / "job.env").write_text(placed[1].stdout)
        task = ". ./job.env && echo $SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
        ran = subprocess.run(
            [
                slurm.bin / "srun",
                "--distribution=arbitrary",
                "--ntasks=12",
                "--gpus-per-node=4",
                "sh",
                "-c",
                task,
            ],
            env={"SLURM_HOSTFILE": "hosts", "PATH": "/usr/bin:/bin"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert ran.returncode == 0, ran.stderr
    ranks = sorted((int(rank), *rest) for rank, *rest in map(str.split, ran.stdout.splitlines()))
    assert [host for _, host, _ in ranks] == lines
    assert [gpus.split(",") for _, _, gpus in ranks] == [
        [gpu.uuid for gpu in fleet.graph(host.upper()).gpus] for host in lines
    ]
