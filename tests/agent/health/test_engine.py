"""What the node's and the cluster's checks share."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.engine.counter_windows import CounterWindows, per_hour
from railwatch.agent.health.engine.observation import Evidence, Observation, RuleResult
from railwatch.agent.health.engine.tracker import FindingTracker

KEY = ("uplink_errors", "link:a")


@pytest.mark.parametrize(
    ("readings", "seconds", "rate", "words"),
    [
        ([0, 202], 10, 72_720, "72,720 an hour (202 in 10 s)"),
        ([0, 1, *[1] * 300, 203], 10, 72_720, "72,720 an hour (202 in 10 s)"),
        (list(range(0, 130, 10)), 60, 600, "600 an hour (120 in 720 s)"),
        ([60_000, 300], 60, 18_000, "18,000 an hour (300 in 60 s)"),  # it was cleared in between
    ],
)
def test_a_rate_finding_gives_the_measurement(readings, seconds, rate, words):
    windows, evidence = CounterWindows(), None
    for number, count in enumerate(readings):
        assert evidence is None
        if windows.read({"symbol_error": count}, number * seconds):
            evidence = windows.exceeds("symbol_error", per_hour(120), "it counts $counter")
    assert (evidence.observed, evidence.expected, evidence.unit) == (rate, 120, "per_hour")
    assert evidence.describe() == f"it counts symbol_error at {words}, against a limit of 120 an hour"


def test_a_reading_that_is_a_little_behind_is_no_reset():
    windows = CounterWindows()
    assert [windows.read({"seconds": value}, now) for now, value in enumerate((900, 899))] == [{}, {}]


def test_text_from_outside_stays_text():
    evidence = Evidence(
        "failed", "$source: $observed", "$source ${x} {0} %s", details={"source": "$observed"}
    )
    assert evidence.describe() == "$observed: $source ${x} {0} %s"


def test_a_fingerprint_follows_the_fault_and_neither_its_words_nor_a_measurement():
    evidence = Evidence("fewer", "$observed of $expected", 7, 8)
    same = (
        replace(evidence, template="short of $expected"),
        replace(evidence, details={"state": "7 of 8 links"}),
        replace(evidence, observed=7.0),
    )
    other = (
        replace(evidence, observed=6),
        replace(evidence, reason="gone"),
        replace(evidence, related=("a",)),
    )
    assert {each.fingerprint(KEY) for each in same} == {evidence.fingerprint(KEY)}
    assert len({each.fingerprint(KEY) for each in (evidence, *other)}) == 4
    measured = replace(evidence, measured=True)
    assert measured.fingerprint(KEY) == replace(measured, observed=5).fingerprint(KEY)


def test_a_firing_rate_keeps_its_figure_until_that_has_doubled():
    tracker, shown = FindingTracker(FABRIC_CHECKS), []
    for now, rate in enumerate((200, 150, 390, 400, 130)):
        evidence = per_hour(120).evidence("high_rate", "", rate / 3600, {})
        context = SimpleNamespace(wall=now, now=now, serial_of=lambda _: None)
        tracker.update(RuleResult([Observation(*KEY, evidence, keep_firing_for=600)]), context)
        shown.append(tracker.active[KEY].evidence.observed)
    assert shown == [200, 200, 200, 400, 400]
