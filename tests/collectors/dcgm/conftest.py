import contextlib

import pytest

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.dcgm.collector import DcgmCollector
from support.dcgm import RELEASES, dcgm_libraries, start_dcgm  # noqa: F401
from support.dcgm_devices import a100


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def events():
    return []


@pytest.fixture
def engine(start_dcgm):  # noqa: F811
    engine = start_dcgm()
    engine.gpus = [a100(0), a100(1)]
    return engine


@pytest.fixture(params=RELEASES.values())
def either_engine(request, start_dcgm):  # noqa: F811
    engine = start_dcgm(request.param)
    engine.gpus = [a100(0), a100(1)]
    return engine


@pytest.fixture
async def collect(clock, events):
    """Makes a collector from a command. Its deadline is long, so that a slow machine does not meet it."""
    async with contextlib.AsyncExitStack() as stack:

        def make(command, deadline=30, **options):
            collector = DcgmCollector(command, events.append, clock, deadline=deadline, **options)
            stack.push_async_callback(collector.close)
            return collector

        yield make
