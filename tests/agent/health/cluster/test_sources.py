from railwatch.agent.health.finding import Status
from support.fabric_watch import Watch


def test_an_agent_that_restarts_is_no_finding_and_one_that_stays_away_is(watch):
    watch.monitor.update_agent("http://10.0.0.3:9450", "gpu003", "connection refused")
    assert watch.after(59) == []
    assert watch.after(1) == [("agent_silent", "host:gpu003")]
    watch.monitor.update_agent("http://10.0.0.3:9450", "gpu003")
    assert watch.after() == []


def test_an_agent_that_sends_nonsense_is_named_by_its_address_without_its_password():
    watch = Watch()
    watch.monitor.update_agent(
        "http://me:secret@10.0.0.3:9450", None, "not JSON:\n" + "x" * 9999, invalid=True
    )
    assert watch.after(60) == [("agent_invalid", "agent:10.0.0.3:9450")]
    summary = watch.findings[0].summary
    assert summary.startswith("the agent at 10.0.0.3:9450 cannot be used: not JSON:?xxx")
    assert len(summary) < 300


def test_a_service_that_reaches_no_agent_has_one_finding(fleet, watch):
    for host in fleet.names:
        watch.monitor.update_agent(f"http://{host}:9450", host, "no route to host")
    assert watch.after(60) == [("agent_silent", "fabric")]


def test_one_bad_scan_is_a_blind_spot_and_several_are_a_finding():
    watch = Watch()

    def scan(problem):
        watch.monitor.update_scan("mlx5_0/1", problem, watch.clock.monotonic(), 60)
        return watch.after(60)

    assert scan("timed out") == []
    assert watch.last.report.blind_spots == ("mlx5_0/1: timed out",)
    assert scan("") == scan("timed out") == scan("timed out") == []
    assert scan("timed out") == [("scan_failing", "scan:mlx5_0/1")]
    assert watch.last.report.status is Status.UNKNOWN
    assert (scan(""), watch.last.report.status) == ([], Status.OK)


def test_scans_that_stop_coming_go_stale_but_a_file_does_not():
    watch = Watch()
    watch.monitor.update_scan("auto", "", 0, 60)
    watch.monitor.update_scan("fabric.txt", "", 0)
    assert watch.after(239) == []
    assert watch.after(1) == watch.after(86400) == [("scan_failing", "scan:auto")]
