"""The alert on a service that cannot write its history."""

from railwatch.agent.health.finding import Severity

from ..rules import ADDRESS, AGENTS, TARGET
from .alert import Alert, own_check
from .maintenance import MAINTENANCE

_MINUTES = 15

_UNSAVED = own_check(
    "history_not_saved",
    Severity.WARNING,
    title="The history cannot be written",
    meaning=f"For {_MINUTES} minutes an agent or the cluster service has kept its incidents only in memory, "
    "so a restart would lose them.",
    confirm="promtool query instant PROMETHEUS_URL "
    "'railwatch_history_saved == 0 or railwatch_cluster_history_saved == 0'",
    action="Read the service's log, and free or repair the disk of its state directory. Do not restart it.",
    clears="When the file is written again.",
)

UNSAVED = Alert(
    _UNSAVED,
    f"""
    group without ({ADDRESS}) (
      (railwatch_history_saved == 0) * on ({TARGET}) group_left (host) {AGENTS}
        unless on (cluster, host) {MAINTENANCE}
      or railwatch_cluster_history_saved == 0
    )""",
    f'{{{{ or $labels.host "Cluster service" }}}}: {_UNSAVED.title}',
    wait=f"{_MINUTES}m",
)
