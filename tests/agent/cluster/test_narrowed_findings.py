from support.clusters import finding, running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until


def test_findings_are_narrowed_to_a_job_and_a_long_poll_waits_for_its_own(tmp_path):
    def found(query):
        report = cluster.json(f"/v1/findings?{query}")
        return report["status"], [each["host"] for each in report["findings"]]

    with stand_ins(Fleet(4)) as agents, running_cluster(tmp_path, agents.flag) as cluster:
        hurt, well, other, _ = agents
        agents[well].run_jobs("pod:ml/trainer-0")
        agents[hurt].report(finding(workloads=("slurm:812",)))  # the fault has killed the job
        until(lambda: found("workload=812") == found("workload=slurm:812") == ("critical", [hurt]))
        until(lambda: found("workload=ml/trainer-0") == ("ok", []))
        assert found("workload=81") == found(f"workload=812&host={well}") == ("unknown", [])
        tag = cluster.get("/v1/findings?workload=812").headers["ETag"]
        agents[other].report(finding())
        until(lambda: found("severity=critical") == ("critical", [hurt, other]))
        assert cluster.get("/v1/findings?workload=812&wait=100ms", If_None_Match=tag).status == 304
