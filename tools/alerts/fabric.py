"""What the cluster service adds to the alerts, beside one for each of its checks."""

from railwatch.agent.health.engine.check import Area
from railwatch.agent.health.finding import Severity

from ..rules import ADDRESS, PROBLEM, TARGET, record
from . import silence
from .alert import Alert, own_check

STRANDED = "host_device:railwatch_switch_stranded_adapter:last_known"

# A reboot raises these, and a drained node's reboot should raise nothing.
WAITS = dict.fromkeys(("agent_silent", "cable_down", "host_unplugged"), f"{silence.IDLE_MINUTES}m")
_SERVICE_MINUTES = 5

# It stands exactly as long as a switch's own alert does, also while the service is silent.
STRANDED_RULE = record(
    STRANDED,
    f"""
    (
      group without ({ADDRESS}) (railwatch_switch_stranded_adapter)
      or {STRANDED} unless on (cluster) railwatch_switch_stranded_adapter
    )
    and on (cluster) {PROBLEM}{{check="switch_down"}}""",
)

_BEHIND = own_check(
    "behind_dead_switch",
    Severity.WARNING,
    title="This HCA's switch is down",
    meaning="An HCA's switch is down. This alert only inhibits the page for the HCA's port.",
    confirm="amtool alert query alertname=RailwatchSwitchDown",
    action="Follow the switch's page.",
    clears="With the switch's finding.",
    area=Area.NETWORK,
)
_SERVICE = own_check(
    "cluster_service_down",
    Severity.WARNING,
    title="The cluster service cannot be reached",
    meaning=f"No scrape of this replica has succeeded for {_SERVICE_MINUTES} minutes. With none left, "
    "faults between switches are missed, and schedulers place jobs without railwatch.",
    confirm=silence.TARGETS_DOWN,
    action="Read the service's log, and restart it.",
    clears="At the next good scrape, when it is taken out of service discovery, "
    "or a week after its last answer.",
)

BEHIND = Alert(
    _BEHIND,
    f"group without (switch) ({STRANDED})",
    "{{ $labels.host }} {{ $labels.device }} is behind a dead switch",
    labels={"severity": "none"},
)
SERVICE_DOWN = Alert(
    _SERVICE,
    f"group without (pod) (up == 0 and on ({TARGET}) present_over_time(railwatch_cluster_info[1w]))",
    f"{{{{ $labels.instance }}}}: {_SERVICE.title}",
    wait=f"{_SERVICE_MINUTES}m",
)
