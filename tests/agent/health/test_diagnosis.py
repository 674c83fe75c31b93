from railwatch.agent.health.diagnosis import Culprit, Diagnosis, Verdict, combined


def test_a_source_that_sees_nothing_wrong_does_not_clear_anothers_suspect():
    waiting = Diagnosis(verdict=Verdict.UNKNOWN, culprits=(Culprit(host="a"),))
    healthy, blind = Diagnosis(verdict=Verdict.HEALTHY), Diagnosis(verdict=Verdict.UNKNOWN)
    assert combined([healthy, waiting]) == waiting
    assert combined([blind, healthy]) == healthy
    assert combined([waiting, Diagnosis(verdict=Verdict.STALLED)]).verdict is Verdict.STALLED
