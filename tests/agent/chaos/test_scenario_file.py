import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railwatch.agent.chaos import library
from railwatch.agent.chaos.scenario import Commands, PlacementChange, ScenarioFault, Synthetic
from railwatch.agent.chaos.scenario_file import read_scenario
from railwatch.collectors.common.errors import InputError
from support.needs import REPOSITORY

VERSION_1 = Path(__file__).with_name("scenario-version-1.yaml").read_text()


def read(text):
    return read_scenario(text.encode(), "my.yaml")


def test_version_1_is_read():
    scenario = read(VERSION_1)
    assert (scenario.name, scenario.host, scenario.scope) == ("every-key", "gpu02", "fleet")
    assert (scenario.steady.within, scenario.steady.score) == (60, 90)
    assert scenario.faults == (
        ScenarioFault(simulate="ib-slow:mlx5_0", lasts=90),
        ScenarioFault(finding=Synthetic(check="gpu_lost", component="gpu3", enforce=True), at=0.5),
        ScenarioFault(commands=Commands(inject="touch broken", undo="rm -f broken", timeout=20)),
    )
    expect = scenario.expect
    assert expect.detected.findings == {"port_slow": "cable:mlx5_0/1", "gpu_lost": "gpu*"}
    assert expect.paged.alerts == ("RailwatchPortSlow", "RailwatchGpuLost")
    assert (expect.rerouted.placement, expect.watch, expect.cleared.within) == (
        PlacementChange.MOVES,
        45,
        3600,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_scenario(encoding):
    assert read_scenario(VERSION_1.replace("\n", "\r\n").encode(encoding), "my.yaml") == read(VERSION_1)


def test_values_stay_text():
    text = "version: 1\nname: 007\nhost: no\nfaults: [{commands: {inject: true, undo: 1:30}}]\nexpect: {}"
    scenario = read(text)
    assert (scenario.name, scenario.host, scenario.faults[0].commands.undo) == ("007", "no", "1:30")


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("version: 1\n", "version: 2\nnovelty: 1\n", "2: version: this release reads version 1 only"),
        ("version: 1\n", "", "2: 'version' is missing"),
        ("name: every-key", "name: a/b", "3: name: expected up to 64 letters"),
        ("gpu02", "gpu99", "5: host: unknown simulated host 'gpu99'"),
        ("score: 90", "score: high", "9: steady.score: expected a whole number, got text"),
        ("score: 90", "within: 2m", "9: steady.within is already set on line 8"),
        (
            "ib-slow:mlx5_0",
            "ib-slwo",
            "13: faults[0].simulate: unknown fault 'ib-slwo'; the nearest is 'ib-slow'",
        ),
        ("ib-slow:mlx5_0", "ib-slow:gpu3", "13: faults[0].simulate: unknown target"),
        ("ib-slow:mlx5_0", "switch-down:leaf9", "13: faults[0].simulate: unknown target of switch-down"),
        ("lasts: 1m30s", "lasts: 90", "14: faults[0].lasts: expected a duration with its unit"),
        ("check: gpu_lost", "check: gpu_gone", "15: faults[1].finding.check: unknown check 'gpu_gone'"),
        ("enforce: true", "enforce: maybe", "15: faults[1].finding.enforce: expected true or false"),
        ("at: 500ms", "simulate: gpu-lost", "15: faults[1]: a fault needs exactly one of"),
        ("      undo: rm -f broken\n", "", "17: faults[2].commands: 'undo' is missing"),
        ("port_slow:", "port_slwo:", "25: expect.detected.findings.port_slwo: unknown check"),
        ("  paged:", "  pages:", "28: expect.pages: unknown key"),
        ("moves", "flees", "29: expect.rerouted.placement: expected one of moves, lower, unchanged"),
        (" {within: 1h}", "", "31: expect.cleared: it has no value"),
        ("rm -f broken", r'"rm\0"', "19: not valid YAML: an escape names no character"),
        ("rm -f broken", r'"rm\ud800"', "19: not valid YAML: an escape names no character"),
        ("rm -f broken", r'"rm\Uffffffff"', "1: not valid YAML: an escape names no character"),
        ("  watch", "\twatch", "30: not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, error):
    with pytest.raises(InputError, match=re.escape(f"my.yaml:{error}")):
        read(VERSION_1.replace(old, new))


def test_a_fault_of_the_fabric_cannot_run_beside_other_drills():
    with pytest.raises(InputError, match="needs 'scope: fleet'"):
        read(VERSION_1.replace("ib-slow:mlx5_0", "switch-down").replace("scope: fleet", ""))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "- a",
        "a: &a [*a]",
        "[" * 5000,
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    ],
    ids=["empty", "list", "endless", "deep", "huge"],
)
def test_what_is_no_scenario_is_refused(text):
    with pytest.raises(InputError, match=r"^my\.yaml"):
        read(text)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(VERSION_1)), st.integers(0, 20), st.text("[]{}:,-*&!#'\"\n a1~\0é", max_size=5))
def test_a_damaged_file_is_read_or_refused(start, length, inserted):
    try:
        assert read(VERSION_1[:start] + inserted + VERSION_1[start + length :]).faults
    except InputError as error:
        refusal = str(error)
    else:
        return
    assert refusal.startswith("my.yaml")


def test_the_manuals_scenario_is_valid():
    example = re.search(r"```yaml\n(version.*?)```", (REPOSITORY / "docs/drills.md").read_text(), re.DOTALL)
    assert read(example[1]).expect == library.find("link-down").expect
