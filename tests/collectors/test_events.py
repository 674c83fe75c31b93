from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.events import RECENT_EVENTS, TALLIES_PER_KIND, EventStore
from railwatch.collectors.readings.events import Event, EventKind

GPU = "0000:19:00.0"


def xid(source, time, code=31, device=GPU, **details):
    return Event(EventKind.XID, str(code), device, time, source, **details)


def store_of(*events):
    store = EventStore()
    for event in events:
        store.add(event)
    return store


def counts(store):
    return {tally.last.code: tally.count for tally in store.reading().tallies}


@pytest.mark.parametrize("order", [1, -1], ids=["NVML first", "kernel first"])
def test_an_xid_from_both_sources_counts_once_with_the_kernels_words(order):
    reports = [xid("nvml", 100.4, 149), xid("kernel", 100.0, 149, message="NETIR Fatal", fatal=True)][::order]
    store = store_of()
    assert store.add(reports[0])
    store.reading()
    assert not store.add(reports[1])
    reading = store.reading()
    (tally,) = reading.tallies
    assert (reading.total, reading.recent) == (1, (tally.last,))
    assert (tally.count, tally.fatal_count, tally.last_fatal_time) == (1, 1, 100.0)
    assert (tally.last.message, tally.last.fatal, tally.last.time) == ("NETIR Fatal", True, reports[0].time)


@pytest.mark.parametrize("gap", [0, 1, 3600])
def test_a_repeated_xid_counts_again_and_has_a_new_time(gap):
    """https://github.com/NVIDIA/dcgm-exporter/issues/500"""
    store = store_of(xid("kernel", 100), xid("nvml", 100), xid("nvml", 100 + gap), xid("kernel", 100 + gap))
    (tally,) = store.reading().tallies
    assert (tally.count, tally.first_time, tally.last.time) == (2, 100, 100 + gap)


@pytest.mark.parametrize(
    "other",
    [xid("nvml", 200), xid("nvml", 100, code=13), xid("nvml", 100, device="0000:3b:00.0"), xid("nvml", None)],
)
def test_different_events_are_not_paired(other):
    assert store_of(xid("kernel", 100), other).reading().total == 2


def test_the_backlog_does_not_disturb_a_live_event():
    store = store_of(
        xid("nvml", 5000), xid("kernel", 10), xid("kernel", 20), xid("kernel", 5000, message="now")
    )
    (tally,) = store.reading().tallies
    assert (tally.count, tally.first_time, tally.last.time, tally.last.message) == (3, 10, 5000, "now")


@given(st.integers(1, 12).flatmap(lambda count: st.permutations(["kernel", "nvml", "dcgm"] * count)))
def test_sources_may_interleave_in_any_way(sources):
    store = store_of(
        *(
            xid(source, 100, message=f"{source} {sources[:at].count(source)}")
            for at, source in enumerate(sources)
        )
    )
    expected = [f"kernel {number}" for number in range(len(sources) // 3)]
    reading = store.reading()
    assert [event.message for event in reading.recent] == expected
    assert (reading.tallies[0].count, reading.tallies[0].last.message) == (len(expected), expected[-1])


def test_threads_reporting_the_same_storm_count_it_once():
    store = EventStore()
    with ThreadPoolExecutor() as threads:
        added = threads.map(
            lambda source: sum(store.add(xid(source, 100)) for _ in range(5000)), ["nvml", "kernel"]
        )
    assert sum(added) == store.reading().total == 5000
    assert [event.source for event in store.reading().recent] == ["kernel"] * RECENT_EVENTS


def test_tallies_are_bounded_and_noise_of_one_kind_spares_the_others():
    store = store_of(xid("kernel", 1, 79))
    for number in range(1000):
        store.add(Event(EventKind.LINK, "down", f"veth{number}", 2, "netlink"))
        store.add(Event(EventKind.LINK, "up", "ib0", 2, "netlink"))
    assert len(store.reading().tallies) == TALLIES_PER_KIND + 1
    assert (counts(store)["79"], counts(store)["up"], store.reading().total) == (1, 1000, 2001)


def test_the_reading_is_kept_until_something_changes():
    store = store_of(xid("kernel", 100))
    before = store.reading()
    store.add(xid("nvml", 100))
    assert store.reading() is before
    store.add_overrun()
    assert (before.overruns, store.reading().overruns) == (0, 1)
