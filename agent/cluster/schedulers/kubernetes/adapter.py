"""The Kubernetes adapter. Its extender answers with or without an API server."""

from .....collectors.common.clock import Clock
from ....settings.cluster import ClusterSettings
from ....settings.schedulers import NODE_ACTIONS, Action
from ...view import ClusterView, Plugin
from ..action_log import ActionLog
from ..trigger import ReconcileTrigger
from .extender import Extender
from .jobs import JobIndex
from .nodes import Nodes


def adapter(
    view: ClusterView, settings: ClusterSettings, agent_scheme: str, clock: Clock
) -> tuple[Plugin, ActionLog]:
    rehearsed = [action for action in (Action.FILTER, *NODE_ACTIONS) if action in settings.dry_run]
    ledger = ActionLog("kubernetes", [*settings.kubernetes_publish, *rehearsed], rehearsed)
    nodes, jobs, bell = Nodes(view, settings, ledger, clock), JobIndex(clock), ReconcileTrigger(view)
    extender = Extender(view, nodes, jobs, settings, ledger)
    connection = None
    if settings.kubeconfig:
        from .connection import Controller

        connection = Controller(
            settings.kubeconfig, view, settings, agent_scheme, nodes, jobs, bell, ledger, clock
        )

    async def keep_up() -> None:
        while True:
            await bell.wait()
            if connection:
                await connection.reconcile(extender.rehearse())
            elif rehearsed or ledger.decision:  # else no kube-scheduler has called, and there may be none
                ledger.planned(extender.rehearse())

    discoveries, tasks = (connection.discoveries, connection.tasks) if connection else ({}, {})
    return Plugin(extender.routes(), discoveries, {**tasks, "kubernetes": keep_up}), ledger
