"""`railwatch cluster` as a user runs it, with real agents on simulated machines."""

import json
import resource
import subprocess
import sys

import pytest

from support.agents import railwatch, simulated_agent
from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.needs import REPOSITORY
from support.waiting import until

ODD = 'gpu 2/"é"{x}'
ODD_IN_A_PATH = "gpu%202%2F%22%C3%A9%22%7Bx%7D"


def test_it_follows_real_agents_through_a_fault(tmp_path):
    def scores():
        return {each["host"]: each["score"] for each in cluster.json("/v1/scores")["hosts"]}

    with (
        simulated_agent(tmp_path / "1", "dgx-h100", "--interval=1s", hostname="gpu1", load="idle") as first,
        simulated_agent(tmp_path / "2", "dgx-h100", "--interval=1s", hostname=ODD, load="idle") as second,
        running_cluster(tmp_path, env={"RAILWATCH_AGENTS": f"{first.address},{second.url}"}) as cluster,
    ):
        assert scores() == {"gpu1": 100, ODD: 100}
        for name in ("topology", "findings", "workloads"):
            assert cluster.json(f"/v1/hosts/{ODD_IN_A_PATH}/{name}") == second.json(f"/v1/{name}")

        first.simulation.inject("ib-slow:mlx5_0")
        (found,) = until(lambda: cluster.json("/v1/findings")["findings"])
        assert (found["host"], found["check"], found["component"]) == ("gpu1", "port_slow", "cable:mlx5_0/1")
        assert scores()["gpu1"] < scores()[ODD]
        assert cluster.scrape().by("host", "railwatch_node_score") == scores()
        until(lambda: cluster.json("/v1/incidents")["incidents"])

        cluster.process.terminate()
        assert cluster.process.wait(30) == 0
        lines = cluster.log.read_text().splitlines()
        (raised,) = (line for line in lines if line.split()[1] != "INFO")
        assert "raised critical port_slow" in raised
        assert len(lines) == 4


def test_it_has_more_descriptors_than_the_usual_limit(tmp_path):
    def usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with (
        stand_ins(Fleet(1)) as agents,
        running_cluster(tmp_path, agents.flag, preexec_fn=usual_limit) as cluster,
    ):
        assert resource.prlimit(cluster.process.pid, resource.RLIMIT_NOFILE)[0] > 2048


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "nothing to watch"),
        (["--agents=gpu[3-1]"], "agents: 'gpu[3-1]' is not valid"),
        (["--agents-file=absent.json"], "cannot read absent.json"),
        (["--agents-file=junk"], "junk: not a file_sd list"),
        (["--fabric-file=junk"], "junk:1: not a fabric"),
        (["--agents-file=none.json", "--threshold=quite=1m"], "quiet"),
        (["--scan=--help"], "--scan: '--help' is not valid"),
    ],
)
def test_a_mistake_stops_the_start_with_one_line(tmp_path, flags, cause):
    (tmp_path / "junk").write_text("junk\n")
    (tmp_path / "none.json").write_text(json.dumps([]))
    ended = railwatch("cluster", "--listen=127.0.0.1:0", *flags, cwd=tmp_path)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert cause in ended.stderr


def test_the_benchmark_runs():
    options = ["--nodes=128", "--calls=2", "--endpoints=24", "--idle=0.1"]
    command = [sys.executable, REPOSITORY / "benchmarks/cluster.py", *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "512-GPU placement" in printed
    assert printed.count("finding to score") == 2
