"""A drill can fail in each way that it claims to check."""

from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from railwatch.agent.chaos.expectations import Detection, DrillContext, DrillScope, Paging, Rerouting
from railwatch.agent.chaos.observer import ObservedState, Urls
from railwatch.agent.chaos.pager import Alert, Page, Pager
from railwatch.agent.chaos.scenario import Detected, Paged, PlacementChange, Rerouted
from railwatch.agent.cluster.documents import FleetFinding
from railwatch.agent.placement.cluster.document import NodeScore
from support.clusters import finding

WELL = NodeScore(host="a", score=100, known=True, gpus=8, free_gpus=0, reasons=())


def context(before=()):
    observer = SimpleNamespace(urls=Urls(""), pager=Pager())
    scope = DrillScope(lambda host: host == "a", ObservedState(0, before))
    return DrillContext(observer, scope, WELL, None, 0.0, 1.0, lambda *_: None)


def found(check, component="gpu3", host="a"):
    return FleetFinding(**asdict(finding(check, component)), host=host, scope="host")


def alert(name, start="1", host="a", status="firing"):
    return Alert({"alertname": name, "host": host, "severity": "critical"}, name + host, start, status)


async def judged(expectation, state):
    await expectation.observe(state)
    verdict = expectation.result()
    return f"{verdict.result}: {verdict.detail}"


@pytest.mark.parametrize(
    ("time", "findings", "verdict"),
    [
        (1, [found("gpu_lost"), found("gpu_hot", "gpu0"), found("gpu_hung", host="b")], "passed: gpu_lost"),
        (6, [found("gpu_lost")], "failed: after 6 s, not within 5 s"),
        (1, [found("gpu_lost"), found("gpu_hung")], "failed: unexpected: gpu_hung on a gpu3"),
        (
            1,
            [found("gpu_lost", "gpu4")],
            "failed: not within 5 s: gpu_lost on gpu3; unexpected: gpu_lost on a gpu4",
        ),
    ],
)
async def test_findings_must_be_exact_and_in_time(time, findings, verdict):
    wanted = Detected(within=5, findings={"gpu_lost": "gpu3"})
    assert (
        await judged(Detection(wanted, context([found("gpu_hot", "gpu0")])), ObservedState(time, findings))
        == verdict
    )


@pytest.mark.parametrize(
    ("alerts", "verdict"),
    [
        ([alert("Lost"), alert("Other", host="b")], "passed: Lost"),
        ([alert("Lost"), alert("Lost", start="2")], "failed: unexpected: Lost a"),
        ([], "failed: not within 5 s: Lost"),
    ],
)
async def test_pages_must_be_exact(alerts, verdict):
    paging = Paging(Paged(within=5, alerts=("Lost",)), shared := context())
    shared.observer.pager.pages += [Page(1, each) for each in alerts]
    assert await judged(paging, ObservedState(1)) == verdict


async def test_a_query_that_could_not_be_asked_has_not_passed():
    assert (await judged(Detection(Detected(queries=("up",)), context()), ObservedState(1))).startswith(
        "skipped"
    )


def test_an_alert_that_is_repeated_resolved_or_inhibited_is_no_new_page():
    pager = Pager()
    pager.take([alert("Lost"), alert("Lost"), alert("Over", status="resolved")])
    pager.take([alert("Hidden", status={"state": "suppressed"}), alert("Live", status={"state": "active"})])
    assert [page.alert.name for page in pager.pages] == ["Lost", "Live"]


@pytest.mark.parametrize(
    ("change", "score", "verdict"),
    [
        (PlacementChange.LOWER, 90, "passed: score 100 -> 90"),
        (PlacementChange.LOWER, 100, "failed: not within 30 s: a score below 100"),
        (PlacementChange.UNCHANGED, 90, "failed: unexpected: score 100 -> 90"),
        (PlacementChange.MOVES, 90, "failed: not within 30 s: a job's move off the host"),
    ],
)
async def test_placement_must_change_as_expected(change, score, verdict):
    state = ObservedState(1, scores={"a": replace(WELL, score=score)})
    assert await judged(Rerouting(Rerouted(placement=change), context()), state) == verdict


async def test_a_page_must_say_what_the_scenario_lists_and_unlisted_job_alerts_are_ignored():
    wanted = Paged(job_alerts=("Stalled",), mentions=("gpu03*mlx5_4",))
    verdicts = []
    for summary in ("on gpu03, by mlx5_4/1", "on gpu04"):
        paging = Paging(wanted, drill := context())
        for name, check in (("Slow", "job_slow_host"), ("Stalled", "job_stalled")):
            labels = {"alertname": name, "host": "a", "check": check}
            drill.observer.pager.pages.append(
                Page(1, Alert(labels, name, "1", "firing", {"summary": summary}))
            )
        verdicts.append(await judged(paging, ObservedState(1)))
    assert verdicts == [
        "passed: Stalled",
        "failed: not within 60 s: a page that says 'gpu03*mlx5_4', where they said 'on gpu04'",
    ]


@pytest.mark.parametrize(
    ("start", "verdict"), [("1", "passed: Dead"), ("2", "failed: unexpected: Dead resolved")]
)
async def test_a_page_that_must_stand_fails_the_drill_if_it_had_a_break(start, verdict):
    paging = Paging(Paged(alerts=("Dead",), stands=True), drill := context())
    drill.observer.pager.pages.append(Page(1, alert("Dead")))
    await paging.observe(ObservedState(1))
    paging.before_undo(ObservedState(2, alerts=(alert("Dead", start),)))
    assert await judged(paging, ObservedState(3)) == verdict
