import contextlib
import json

import pytest
from click.testing import CliRunner

from railwatch.agent.cli import check, snapshots
from railwatch.agent.cli.findings_text import report_lines
from railwatch.agent.health.finding import Finding, Report, Severity, Status
from railwatch.agent.node.hardware import simulated
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import Clock
from railwatch.collectors.common.errors import CollectorError
from support.agents import railwatch, simulated_agent
from support.nodes import settings_of
from support.waiting import until

SMALL = ("--simulate", "roce-l40s")


@pytest.mark.parametrize(
    ("flags", "status", "headline"),
    [
        ((), 0, "OK: no findings"),
        (("--fault=pcie-narrow:gpu1",), 1, "WARNING: pcie_link_degraded: the PCIe link of gpu1"),
        (("--fault=pcie-narrow:gpu1", "--fail-on=critical"), 0, "WARNING: "),
        (("--fault=gpu-lost:gpu1", "--fail-on=critical"), 2, "CRITICAL: gpu_lost: gpu1 "),
        (("--fault=driver-unloaded",), 2, "CRITICAL: driver_not_loaded: "),
        (("--fault=files-unreadable:infiniband",), 3, "UNKNOWN: the infiniband collector has no reading"),
        (("--fault=files-unreadable:numa",), 3, "UNKNOWN: the numa collector has no reading"),
        (("--fault=files-unreadable:host",), 3, "UNKNOWN: the host collector has no reading"),
        (
            ("--fault=driver-hang", "--collector-timeout=2s", "--hang-timeout=1s"),
            2,
            "CRITICAL: driver_hung: ",
        ),
        (("--fault=files-unreadable:infiniband", "--fail-on=critical"), 0, "UNKNOWN: "),
    ],
)
def test_the_exit_status_and_first_line_without_an_agent(flags, status, headline):
    result = railwatch("check", *SMALL, *flags)
    first = result.stdout.splitlines()[0]
    assert (result.returncode, first[: len(headline)]) == (status, headline)
    assert first.endswith("(simulated)")


@pytest.mark.parametrize(
    "flag", ["--nonsense", "--fail-on=never", "--threshold=quite=1m", "--fault=gpu-lots"]
)
def test_a_usage_error_is_never_a_verdict_on_the_node(flag):
    result = railwatch("check", *SMALL, "--fail-on=critical", flag)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (3, "", 1)


