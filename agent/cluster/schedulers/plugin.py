"""What the scheduler adapters add to the cluster service."""

from ....collectors.common.clock import Clock
from ...settings.cluster import ClusterSettings
from ...settings.schedulers import Action
from ..view import ClusterView, Plugin
from .action_log import ActionLog, metrics_of
from .kubernetes import adapter as kubernetes


def plugins(view: ClusterView, settings: ClusterSettings, agent_scheme: str) -> list[Plugin]:
    """Raises InputError for settings that cannot work. No scheduler is asked until the tasks run."""
    clock = Clock()
    adapters: list[tuple[Plugin, ActionLog]] = [kubernetes.adapter(view, settings, agent_scheme, clock)]
    if settings.slurm_topology or settings.slurm_drain or Action.DRAIN in settings.dry_run:
        from .slurm import adapter as slurm

        adapters.append(slurm.adapter(view, settings, clock))
    return [*(plugin for plugin, _ in adapters), Plugin(metrics=metrics_of(ledger for _, ledger in adapters))]
