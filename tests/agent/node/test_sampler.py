import itertools
import threading

from railwatch.agent.node.collector_runner import CollectorRunner
from railwatch.agent.node.sampler import Sampler
from railwatch.collectors.common.clock import Clock
from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.threaded import Threaded
from support.waiting import eventually


def slot(read, probe=None, timeout=30):
    return CollectorRunner("test", Threaded(read, probe), Clock(), timeout)


async def started(*slots):
    news = []
    sampler = Sampler(list(slots), lambda: news.append([each.reading for each in slots]))
    await sampler.start()
    return sampler, news


async def test_a_stuck_collector_goes_stale_alone_and_its_late_answer_is_not_served():
    unstick, calls = threading.Event(), itertools.count()

    def sticks_on_its_second_call():
        if (call := next(calls)) == 1:
            unstick.wait()
        return call

    stuck, healthy = slot(sticks_on_its_second_call, timeout=0.5), slot(itertools.count().__next__)
    sampler, _ = await started(stuck, healthy)
    await sampler.sample()
    threads = threading.active_count()
    for _ in range(2):
        await sampler.sample()
    assert (stuck.reading, stuck.status.state, stuck.status.failures) == (None, "stale", 2)
    assert (healthy.reading, healthy.status.state) == (2, "ok")
    assert threading.active_count() <= threads

    unstick.set()
    await sampler.sample()
    assert (stuck.reading, stuck.status.state) == (2, "ok")
    await sampler.close()


async def test_a_slow_collector_is_not_waited_for_and_reports_when_it_is_done():
    finish = threading.Event()
    sampler, news = await started(slow := slot(finish.wait))
    await sampler.sample(patience=0.01)
    assert slow.reading is None
    finish.set()
    assert await eventually(lambda: news) == [[True]]
    await sampler.close()


async def test_a_probe_that_changes_brings_a_read_before_the_interval():
    state = ["up"]
    sampler, news = await started(slot(lambda: state[0], probe=lambda: state[0]))
    await sampler.sample()
    state[0] = "down"
    assert await eventually(lambda: news) == [["down"]]
    await sampler.close()


async def test_absent_hardware_is_no_failure_and_a_bug_is():
    def absent():
        raise NotPresentError("no RDMA device")

    slots = slot(absent), slot(lambda: {}["key"])
    sampler, _ = await started(*slots)
    await sampler.sample()
    assert [(s.status.state, s.status.detail, s.status.failures) for s in slots] == [
        ("absent", "no RDMA device", 0),
        ("failed", "KeyError: 'key'", 1),
    ]
    await sampler.close()
