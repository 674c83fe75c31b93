import threading

import pytest

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.threads import StuckError, Threads
from support.waiting import eventually


async def test_calls_that_have_not_returned_do_not_pile_up():
    threads, release = Threads(most=2), threading.Event()
    stuck = [threads.run(release.wait) for _ in range(2)]
    with pytest.raises(StuckError):
        threads.run(list)
    release.set()
    assert [await call for call in stuck] == [True, True]
    assert threads.idle


async def test_a_thread_that_cannot_start_leaves_its_place_free(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("railwatch.collectors.threads._spare", [])
    threads = Threads()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(CollectorError, match="cannot start a thread"):
            threads.run(list)
    assert await threads.run(list) == []


async def test_one_thread_stays_for_the_next_call_and_the_others_end(monkeypatch):
    monkeypatch.setattr("railwatch.collectors.threads._spare", [])
    threads, together = Threads(most=3), threading.Barrier(3)

    def meet():
        together.wait(60)
        return threading.current_thread()

    used = [await call for call in [threads.run(meet) for _ in range(3)]]
    await eventually(lambda: sum(thread.is_alive() for thread in used) == 1)
    assert await threads.run(threading.current_thread) in used
