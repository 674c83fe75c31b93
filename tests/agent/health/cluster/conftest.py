import pytest

from support.fabric_watch import Watch
from support.fleets import Fleet


@pytest.fixture
def fleet():
    return Fleet(32)


@pytest.fixture
def watch(fleet):
    """A healthy fleet, with a scan and every agent."""
    watch = fleet.feed(Watch())
    assert watch.after(3600) == []
    return watch
