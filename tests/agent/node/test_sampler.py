import itertools
import threading

from railwatch.agent.node.collector_runner import CollectorRunner
from railwatch.agent.node.sampler import Sampler
from railwatch.collectors.common.clock import Clock
from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.threaded import Threaded
from support.waiting import eventually


def runner(read, probe=None, timeout=30):
    return CollectorRunner("test", Threaded(read, probe), Clock(), timeout)


async def started(*runners):
    changed = []
    sampler = Sampler(list(runners), lambda: changed.append([each.reading for each in runners]))
    await sampler.start()
    return sampler, changed


async def test_a_stuck_collector_goes_stale_alone_and_its_late_answer_is_not_served():
    unstick, calls = threading.Event(), itertools.count()

    def sticks_on_its_second_call():
        if (call := next(calls)) == 1:
            unstick.wait()
        return call

    stuck, healthy = runner(sticks_on_its_second_call, timeout=0.5), runner(itertools.count().__next__)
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
    sampler, changed = await started(slow := runner(finish.wait))
    await sampler.sample(max_wait=0.01)
    assert slow.reading is None
    finish.set()
    assert await eventually(lambda: changed) == [[True]]
    await sampler.close()


async def test_a_probe_that_changes_brings_a_read_before_the_interval():
    state = ["up"]
    sampler, changed = await started(runner(lambda: state[0], probe=lambda: state[0]))
    await sampler.sample()
    state[0] = "down"
    assert await eventually(lambda: changed) == [["down"]]
    await sampler.close()


async def test_absent_hardware_is_no_failure_and_a_bug_is():
    def absent():
        raise NotPresentError("no RDMA device")

    runners = runner(absent), runner(lambda: {}["key"])
    sampler, _ = await started(*runners)
    await sampler.sample()
    assert [(s.status.state, s.status.detail, s.status.failures) for s in runners] == [
        ("absent", "no RDMA device", 0),
        ("failed", "KeyError: 'key'", 1),
    ]
    await sampler.close()
