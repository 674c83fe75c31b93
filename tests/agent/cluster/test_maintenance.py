"""Whose word on a host's maintenance counts, and for how long."""

import msgspec

from railwatch.agent.cluster.maintenance import MaintenanceRegistry, Pending, StoredMaintenance
from railwatch.agent.health.maintenance import Maintenance, MaintenanceSource

OWN = Maintenance("new cables", since=100, until=200)
DRAINED = Maintenance("bios", since=50, source=MaintenanceSource.SLURM)


def new_registry():
    return MaintenanceRegistry(lambda _: None)


def restarted(registry, now):
    after = new_registry()
    after.restore(msgspec.json.decode(msgspec.json.encode(registry.stored), type=StoredMaintenance), now)
    return after


def test_an_operators_word_comes_first_and_ends_on_time_while_the_node_is_off():
    registry = new_registry()
    registry.update_scheduler("slurm", {"a": DRAINED})
    registry.update_agent("a", OWN)
    assert restarted(registry, 199).current == {"a": OWN}
    assert restarted(registry, 200).current == {"a": DRAINED}


def test_a_scheduler_that_is_not_heard_after_a_restart_counts_for_an_hour():
    registry = new_registry()
    registry.update_scheduler("slurm", {"a": DRAINED})
    heard, unheard = restarted(registry, 1000), restarted(registry, 1000)
    heard.update_scheduler("slurm", {"a": DRAINED})
    for each in (heard, unheard):
        each.expire(1000 + 3600)
    assert (heard.current, unheard.current) == ({"a": DRAINED}, {})


def test_a_pending_change_overrules_the_agents_older_word_and_not_its_newer():
    registry, shorter, newer = (
        new_registry(),
        Maintenance("soon done", 100, 130),
        Maintenance("again", 150, 900),
    )
    registry.update_agent("a", OWN)
    registry.set_pending("a", Pending(120, shorter))
    registry.update_agent("a", OWN)
    assert registry.current == {"a": shorter}
    registry.expire(130)
    assert registry.current == {}
    registry.update_agent("a", newer)
    assert (registry.current, registry.pending) == ({"a": newer}, {})
