"""All that needs the API server: following nodes, pods and agents, and publishing."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from .....collectors.common.clock import Clock
from ....placement.cluster.request import DeclaredJob
from ....settings.schedulers import SchedulerSettings
from ....topology.cluster.writers.labels import label_keys
from ...view import ClusterView, Discovery
from ..action_log import ActionLog, Intent
from ..trigger import ReconcileTrigger
from .api import KubernetesClient
from .discovery import AgentFinder
from .informer import Informer
from .jobs import JobIndex
from .lease import Lease
from .nodes import Nodes, state_of
from .objects import NodeObject, Pod
from .pods import member_of
from .publisher import NodePublisher

_RUNNING = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}


class Controller:
    def __init__(
        self,
        kubeconfig: Path,
        view: ClusterView,
        settings: SchedulerSettings,
        agent_scheme: str,
        nodes: Nodes,
        jobs: JobIndex,
        bell: ReconcileTrigger,
        ledger: ActionLog,
        clock: Clock,
    ) -> None:
        self._view, self._nodes, self._jobs, self._bell, self._ledger = view, nodes, jobs, bell, ledger
        self._declared: list[DeclaredJob] = []
        api, keys = KubernetesClient(kubeconfig), label_keys(settings.kubernetes_label)
        labels = settings.kubernetes_job_label
        self._node_mirror = Informer(
            api, "/api/v1/nodes", NodeObject, lambda node: state_of(node, keys), self._nodes_changed, ledger
        )
        self._pod_mirror = Informer(
            api, "/api/v1/pods", Pod, lambda pod: member_of(pod, labels), self._pods_changed, ledger, _RUNNING
        )
        self.tasks: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {
            "kubernetes nodes": self._node_mirror.run,
            "kubernetes pods": self._pod_mirror.run,
        }
        self.discoveries: dict[str, Discovery] = {}
        if settings.kubernetes_agents:
            finder = AgentFinder(api, settings.kubernetes_agents, agent_scheme, ledger)
            self.tasks["kubernetes agents"] = finder.slices.run
            self.discoveries["kubernetes"] = finder.targets
        # The last holder's writes may not have come through the watch yet, and they count against the cap.
        lease = self._lease = Lease(
            api,
            settings.kubernetes_lease,
            settings.kubernetes_lease_duration,
            self._node_mirror.list_again,
            ledger,
            clock,
        )
        if ledger.actions - ledger.dry:
            self.tasks["kubernetes lease"] = lease.run
        self._publisher = NodePublisher(api, self._node_mirror, keys, lambda: lease.held, ledger, clock)
        ledger.up = ledger.writer = False

    async def reconcile(self, rehearsed: list[Intent]) -> None:
        self._ledger.up, self._ledger.writer = self._node_mirror.current, self._lease.held
        standing = self._nodes.standing()
        if (declared := self._jobs.declared(standing.hosts)) != self._declared:
            self._declared = declared
            self._view.declare("kubernetes", declared)
        changes = []
        if standing.nodes is not None and self._view.ready:
            await asyncio.sleep(0)  # the scheduler may be waiting
            published = {name: node.levels for name, node in standing.nodes.items()}
            await self._nodes.translator.read_back(published, standing.hosts)
            changes = await self._publisher.plan(self._nodes.standing(), self._view.fabric)
        self._ledger.planned([*rehearsed, *(change.intent for change in changes)])
        await self._publisher.carry_out(changes)

    def _nodes_changed(self) -> None:
        if self._node_mirror.listed:
            self._nodes.update(self._node_mirror.items)
        self._bell.ring()

    def _pods_changed(self) -> None:
        self._jobs.update(self._pod_mirror.items)
        self._bell.ring()
