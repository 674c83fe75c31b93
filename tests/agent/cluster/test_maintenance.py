"""Whose word on a host's maintenance counts, and for how long."""

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.maintenance import MaintenanceRegistry, Pending, StoredMaintenance
from railwatch.agent.cluster.view import SchedulerNode
from railwatch.agent.health.maintenance import Maintenance, MaintenanceSource
from railwatch.agent.settings.cluster import ClusterSettings
from support.kubernetes import write_kubeconfig
from support.waiting import eventually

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


async def test_maintenance_outlasts_a_restart_while_the_schedulers_are_down(tmp_path, monkeypatch):
    planned = {
        name: Maintenance("bios", 1, source=MaintenanceSource(name)) for name in ("slurm", "kubernetes")
    }
    cluster = Cluster(ClusterSettings(state_dir=tmp_path))
    async with cluster.running():
        await cluster.fleet.changed(-1)
        for name, maintenance in planned.items():
            cluster.fleet.update_scheduler_nodes(name, {name: SchedulerNode(maintenance)})
    monkeypatch.setenv("PATH", str(tmp_path))  # which has no sinfo
    async with TestServer(web.Application()) as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", str(server.make_url("")), "token")
        cluster = Cluster(ClusterSettings(state_dir=tmp_path, slurm=True, kubeconfig=kubeconfig))
        kubernetes, slurm = (each.action_log for each in cluster.plugins if each.action_log)
        async with cluster.running():
            await eventually(lambda: kubernetes.decision and slurm.up is False)
            assert cluster.fleet.maintenance.current == planned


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
