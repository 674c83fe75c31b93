import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.health.thresholds import TUNABLE, parse_thresholds
from railwatch.collectors.common.errors import InputError


def test_values_are_parsed_and_the_later_one_holds():
    given = ["quiet=1h", " quiet = 1m30s", "symbol-errors-per-hour=10", "nvlink_bit_error_ratio=5e-13"]
    parsed = parse_thresholds(given, xids=["109=ignore"], port_rates=["400", "mlx5_[12]=0"])
    assert (parsed.quiet, parsed.symbol_errors_per_hour, parsed.nvlink_bit_error_ratio) == (90, 10, 5e-13)
    assert parsed.xids == {109: "ignore"}
    assert list(parsed.configured.port_bandwidth.items()) == [("mlx5_[12]", 0)]
    assert parsed.configured.compute_bandwidth == 50e9


@pytest.mark.parametrize(
    ("name", "item", "words"),
    [
        ("items", "quite=5m", "did you mean quiet"),
        ("items", "quiet=300", "with its unit"),
        ("items", "quiet", "NAME=VALUE"),
        ("items", "sustained=0s", "least allowed"),
        ("items", "flap_drops=nan", "above 0"),
        ("items", "flap_drops=1e999", "above 0"),
        ("items", "slower_share=25", "between 0 and 1"),
        ("xids", "79=page", "ignore, warning, critical"),
        ("sxids", "x=ignore", "whole number"),
        ("port_rates", "400G", "GBPS"),
    ],
)
def test_a_bad_item_is_named_with_its_cause(name, item, words):
    with pytest.raises(InputError, match=f"'{item}' is not valid: .*{words}"):
        parse_thresholds(**{name: [item]})


@given(
    st.sampled_from(["items", "xids", "sxids", "port_rates"]),
    st.sampled_from([*TUNABLE, "79", ""]),
    st.text(max_size=8) | st.text("0123456789.e-smh=", max_size=8),
)
def test_any_text_is_taken_or_refused_in_one_line(name, left, right):
    message = ""
    try:
        parse_thresholds(**{name: [f"{left}={right}"]})
    except InputError as error:
        message = str(error)
    assert "\n" not in message


def test_configured_expectations_raise_what_no_evidence_would(make_bench):
    bench = make_bench(port_rates=["mlx5_0=800"])
    assert bench.evaluate() == [("port_slow", "cable:mlx5_0/1")]
    bench = make_bench(nvlinks=18)
    bench.take("gpus", "nvlink-all-down:all")
    assert (bench.evaluate(), bench.evaluate(after=10)) == ([], [("nvlink_down", "node")])


def test_more_nvlinks_than_a_gpu_can_have_are_refused():
    with pytest.raises(InputError, match="--expect-nvlinks: 999999999 is not valid"):
        parse_thresholds(nvlinks=999_999_999)
