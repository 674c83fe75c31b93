"""What the cluster service records itself, and serves as metrics."""

import time

from railwatch.agent.health.finding import Report, Severity, Status
from railwatch.agent.health.maintenance import Maintenance
from railwatch.agent.history import store
from railwatch.agent.history.records import Excuse, Incident
from railwatch.agent.topology.cluster.writers.document import encode
from support.clusters import running_cluster, stand_ins
from support.dashboards import filled, queries, shows_data
from support.fleets import Fleet
from support.prometheus import running_prometheus
from support.waiting import until

QUICK = ("--threshold=collector_grace=0s", "--agent-timeout=4s")


def listed(cluster, query=""):
    return cluster.json(f"/v1/incidents?{query}")["incidents"]


def test_a_silence_is_held_against_a_node_only_if_it_ended_its_jobs(tmp_path):
    hosts = crashed, agent_only, idle, planned = [f"gpu00{n}" for n in range(4)]
    with stand_ins(Fleet(4)) as agents:
        for number, host in enumerate(hosts):
            agents[host].run_jobs(*[f"slurm:{number}"] * (host != idle))
        work = Maintenance(reason="firmware", since=time.time())
        agents[planned].serve(findings=Report(host=planned, status=Status.OK, maintenance=work))
        with running_cluster(tmp_path, agents.flag, *QUICK) as cluster:
            for agent in agents.values():
                agent.stop()
            until(lambda: len(listed(cluster)) == 4)
            for host in (crashed, planned):
                agents[host].run_jobs("slurm:9")
            for agent in agents.values():
                agent.start()
            until(lambda: all(each["closed"] for each in listed(cluster)))
            assert {e["host"]: (e["severity"], e["excused"], e["workloads"]) for e in listed(cluster)} == {
                crashed: ("critical", None, ["slurm:0"]),
                agent_only: ("warning", None, ["slurm:1"]),
                idle: ("warning", None, []),
                planned: ("critical", "planned", ["slurm:3"]),
            }
            assert listed(cluster, "job=9") == []


def test_a_dead_leaf_is_found_by_each_of_its_jobs_however_many(tmp_path):
    fleet = Fleet(8)
    jobs = {host: [f"slurm:{host}{n}" for n in range(4)] for host in fleet.names}
    with stand_ins(fleet) as agents:
        for host, agent in agents.items():
            agent.run_jobs(*jobs[host])
        (tmp_path / "fabric.json").write_bytes(encode(fleet.fabric()))
        with running_cluster(tmp_path, agents.flag, f"--fabric-file={tmp_path / 'fabric.json'}") as cluster:
            agents.refresh(fleet.kill_switch(fleet.leaf(0, 0)))
            (dead,) = until(lambda: listed(cluster, "check=switch_down"))
            assert (dead["host"], dead["hosts"]) == (None, list(fleet.names))
            assert sorted(dead["workloads"]) == sorted(job for each in jobs.values() for job in each)
            assert f"raised critical switch_down on {dead['component']}" in until(cluster.log.read_text)


def test_every_panel_of_the_dashboard_shows_the_last_30_days(tmp_path):
    def incident(days_ago, **rest):
        opened = time.time() - days_ago * 86_400
        fields = {"check": "gpu_lost", "severity": Severity.CRITICAL, "component": "gpu3", "device": "gpu3"}
        return Incident(
            id=str(days_ago),
            host="gpu000",
            opened=opened,
            closed=opened + 7200,
            serial="165",
            **fields | rest,
        )

    past = incident(40), incident(9, gpu_seconds=5400), incident(5), incident(2, excused=Excuse.PLANNED)
    store.write(tmp_path / store.CLUSTER_FILE, past)
    with (
        stand_ins(Fleet(2), ["gpu000"]) as agents,
        running_cluster(tmp_path, agents.flag) as cluster,
        running_prometheus(tmp_path / "prometheus", [cluster.address]) as prometheus,
    ):
        until(lambda: prometheus.query("railwatch_history_incidents"))
        panels = [(p, filled(t["expr"], {"cluster": ".*"})) for p, t in queries("railwatch-reliability")]
        assert [panel["title"] for panel, expr in panels if not shows_data(prometheus, panel, expr)] == []
        assert {
            panel["title"]: prometheus.values(expr) for panel, expr in panels if panel["type"] == "stat"
        } == {
            "Critical incidents": [2],
            "Warnings": [0],
            "Excused incidents": [1],
            "Node-hours out of service": [4],
            "GPU-hours held under a fault": [1.5],
            "Replicas not saving": [0],
        }


def test_a_death_under_a_job_stays_an_outage_over_a_restart(tmp_path):
    with stand_ins(Fleet(2)) as agents:
        agents["gpu000"].run_jobs("slurm:812")
        with running_cluster(tmp_path, agents.flag, *QUICK) as cluster:
            agents["gpu000"].stop()
            until(lambda: listed(cluster))
        with running_cluster(tmp_path, agents.flag, *QUICK) as cluster:
            agents["gpu001"].stop()
            until(lambda: len(listed(cluster)) == 2)
            assert [each["severity"] for each in listed(cluster, "job=812")] == ["critical"]
