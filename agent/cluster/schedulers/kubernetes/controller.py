"""All that needs the API server: watching nodes, pods and agents, and publishing."""

import asyncio
from functools import partial
from pathlib import Path

from ....placement.cluster.request import DeclaredJob
from ....settings.schedulers import Action, SchedulerSettings
from ....topology.cluster.writers.labels import label_keys
from ...state import ClusterState
from ...view import Discovery, Task
from ..action_log import ActionLog, Intent
from ..trigger import ReconcileTrigger
from .api import KubernetesClient
from .claims import ClaimIndex, ClaimSize, size_of
from .device_watch import DeviceWatch
from .discovery import AgentFinder
from .informer import Informer
from .jobs import JobIndex
from .lease import Lease
from .nodes import Nodes, state_of
from .objects import RESOURCE_CLAIMS, NodeObject, Pod, ResourceClaim
from .pods import job_pod
from .publisher import NodePublisher

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Controller:
    def __init__(
        self,
        kubeconfig: Path,
        view: ClusterState,
        settings: SchedulerSettings,
        agent_scheme: str,
        nodes: Nodes,
        jobs: JobIndex,
        claims: ClaimIndex,
        trigger: ReconcileTrigger,
        action_log: ActionLog,
    ) -> None:
        self._view, self._nodes, self._jobs = view, nodes, jobs
        self._trigger, self._action_log = trigger, action_log
        self._declared: list[DeclaredJob] = []
        api, keys = KubernetesClient(kubeconfig), label_keys(settings.kubernetes_label)
        of_node = partial(state_of, label_keys=keys)
        of_pod = partial(job_pod, own_labels=settings.kubernetes_job_label)
        self._node_informer = Informer(
            api, "/api/v1/nodes", NodeObject, of_node, self._nodes_changed, action_log
        )
        self._pod_informer = Informer(
            api, "/api/v1/pods", Pod, of_pod, self._pods_changed, action_log, _UNFINISHED
        )
        claim_informer: Informer[ResourceClaim, ClaimSize] = Informer(
            api,
            RESOURCE_CLAIMS,
            ResourceClaim,
            size_of,
            lambda: claims.update(claim_informer.items),
            action_log,
        )
        self.tasks: dict[str, Task] = {
            "kubernetes nodes": self._node_informer.run,
            "kubernetes pods": self._pod_informer.run,
            "kubernetes claims": claim_informer.run,
        }
        self.discoveries: dict[str, Discovery] = {}
        if settings.kubernetes_agents:
            finder = AgentFinder(api, settings.kubernetes_agents, agent_scheme, action_log)
            self.tasks["kubernetes agents"] = finder.slices.run
            self.discoveries["kubernetes"] = finder.targets
        self._devices = None
        if Action.DEVICE_TAINTS in action_log.actions:
            self._devices = DeviceWatch(api, nodes, trigger.notify, action_log)
            self.tasks |= self._devices.tasks
        # The last holder's writes may not have come through the watch yet, and they count against the cap.
        lease = self._lease = Lease(
            api,
            settings.kubernetes_lease,
            settings.kubernetes_lease_duration,
            self._list_again,
            action_log,
        )
        if action_log.actions - action_log.dry:
            self.tasks["kubernetes lease"] = lease.run
        self._publisher = NodePublisher(
            api, self._node_informer, self._devices, keys, lambda: lease.held, action_log
        )
        action_log.up = action_log.writer = False

    async def reconcile(self, dry_run: list[Intent]) -> None:
        self._action_log.up, self._action_log.writer = self._node_informer.current, self._lease.held
        if (
            pod_jobs := {pod.name: pod.job for pod in self._pod_informer.items.values()}
        ) != self._view.pod_jobs:
            self._view.pod_jobs = pod_jobs
        exclusions = self._nodes.exclusions()
        if exclusions.nodes is not None:  # until then, the maintenance from before a restart stands
            self._view.update_scheduler_nodes("kubernetes", self._nodes.states(exclusions))
        if (declared := self._jobs.declared(exclusions.hosts)) != self._declared:
            self._declared = declared
            self._view.declare("kubernetes", declared)
        changes = []
        if exclusions.nodes is not None and self._view.ready and (not self._devices or self._devices.settled):
            await asyncio.sleep(0)  # the scheduler may be waiting
            published = {name: node.levels for name, node in exclusions.nodes.items()}
            await self._nodes.translator.read_back(published, exclusions.hosts)
            changes = await self._publisher.plan(self._nodes.exclusions(), self._view.fabric)
        self._action_log.planned([*dry_run, *(change.intent for change in changes)])
        await self._publisher.apply(changes)

    def _list_again(self) -> None:
        self._node_informer.list_again()
        if self._devices:
            self._devices.list_again()

    def _nodes_changed(self) -> None:
        if self._node_informer.listed:
            self._nodes.update(self._node_informer.items)
        self._trigger.notify()

    def _pods_changed(self) -> None:
        self._jobs.update(self._pod_informer.items, current=self._pod_informer.current)
        self._trigger.notify()
