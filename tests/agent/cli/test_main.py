import gzip
import json
import time
from pathlib import Path

import pytest

from railwatch.agent.cli.main import COMMANDS
from support.agents import railwatch

SIMULATED = ("--simulate", "gb200")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stauts"], "did you mean 'status'?"),
        (["agent", "--intervall=1s"], "--interval"),
        (["agent", "--interval=fast"], "--interval: 'fast' is not valid: expected a duration"),
        (["agent", "--interval=0s"], "the least allowed is 200ms"),
        (["agent", "--listen=9450"], "expected HOST:PORT"),
        (["demo", "--listen=9451"], "expected HOST:PORT"),
        (["status", *SIMULATED, "--format=json", "--node-name=\udcff"], "expected UTF-8 text"),
        (["accept", *SIMULATED, "\udcff"], "expected UTF-8 text"),
        (["metrics", "--simulate=dgx-h10"], "dgx-h100"),
        (["metrics", *SIMULATED, "--fault=gpu-lots"], "gpu-lost"),
        (["metrics", *SIMULATED, "--fault=gpu-lost:gpu9"], "gpu9"),
        (["metrics", *SIMULATED, "--threshold=quite=1m"], "did you mean quiet?"),
        (["metrics", "--fault=gpu-lost"], "--fault needs --simulate"),
        (["metrics", "--sysfs-root=/no/such"], "/no/such is not a directory"),
        (["metrics", "--config=/no/such\n.yaml"], "cannot read /no/such\\n.yaml: No such file"),
        (["status", "--replay", __file__], "not a railwatch capture"),
        (["topology", "--from", "/"], "cannot read /: Is a directory"),
        (["capture", "/no/such/file", *SIMULATED], "cannot write /no/such/file"),
        (["release", "--for=ever"], "--for: 'ever' is not valid"),
    ],
    ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_that_names_the_cause(arguments, words):
    result = railwatch(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert words in line


def test_release_without_an_agent_says_where_it_looked(tmp_path):
    result = railwatch("release", "--state-dir", tmp_path)
    assert result.returncode == 1
    assert f"no agent is listening at {tmp_path}/control.sock" in result.stderr


def test_help_lists_every_command_with_a_whole_sentence():
    lines = railwatch("--help", env={"COLUMNS": "80"}).stdout.split("Commands:\n")[1].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)
    assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("command", ["status", "metrics", "topology"])
def test_json_output_is_all_of_standard_output(command):
    result = railwatch(command, *SIMULATED, "--format=json")
    assert json.loads(result.stdout)["schema"] == 1
    assert "simulated" in result.stdout


def test_status_shows_the_fault_and_names_as_text():
    result = railwatch("status", "--simulate=dgx-h100", "--fault=gpu-lost:gpu3", "--node-name=[red]a\x1b[2J")
    rows = [line.split() for line in result.stdout.splitlines() if line]
    assert rows[0][:2] == ["[red]a\\x1b[2J", "(simulated):"]
    assert [row[1] for row in rows if row[0].startswith("gpu") and row[0][3:].isdigit()][-8:] == (
        ["ok"] * 3 + ["lost"] + ["ok"] * 4
    )
    assert "critical" in result.stdout


def test_status_says_when_its_health_covers_no_gpu(tmp_path):
    flags = [f"--{name}-root={tmp_path}" for name in ("sysfs", "procfs")]
    flags += [f"--{name}={tmp_path / 'none'}" for name in ("nvml-library", "kubelet-socket", "kernel-log")]
    assert "(no GPU was found)" in railwatch("status", *flags).stdout.splitlines()[1]
    assert "no GPU was found" not in railwatch("status", *SIMULATED).stdout


def test_status_says_whom_a_fault_hurts():
    """A lost GPU would have ended its job."""
    assert "It affects slurm:" in railwatch("status", "--simulate=dgx-h100", "--fault=ib-down:mlx5_0").stdout


def test_a_saved_topology_is_read_from_a_pipe():
    saved = railwatch("topology", *SIMULATED, "--format=json").stdout
    assert railwatch("topology", "--from=-", "--format=json", input=saved).stdout == saved


@pytest.mark.parametrize(("fault", "state"), [("driver-unloaded", "unknown"), ("gpu-lost:gpu3", "lost")])
def test_a_gpu_that_the_driver_does_not_describe_is_lost_only_if_it_has_gone(fault, state):
    machine = ("--simulate=roce-l40s", f"--fault={fault}", "--format=json")
    assert json.loads(railwatch("status", *machine).stdout)["gpus"][3]["state"] == state
    series = json.loads(railwatch("metrics", *machine).stdout)["series"]
    labels = [each["labels"] for each in series if each["name"] == "railwatch_gpu_state"]
    assert [each["state"] for each in labels if each["gpu"] == "3"] == [state]


def test_a_replay_says_when_it_was_sampled():
    capture = Path(__file__).parents[1] / "node/capture-format-1.json.gz"
    sampled = time.gmtime(json.loads(gzip.decompress(capture.read_bytes()))["time"])
    assert time.strftime("sampled %Y-%m-%d %H:%M", sampled) in railwatch("status", "--replay", capture).stdout