def test_nor_is_a_crash(monkeypatch):
    monkeypatch.setattr(check, "fresh_snapshot", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("railwatch.agent.cli.options.start_logging", lambda *_, **__: None)
    result = CliRunner().invoke(check.command, SMALL)
    assert (result.exit_code, result.stdout) == (3, "")
    assert "ZeroDivisionError" in result.stderr


def test_the_first_line_is_one_short_line_whatever_a_device_is_called(capsys):
    finding = Finding(
        check="port_down",
        severity=Severity.CRITICAL,
        component="node",
        device="node",
        summary="a\nb\x1b[2J" * 100,
        action="",
        since=0,
    )
    report = Report(status=Status.CRITICAL, findings=(finding, finding))
    check.echo_result("text", report, report_lines(report))
    lines = capsys.readouterr().out.split("\n")
    assert (len(lines[0]), lines[0][-16:]) == (200, "... (and 1 more)")
    assert all(line.isprintable() for line in lines)


def test_a_running_agent_is_asked_and_takes_the_operators_word(tmp_path):
    with simulated_agent(tmp_path, "roce-l40s") as agent:
        agent.simulation.inject("xid-62:gpu1")
        until(lambda: agent.json("/v1/findings")["findings"])
        result = agent.command("check", "--format=json")
        assert (result.returncode, json.loads(result.stdout)["findings"][0]["component"]) == (2, "gpu1")

        refused = agent.command("accept", "gpu11", "--reason=known")
        assert refused.returncode != 0
        assert "did you mean 'gpu1'" in refused.stderr
        accepted = agent.command("accept", "gpu1", "--reason=known")
        assert (accepted.returncode, accepted.stdout.partition(": ")[2]) == (
            0,
            "accepted gpu_xid_critical on gpu1\n",
        )
        assert agent.command("check").returncode == 0


def test_without_an_agent_the_state_file_remembers_and_accepts(tmp_path):
    healthy = (*SMALL, "--state-dir", tmp_path)
    smaller = (*healthy, "--fault=ib-missing:mlx5_1")
    assert railwatch("check", *healthy).returncode == 0
    assert railwatch("check", *smaller).stdout.startswith("CRITICAL: adapter_missing: mlx5_1 ")
    accepted = railwatch("accept", "--all", "--reason=removed", *smaller).stdout
    assert "accepted adapter_missing on mlx5_1; no agent is running" in accepted
    assert railwatch("check", *smaller).returncode == 0


@pytest.mark.parametrize(
    ("fault", "override", "status", "findings"),
    [
        ("ib-slow:mlx5_0", "port_slow=off", 0, []),
        ("ib-slow:mlx5_0", "port_slow=warning", 1, [("port_slow", "warning")]),
        ("pcie-narrow:gpu1", "pcie_link_degraded=critical", 2, [("pcie_link_degraded", "critical")]),
        ("gpu-lost:gpu1", "gpu_lost=warning", 1, [("gpu_lost", "warning")]),
    ],
)
def test_a_site_overrules_a_check(fault, override, status, findings):
    result = railwatch("check", *SMALL, "--fault", fault, "--check", override, "--format=json")
    found = [(each["check"], each["severity"]) for each in json.loads(result.stdout)["findings"]]
    assert (result.returncode, found) == (status, findings)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--check=port_slo=off", "did you mean 'port_slow'"),
        ("--check=uplink_slow=off", "a check of the cluster service"),
        ("--check=port_slow=page", "off, warning, critical"),
        ("--sysfs-root=/sys", "--sysfs-root and --simulate cannot be used together"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused_with_the_cause(flag, words):
    result = railwatch("check", *SMALL, flag)
    assert (result.returncode, words in result.stderr) == (3, True), result.stderr


def test_one_reading_names_the_checks_that_it_could_not_judge():
    result = railwatch("check", "--simulate=dgx-h100", "--fault=ib-no-sm:all", "--check=gpu_hot=off")
    first, *_, last = result.stdout.splitlines()
    assert (result.returncode, first) == (3, "UNKNOWN: too early to tell: subnet_manager_missing (simulated)")
    assert last.startswith("not checked: ")
    assert ("port_errors" in last, "gpu_slow" in last, "gpu_hot" in last) == (True, True, False)


OLD_LOG = """\
2019-03-01T10:00:00+00:00 gpu-017 kernel: NVRM: Xid (PCI:0000:21:00): 92, High single-bit ECC error rate
2019-03-02T10:00:00+00:00 gpu-017 kernel: NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.
2019-03-03T10:00:00+00:00 gpu-017 kernel: NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.
2019-03-04T10:00:00+00:00 gpu-017 kernel: NVRM: Xid (PCI:0000:77:00): 13, pid=7, name=secret, Graphics"""


def test_a_saved_log_is_a_post_mortem(tmp_path):
    (log := tmp_path / "kern.log").write_text(OLD_LOG)
    node = (*SMALL, "--state-dir", tmp_path, "--format=json")
    assert railwatch("check", *node).returncode == 0
    result = railwatch("check", *node, "--kernel-log", log)
    report = json.loads(result.stdout)
    assert (result.returncode, [(f["check"], f["component"], f["since"]) for f in report["findings"]]) == (
        2,
        [("gpu_lost", "gpu0", 1551520800), ("gpu_xid_warning", "gpu1", 1551434400)],
    )
    assert [(each["code"], each["count"]) for each in report["events"]] == [("92", 1), ("79", 2), ("13", 1)]
    assert "secret" not in result.stdout
    assert json.loads((tmp_path / "state.json").read_text())["state"].keys() == {"expected", "boot_id"}
    assert railwatch("check", *node).returncode == 0


def test_a_log_that_the_configuration_names_is_the_nodes_own_whose_earlier_boots_are_over(
    tmp_path, machine, monkeypatch
):
    machine.kernel_log.write_text(OLD_LOG)
    monkeypatch.setattr("railwatch.agent.cli.options.start_logging", lambda *_, **__: None)
    (config := tmp_path / "agent.yaml").write_text(
        f"kernel_log: {machine.kernel_log}\nstate_dir: {tmp_path}\n"
    )
    result = CliRunner().invoke(check.command, ["--config", config])
    assert result.stdout.startswith("OK: no findings")


@pytest.mark.parametrize(
    ("line", "headline"),
    [
        (
            "mlx5_core 0000:77:00.0: poll_health:819:(pid 0): Fatal error 1 detected",
            "CRITICAL: adapter_failed",
        ),
        ("nvidia 0000:77:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=", "WARNING: pcie_fatal"),
        (
            "Dec  3 18:24:18 gpu-017 job[7]: NVRM: Xid (PCI:0000:77:00): 79, fell",
            "UNKNOWN: the log has 1 Xid",
        ),
    ],
)
def test_a_log_from_another_machine_is_never_ok_for_lack_of_its_devices(tmp_path, line, headline):
    (log := tmp_path / "kern.log").write_text(line)
    assert railwatch("check", *SMALL, "--kernel-log", log).stdout.startswith(headline)


@pytest.mark.parametrize(("machine", "found"), [("hgx-b200", 7), ("gb300", 3)])
def test_a_board_that_is_short_of_a_gpu_at_the_first_start(machine, found):
    result = railwatch("check", "--simulate", machine, "--fault=gpu-missing:gpu2", "--format=json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["check"], finding["observed"], finding["expected"]) == ("gpu_missing", found, found + 1)


def test_a_saved_log_that_cannot_be_read_is_no_verdict(tmp_path):
    result = railwatch("check", *SMALL, "--kernel-log", tmp_path / "absent.log")
    assert (result.returncode, result.stdout, "absent.log" in result.stderr) == (3, "", True)


def test_accept_refuses_where_it_would_be_forgotten(tmp_path):
    (tmp_path / "state.json").write_text('{"version": 99}')
    result = railwatch("accept", "--all", "--reason=known", *SMALL, "--state-dir", tmp_path)
    assert (result.returncode, (tmp_path / "state.json").read_text()) == (1, '{"version": 99}')
    assert "cannot be written" in result.stderr


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The node that a command run in this process finds."""
    with Simulation("dgx-h100", tmp_path / "machine") as simulation:
        monkeypatch.setattr(
            "railwatch.agent.node.hardware.open_hardware",
            lambda settings: contextlib.nullcontext(simulated(simulation, settings, Clock())),
        )
        yield simulation


def test_a_slow_start_of_the_driver_is_waited_for(tmp_path, machine, monkeypatch):
    machine.inject("driver-hang")
    monkeypatch.setattr("railwatch.agent.node.node._log.warning", lambda _: machine.heal("driver-hang"))
    settings = settings_of(state_dir=str(tmp_path / "state"), collector_timeout="3s")
    report = snapshots.fresh_snapshot(settings).report
    assert (machine.active_faults(), report.status, report.findings) == ([], "ok", ())


def test_inside_a_job_the_other_gpus_are_unknown_and_nothing_is_stored(tmp_path, machine):
    settings = settings_of(state_dir=str(tmp_path / "state"))
    assert snapshots.fresh_snapshot(settings, remember=True).report.status == "ok"
    stored = (tmp_path / "state/state.json").read_bytes()
    (dev := machine.directory / "dev").mkdir()
    for index in range(6):
        machine.inject(f"gpu-init-failed:gpu{index}")
        (dev / f"nvidia{index}").symlink_to("nowhere")  # not even root may open that
    machine.kernel_log.write_bytes(b"")  # a cgroup hides GPUs as that fault does, but logs nothing
    report = snapshots.fresh_snapshot(settings, remember=True).report
    assert (report.status, report.findings) == ("unknown", ())
    assert report.blind_spots == ("this process may not open 6 of the GPUs",)
    with pytest.raises(CollectorError, match="outside the job"):
        snapshots.fresh_snapshot(settings, remember=True, then=lambda node: node.commit())
    assert (tmp_path / "state/state.json").read_bytes() == stored
