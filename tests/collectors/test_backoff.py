import pytest

from railwatch.collectors.common.backoff import Backoff, doubling


@pytest.mark.parametrize(
    ("first", "longest", "expected"),
    [
        (5, 300, [5, 10, 20, 40, 80, 160, 300, 300]),
        (0.5, 4, [0.5, 1, 2, 4, 4]),
        (0.5, 0.2, [0.2, 0.2]),
    ],
)
def test_delays_double_up_to_the_longest(first, longest, expected):
    backoff = Backoff(doubling(first, longest))
    assert [backoff.next_delay() for _ in expected] == expected


def test_a_retry_is_due_after_its_delay_and_a_reset_starts_again():
    backoff = Backoff((0, 10, 60))
    assert backoff.due(-100)
    backoff.fail(100)
    assert backoff.due(100)
    backoff.fail(100)
    assert (backoff.due(109.9), backoff.due(110), backoff.failures) == (False, True, 2)
    backoff.reset()
    assert (backoff.due(100), backoff.next_delay()) == (True, 0)


def test_jitter_spreads_a_delay_over_its_second_half():
    backoff = Backoff((8,))
    delays = [backoff.next_jittered_delay() for _ in range(5000)]
    assert 4 <= min(delays) < 5 < 7 < max(delays) <= 8
