"""Captures on which the first release was wrong. The right answers are model-labelled."""

import csv
import json
import re

import pytest

from support import needs
from support.agents import railwatch

_TABLE = needs.SHARED_DATA / "cases/machines.tsv"
CASES = list(csv.DictReader(_TABLE.read_text().splitlines(), delimiter="\t")) if _TABLE.exists() else [None]


def check(*flags):
    result = railwatch("check", "--format=json", *flags)
    assert result.stderr == ""
    return json.loads(result.stdout)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case["case"])
def test_a_machine_has_its_right_status(tmp_path, case):
    folder = needs.shared("cases/machines")
    for step in range(1, int(case["steps"]) + 1):
        report = check("--replay", folder / f"{case['case']}.{step}.json.gz", "--state-dir", tmp_path)
    assert report["status"] in case["right status"].split("|"), report
    if case["case"] == "management-device-cable-pulled":
        assert [finding["component"] for finding in report["findings"]] == ["cable:mlx5_0/1"]


@pytest.mark.parametrize("name", ["local-month", "host-prefix"])
def test_an_xid_is_counted_whatever_stands_before_it(name):
    log = needs.shared(f"cases/files/{name}.log")
    scrape = railwatch("metrics", "--simulate=roce-l40s", "--kernel-log", log).stdout
    assert re.search(r'^railwatch_\w+_total{.*"79".*} 1', scrape, re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "expected"), [("recovery-only", "gpu_recovery_needed"), ("with-simulate", "gpu_lost")]
)
def test_a_saved_log_is_judged(name, expected):
    report = check("--simulate=dgx-h100", "--kernel-log", needs.shared(f"cases/files/{name}.log"))
    assert (report["status"], [each["check"] for each in report["findings"]]) == ("critical", [expected])
