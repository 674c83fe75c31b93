"""The Kubernetes adapter. Its extender answers with or without an API server."""

from .....collectors.common.clock import Clock
from ....settings.cluster import ClusterSettings
from ....settings.schedulers import NODE_ACTIONS, Action
from ...state import ClusterState
from ...view import Plugin
from ..action_log import ActionLog
from ..trigger import ReconcileTrigger
from .extender import Extender
from .jobs import JobIndex
from .nodes import Nodes

# A fault of the whole node needs the node's taint, and only an event says why a claim or a node waits.
_IMPLIED = dict.fromkeys((Action.DEVICE_TAINTS, Action.VERIFY), (Action.TAINT, Action.EVENTS))


def _actions(settings: ClusterSettings) -> tuple[set[str], set[str]]:
    """All that are planned, and those of them that are dry runs."""
    dry = {action for action in settings.dry_run if action in (Action.FILTER, *NODE_ACTIONS)}
    real = set(settings.kubernetes_publish) - dry
    real |= {each for action in real for each in _IMPLIED.get(Action(action), ())} - dry
    dry |= {each for action in dry for each in _IMPLIED.get(Action(action), ())} - real
    return real | dry, dry


def adapter(view: ClusterState, settings: ClusterSettings, agent_scheme: str) -> Plugin:
    actions, dry_run = _actions(settings)
    action_log = ActionLog("kubernetes", actions, dry_run)
    nodes, jobs = Nodes(view, settings, action_log, Clock()), JobIndex(Clock())
    trigger = ReconcileTrigger(view)
    extender = Extender(view, nodes, jobs, settings, action_log)
    controller = None
    if settings.kubeconfig:
        from .controller import Controller

        controller = Controller(
            settings.kubeconfig,
            view,
            settings,
            agent_scheme,
            nodes,
            jobs,
            extender.claims,
            trigger,
            action_log,
        )

    async def reconcile() -> None:
        while True:
            await trigger.wait()
            if controller:
                await controller.reconcile(extender.dry_run_intents())
            elif dry_run or action_log.decision:  # else no kube-scheduler has called, and there may be none
                action_log.planned(extender.dry_run_intents())

    discoveries, tasks = (controller.discoveries, controller.tasks) if controller else ({}, {})
    return Plugin(extender.routes(), discoveries, {**tasks, "kubernetes": reconcile}, action_log)
