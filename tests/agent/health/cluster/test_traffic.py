import pytest

from railwatch.agent.topology.graph import Load, State
from railwatch.collectors.readings.fabric import SwitchCounters, SwitchPort

LEAF, SPINE = "0002c90400000000", "0002c90500000000"
UP, DOWN, HOST = (LEAF, "17"), (SPINE, "1"), (LEAF, "4")
LINK, CABLE = f"link:{LEAF}/17-{SPINE}/1", "cable:gpu003/mlx5_0/1"


def read(watch, end=UP, sent=0, received=0, problem="", **counters):
    """One reading, and the findings until the next."""
    watch.update_counters(SwitchCounters({end: SwitchPort(sent, received, counters)}, problem))
    return watch.after(60)


@pytest.mark.parametrize(
    ("end", "cable", "load"),
    [(UP, LINK, Load(100, 5)), (DOWN, LINK, Load(5, 100)), (HOST, CABLE, Load(5, 100))],
)
def test_load_flows_from_source_to_target_whichever_end_counts_it(watch, end, cable, load):
    read(watch, end, 1000, 1000)
    assert watch.monitor.loads == {}
    read(watch, end, 7000, 1300)
    assert watch.monitor.loads == {cable: load}


@pytest.mark.parametrize("sent", [10, 4 * (2**32 - 1)], ids=["cleared", "full"])
def test_a_counter_that_cannot_tell_gives_no_load(watch, sent):
    read(watch, sent=1000)
    read(watch, sent=sent)
    assert watch.monitor.loads == {}


def test_old_errors_are_no_finding(watch):
    for _ in range(3):
        assert (
            read(watch, symbol_error=65535, port_rcv_errors=9000, link_downed=200, port_xmit_wait=10**9) == []
        )


@pytest.mark.parametrize(
    ("end", "finding"), [(DOWN, ("uplink_errors", LINK)), (HOST, ("cable_errors", CABLE))]
)
def test_errors_above_the_hourly_limit_stand_until_it_is_quiet(watch, end, finding):
    read(watch, end)
    assert read(watch, end, symbol_error=60) == read(watch, end, symbol_error=119) == []
    assert read(watch, end, symbol_error=120) == [finding]
    assert watch.fabric.part(finding[1]).state is State.DEGRADED
    assert [read(watch, end, symbol_error=120) for _ in range(10)] == [[finding]] * 9 + [[]]


def test_a_trickle_of_errors_is_no_finding(watch):
    assert not any(read(watch, symbol_error=minute, port_rcv_errors=500 * minute) for minute in range(200))


def test_a_full_counter_or_a_failed_reading_is_not_quiet(watch):
    read(watch)
    assert all(read(watch, symbol_error=65535) for _ in range(20))
    watch.update_counters(None)
    assert watch.after(3600) == [("uplink_errors", LINK)]
    read(watch)
    assert watch.after(600) == []


def test_a_counter_that_an_incomplete_reading_lacked_has_not_risen(watch):
    read(watch, problem="no answer")
    assert read(watch, symbol_error=5000) == read(watch, problem="no answer") == []
    assert read(watch, symbol_error=5000) == []


def test_errors_count_on_after_the_counters_are_cleared(watch):
    read(watch, symbol_error=5000)
    assert read(watch, symbol_error=300) == [("uplink_errors", LINK)]


def test_one_drop_is_nothing_and_three_are_flapping(watch):
    read(watch)
    assert (
        read(watch, link_downed=1, symbol_error=9000) == read(watch, link_downed=2, symbol_error=9000) == []
    )
    assert read(watch, link_downed=3, symbol_error=9000) == [("uplink_flapping", LINK)]


def test_congestion_must_last_and_lowers_no_state(watch):
    found = [read(watch, port_xmit_wait=minute * 10**8 + 1) for minute in range(6)]
    assert found == [[]] * 5 + [[("switch_congested", f"switch:{LEAF}")]]
    assert (watch.fabric.links[LINK].state, watch.fabric.links[LINK].findings) == (
        State.UP,
        ("switch_congested",),
    )


@pytest.mark.parametrize(("share", "findings"), [(0.95, 1), (0.5, 0)])
def test_where_the_wait_counter_is_full_the_load_tells(watch, share, findings):
    for minute in range(7):
        found = read(watch, sent=int(minute * 60 * 50e9 * share), port_xmit_wait=2**32 - 1)
    assert len(found) == findings
