import pytest

from railwatch.agent.topology.cluster.hostlists import expand


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        ("gpu1[8-11]", "gpu18 gpu19 gpu110 gpu111"),
        ("gpu[1-2]00", "gpu100 gpu200"),
        ("gpu[098-100],nas", "gpu098 gpu099 gpu100 nas"),
        ("r[1-2]n[9-10]", "r1n9 r1n10 r2n9 r2n10"),
        ("10.0.0.[9-10]", "10.0.0.9 10.0.0.10"),
    ],
)
def test_a_range_is_put_in_as_text(listed, names):
    assert expand(listed) == names.split()


def test_a_range_that_runs_backwards_is_refused():
    with pytest.raises(ValueError, match=r"'gpu\[3-1\]' is not a list of names"):
        expand("gpu[3-1]")
