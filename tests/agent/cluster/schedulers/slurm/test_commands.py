import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cluster.schedulers.slurm.commands import Slurm, SlurmError, parse_nodes

LISTING = """\
a|a|idle|gpu:h100:8(S:0-1)|gpu:0|Unknown|none
a|a|idle|gpu:h100:8(S:0-1)|gpu:0|Unknown|none
b|b-mgmt|allocated+drain|nic:2,gpu:8|gpu:0|Unknown|railwatch: gpu_lost: x | y
c|c|down+drain+not_responding|gpu:8|gpu:0|Unknown|railwatch: gpu_lost
d|d|mixed+drain|gpudirect:1|gpu:0|Unknown|two
lines
e|e|down|(null)|gpu:0|Unknown|railwatch: gpu_lost
"""


def test_what_is_ours_usable_and_has_gpus():
    nodes = parse_nodes(LISTING).values()
    assert [node.name for node in nodes if node.ours] == ["b", "c"]
    assert [node.name for node in nodes if node.usable] == ["a", "b"]
    assert [node.name for node in nodes if node.has_gpus] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("states", "unreachable"),
    [
        ("down+drain+not_responding", True),
        ("down+drain", False),
        ("idle+drain+powered_down+not_responding", False),
    ],
)
def test_power_saving_does_not_make_a_node_unreachable(states, unreachable):
    assert parse_nodes(f"a|a|{states}|gpu:8|gpu:0|Unknown|none")["a"].unreachable is unreachable


@given(st.text("ab|+ \n,[") | st.text())
def test_any_output_gives_single_nodes_or_an_error(text):
    with contextlib.suppress(SlurmError):
        assert all(name and not set(name) & set(",[ \n") for name in parse_nodes(text))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "sinfo is not installed"),
        ("echo Unable to >&2; echo contact >&2; exit 1", "sinfo failed: Unable to contact"),
        ("echo 'a|a||gpu:8|none'", "no node"),
    ],
)
async def test_a_failing_sinfo_says_why(tmp_path, monkeypatch, script, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "sinfo").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sinfo").chmod(0o755)
    with pytest.raises(SlurmError, match=words):
        await Slurm(60).nodes()


async def test_the_callers_sinfo_variables_hide_no_node(tmp_path, monkeypatch):
    (tmp_path / "sinfo").write_text(
        '#!/bin/sh\necho "a|a|idle|gpu:8|gpu:0|Unknown|[$SINFO_PARTITION] [$SLURM_CONF]"\n'
    )
    (tmp_path / "sinfo").chmod(0o755)
    for name, value in {"PATH": str(tmp_path), "SINFO_PARTITION": "cpu", "SLURM_CONF": "site"}.items():
        monkeypatch.setenv(name, value)
    assert (await Slurm(60).nodes())["a"].reason == "[] [site]"
