"""Real output of the tools. Each expected value is read off its file."""

import pytest

from railwatch.agent.node.verify.judge import Standards
from railwatch.agent.node.verify.saved import judge_saved
from railwatch.collectors.common.errors import InputError
from support import needs

# perftest's MB is 2**20 bytes: 0.003007 million messages of 8 MiB a second are 201.8 Gb/s.
MEASURED = {
    "aws-nccl-allreduce-2xp5.log": ("busbw at 16 GiB", "node", 487.09, "GB/s"),
    "superbench-nccl_allreduce.log": ("busbw at 8 GiB on 8 GPUs", "node", 235.03, "GB/s"),
    "superbench-nccl_alltoall.log": ("busbw at 8 GiB on 8 GPUs", "node", 224.31, "GB/s"),
    "superbench-ib_loopback_8M_size.log": ("ib_write_bw at 8 MiB", "ib0", 201.80, "Gb/s"),
    "superbench-ib_loopback_all_sizes.log": ("ib_write_bw at 8 MiB", "ib0", 194.96, "Gb/s"),
    "perftest-4.5-rxe-ib_write_bw.txt": ("ib_write_bw at 4 KiB", "rxe1", 0.006756, "Gb/s"),
    "perftest-4.5-rxe-ib_write_bw.notjson": ("ib_write_bw at 4 KiB", "rxe1", 0.006756, "Gb/s"),
    "perftest-4.5-rxe-ib_write_lat.txt": ("ib_write_lat at 4 KiB", "rxe1", 21065.57, "us"),
    "perftest-4.5-rxe-ib_write_lat.notjson": ("ib_write_lat at 4 KiB", "rxe1", 21065.57, "us"),
}
A100 = "superbench-nccl_allreduce.log"


def judged(name, edit=lambda content: content, **expected):
    return judge_saved([(edit(needs.shared(f"checks/{name}").read_bytes()), name)], Standards(expected))


def test_no_file_is_left_out():
    assert {path.name for path in needs.shared("checks").iterdir()} == set(MEASURED)


@pytest.mark.parametrize("name", MEASURED)
@pytest.mark.parametrize(
    "edit",
    [lambda content: content, lambda content: content.decode().replace("\n", "\r\n").encode("utf-16")],
    ids=["as-printed", "through-windows"],
)
def test_each_file_is_read_at_its_largest_size(name, edit):
    (each,) = judged(name, edit).steps[0].measurements
    words, component, value, unit = MEASURED[name]
    assert (each.name, each.component, each.unit) == (words, component, unit)
    assert each.value == pytest.approx(value, rel=1e-4)


def test_the_a100_log_meets_azures_limit_which_its_average_of_68_does_not():
    assert judged(A100, busbw=228).outcome == "passed"
    assert judged(A100, busbw=240).summary.endswith("is 235 GB/s, and at least 240 is expected")


def test_with_no_limit_it_is_held_to_the_models_nvlinks():
    result = judged(A100)
    assert (result.outcome, result.steps[0].measurements[0].expected) == ("passed", 300)
    assert "did not check its results" in result.not_tested[0]
    over_pcie = judged(A100, lambda content: content.replace(b"235.26", b" 11.20"))
    assert over_pcie.outcome == "failed"


def test_a_speed_with_nothing_to_compare_it_to_is_no_pass():
    assert judged("aws-nccl-allreduce-2xp5.log").outcome == "inconclusive"
    assert judged("aws-nccl-allreduce-2xp5.log", busbw=440).outcome == "passed"


def test_a_log_that_breaks_off_is_no_pass_and_no_slow_node():
    result = judged(A100, lambda content: content[: content.index(b"   536870912     134217728")], busbw=228)
    assert result.outcome == "inconclusive"


def test_another_file_is_refused():
    with pytest.raises(InputError, match="notes: not the output of dcgmi diag -j"):
        judge_saved([(b"all is well", "notes")], Standards())
