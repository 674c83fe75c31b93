"""The units, as systemd reads them, and the example settings, as railwatch does."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.node import Settings
from support import needs

DEPLOY = needs.REPOSITORY / "deploy"
AGENT, CLUSTER = "railwatch-agent.service", "railwatch-cluster.service"


def installed(folder, unit, *drop_ins):
    text = (DEPLOY / "systemd" / unit).read_text()
    (folder / unit).write_text(text.replace("/usr/local/bin/", f"{Path(sys.executable).parent}/"))
    (folder / f"{unit}.d").mkdir()
    for name in drop_ins:
        shutil.copy(DEPLOY / name, folder / f"{unit}.d")
    return folder / unit


def analyze(*arguments):
    return subprocess.run([needs.program("systemd-analyze"), *arguments], capture_output=True, text=True)


def complaints(unit):
    """A line that systemd cannot read is only a warning, and leaves the status 0."""
    done = analyze("verify", "--man=no", unit)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if "railwatch" in line]


@pytest.mark.parametrize(
    ("unit", "drop_ins", "most_exposure"),
    [
        (AGENT, [], 40),
        (AGENT, ["systemd/unprivileged.conf"], 30),
        (CLUSTER, [], 20),
        (CLUSTER, ["systemd/scan.conf", "slurm/slurm-writer.conf"], 20),
    ],
)
def test_systemd_accepts_a_unit_and_finds_it_confined(tmp_path, unit, drop_ins, most_exposure):
    path = installed(tmp_path, unit, *drop_ins)
    assert complaints(path) == []
    done = analyze("security", "--offline=yes", f"--threshold={most_exposure}", path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_mistake_in_a_drop_in_would_be_noticed(tmp_path):
    path = installed(tmp_path, AGENT)
    (tmp_path / f"{AGENT}.d/mistake.conf").write_text("[Service]\nProtectSistem=strict\n")
    assert "ProtectSistem" in complaints(path)[0]


def test_nothing_in_the_agents_unit_blinds_it(tmp_path):
    report = json.loads(
        analyze("security", "--offline=yes", "--json=short", installed(tmp_path, AGENT)).stdout
    )
    in_force = {row["name"]: row["set"] for row in report}
    blinding = ["PrivateDevices=", "ProtectClock=", "ProtectKernelLogs=", "ProtectProc=", "ProcSubset="]
    blinding += ["PrivateUsers=", "PrivateNetwork=", "DeviceAllow="]
    blinding += [f"RestrictAddressFamilies=~AF_{family}" for family in ("UNIX", "NETLINK")]
    blinding += [f"CapabilityBoundingSet=~CAP_{name}" for name in ("SYSLOG", "SYS_ADMIN")]
    assert [name for name in blinding if in_force[name]] == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("systemd/agent.yaml", Settings),
        ("systemd/cluster.yaml", ClusterSettings),
        ("slurm/cluster.yaml", ClusterSettings),
    ],
)
def test_an_example_loads_as_it_is_and_with_every_line_in_use(tmp_path, name, kind):
    load(kind, {}, {}, DEPLOY / name)
    (tmp_path / "all.yaml").write_text(re.sub(r"(?m)^#(?=\w)", "", (DEPLOY / name).read_text()))
    assert load(kind, {}, {}, tmp_path / "all.yaml") != kind()
