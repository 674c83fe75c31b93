import pytest

from railwatch.agent.cluster.readmission import Readmissions
from railwatch.agent.health.verification import Outcome, Verification
from railwatch.agent.history.records import HostHistory, Outage, Release
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.schedulers import SchedulerSettings
from railwatch.collectors.common.errors import InputError
from support.clusters import finding

START, HOUR, DAY = 1.8e9, 3600, 86400


def assessed(*hours, verified=None, readmitted=None, **settings):
    """Outages of ten minutes each, at so many hours from the start."""
    outages = tuple(Outage(START + at * HOUR, START + at * HOUR + 600, "gpu_lost", "gpu3") for at in hours)
    verification = release = None
    if verified:
        at, outcome = START + verified[0] * HOUR, verified[1]
        verification = Verification(
            host="a", started=at, finished=at + 60, outcome=outcome, summary="GPU 3 is slow"
        )
    if readmitted:
        release = Release(host="a", time=START + readmitted * HOUR)
    readmissions = Readmissions(load(SchedulerSettings, settings, {}))
    history = HostHistory(
        outages=outages,
        last_fault=outages[-1].began if outages else 0,
        verification=verification,
        failed_verification=verification if verified and verified[1] is Outcome.FAILED else None,
        release=release,
    )
    readmissions.update_history("a", history)
    return readmissions


def held_for(readmissions):
    return (hold := readmissions.hold("a")) and hold.check


def test_probation_lasts_a_day_from_the_return():
    readmissions = assessed(0)
    assert held_for(readmissions) is None
    assert readmissions.on_probation(START + 599 + DAY) == {"a"}
    assert readmissions.on_probation(START + 601 + DAY) == set()
    assert assessed(0, probation="0s").on_probation(START + 600) == set()


@pytest.mark.parametrize(
    ("hours", "reason"),
    [
        ((0, 23), "2 outages in 1d"),
        ((0, 25), None),
        ((0, 80, 160), "3 outages in 7d"),
        ((0, 80, 170), None),
        ((0, 1, 2, 3), "4 outages in 1d"),
        ((0, 1, 900), "2 outages in 1d"),  # time alone readmits nobody
        ((0, 0.175), None),  # back 30 s after a reboot, before the node had returned
    ],
)
def test_a_repeat_offender(hours, reason):
    hold = assessed(*hours).hold("a")
    expected = f"repeat_offender: {reason}, the last gpu_lost on gpu3; needs railwatch readmit"
    assert (hold and hold.reason) == (reason and expected)
    assert assessed(*hours, repeat_offender="off").hold("a") is None


def test_an_old_offence_takes_no_node_out_of_service():
    readmissions = assessed(0, 2)
    assert (readmissions.excludes("a", START + 5 * HOUR), readmissions.excludes("a", START + 2 * DAY)) == (
        True,
        False,
    )


def test_the_count_starts_again_when_a_person_readmits_it():
    assert held_for(assessed(0, 2, readmitted=3)) is None
    assert held_for(assessed(0, 2, 4, readmitted=3)) is None
    assert held_for(assessed(0, 2, 4, 5, readmitted=3)) == "repeat_offender"


@pytest.mark.parametrize(
    ("verified", "required", "optional"),
    [
        (None, "awaiting_verify", None),
        ((1, Outcome.PASSED), "awaiting_verify", None),  # older than the fault
        ((1, Outcome.FAILED), "awaiting_verify", "verify_failed"),
        ((3, Outcome.PASSED), None, None),
        ((3, Outcome.WARNING), None, None),
        ((3, Outcome.INCONCLUSIVE), "verify_failed", None),
        ((3, Outcome.FAILED), "verify_failed", "verify_failed"),
    ],
)
def test_the_gate_of_verify(verified, required, optional):
    assert held_for(assessed(2, verified=verified, require_verify=True)) == required
    assert held_for(assessed(2, verified=verified)) == optional


def test_a_person_overrules_a_failed_test_only_where_none_is_required():
    failed = {"verified": (3, Outcome.FAILED), "readmitted": 4}
    assert held_for(assessed(2, **failed)) is None
    assert held_for(assessed(2, **failed, require_verify=True)) == "verify_failed"


def test_a_fault_that_history_lacks_needs_a_test_too():
    readmissions = assessed(verified=(1, Outcome.PASSED), require_verify=True)
    assert held_for(readmissions) is None
    readmissions.update_findings("a", [finding(since=START + 2 * HOUR)])
    assert held_for(readmissions) == "awaiting_verify"
    assert readmissions.hold("never heard of").check == "awaiting_verify"


def test_an_offender_that_needs_a_test_is_told_both():
    assert assessed(0, 2, require_verify=True).hold("a").reason == (
        "awaiting_verify: railwatch verify has not run since the fault; "
        "2 outages in 1d, the last gpu_lost on gpu3; needs railwatch readmit"
    )


@pytest.mark.parametrize("text", ["", "2", "0/1d", "2/1", "two/1d", "2/1d,"])
def test_a_limit_that_cannot_be_read_is_refused(text):
    with pytest.raises(InputError, match="--repeat-offender"):
        load(SchedulerSettings, {"repeat_offender": text}, {})
