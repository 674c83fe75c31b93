"""The cluster service's judgement of jobs, from what their agents report."""

from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from railwatch.agent.health.finding import Drill, Severity
from railwatch.agent.health.jobs.activity import Activity, RankState
from railwatch.agent.health.jobs.checks import JOB_CHECKS
from railwatch.agent.health.jobs.fleet import FleetJobs, HostActivity, JobHost
from railwatch.agent.health.jobs.monitor import StoredJobFinding
from railwatch.agent.health.thresholds import Thresholds
from support.clusters import finding
from support.jobs import workload

JOB, HOSTS, EPOCH = "slurm:812", ("gpu1", "gpu2", "gpu10"), 1.8e9


class Rig:
    def __init__(self):
        self.now, self.hosts, self.fabric, self.pod_jobs = 0.0, {}, [], {}
        self._jobs = FleetJobs(Thresholds(), JOB_CHECKS)
        self.report_all()

    def restart(self, down_for):
        """Of the cluster service."""
        stored = msgspec.json.decode(msgspec.json.encode(self.view.stored), type=tuple[StoredJobFinding, ...])
        self._jobs = FleetJobs(Thresholds(), JOB_CHECKS, stored)
        self.now += down_for

    def report(self, host, *workloads):
        reported = HostActivity(Activity(host=host, workloads=workloads), self.now)
        findings = self.hosts[host].findings if host in self.hosts else ()
        self.hosts[host] = JobHost(True, findings, [each.id for each in workloads], reported)

    def report_all(self, **fields):
        for host in HOSTS:
            self.report(host, workload(JOB, **fields))

    def change(self, host, **fields):
        self.hosts[host] = self.hosts[host]._replace(**fields)

    def fault(self, check, component, ago=0, **fields):
        return finding(check, component, since=EPOCH + self.now - ago, workloads=(JOB,), **fields)

    def run(self, seconds=0):
        """The findings after so long."""
        for step in (0, *[5] * (seconds // 5)):
            self.now += step
            self.view = self._jobs.assess(self.hosts, self.fabric, self.pod_jobs, EPOCH + self.now, self.now)
        return self.view.findings

    @property
    def culprits(self):
        return [each.place for each in self.view.diagnoses[JOB].culprits]


@pytest.fixture
def rig():
    rig = Rig()
    assert rig.run(600) == ()
    assert rig.view.diagnoses[JOB].verdict == "healthy"
    return rig


def test_a_job_that_spins_everywhere_is_one_finding_with_its_gpu_hours(rig):
    rig.report_all(paused=20)
    assert rig.run(35) == ()
    [found] = rig.run(5)
    assert (found.check, found.component, found.gpus, found.since) == ("job_stalled", JOB, 24, EPOCH + 580)
    assert found.summary.endswith("24 GPUs of 3 hosts; culprit unknown, and no hardware cause seen")
    assert rig.run(1740) == (found,)
    assert "Its 24 GPUs have lost 12.0 GPU-hours so far." in rig.view.diagnoses[JOB].reasons
    rig.report("gpu2", workload(JOB))
    assert rig.run() == ()


def test_while_one_rank_evaluates_the_rest_may_spin_for_ever(rig):
    rig.report_all(paused=20)
    rig.report("gpu1", workload(JOB, states=dict.fromkeys(range(1, 8), "spinning")))
    assert rig.run(3600) == ()


@pytest.mark.parametrize(
    ("host", "gpu", "longest", "seconds"),
    [("gpu10", 3, 0, 300), ("gpu1", 0, 0, 900), ("gpu10", 0, 400, 600), ("gpu1", 0, 1000, 1500)],
)
def test_an_idle_rank_is_shown_at_once_and_is_given_time(rig, host, gpu, longest, seconds):
    rig.report_all(paused=20)
    own = workload(JOB, paused=20, states={gpu: "idle"})
    rig.report(host, replace(own, gpus=tuple(replace(each, longest_idle=longest) for each in own.gpus)))
    assert rig.run(seconds - 25) == ()
    assert (rig.view.diagnoses[JOB].verdict, rig.culprits) == ("unknown", [f"{host} gpu{gpu}"])
    [found] = rig.run(5)
    assert (found.culprit_host, found.culprit_component) == (host, f"gpu{gpu}")


def test_a_pulled_cable_outranks_an_idle_rank_and_is_named_with_its_far_end(rig):
    rig.change("gpu2", findings=[rig.fault("port_down", "cable:mlx5_4/1", ago=30, peer="leaf-3 port 17")])
    rig.report_all(paused=20)
    rig.report("gpu1", workload(JOB, paused=20, states={0: "idle"}))
    [found] = rig.run(40)
    assert rig.culprits == ["gpu2 cable:mlx5_4/1"]
    assert "leaf-3 port 17" in found.summary


def test_a_dead_switch_comes_before_its_ports(rig):
    rig.change("gpu2", findings=[rig.fault("port_down", "cable:mlx5_4/1", ago=30)])
    rig.fabric = [rig.fault("switch_down", "switch:1", ago=25)]
    rig.report_all(paused=20)
    rig.run(40)
    assert rig.culprits == ["switch:1", "gpu2 cable:mlx5_4/1"]


@pytest.mark.parametrize(
    ("check", "fields"),
    [("port_down", {"ago": 500}), ("port_down", {"drill": Drill.ENFORCED}), ("port_slow", {})],
)
def test_an_old_fault_a_drill_or_a_slow_link_does_not_make_a_checkpoint_a_stall(rig, check, fields):
    rig.change("gpu2", findings=[rig.fault(check, "cable:mlx5_4/1", **fields)])
    rig.report_all(paused=20)
    rig.report("gpu1", workload(JOB, paused=20, states={0: "idle"}))
    assert rig.run(600) == ()


@pytest.mark.parametrize("how", ["silent", "exited"])
def test_a_host_that_goes_as_the_job_stops_is_the_culprit(rig, how):
    rig.change("gpu2", fresh=False) if how == "silent" else rig.report("gpu2")
    rig.run(20)
    for host in ("gpu1", "gpu10"):
        rig.report(host, workload(JOB, paused=20))
    [found] = rig.run(40)
    assert (found.culprit_host, found.gpus) == ("gpu2", 24)
    assert rig.run(600) == (found,)


def test_killing_a_stalled_job_and_resetting_its_nodes_blames_nobody(rig):
    rig.report_all(paused=100)
    [found] = rig.run()
    rig.run(600)
    rig.report("gpu1")
    rig.change("gpu2", findings=[rig.fault("port_down", "cable:mlx5_4/1")])
    assert rig.run(100) == (found,)


def test_a_job_that_is_cancelled_during_a_checkpoint_is_not_stalled(rig):
    rig.report_all(paused=200)
    rig.report("gpu1", workload(JOB, paused=200, states={0: "idle"}))
    rig.run()
    rig.report("gpu2")
    assert rig.run(30) == ()  # Slurm's KillWait


def test_a_job_that_goes_on_without_a_host_forgets_it(rig):
    rig.report("gpu2")
    rig.run(130)
    assert rig.view.jobs[JOB].hosts == 2


def test_a_silent_first_host_may_be_writing_a_checkpoint(rig):
    rig.report_all(paused=20)
    rig.change("gpu1", fresh=False)
    assert rig.run(600) == ()


@pytest.mark.parametrize(
    ("timed_out", "ago", "found"),
    [(["gpu1"], 0, ["gpu1"]), (["gpu1"], 600, []), (["gpu1", "gpu2"], 0, [])],
    ids=["as the job stopped", "long before", "a network outage"],
)
def test_a_first_host_that_times_out_is_lost(rig, timed_out, ago, found):
    for host in timed_out:
        rig.change(host, fresh=False, timed_out=True)
    rig.run(ago)
    for host in set(HOSTS).difference(timed_out):
        rig.report(host, workload(JOB, paused=20))
    assert [each.culprit_host for each in rig.run(40)] == found


def test_a_stopped_rank_is_a_stall_within_a_minute_and_a_stopped_job_is_none(rig):
    rig.report_all(paused=20, states=dict.fromkeys(range(8), "stopped"))
    assert rig.run(3600) == ()
    rig.report_all(paused=20)
    rig.report("gpu1", workload(JOB, paused=20, states={0: "stopped"}))
    [found] = rig.run(40)
    assert (found.reason, rig.culprits) == ("rank_stopped", ["gpu1 gpu0"])


@pytest.mark.parametrize(("longest_idle", "seconds"), [(0, 900), (190, 60)])
def test_an_earlier_spin_buys_time_unless_a_late_rank_explains_it(rig, longest_idle, seconds):
    rig.report_all(paused=20, longest_spin=200)
    own = workload(JOB, paused=20, longest_spin=200)
    rig.report("gpu2", replace(own, gpus=tuple(replace(g, longest_idle=longest_idle) for g in own.gpus)))
    assert rig.run(seconds - 25) == ()
    assert len(rig.run(5)) == 1


@pytest.mark.parametrize(("uneven", "findings"), [(HOSTS[:1], 1), (HOSTS[:2], 0)])
def test_most_hosts_decide_whether_a_job_was_uneven(rig, uneven, findings):
    for host in HOSTS:
        rig.report(host, workload(JOB, paused=20, uneven=host in uneven))
    assert len(rig.run(3600)) == findings


def test_a_short_evaluation_beside_an_unrelated_warning_is_not_a_slowdown(rig):
    rig.change("gpu2", findings=[rig.fault("port_errors", "cable:mlx5_4/1", severity=Severity.WARNING)])
    rig.report_all(recent={"network": 6e9})
    assert rig.run(420) == ()
    rig.report_all()
    assert rig.run(120) == ()


def test_a_host_whose_agent_reports_no_activity_may_be_the_one_that_works(rig):
    rig.report_all(paused=20)
    rig.change("gpu2", reported=None)
    assert rig.run(600) == ()


def test_a_stall_outlasts_its_agents_restart_and_ends_with_the_job(rig):
    rig.report_all(paused=100)
    [found] = rig.run()
    for host in HOSTS:
        rig.change(host, fresh=False)
    assert [each.since for each in rig.run(60)] == [found.since]
    forgetful = workload(JOB, paused=0, steady=False)
    for host in HOSTS:
        rig.report(host, replace(forgetful, gpus=tuple(replace(g, usual=None) for g in forgetful.gpus)))
    assert [each.since for each in rig.run(60)] == [found.since]
    for host in HOSTS:
        rig.report(host)
    assert (rig.run(), rig.view.jobs) == ((), {})


def test_a_server_that_spins_between_requests_is_not_stalled(rig):
    rig.report_all(paused=20, steady=False)
    assert rig.run(3600) == ()


def test_pods_are_one_job_if_kubernetes_says_so_and_otherwise_raise_nothing(rig):
    for number, host in enumerate(HOSTS):
        rig.report(host, workload(f"pod:ml/trainer-{number}", paused=20))
    assert rig.run(3600) == ()
    rig.pod_jobs = {f"ml/trainer-{number}": "ml/trainer" for number in range(3)}
    [found] = rig.run()
    assert found.workloads == ("job:ml/trainer", *(f"pod:ml/trainer-{number}" for number in range(3)))


def test_a_job_within_one_node_is_diagnosed_here_and_raised_only_by_its_agent(rig):
    rig.report("gpu7", workload("slurm:9", paused=100, local=True))
    assert rig.run() == ()
    assert rig.view.diagnoses["slurm:9"].verdict == "stalled"
    rig.report("gpu8", workload("slurm:9", paused=100, local=True))  # it spans hosts after all, over TCP
    assert [each.component for each in rig.run()] == ["slurm:9"]
    assert not rig.view.jobs["slurm:9"].within_one_node


@pytest.mark.parametrize(
    ("recent", "words"),
    [
        ({"clock": 1.188e9, "power": 330}, "8 of its GPUs run at 1,188 MHz, against 1,980 MHz"),
        ({"utilization": 0.5}, "its utilisation is 51% of the usual"),
        ({"network": 6e9}, "its network traffic is 50% of the usual"),
    ],
)
def test_a_host_that_stays_behind_is_slow(rig, recent, words):
    rig.report("gpu2", workload(JOB, recent=recent))
    assert rig.run(290) == ()
    [found] = rig.run(70)
    assert (found.check, found.severity, found.culprit_host) == ("job_slow_host", "warning", "gpu2")
    assert words in found.summary
    rig.report_all()
    assert rig.run(370) == ()


@pytest.mark.parametrize(
    "fields", [{"recent": {"clock": 1.35e9, "power": 690}}, {"recent": {"clock": 1.41e9}, "model": "A100"}]
)
def test_the_heaviest_stage_or_another_model_is_not_slow(rig, fields):
    rig.report("gpu2", workload(JOB, **fields))
    assert rig.run(1200) == ()


def test_hosts_that_keep_their_pace_are_not_behind_others_that_gain(rig):
    for host in ("gpu1", "gpu10"):
        rig.report(host, workload(JOB, recent={"network": 2.4e10}))
    assert rig.run(1200) == ()


def test_a_job_that_slows_everywhere_is_a_finding_only_beside_a_congested_uplink(rig):
    rig.report_all(recent={"network": 6e9})
    assert rig.run(300) == ()
    rig.fabric = [rig.fault("switch_congested", "switch:1", ago=300, severity=Severity.WARNING)]
    [found] = rig.run(370)
    assert (found.check, found.culprit_component) == ("job_slow_host", "switch:1")


@pytest.mark.parametrize("cause", ["outlier", "fault"])
def test_a_slow_job_stays_one_finding_over_a_restart_of_the_cluster_service(rig, cause):
    if cause == "fault":
        rig.report_all(recent={"network": 6e9})
        rig.fabric = [rig.fault("switch_congested", "switch:1", severity=Severity.WARNING)]
    else:
        rig.report("gpu2", workload(JOB, recent={"utilization": 0.5}))
    [found] = rig.run(3600)
    assert found.reason == cause
    rig.restart(down_for=30)
    hosts, rig.hosts = rig.hosts, {}
    assert rig.run(20) == ()  # its agents have yet to answer
    rig.hosts = hosts
    assert rig.run() == rig.run(900) == (found,)
    rig.report_all()
    assert (rig.run(370), rig.view.stored) == ((), ())


@pytest.mark.parametrize("meanwhile", ["nothing", "it ended", "it went on"])
def test_a_stall_keeps_its_dead_host_over_a_restart_of_the_cluster_service(rig, meanwhile):
    rig.report_all(paused=20)
    rig.change("gpu2", fresh=False)
    [found] = rig.run(60)
    rig.restart(down_for=600)
    rig.hosts = {}
    if meanwhile != "it ended":
        for host in ("gpu1", "gpu10"):
            rig.report(host, workload(JOB, paused=680 if meanwhile == "nothing" else 20))
    expected = [(found.since, "gpu2")] if meanwhile == "nothing" else []
    assert [(each.since, each.culprit_host) for each in rig.run()] == expected
    if meanwhile == "it ended":
        assert (rig.run(300), rig.view.stored) == ((), ())


def test_any_documents_that_decode_can_be_judged():
    random, rig, raised = Random(0), Rig(), set()

    def means():
        names = ("utilization", "power", "clock", "tensor", "nvlink", "network")
        return random.choice((None, {name: random.choice((None, 0, 1e-300, 1, 1e15)) for name in names}))

    def member():
        gpus = [
            {"id": "gpu0", "state": random.choice(list(RankState)), "recent": means(), "usual": means()}
            for _ in range(random.randint(1, 3))
        ]
        pause = random.choice(
            (None, {"seconds": random.choice((0, 1e9)), "unchanged": random.choice((0, 1e9))})
        )
        name = random.choice((JOB, JOB, "pod:a/b", "user:x", "container:c", ""))
        return {"id": name, "gpus": gpus, "pause": pause, "local": random.random() < 0.5, "steady": True}

    for _ in range(1500):
        host = random.choice(HOSTS)
        document = msgspec.convert({"workloads": [member() for _ in range(random.randrange(3))]}, Activity)
        rig.report(host, *document.workloads)
        rig.change(host, fresh=random.random() < 0.8)
        raised.update(each.check for each in rig.run(10))
    assert "job_stalled" in raised
