"""Hung jobs, through real agents and the cluster service to `diagnose`, the history and the dashboard."""

import contextlib
import json

from support.agents import railwatch, simulated_agent
from support.clusters import running_cluster
from support.dashboards import filled, queries, query_of, rules_at_global_interval, shows_data
from support.prometheus import running_prometheus
from support.waiting import until

SHORT = ("--threshold=sustained=5s", "--threshold=stall=4s", "--threshold=stall_patience=5s")
WIDE, LOCAL = "slurm:768", "slurm:832"
LOADS = {"gpu1": "busy", "gpu2": "busy", "gpu3": "busy-alone"}


def test_from_a_hang_to_one_finding_a_diagnosis_a_dashboard_and_the_history(tmp_path):
    with contextlib.ExitStack() as stack:
        agents = {
            host: stack.enter_context(
                simulated_agent(
                    tmp_path / host,
                    "dgx-h100",
                    "--interval=1s",
                    *SHORT,
                    hostname=host,
                    load=load,
                    refresh=0.25,
                )
            )
            for host, load in LOADS.items()
        }
        listed = f"--agents={','.join(agent.url for agent in agents.values())}"
        cluster = stack.enter_context(running_cluster(tmp_path / "cluster", listed, *SHORT))
        targets = [each.address for each in (*agents.values(), cluster)]
        prometheus = stack.enter_context(
            running_prometheus(
                tmp_path / "prometheus", targets, rule_files=rules_at_global_interval(tmp_path)
            )
        )

        def verdicts():
            return {job["id"]: job["diagnosis"]["verdict"] for job in cluster.json("/v1/activity")["jobs"]}

        def raised(service):
            return [each.labels["workload"] for each in service.scrape().select("railwatch_job_finding")]

        until(lambda: verdicts() == {WIDE: "healthy", LOCAL: "healthy"})
        assert all(job["diagnosis"]["simulated"] for job in cluster.json("/v1/activity")["jobs"])
        agents["gpu2"].simulation.inject("rank-dead:gpu5")
        agents["gpu3"].simulation.inject("rank-dead:gpu1")
        for agent in agents.values():
            agent.simulation.inject("job-hang")
        until(lambda: raised(cluster) and raised(agents["gpu3"]))
        assert [raised(each) for each in (*agents.values(), cluster)] == [[], [], [LOCAL], [WIDE]]
        assert cluster.json("/v1/findings")["status"] == "ok"
        assert {host["score"] for host in cluster.json("/v1/scores")["hosts"]} == {100}

        running = railwatch("diagnose", "--cluster", cluster.url, "768")
        print(running.stdout)
        assert running.returncode == 2
        assert running.stdout.startswith(f"STALLED: {WIDE}, likeliest culprit gpu2 gpu5 (simulated)\n")
        assert "No hardware cause seen" in running.stdout

        values = {"cluster": ".*", "job_id": WIDE}
        for panel, target in queries("railwatch-jobs"):
            until(lambda p=panel, t=target: shows_data(prometheus, p, filled(t["expr"], values)))
        table = filled(query_of("railwatch-jobs", "Stalled and slow jobs"), values)
        rows = until(lambda: len(found := prometheus.query(table)) == 2 and found)
        assert {row["metric"]["workload"]: row["metric"]["host"] for row in rows} == {
            WIDE: "gpu2",
            LOCAL: "gpu3",
        }
        assert prometheus.values(filled(query_of("railwatch-jobs", "Running"), values)) == [2]
        power = prometheus.values(filled(query_of("railwatch-jobs", "Power"), values))
        assert [100 < watts < 160 for watts in power] == [True, True]

        for agent in agents.values():
            agent.simulation.set_load("idle")
        for job, host in ((WIDE, "gpu2"), (LOCAL, "gpu3")):
            until(lambda job=job: cluster.json(f"/v1/diagnosis?job={job}").get("until"))
            past = json.loads(railwatch("diagnose", "--cluster", cluster.url, job, "--format=json").stdout)
            assert (past["verdict"], past["culprits"][0]["host"]) == ("stalled", host)
        print(railwatch("diagnose", "--cluster", cluster.url, "768").stdout)
        assert {each["excused"] for each in cluster.json("/v1/incidents")["incidents"]} == {"job"}
        assert railwatch("diagnose", "--cluster", cluster.url, "769").returncode == 3
