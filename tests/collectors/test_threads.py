import threading

import pytest

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.threads import StuckError, Threads


async def test_calls_that_have_not_returned_do_not_pile_up():
    threads, release = Threads("test", most=2), threading.Event()
    stuck = [threads.run(release.wait) for _ in range(2)]
    with pytest.raises(StuckError):
        threads.run(list)
    release.set()
    assert [await call for call in stuck] == [True, True]
    assert threads.idle


async def test_a_thread_that_cannot_start_leaves_its_place_free(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threads = Threads("test")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(CollectorError, match="cannot start a thread"):
            threads.run(list)
    assert await threads.run(list) == []
