from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.gpu.report import DriverReport, GpuReport
from railwatch.collectors.nvml.repeats import Repeats
from railwatch.collectors.readings.gpu import DriverState, GpuSample, NvLink, NvLinkState


def report_of(errors):
    """A GPU for each count of errors, or one without a sample for None."""
    samples = [
        None if count is None else GpuSample(nvlinks=(NvLink(0, NvLinkState.UP, errors={"crc": count}),))
        for count in errors
    ]
    return DriverReport(
        DriverState.OK, gpus=tuple(GpuReport(n, None, sample=s) for n, s in enumerate(samples))
    )


def test_only_links_that_changed_are_sent_again():
    worker, agent = Repeats(), Repeats()
    agent.put_back(worker.leave_out(report_of([0, 0]), agent.last))
    sent = worker.leave_out(report_of([0, 1]), agent.last)
    assert [len(gpu.sample.nvlinks) for gpu in sent.gpus] == [0, 1]


def test_the_agent_keeps_the_objects_that_have_not_changed():
    worker, agent = Repeats(), Repeats()
    reports = [report_of([0, 0]), report_of([0, 1])]
    first, second = (agent.put_back(worker.leave_out(report, agent.last)).gpus for report in reports)
    for member, kept in ("nvlinks", [True, False]), ("max_clocks", [True, True]):
        pairs = zip(first, second, strict=True)
        assert [getattr(a.sample, member) is getattr(b.sample, member) for a, b in pairs] == kept


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([None, 0, 1]), max_size=2), st.sampled_from(["", "lost", "new worker"])
        )
    )
)
def test_the_agent_gets_what_the_worker_read_whatever_became_of_earlier_reports(reads):
    worker, agent = Repeats(), Repeats()
    for errors, mishap in reads:
        worker = Repeats() if mishap == "new worker" else worker
        sent = worker.leave_out(report_of(errors), agent.last)
        if mishap != "lost":
            assert agent.put_back(sent).gpus == report_of(errors).gpus
